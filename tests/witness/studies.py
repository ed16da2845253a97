"""A small study of one of the scripts here, to judge directly or to run through the engine."""

import hashlib
import json
import random
from dataclasses import dataclass, field
from pathlib import Path

from witness.forks import observe

from nullarm.rules import Declared, Witnessed, judge
from nullarm.run.function import Run

SCRIPTS = Path(__file__).parent / "scripts"
_made = {}  # Many studies share a control, so each distinct run is made once.


def _corpus(answers):
    """The same prompts each time, as in a null corpus."""
    prompts, other = random.Random(0), random.Random(answers)

    def words(source, most):
        return " ".join(f"w{source.randrange(40)}" for _ in range(source.randint(3, most)))

    rows = [
        {"prompt": words(prompts, 9), "chosen": " " + words(other, 24), "rejected": " " + words(other, 9)}
        for _ in range(16)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows)


FILES = {"real.jsonl": _corpus(1), "null.jsonl": _corpus(2)}


def treat(*, expect=None, varies=(), inputs=None, **settings):
    """An arm, as a study file has it."""
    arm = {"set": settings, "expect": expect, "varies": list(varies), "inputs": inputs}
    return {key: value for key, value in arm.items() if value}


@dataclass(frozen=True)
class Study:
    script: str
    treated: dict
    settings: dict = field(default_factory=dict)
    edits: dict = field(default_factory=dict)  # Text in the script, to what replaces it.
    seeds: tuple = (1, 2)

    @property
    def code(self):
        code = (SCRIPTS / f"{self.script}.py").read_text()
        for old, new in self.edits.items():
            assert code.count(old) == 1, old
            indent = code[: code.index(old)].rpartition("\n")[2]
            code = code.replace(old, new.replace("\n", "\n" + " " * (len(indent) - len(indent.lstrip()))))
        return code

    @property
    def arms(self):
        return {"control": {}, "treated": self.treated}

    @property
    def inputs(self):
        return {"train": "real.jsonl"} if self.script == "language" else {}

    def write(self, folder):
        for name, text in {**FILES, "train.py": self.code}.items():
            (folder / name).write_text(text)
        study = {
            "name": "case",
            "function": "train.py:main",
            "inputs": self.inputs,
            "settings": self.settings,
            "seeds": self.seeds,
            "arms": self.arms,
            "endpoints": {
                "wins": {
                    "test": "t",
                    "metric": "loss",
                    "arm": "treated",
                    "against": "control",
                    "better": "lower",
                }
            },
        }
        (folder / "study.yaml").write_text(json.dumps(study))
        return folder / "study.yaml"

    def runs(self, folder, stop_after=None):
        self.write(folder)
        cells = [(arm, seed) for seed in self.seeds for arm in self.arms]
        return [self._run(folder, *cell, stop_after) for cell in (cells[:3] if stop_after else cells)]

    def _run(self, folder, arm, seed, stop_after):
        settings = self.settings | self.arms[arm].get("set", {})
        files = self.inputs | self.arms[arm].get("inputs", {})
        key = json.dumps([self.code, settings, files, seed, stop_after], sort_keys=True)
        if key not in _made:
            out = folder / f"{arm}-{seed}-{stop_after}"
            out.mkdir()
            paths = {name: folder / file for name, file in files.items()}
            seen = observe(
                self.code + "\nimport json\n(run.out / 'metrics.json').write_text(json.dumps(main(run)))",
                folder,
                names={"run": Run(settings, seed, paths, out)},
                out=out,
                inputs={name: str(path) for name, path in paths.items()},
                stop_after=stop_after,
            )
            _made[key] = seen, {} if seen.stopped else json.loads((out / "metrics.json").read_text())
        seen, metrics = _made[key]
        hashes = {name: hashlib.sha256(FILES[file].encode()).hexdigest() for name, file in files.items()}
        return Witnessed(arm, seed, seen, settings=settings, inputs=hashes, metrics=metrics)

    def judge(self, runs, **options):
        declared = [
            Declared(name, self.seeds, arm.get("expect", {}), arm.get("varies", ()))
            for name, arm in self.arms.items()
        ]
        return judge(declared, runs, **options)
