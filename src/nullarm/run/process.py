"""Starts one job's process, waits for it, and leaves nothing of it running."""

import atexit
import gc
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import NoReturn

from nullarm.probe import process as probe
from nullarm.probe.files import loaded
from nullarm.probe.observation import Watch
from nullarm.run import function, tether, warm
from nullarm.run.job import Job

_IMPORTED = "imported.json"
_SOONEST_LOOK = 0.05  # Seconds between looks for new process groups. They take at most 1% of a core.
_FRESH = [sys.executable, "-P", "-c", "from nullarm.run.function import main; main()"]


class Runner:
    """Lives in a worker. `driver` and `keeper` each become readable when that process is gone."""

    def __init__(self, driver: int, keeper: socket.socket) -> None:
        self._lifelines = {driver, keeper.fileno()}
        self._keeper = keeper
        self._learned: list[str] = []
        self._warned = False
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, job: Job, watch: Watch, log: Path) -> str | None:
        """Returns why the process failed, if it did."""
        imported = Path(watch.directory).with_name(_IMPORTED)
        if job.resumable:  # Stay, so that the job has all the time that it is given to save a checkpoint.
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_warned", True))
        with log.open("ab") as output, closing(tether.Tether()) as own, closing(tether.Groups()) as groups:
            if job.function and job.preload is not None and warm.preload([*job.preload, *self._learned]):
                loaded()  # Remembered, so that each fork need not go through the modules again.
                if (pid := os.fork()) == 0:
                    self._become(job, watch, output.fileno(), imported, own)
                process = None
            else:
                try:
                    process = _spawn(job, watch, output.fileno(), own)
                except OSError as error:
                    return f"`{job.argv[0]}` could not be started: {error.strerror}"
                pid = process.pid
            try:
                self._tell_keeper(pid)
                cause = self._wait(pid, job.minutes, groups)
            finally:
                tether.signal_group(pid, signal.SIGKILL)
                tether.leave_no_child()
                self._tell_keeper(0)
        if process is not None:
            process.returncode = 0  # Already reaped.
        if self._warned:  # A trainer that is told to stop may save, report and exit with 0, half way.
            sys.exit()
        with suppress(FileNotFoundError, ValueError):
            self._learned = json.loads(imported.read_text())
        return cause

    def _tell_keeper(self, group: int) -> None:
        with suppress(OSError):  # It is gone, which the wait will see.
            self._keeper.sendall(b"%d\n" % group)

    def _wait(self, pid: int, minutes: float | None, groups: tether.Groups) -> str | None:
        began = time.monotonic()
        deadline, look = began + 60 * (minutes or math.inf), began + _SOONEST_LOOK
        while (ended := os.waitpid(-1, os.WNOHANG))[0] != pid:  # Others are orphans that it left.
            if ended[0]:
                continue
            if (now := time.monotonic()) >= look:
                spent = time.process_time()
                groups.look()
                look = now + max(_SOONEST_LOOK, 100 * (time.process_time() - spent))
            left = max(0.0, min(deadline, look) - now)
            ready = select.select([*self._lifelines, self._woken], [], [], left)[0]
            if now >= deadline or not self._lifelines.isdisjoint(ready):
                tether.kill_descendants(pid)
                if now < deadline:
                    sys.exit()
                return f"it was still running at its time limit of {minutes:g} minutes"
            if ready:
                os.read(self._woken, 4096)
        status = os.waitstatus_to_exitcode(ended[1])
        if status < 0:
            hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
            return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
        return f"it exited with status {status}" if status else None

    def _become(self, job: Job, watch: Watch, output: int, imported: Path, own: tether.Tether) -> NoReturn:
        """In the fork: look like a fresh process, call the function, and end as an interpreter would."""
        status = 1
        try:
            os.setsid()
            own.tie(os.getpid())
            own.close()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.chdir(job.root)
            os.environ.update(job.env)
            atexit._clear()
            warm.forget_random_state()
            before = len(sys.modules)
            status = function.call(job, watch)
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            newest = list(islice(reversed(sys.modules), max(0, len(sys.modules) - before)))
            if learned := list(filter(warm.is_library, newest)):
                imported.write_text(json.dumps(learned[::-1]))
            gc.collect()  # Flushes files that the function left open.
        except BaseException:
            traceback.print_exc()
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(status)


def _spawn(job: Job, watch: Watch, output: int, own: tether.Tether) -> "subprocess.Popen[bytes]":
    env = dict(os.environ) | job.env
    process = subprocess.Popen(
        _FRESH if job.function else job.argv,
        cwd=job.root,
        env=env if job.function else probe.environment(watch, env),
        stdin=subprocess.PIPE if job.function else subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=lambda: own.tie(os.getpid()),
    )
    if process.stdin:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(json.dumps([asdict(job), asdict(watch)]).encode())
    return process
