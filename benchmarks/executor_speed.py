"""Time and peak memory of the executor's commands, each in a fresh process, start-up included.

python benchmarks/executor_speed.py [--trained DIR] [--device cpu]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BOARDS = [(8, 1_000), (8, 10_000), (64, 100), (64, 1_000), (1_024, 8)]


def measure(label: str, *words: object) -> None:
    command = [sys.executable, "-m", "nullarm", "executor", *map(str, words), "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        output, _, status, usage = process.stdout.read(), *os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed: {output.decode()}")
    shares = [
        f"{name} {value:.4f}"
        for name, value in json.loads(output).items()
        if name in ("answer", "transitions")
    ]
    seconds = f"{time.perf_counter() - started:.1f} s | {usage.ru_utime + usage.ru_stime:.1f} CPU s"
    print(f"| {label} | {seconds} | {usage.ru_maxrss / 1024:,.0f} MB | {', '.join(shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", type=Path, help="Evaluate this folder, and train nothing.")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, board = options.trained or Path(scratch, "model"), Path(scratch, "board.jsonl")
        if not options.trained:
            measure("train", "train", "--out", folder, "--device", options.device)
        for depth, rows in BOARDS:
            size = f"{rows:,} rows at depth {depth:,}"
            measure(f"board, {size}", "board", "--depth", depth, "--rows", rows, "--seed", 11, "--out", board)
            measure(f"eval, {size}", "eval", folder, board, "--device", options.device)


if __name__ == "__main__":
    main()
