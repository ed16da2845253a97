"""The ways in which a job's processes are made to end with it, whichever of nullarm's own are killed."""

import fcntl
import os
import signal
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE = 10  # Seconds. A process that is stuck in a driver cannot be killed.


class Tether:
    """On Linux, the kernel itself kills a process group once this is closed, even by its holder's death.

    Closing one end of a pipe signals the owner of the other. The group owns both, and the signal is SIGKILL.
    """

    def __init__(self) -> None:
        self._ends = os.pipe()

    def tie(self, group: int) -> None:
        if sys.platform == "linux":
            for end in self._ends:
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        for end in self._ends:
            os.close(end)


class Groups:
    """Tethers for the further groups that a job makes: torchrun gives each rank a session of its own."""

    def __init__(self) -> None:
        self._tethers: dict[int, Tether] = {}

    def look(self) -> None:
        for group in [group for group in self._tethers if not signal_group(group, 0)]:
            self._tethers.pop(group).close()
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError):  # It has ended, or there are more groups than files to be had.
                if (group := os.getpgid(process.pid)) not in self._tethers and group != os.getpgrp():
                    self._tethers.setdefault(group, Tether()).tie(group)

    def close(self) -> None:
        while self._tethers:
            self._tethers.popitem()[1].close()


def signal_group(group: int, number: int) -> bool:
    """Returns whether there is such a group."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent ends becomes this process's child, and so can still be found."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


def leave_no_child() -> None:
    deadline = time.monotonic() + _PATIENCE
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                kill_descendants(os.getpid())
                time.sleep(0.002)
