"""Kills at random moments, on each backend. `pytest -m slow -s` runs the long campaign."""

import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import nullcontext, suppress

import psutil
import pytest
from backends.trouble import family, gone, kill, needs_slurm, ray_cluster, slurm, start, wait_for
from lab import Lab

import nullarm

# It writes its weights in two halves, and has a child that would go on for ever.
WORK = """
import json, pathlib, subprocess, sys, time

def train(seed, shift, out):
    subprocess.Popen(["sleep", "600"])
    with open(out / "weights", "w", buffering=1) as weights:
        weights.write("first half\\n")
        (out / "metrics.json").write_text(json.dumps({"loss": 0}))
        time.sleep(0.05)
        weights.write("second half\\n")
    (out / "metrics.json").write_text(json.dumps({"loss": 2 + seed / 10 - shift * (1 + seed / 100)}))

def main(run):
    train(run.seed, run.settings["shift"], run.out)

if __name__ == "__main__":
    train(int(sys.argv[1]), float(sys.argv[2]), pathlib.Path(sys.argv[3]))
"""
STEPS = """
gates: {sane: base.loss > 0}
needs: [base]
steps:
  base: {command: "python train.py 0 0 {out}"}
  last: {command: "python train.py 1 0 {out}", needs: [runs]}
"""
WEIGHTS = "work/*/out/weights"
NODE = {"CPU": 1}


def study(folder, function, seeds):
    lab = Lab(folder)
    lab.write("train.py", WORK)
    lab.add(STEPS)
    lab.edit("study.yaml", "[1, 2]", str(list(range(1, seeds + 1))))
    if function:
        lab.edit("study.yaml", "command: python train.py {seed} {shift} {out}", "function: train.py:main")
    return lab


def working(lab):
    """Whatever was started in the study's folder."""
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(lab.folder)]


def jobs(lab):
    found = []
    for process in working(lab):
        with suppress(psutil.Error):
            found += [process] if process.name() == "sleep" else []
    return found


class Campaign:
    def __init__(self, backend, seed, cluster=None):
        self.backend, self.cluster, self.random = backend, cluster, random.Random(seed)
        self.options = [
            "--backend",
            backend,
            "--jobs",
            2,
            *(["--address", cluster.address] if cluster else []),
        ]
        self.kills = Counter()
        self.kinds = ["driver", "ctrl-c", "some", "some and driver", "all"]
        self.kinds += {"local": [], "ray": ["node"], "slurm": ["scancel", "requeue"]}[backend]

    def disturb(self, lab, most):
        """Until the study is finished or the kills are spent. Returns each receipt that was ever seen."""
        seen, driver = set(), None
        while self.kills.total() < most:
            driver = driver or start(lab, *self.options)
            if self.random.random() < 0.75:  # Otherwise it may hit the start, the registration or the report.
                before = set(lab.store.glob(WEIGHTS))
                wait_for(lambda: driver.poll() is not None or set(lab.store.glob(WEIGHTS)) - before, 300)  # noqa: B023
                time.sleep(self.random.uniform(0, 0.15))
            else:
                time.sleep(self.random.uniform(0.05, 0.8))
            if driver.poll() is None:
                kind = self.kinds[self.kills.total() % len(self.kinds)]
                hit = self.strike(kind, lab, driver)
                self.kills.update([kind] * hit)
                if kind in ("driver", "ctrl-c", "some and driver", "all"):
                    driver.wait()
            seen |= set(lab.store.glob("work/*/receipt.json"))
            if driver.poll() is not None:
                driver.communicate()
                if self.backend != "slurm":
                    wait_for(lambda: gone(jobs(lab)), seconds=60)
                if driver.returncode == 0:
                    return seen
                driver = None
        if driver:
            driver.communicate()
        return seen

    def strike(self, kind, lab, driver):
        """Returns whether there was anything to hit."""
        others = [each for each in working(lab) if each.pid != driver.pid]
        some = self.random.sample(others, self.random.randint(min(1, len(others)), len(others)))
        if kind == "ctrl-c":
            driver.send_signal(signal.SIGINT)
        elif kind == "node":
            busy = [name for name, pid in self.cluster.nodes.items() if set(jobs(lab)) & set(family(pid))]
            for name in busy[:1]:
                self.cluster.lose(name, NODE)
            return bool(busy)
        elif kind in ("scancel", "requeue"):
            running = slurm("squeue", "--noheader", "--states=RUNNING", "--format=%i")
            for job in running[:1]:
                words = ["scancel", job] if kind == "scancel" else ["scontrol", "requeue", job]
                return not subprocess.run(words, capture_output=True).returncode
            return False
        else:
            victims = {"driver": [], "all": others}.get(kind, some)
            kill(victims if kind == "some" else [*victims, *family(driver.pid)[:1]])
            return bool(victims) or kind != "some"
        return True

    def wage(self, folder, kills, seeds):
        calm, studies = study(folder / "undisturbed", False, seeds).run(jobs=2), 0
        while self.kills.total() < kills:
            lab = study(folder / str(studies := studies + 1), studies % 2, seeds)
            seen = self.disturb(lab, kills)
            if self.backend == "slurm":
                wait_for(lambda: not slurm("squeue", "--noheader"), seconds=300)
            verdict = lab.run(jobs=2)
            assert (verdict.verdict, verdict.endpoints, verdict.gates) == (
                "supported",
                calm.endpoints,
                calm.gates,
            )
            counted = [lab.store / entry["folder"] for entry in lab.journal("result")]
            assert len(counted) == 2 * seeds + 2
            assert {receipt.parent for receipt in seen} <= set(counted)
            assert {(each / "out/weights").read_text() for each in counted} == {"first half\nsecond half\n"}
            assert not jobs(lab)
            nullarm.verify_study(lab.study)
        print(f"\n{self.backend}: {studies} studies, {self.kills.total()} kills: {dict(self.kills)}")


def test_a_few_kills_lose_nothing(tmp_path):
    Campaign("local", 0).wage(tmp_path, kills=5, seeds=5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "kills"), [("local", 155), ("ray", 24), pytest.param("slurm", 21, marks=needs_slurm)]
)
def test_two_hundred_kills_lose_nothing(tmp_path, backend, kills):
    with ray_cluster(NODE, NODE) if backend == "ray" else nullcontext() as cluster:
        Campaign(backend, 1, cluster).wage(tmp_path, kills, seeds=8)
