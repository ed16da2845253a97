"""A worker: reads one job a line, and answers with its outcome.

It is two processes. The first only waits, so that whichever of them is killed, the other ends the job.
"""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import IO

from nullarm.record.files import NO_ROOM, Hasher
from nullarm.run import tether
from nullarm.run.attempt import Attempt
from nullarm.run.job import Job, Outcome
from nullarm.run.process import Runner


def answers() -> IO[str]:
    """Takes standard output for itself: what a library prints is no answer."""
    stream = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return stream


def _keep(worker: socket.socket) -> None:
    """The worker names each job's process group as it starts, and 0 as it ends."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    group = 0
    for line in worker.makefile():
        group = int(line)
    if group:
        tether.signal_group(group, signal.SIGKILL)
    tether.leave_no_child()


def _work(keeper: socket.socket) -> None:
    output = answers()
    os.register_at_fork(after_in_child=output.close)
    os.register_at_fork(after_in_child=keeper.close)
    runner, hasher = Runner(sys.stdin.fileno(), keeper), None
    for line in sys.stdin:
        job = Job(**json.loads(line))
        hasher = hasher or Hasher(Path(job.hashes) if job.hashes else None)
        attempt = Attempt(job, hasher)
        try:
            outcome = attempt.run(runner)
        except OSError as error:
            outcome = Outcome("failed", f"its folder could not be read or written ({error})")
            if error.errno in NO_ROOM:
                outcome = Outcome("halted", f"the store's disk is full ({error.strerror})")
            outcome.broke_seals = attempt.receipt.broke_seals
        print(json.dumps(vars(outcome)), file=output)


def main() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray starts its processes with SIGINT blocked.
    tether.adopt_orphans()
    ours, theirs = socket.socketpair()
    if os.fork():
        theirs.close()
        _keep(ours)
    else:
        ours.close()
        tether.adopt_orphans()
        _work(theirs)
    os._exit(0)  # Unloading torch would take a second, and there is nothing to save.


if __name__ == "__main__":
    main()
