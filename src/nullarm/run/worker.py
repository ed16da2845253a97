"""A worker: reads one job a line, and answers with its process id and then its outcome."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from nullarm.record.files import Hasher
from nullarm.run.attempt import Attempt
from nullarm.run.job import Job, Outcome
from nullarm.run.process import Runner


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints while it is imported is no answer.
    os.register_at_fork(after_in_child=answers.close)
    runner = Runner(sys.stdin.fileno(), lambda pid: print(pid, file=answers))
    hasher = None
    for line in sys.stdin:
        job = Job(**json.loads(line))
        hasher = hasher or Hasher(Path(job.hashes) if job.hashes else None)
        try:
            outcome = Attempt(job, hasher).run(runner)
        except OSError as error:
            outcome = Outcome("failed", f"its folder could not be read or written ({error})")
        print(json.dumps(asdict(outcome)), file=answers)
    os._exit(0)  # Unloading torch would take a second, and there is nothing to save.


if __name__ == "__main__":
    main()
