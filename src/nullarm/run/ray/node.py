"""What runs in one of Ray's worker processes. Ray reuses those, so each keeps a slot warm."""

import os
from typing import Any

from nullarm.run import machine
from nullarm.run.job import Job, Outcome
from nullarm.run.slot import Slot

_slot = Slot()


def serve(
    fields: dict[str, Any], environment: dict[str, str], *, inherits: bool, has_gpus: bool
) -> dict[str, Any]:
    """With `inherits`, the job has the node's own variables beneath `environment`."""
    import ray

    job, node = Job(**fields), ray.get_runtime_context().get_node_id()[:8]
    if unshared := job.unseen(job.folder):
        return vars(Outcome("unfit", f"Ray's node {node} ({ray.util.get_node_ip_address()}) {unshared}"))
    job.receipt["place"] = f"ray node {node}, worker {os.getpid()}"
    devices = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, ray.get_gpu_ids()))} if has_gpus else {}
    base = machine.base_environment() if inherits else {}
    return vars(_slot.start(job, base | environment | devices).outcome())
