"""The engine's own cost: trivial runs through the command line, at growing sizes.

python benchmarks/engine.py [RUNS ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORK = {
    "function": "function: work.py:main",
    "command": "command: python work.py {seed} {shift} {out}",
}
SCRIPT = """
def main(run):
    run.log(loss=run.seed * (1 - run.settings["shift"]))

if __name__ == "__main__":
    import sys
    seed, shift, out = sys.argv[1:]
    with open(f"{out}/metrics.json", "w") as file:
        file.write('{"loss": %r}' % (int(seed) * (1 - float(shift))))
"""
STUDY = """
name: trivial
{work}
seeds: {seeds}
arms: {{control: {{set: {{shift: 0}}}}, treated: {{set: {{shift: 0.5}}}}}}
endpoints:
  wins: {{test: t, metric: loss, arm: treated, against: control, better: lower}}
"""


def timed(*words: str) -> tuple[float, float]:
    """Seconds, and the largest process's peak memory in MB."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "nullarm", *words]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main() -> None:
    print(
        "| Work | Runs | First `run` | A run | Nothing to do | `verify` | Peak memory "
        "|\n|---|---|---|---|---|---|---|"
    )
    for runs in map(int, sys.argv[1:] or ["200", "2000"]):
        for kind, work in WORK.items():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "work.py").write_text(SCRIPT)
                Path(folder, "study.yaml").write_text(
                    STUDY.format(work=work, seeds=list(range(1, runs // 2 + 1)))
                )
                first, memory = timed("run", folder, "--jobs", "2")
                again, verify = timed("run", folder)[0], timed("verify", folder)[0]
            each = 1000 * first / runs
            print(
                f"| `{kind}` | {runs:,} | {first:.1f} s | {each:.0f} ms | {again:.1f} s | {verify:.1f} s "
                f"| {memory:.0f} MB |"
            )


if __name__ == "__main__":
    main()
