"""A Ray head and its worker nodes on loopback, for tests. It runs until its standard input ends.

    RAY_AUTH_TOKEN=... python scripts/ray_cluster.py '{"CPU": 1}' '{"CPU": 2, "GPU": 1}'

Each argument is a worker node's resources. It prints the head's address and each node's process id as a
line of JSON, and again after each line of input, which adds a node. Its token is `RAY_AUTH_TOKEN`.
"""

import json
import os
import sys
import tempfile

from nullarm.run import tether
from nullarm.run.ray import quiet


def main() -> None:
    tether.adopt_orphans()
    quiet.import_ray()
    from ray.cluster_utils import Cluster

    cluster, raylets = Cluster(shutdown_at_exit=False), {}
    common = {"resources": quiet.NO_TPU, "object_store_memory": 80 << 20}

    def add(resources: str) -> None:
        asked = json.loads(resources)
        node = cluster.add_node(num_cpus=asked["CPU"], num_gpus=asked.get("GPU", 0), wait=False, **common)
        raylets[node.node_id[:8]] = node.all_processes["raylet"][0].process.pid

    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        try:
            cluster.add_node(num_cpus=0, no_monitor=True, **common)
            for resources in sys.argv[1:]:
                add(resources)
            cluster.wait_for_nodes()
            print(json.dumps({"address": cluster.address, "nodes": raylets}), flush=True)
            for line in sys.stdin:
                add(line)
                print(json.dumps({"address": cluster.address, "nodes": raylets}), flush=True)
        finally:
            tether.leave_no_child()


if __name__ == "__main__":
    main()
