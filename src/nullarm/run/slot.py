"""One job at a time, in a warm worker. Every backend runs its jobs through a slot."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import IO, cast

from nullarm.run.job import Job, Outcome
from nullarm.run.tether import kill_descendants

_WARM_PER_SLOT = 4


class Child:
    """One of nullarm's modules as a process that reads and writes lines, and ends when its input does.

    It has a session of its own, so that it outlives a killed parent for long enough to stop its work.
    """

    def __init__(self, module: str, env: dict[str, str] | None = None, cwd: str | None = None) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module],
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,
        )
        self._input, self._output = cast(IO[str], self.process.stdin), cast(IO[str], self.process.stdout)

    def fileno(self) -> int:
        return self._output.fileno()

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # Which `receive` will see.
            print(json.dumps(message), file=self._input, flush=True)

    def receive(self) -> str | None:
        """None once the process is gone."""
        line = self._output.readline()
        return line if line.endswith("\n") else None

    def last_words(self) -> str:
        self._errors.seek(0)
        last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f" ({last[:400]})" if last else ""

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()
        self.process.wait()
        self._output.close()
        self._errors.close()


class Worker(Child):
    def outcome(self) -> Outcome:
        if line := self.receive():
            return Outcome(**json.loads(line))
        self.process.wait()
        return Outcome("lost", f"its worker was lost{self.last_words()}")

    def close(self) -> None:
        if self.process.poll() is None:
            kill_descendants(self.process.pid)
        super().close()


class Slot:
    def __init__(self) -> None:
        self._workers: dict[str, Worker] = {}  # The one that was used last comes last.

    def start(self, job: Job, environment: dict[str, str]) -> Worker:
        """Libraries read variables as they are imported, so a warm worker serves one environment only."""
        env = environment | (job.env if job.function and job.preload is not None else {})
        kind = json.dumps(env, sort_keys=True)
        if kind in self._workers and self._workers[kind].process.poll() is not None:
            self._workers.pop(kind).close()
        worker = self._workers.pop(kind, None) or Worker("nullarm.run.worker", env, job.root)
        self._workers[kind] = worker
        if len(self._workers) > _WARM_PER_SLOT:
            self._workers.pop(next(iter(self._workers))).close()
        worker.send(vars(job))
        return worker

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
