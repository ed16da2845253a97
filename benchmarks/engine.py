"""The engine's own cost, through the command line.

python benchmarks/engine.py peer [--snakemake PATH]   200 trivial runs, beside Snakemake
python benchmarks/engine.py scale [RUNS ...]          the cost of a run as a study grows
python benchmarks/engine.py warm                      twelve short fine-tunes, beside a shell loop

Each `write_*` function fills a folder, and returns the command to run in it.
"""

import argparse
import compileall
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import nullarm

NULLARM = [sys.executable, "-m", "nullarm"]
WORK = {"function": "function: work.py:main", "command": "command: python work.py {seed} {shift} {out}"}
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
SNAKEFILE = """
rule all:
    input: expand("out/{{shift}}/{{seed}}.json", shift=[0, 0.5], seed=range(1, {seeds} + 1))

rule work:
    output: "out/{{shift}}/{{seed}}.json"
    {action}
"""
ACTIONS = {
    "shell": 'shell: "echo {wildcards.seed} > {output}"',
    "run": "run: open(output[0], 'w').write(str(int(wildcards.seed) * (1 - float(wildcards.shift))))",
}
# Its fastest settings: no integer program to choose jobs, no new process for a `run:` rule, no limit on the
# rate at which jobs start, and no lock or provenance.
FASTEST = ["--scheduler", "greedy", "--quiet", "all", "--force-use-threads"]
FASTEST += ["--max-jobs-per-timespan", "100000/1s", "--nolock", "--drop-metadata"]
# The quick start's script, unchanged, called with the same arguments.
CALL = """
import sys

import train

def main(run):
    given = {"model": run.inputs["model"], "seed": run.seed, "lr": run.settings["lr"], "out": run.out}
    given["rslora"] = str(run.settings["rslora"]).lower()
    sys.argv[1:] = [f"--{name}={value}" for name, value in given.items()]
    train.main()
"""
LOOP = """
for seed in 1 2 3 4 5 6; do for rslora in false true; do
    echo --seed $seed --rslora $rslora --out out/$rslora-$seed
done; done | {threads} xargs -L 1 -P {jobs} {python} train.py --model {model} --lr 2e-6
"""
STEPS = 24  # The quick start's.


def write_study(folder: Path, runs: int, kind: str = "function", jobs: int = 2) -> list[str]:
    (folder / "work.py").write_text(SCRIPT)
    (folder / "study.yaml").write_text(STUDY.format(work=WORK[kind], seeds=list(range(1, runs // 2 + 1))))
    return [*NULLARM, "run", "study.yaml", "--jobs", str(jobs)]


def write_snakefile(
    folder: Path, runs: int, action: str = "run", tuned: bool = True, snakemake: str = "snakemake"
) -> list[str]:
    (folder / "Snakefile").write_text(SNAKEFILE.format(seeds=runs // 2, action=ACTIONS[action]))
    return [snakemake, "--cores", "2", *FASTEST * tuned]


def write_fine_tunes(folder: Path, steps: int = STEPS, jobs: int = 1) -> list[str]:
    """The quick start. With fewer steps, its held-out set shrinks in proportion."""
    subprocess.run([*NULLARM, "init", folder], check=True, stdout=subprocess.DEVNULL)
    (folder / "call.py").write_text(CALL)
    script = (folder / "train.py").read_text().replace(f"64, 4, {STEPS}", f"64, 4, {steps}")
    (folder / "train.py").write_text(script.replace("[:32]", f"[:{32 * steps // STEPS}]"))
    lines = (folder / "study.yaml").read_text().splitlines()
    lines = ["function: call.py:main" if line.startswith("command:") else line for line in lines]
    (folder / "study.yaml").write_text("\n".join(lines))
    return [*NULLARM, "run", "study.yaml", "--jobs", str(jobs)]


def write_shell_loop(folder: Path, steps: int = STEPS, jobs: int = 1) -> list[str]:
    """It is given the model's folder, so that it never waits for the hub."""
    from nullarm.record import hub

    write_fine_tunes(folder, steps)
    model, python = map(shlex.quote, (str(hub.download("EleutherAI/pythia-14m", None)), sys.executable))
    threads = f"OMP_NUM_THREADS={max(1, (os.cpu_count() or 1) // jobs)}" if jobs > 1 else ""
    return ["bash", "-c", LOOP.format(python=python, model=model, jobs=jobs, threads=threads)]


class Cost(NamedTuple):
    seconds: float
    cpu: float  # Of all its processes. Other load on the machine moves this far less.
    megabytes: float  # The largest process's peak.

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu:.2f} CPU)"


def compile_source() -> None:
    """As pip does for every peer. An editable install may have been left without bytecode."""
    compileall.compile_dir(Path(nullarm.__file__).parent, quiet=1)


def timed(command: list[str], folder: str) -> Cost:
    began = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{shlex.join(command)} failed")
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def peer(snakemake: str, repeats: int, runs: int = 200) -> None:
    contenders = {
        "nullarm, `function:`": lambda f: write_study(f, runs),
        "Snakemake, `run:`, tuned": lambda f: write_snakefile(f, runs, "run", True, snakemake),
        "Snakemake, `shell:`, tuned": lambda f: write_snakefile(f, runs, "shell", True, snakemake),
        "Snakemake, `shell:`, defaults": lambda f: write_snakefile(f, runs, "shell", False, snakemake),
    }
    costs: dict[str, list[list[Cost]]] = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, write in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                command = write(Path(folder))
                costs[name].append([timed(command, folder), timed(command, folder)])
    print(f"| {runs} trivial jobs | First run | Nothing to do |\n|---|---|---|")
    for name, turns in costs.items():
        cases = zip(*turns, strict=True)
        first, again = (Cost(*map(statistics.median, zip(*case, strict=True))) for case in cases)
        print(f"| {name} | {first} | {again} |")


def scale(sizes: list[int], kind: str) -> None:
    print("| Runs | First `run` | CPU a run | Nothing to do | Peak memory |\n|---|---|---|---|---|")
    for runs in sizes:
        with tempfile.TemporaryDirectory() as folder:
            command = write_study(Path(folder), runs, kind)
            first, again = timed(command, folder), timed(command, folder)
        each = 1000 * first.cpu / runs
        print(f"| {runs:,} | {first} | {each:.1f} ms | {again} | {first.megabytes:.0f} MB |", flush=True)


def warm() -> None:
    print("| Steps a run | At once | `function:` | Shell loop | Ratio |\n|---|---|---|---|---|")
    for steps, jobs in product((6, STEPS), (1, 2)):
        costs = []
        for write in (write_fine_tunes, write_shell_loop):
            with tempfile.TemporaryDirectory() as folder:
                costs.append(timed(write(Path(folder), steps, jobs), folder).seconds)
        ours, theirs = costs
        print(f"| {steps} | {jobs} | {ours:.1f} s | {theirs:.1f} s | {theirs / ours:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["peer", "scale", "warm"])
    parser.add_argument("runs", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--kind", choices=list(WORK), default="function")
    parser.add_argument("--snakemake", default="snakemake")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    compile_source()
    if args.what == "peer":
        peer(args.snakemake, args.repeats)
    elif args.what == "scale":
        scale(args.runs, args.kind)
    else:
        warm()


if __name__ == "__main__":
    main()
