"""Every command as a whole process, beside what one would otherwise use, on small and large inputs.

    python benchmarks/suite.py                                  # or `make bench`
    python benchmarks/suite.py verify "zoo gram" --size large   # or `make bench ARGS=...`

A name selects the rows that begin with it. Large inputs are ten times the small ones. Both are drawn afresh
unless you give `--seed`. Contenders take turns, each in a new copy of the inputs and on one thread. Times are
medians by the clock, with start-up. Memory is the peak of the largest process, and cannot show less than this
script's own, which is about 20 MB. A ratio is the peer's time over ours, so above 1 we are faster.
"""

import argparse
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from engine import compile_source
from suite_cases import SCENES, Case

SCALES = {"small": 1, "large": 10}
HEAD = ["Command", "Input", "Time", "Memory", "Peer", "Its time", "Its memory", "Ratio"]


def prepare(scene, folder: Path, scale: int, seed: int) -> list[Case]:
    """Called in another process, so that this one stays small."""
    os.chdir(folder)
    return scene(scale, random.Random(seed))


def measure(command: str, inputs: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    with tempfile.TemporaryDirectory(dir=inputs.parent) as folder, tempfile.TemporaryFile() as log:
        shutil.copytree(inputs, folder, symlinks=True, dirs_exist_ok=True)
        began = time.perf_counter()
        process = subprocess.Popen(shlex.split(command), cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(f"{log.read()[-3000:].decode(errors='replace')}\nThis failed: {command}")
    return seconds, usage.ru_maxrss / 1024


def rows(case: Case, inputs: Path, repeats: int):
    commands = [f"nullarm {case.words}", *case.peers.values()]
    turns = [[measure(command, inputs) for command in commands] for _ in range(repeats)]
    ours, *theirs = (
        [statistics.median(values) for values in zip(*own, strict=True)] for own in zip(*turns, strict=True)
    )
    lead = [f"`{case.name}`", case.size, *cells(*ours)]
    for peer, (seconds, memory) in zip(case.peers, theirs, strict=True):
        yield [*lead, peer, *cells(seconds, memory), f"{seconds / ours[0]:.2g}"]
        lead = [""] * len(lead)
    if not theirs:
        yield [*lead, "", "", "", ""]


def cells(seconds: float, memory: float) -> list[str]:
    return [f"{seconds:.{2 if seconds < 10 else 1}f} s", f"{memory:,.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    known = [name for names in SCENES.values() for name in names]
    parser.add_argument("names", nargs="*", default=[""], help=", ".join(known))
    parser.add_argument("--size", choices=SCALES, help="Default: both.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    if unknown := [name for name in args.names if not any(each.startswith(name) for each in known)]:
        parser.error(f"no row begins with {unknown[0]}. Choose from: {', '.join(known)}")
    chosen = {name for name in known if name.startswith(tuple(args.names))}

    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["OMP_NUM_THREADS"] = "1"
    compile_source()
    print(f"Seed {args.seed}, {args.repeats} of each.\n\n| {' | '.join(HEAD)} |\n{'|---' * len(HEAD)}|")
    for scene in (scene for scene, names in SCENES.items() if chosen.intersection(names)):
        for size in [args.size] if args.size else SCALES:
            with tempfile.TemporaryDirectory() as scratch:
                (inputs := Path(scratch, "inputs")).mkdir()
                with ProcessPoolExecutor(1) as other:
                    cases = other.submit(prepare, scene, inputs, SCALES[size], args.seed).result()
                for case in cases:
                    if case.name in chosen and (case.size or args.size or size == "small"):
                        for row in rows(case, inputs, args.repeats):
                            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
