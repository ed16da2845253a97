"""What the scheduler asks of the place where work runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from nullarm.errors import InputError
from nullarm.run.job import Job, Outcome

MOST_JOBS = 1024


class Backend(ABC):
    """A context manager. The caller keeps at most `slots` jobs in flight."""

    slots: int
    queues = False  # Whether a submitted job may wait for long before it starts.
    inherited: Sequence[Job] = ()  # Still in flight from an earlier command.

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None: ...

    @abstractmethod
    def submit(self, job: Job) -> None: ...

    @abstractmethod
    def wait(self) -> dict[str, Outcome]:
        """Blocks until a job ends. Gives outcomes by `Job.folder`, or none if the rest go on unattended."""

    def withdraw(self) -> None:  # noqa: B027
        """Give up the jobs that have not started. `wait` returns them as `withdrawn`."""


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and not 1 <= jobs <= MOST_JOBS:
        raise InputError(f"`--jobs` is a number from 1 to {MOST_JOBS}, not {jobs}.")
