"""A folder in which a test writes a study and its code, and runs them as a user would."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import nullarm

# It trains nothing, so it starts in milliseconds. Each call leaves a line in calls.log.
SCRIPT = """
import json, pathlib, sys

seed, shift, out = int(sys.argv[1]), float(sys.argv[2]), pathlib.Path(sys.argv[3])
with open("calls.log", "a") as calls:
    calls.write(f"{seed} {shift}\\n")
loss = 2.0 + seed / 10 - shift * (1 + seed / 100)
(out / "model.txt").write_text(repr(loss))
(out / "metrics.json").write_text(json.dumps({"loss": loss, "eval": {"score": -loss}}))
"""

STUDY = """
name: shifted
command: python train.py {seed} {shift} {out}
settings: {shift: 0.0}
seeds: [1, 2]
arms:
  control: {}
  treated: {set: {shift: 0.5}}
endpoints:
  wins: {test: t, metric: loss, arm: treated, against: control, better: lower}
"""


class Lab:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.study = self.folder / "study.yaml"
        self.store = self.folder / "study.nullarm"
        self.write("train.py", SCRIPT)
        self.write("study.yaml", STUDY)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def add(self, text, name="study.yaml"):
        with (self.folder / name).open("a") as file:
            file.write(textwrap.dedent(text).strip("\n") + "\n")

    def run(self, **options):
        return nullarm.run_study(self.study, **options)

    def amend(self, **options):
        return nullarm.amend_study(self.study, "a reason", **options)

    def calls(self):
        log = self.folder / "calls.log"
        return log.read_text().splitlines() if log.exists() else []

    def journal(self, kind):
        entries = map(json.loads, (self.store / "journal.jsonl").read_text().splitlines())
        return [entry for entry in entries if entry["type"] == kind]

    def work(self, task):
        """The folder of a task's latest result."""
        return self.store / [entry for entry in self.journal("result") if entry["task"] == task][-1]["folder"]

    def stored(self):
        """Every file of the record, with its bytes."""
        files = (path for path in self.store.rglob("*") if path.is_file() and ".local" not in path.parts)
        return {path.relative_to(self.store).as_posix(): path.read_bytes() for path in files}

    def command(self, *words):
        return [sys.executable, "-m", "nullarm", *map(str, words)]

    def cli(self, *words, **options):
        return subprocess.run(
            self.command(*words), cwd=self.folder, capture_output=True, text=True, **options
        )


def messages(verdict):
    return "\n".join(problem.message for problem in verdict.problems)
