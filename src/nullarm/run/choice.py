"""Where work runs, as `run` is told."""

from collections.abc import Callable
from dataclasses import dataclass

from nullarm.errors import InputError, RefusedError, nearest
from nullarm.record.store import Store
from nullarm.run.backend import Backend, check_jobs
from nullarm.run.events import Listener
from nullarm.study.schema import Resources

NAMES = ("local", "ray", "slurm")


@dataclass
class Choice:
    backend: str
    jobs: int | None
    address: str | None = None
    detach: bool = False

    def check(self, store: Store) -> None:
        """Refuse what cannot work, before anything is stored."""
        if self.backend not in NAMES:
            raise InputError(f"There is no backend `{self.backend}`. {nearest(self.backend, NAMES)}")
        check_jobs(self.jobs)
        for option, given, backend in (("address", self.address, "ray"), ("detach", self.detach, "slurm")):
            if given and self.backend != backend:
                raise InputError(f"`--{option}` goes with `--backend {backend}`.")
        if self.backend == "ray":
            from nullarm.run.ray.backend import check_address

            self.address = check_address(self.address)
        elif self.backend == "slurm":
            from nullarm.run.slurm.submission import check_cluster

            check_cluster(store.folder)

    def check_queue(self, store: Store, queued: int) -> None:
        if queued and self.backend != "slurm":
            from nullarm.run.slurm.backend import job_name

            raise RefusedError(
                f"Slurm still has {queued} jobs of this study, and they would run twice. Wait for them with "
                f"`--backend slurm`, or stop them with `scancel --name {job_name(store)}`."
            )

    def open(
        self, resources: Resources, store: Store, listener: Listener, follow_up: Callable[[], None]
    ) -> Backend:
        if self.backend == "ray":
            from nullarm.run.ray.backend import LOCAL, RayBackend

            return RayBackend(self.jobs, resources, self.address or LOCAL, listener)
        if self.backend == "slurm":
            from nullarm.run.slurm.backend import SlurmBackend

            return SlurmBackend(
                self.jobs, resources, store, listener, detach=self.detach, follow_up=follow_up
            )
        from nullarm.run.local import LocalBackend

        return LocalBackend(self.jobs, resources)
