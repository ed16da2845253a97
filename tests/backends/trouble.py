"""Work that can be made to hang or fail, and ways to watch and kill its processes."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

# For the lab's script. A run hangs while the file `hang-SEED` exists, with a child in a session of its own.
HANG = """
import os, subprocess, time
if shift and os.path.exists(f"hang-{seed}"):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    pathlib.Path(".pids").write_text(f"{os.getpid()} {child.pid}\\n")
    while os.path.exists(f"hang-{seed}"):
        time.sleep(0.02)
"""

needs_slurm = pytest.mark.skipif(
    "NULLARM_TEST_SLURM" not in os.environ, reason="needs the Slurm that scripts/slurm_node.sh starts"
)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def hanging(lab):
    """The processes of the run that hangs, once it does."""
    pids = lab.folder / ".pids"
    wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"))
    processes = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
    pids.unlink()
    return processes


def gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def kill(processes):
    """All are stopped first, so that none lives to clean up after another."""
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                end(process)


def start(lab, *options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = lab.command("run", ".", "--json", *options)
    return subprocess.Popen(command, cwd=lab.folder, start_new_session=True, **pipes)


def receipts(lab):
    return [
        json.loads((lab.store / each["folder"] / "receipt.json").read_text())
        for each in lab.journal("result")
    ]


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.split()


class RayCluster:
    def __init__(self, process):
        self.process = process
        self.address, self.nodes = json.loads(process.stdout.readline()).values()

    def lose(self, node, replacement):
        kill(family(self.nodes[node]))
        print(json.dumps(replacement), file=self.process.stdin, flush=True)
        added = json.loads(self.process.stdout.readline())["nodes"].popitem()
        self.nodes = {name: pid for name, pid in [*self.nodes.items(), added] if name != node}


@contextmanager
def ray_cluster(*nodes):
    script = Path(__file__).parents[2] / "scripts" / "ray_cluster.py"
    command = [sys.executable, script, *map(json.dumps, nodes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # A lost node is noticed in seconds.
        env = os.environ | {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "1000"}
        env.pop("CUDA_VISIBLE_DEVICES", None)  # Ray refuses a node with more GPUs than that lists.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as process:
            yield RayCluster(process)
