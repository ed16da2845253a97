"""Starts one job's process, waits for it, and leaves nothing of it running."""

import atexit
import gc
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

import psutil

from nullarm import probe
from nullarm.probe.observation import Watch
from nullarm.run import function, warm
from nullarm.run.job import Job

_IMPORTED = "imported.json"
_FRESH = [sys.executable, "-P", "-c", "from nullarm.run.function import main; main()"]


class Runner:
    """Lives in a worker. `lifeline` becomes readable when the driver is gone, however it went."""

    def __init__(self, lifeline: int, announce: Callable[[int], None]) -> None:
        self._lifeline = lifeline
        self._announce = announce
        self._learned: list[str] = []
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, job: Job, watch: Watch, log: Path) -> str | None:
        """Returns why the process failed, if it did."""
        imported = Path(watch.directory).with_name(_IMPORTED)
        with log.open("ab") as output:
            if job.function and job.preload is not None and warm.preload([*job.preload, *self._learned]):
                gc.freeze()  # Otherwise each fork's first collection copies the libraries' pages.
                if (pid := os.fork()) == 0:
                    self._become(job, watch, output.fileno(), imported)
                process = None
            else:
                try:
                    process = _spawn(job, watch, output.fileno())
                except OSError as error:
                    return f"`{job.argv[0]}` could not be started: {error.strerror}"
                pid = process.pid
        with suppress(BrokenPipeError):  # The driver is gone, which the wait will see.
            self._announce(pid)
        cause = self._wait(pid, job.minutes)
        if process is not None:
            process.returncode = 0  # Already reaped.
        self._learned = json.loads(imported.read_text()) if imported.exists() else []
        return cause

    def _wait(self, pid: int, minutes: float | None) -> str | None:
        deadline = None if minutes is None else time.monotonic() + 60 * minutes
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            ready = select.select([self._lifeline, self._woken], [], [], left)[0]
            if self._lifeline in ready or not ready:
                kill_tree(pid)
                os.waitpid(pid, 0)
                if ready:
                    sys.exit()
                return f"it was still running at its time limit of {minutes:g} minutes"
            os.read(self._woken, 4096)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(ended[1])
        if status < 0:
            hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
            return f"it was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
        return f"it exited with status {status}" if status else None

    def _become(self, job: Job, watch: Watch, output: int, imported: Path) -> NoReturn:
        """In the fork: look like a fresh process, call the function, and end as an interpreter would."""
        status = 1
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.chdir(job.root)
            os.environ.update(job.env)
            atexit._clear()
            warm.forget_random_state()
            before = set(sys.modules)
            status = function.call(job, watch)
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            learned = [name for name in list(sys.modules) if name not in before and warm.is_library(name)]
            imported.write_text(json.dumps(learned))
            gc.collect()  # Flushes files that the function left open.
        except BaseException:
            traceback.print_exc()
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(status)


def _spawn(job: Job, watch: Watch, output: int) -> "subprocess.Popen[bytes]":
    env = dict(os.environ) | job.env
    process = subprocess.Popen(
        _FRESH if job.function else job.argv,
        cwd=job.root,
        env=env if job.function else probe.environment(watch, env),
        stdin=subprocess.PIPE if job.function else subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )
    if process.stdin:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(json.dumps([asdict(job), asdict(watch)]).encode())
    return process


def kill_tree(pid: int) -> None:
    """A launcher such as torchrun puts its ranks in sessions of their own, so the group is not enough."""
    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in [*leader.children(recursive=True), leader]:
            with suppress(psutil.Error):
                process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
