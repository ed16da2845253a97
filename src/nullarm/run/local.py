"""The local backend: a few slots on this machine, each with its share of the threads and GPUs."""

import selectors

from nullarm.errors import InputError
from nullarm.run import machine
from nullarm.run.backend import Backend, check_jobs
from nullarm.run.job import Job, Outcome
from nullarm.run.slot import Slot
from nullarm.study.schema import Resources


def shares(jobs: int | None, resources: Resources, cores: int, gpus: list[str]) -> list[dict[str, str]]:
    """Each slot's variables. A run sees as many GPUs whatever `jobs` is, since that can change its batch."""
    check_jobs(jobs)
    if gpus and resources.gpus > len(gpus):
        raise InputError(f"Each run asks for {resources.gpus} GPUs, and this machine shows {len(gpus)}.")
    size = resources.gpus if gpus else 0
    groups = [gpus[start : start + size] for start in range(0, len(gpus) - size + 1, size)] if size else [[]]
    jobs = jobs or len(groups)
    common = machine.thread_variables(resources.threads, max(1, cores // jobs) if jobs > 1 else None)
    devices = [{"CUDA_VISIBLE_DEVICES": ",".join(groups[slot % len(groups)])} for slot in range(jobs)]
    return [common | (device if gpus else {}) for device in devices]


class LocalBackend(Backend):
    def __init__(self, jobs: int | None, resources: Resources) -> None:
        base, own = (
            machine.base_environment(),
            shares(jobs, resources, machine.cores(), machine.visible_gpus()),
        )
        self._environments = {Slot(): base | share for share in own}
        self.slots = len(own)
        self._free = list(reversed(self._environments))
        self._busy = selectors.DefaultSelector()

    def __exit__(self, *_: object) -> None:
        for slot in self._environments:
            slot.close()
        self._busy.close()

    def submit(self, job: Job) -> None:
        slot = self._free.pop()
        worker = slot.start(job, self._environments[slot])
        self._busy.register(worker, selectors.EVENT_READ, (slot, worker, job))

    def wait(self) -> dict[str, Outcome]:
        ended = {}
        for slot, worker, job in [key.data for key, _ in self._busy.select()]:
            self._busy.unregister(worker)
            ended[job.folder] = worker.outcome()
            self._free.append(slot)
        return ended
