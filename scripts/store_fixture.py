"""Writes a small store that holds every kind of journal entry, with whichever nullarm is on the path.

    python scripts/store_fixture.py tests/fixtures/format-N

Run it when a release changes a stored format. Never write an existing fixture again: its worth is that an
earlier release wrote it.
"""

import shutil
import sys
from pathlib import Path

import nullarm

STUDY = """\
name: fixture
question: Does a store that this release wrote still open?
command: python train.py {seed} {shift} {base} {train} {out}
evaluate: {function: "work.py:score", needs: [test]}
inputs:
  train: train.txt
  test: {path: test.txt, sealed: true}
settings: {shift: 0.0}
seeds: [1, 2]
steps:
  base: {function: "work.py:base", per: seed}
arms:
  control: {}
  treated: {set: {shift: 0.5}}
gates:
  learned: control.loss < 4
endpoints:
  wins: {test: t, metric: score, arm: treated, against: control, better: lower}
"""
TRAIN = """\
import json
import sys
from pathlib import Path

seed, shift = int(sys.argv[1]), float(sys.argv[2])
base, train, out = map(Path, sys.argv[3:])
if seed == 2 and shift and Path(".fail").exists():
    sys.exit("a failure, for the record")
loss = float((base / "start.txt").read_text()) + float(train.read_text()) - shift * (1 + seed / 100)
(out / "weights.txt").write_text(f"{loss}\\n" * 500)
(out / "metrics.json").write_text(json.dumps({"loss": loss}))
"""
WORK = """\
def base(run):
    (run.out / "start.txt").write_text(str(run.seed / 10))


def score(run):
    loss = float((run.out / "weights.txt").read_text().split()[0])
    run.log(score=loss * float(run.inputs["test"].read_text()))
"""
IMPORTED = """\
name: imported
results: rows.csv
seeds: [1, 2]
arms: [control, treated]
endpoints:
  wins: {test: t, metric: loss, arm: treated, against: control, better: lower}
"""


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    files = {"study.yaml": STUDY, "train.py": TRAIN, "work.py": WORK, "train.txt": "2\n", "test.txt": "3\n"}
    for name, text in (files | {"imported.yaml": IMPORTED, ".fail": ""}).items():
        (folder / name).write_text(text)
    assert nullarm.run_study(folder).runs.failed == 1
    (folder / ".fail").unlink()
    (folder / "study.yaml").write_text(STUDY.replace("control.loss < 4", "control.loss < 3"))
    nullarm.amend_study(folder, "A tighter gate.")
    assert nullarm.run_study(folder).verdict == "supported"
    assert nullarm.prune_study(folder, megabytes=0.001).files == 4

    nullarm.register_study(folder / "imported.yaml")
    (folder / "rows.csv").write_text("arm,seed,loss\ncontrol,1,2\ncontrol,2,3\ntreated,1,1\ntreated,2,1.9\n")
    assert nullarm.run_study(folder / "imported.yaml").verdict == "supported"
    for litter in [*folder.rglob(".local"), *folder.rglob("__pycache__")]:
        shutil.rmtree(litter)
    for derived in [*folder.rglob("report.html"), *folder.rglob("report.md")]:
        derived.unlink()


if __name__ == "__main__":
    main()
