"""What the machine that runs a job has to give it: programs, cores and GPUs."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def base_environment() -> dict[str, str]:
    """Programs come from `PATH`. With no environment activated, nullarm's own leads if it can train."""
    path, own = os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)
    leads = not os.environ.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"} and find_spec("torch") is not None
    ordered = [path] if own in path.split(os.pathsep) else [own, path] if leads else [path, own]
    defaults = {"PYTHONUNBUFFERED": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    return defaults | dict(os.environ) | {"PATH": os.pathsep.join(ordered)}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def thread_variables(asked: int | None, share: int | None) -> dict[str, str]:
    """What the study asks for, or else what the shell set, or else the job's share of the cores."""
    threads = asked or (None if "OMP_NUM_THREADS" in os.environ else share)
    return dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}


def visible_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in visible.split(",") if device and device != "-1"]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
    return listed.stdout.decode().split() if listed.returncode == 0 else []
