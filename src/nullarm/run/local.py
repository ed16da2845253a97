"""The local backend: a few slots on this machine, each with its share of the threads and GPUs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from typing import Self

import psutil

from nullarm.errors import InputError
from nullarm.run.job import Job, Outcome
from nullarm.run.process import kill_tree
from nullarm.study.schema import Resources

MOST_JOBS = 1024
_WARM_PER_SLOT = 4
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def base_environment() -> dict[str, str]:
    """Programs come from `PATH`. With no environment activated, nullarm's own leads if it can train."""
    path, own = os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)
    leads = not os.environ.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"} and find_spec("torch") is not None
    ordered = [path] if own in path.split(os.pathsep) else [own, path] if leads else [path, own]
    defaults = {"PYTHONUNBUFFERED": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    return defaults | dict(os.environ) | {"PATH": os.pathsep.join(ordered)}


def visible_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [device for device in visible.split(",") if device and device != "-1"]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
    return listed.stdout.decode().split() if listed.returncode == 0 else []


def shares(jobs: int | None, resources: Resources, cores: int, gpus: list[str]) -> list[dict[str, str]]:
    """Each slot's variables. A run sees as many GPUs whatever `jobs` is, since that can change its batch."""
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise InputError(f"`--jobs` is a number from 1 to {MOST_JOBS}, not {jobs}.")
    if gpus and resources.gpus > len(gpus):
        raise InputError(f"Each run asks for {resources.gpus} GPUs, and this machine shows {len(gpus)}.")
    size = resources.gpus if gpus else 0
    groups = [gpus[start : start + size] for start in range(0, len(gpus) - size + 1, size)] if size else [[]]
    jobs = jobs or len(groups)
    threads = resources.threads or (max(1, cores // jobs) if jobs > 1 else None)
    if not resources.threads and "OMP_NUM_THREADS" in os.environ:
        threads = None
    common = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
    devices = [{"CUDA_VISIBLE_DEVICES": ",".join(groups[slot % len(groups)])} for slot in range(jobs)]
    return [common | (device if gpus else {}) for device in devices]


class Worker:
    """In a session of its own, so that it outlives a killed driver for long enough to stop its job."""

    def __init__(self, env: dict[str, str], root: str) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "nullarm.run.worker"],
            cwd=root,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
        )
        self._job: int | None = None

    def ask(self, job: Job) -> Outcome:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        with suppress(BrokenPipeError, ValueError):
            print(json.dumps(asdict(job)), file=self.process.stdin, flush=True)
            for line in self.process.stdout:
                if line.startswith("{"):
                    self._job = None
                    return Outcome(**json.loads(line))
                self._job = int(line)
        self.stop()
        self._errors.seek(0)
        last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return Outcome("failed", f"its worker was lost{f' ({last})' if last else ''}")

    def stop(self) -> None:
        kill_tree(self.process.pid)
        if self._job is not None:
            kill_tree(self._job)
        self.process.wait()

    def close(self) -> None:
        for stream in (self.process.stdin, self.process.stdout, self._errors):
            with suppress(BrokenPipeError):
                stream.close()  # type: ignore[union-attr]


class LocalBackend:
    def __init__(self, jobs: int | None, resources: Resources) -> None:
        process, base = psutil.Process(), base_environment()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
        self._environments = [base | share for share in shares(jobs, resources, cores, visible_gpus())]
        self.slots = len(self._environments)
        self._workers: list[dict[str, Worker]] = [{} for _ in range(self.slots)]
        self._free = list(reversed(range(self.slots)))
        self._threads = ThreadPoolExecutor(self.slots)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        workers = [worker for slot in self._workers for worker in slot.values()]
        for worker in workers:
            if worker.process.returncode is None:
                worker.stop()
        self._threads.shutdown()
        for worker in workers:
            worker.close()

    def submit(self, job: Job) -> Future[Outcome]:
        """The caller keeps at most `slots` jobs in flight."""
        slot = self._free.pop()
        worker = self._worker(slot, job)

        def ask() -> Outcome:
            try:
                return worker.ask(job)
            finally:
                self._free.append(slot)

        return self._threads.submit(ask)

    def _worker(self, slot: int, job: Job) -> Worker:
        """Libraries read variables as they are imported, so a warm worker serves one `env` only."""
        env = job.env if job.function and job.preload is not None else {}
        workers, kind = self._workers[slot], json.dumps(env, sort_keys=True)
        worker = workers.pop(kind, None)
        if worker is not None and worker.process.poll() is not None:
            worker.close()
            worker = None
        if len(workers) >= _WARM_PER_SLOT:
            oldest = workers.pop(next(iter(workers)))
            oldest.stop()
            oldest.close()
        workers[kind] = worker or Worker(self._environments[slot] | env, job.root)
        return workers[kind]
