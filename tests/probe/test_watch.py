"""`nullarm watch` and `nullarm diff`."""

import json
import subprocess
import sys

import pytest

from nullarm.api.watch import RECORD, diff_runs, watch_run
from nullarm.errors import InputError, WorkError

SCRIPT = """
import sys, torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]))
for batch in torch.randn(6, 4, 2)[: int(sys.argv[2])]:
    model(batch).square().mean().backward()
    optimizer.step()
print("trained")
"""


def test_two_runs_side_by_side(tmp_path):
    def nullarm(*words):
        command = [sys.executable, "-m", "nullarm", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    (tmp_path / "train.py").write_text(SCRIPT)
    assert "zero_grad" in nullarm("watch", "--out", "a", "--", sys.executable, "train.py", "0.1", "6")
    stored = json.loads(
        nullarm("watch", "--json", "--out", "b", "--", sys.executable, "train.py", "0.25", "4")
    )
    assert stored == json.loads((tmp_path / "b" / RECORD).read_text())
    assert ["optimizer.lr", "0.1", "0.25"] in [
        line.split() for line in nullarm("diff", "a", "b").splitlines()
    ]
    found = diff_runs(tmp_path / "a", tmp_path / "b")
    because = "follows from `optimizer.steps`"
    rows = {row.fact: row.because for row in found.differences}
    assert rows == {"optimizer.lr": "", "optimizer.steps": "", "order": because, "data": because}
    assert "init" in found.same and found.same_weights is False


def test_a_failed_run_is_stored_without_its_secrets(tmp_path):
    with pytest.raises(WorkError, match="status 1"):
        watch_run(["false", "--hub-token", "abc", "--api_key=def", "--max-tokens", "9"], tmp_path)
    command = json.loads((tmp_path / RECORD).read_text())["command"]
    assert command == ["false", "--hub-token", "<redacted>", "--api_key=<redacted>", "--max-tokens", "9"]
    assert "did not finish" in diff_runs(tmp_path, tmp_path).problems[0].message


def test_bad_input_gets_a_remedy(tmp_path):
    with pytest.raises(InputError, match="cannot be started"):
        watch_run(["no-such-program"], tmp_path)
    with pytest.raises(InputError, match="nullarm watch --out"):
        diff_runs(tmp_path, tmp_path)
    watch_run(["true"], tmp_path)
    record = tmp_path / RECORD
    record.write_text(record.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(InputError, match="format 2"):
        diff_runs(tmp_path, tmp_path)
    record.write_text("[")
    with pytest.raises(InputError, match="not a record"):
        diff_runs(tmp_path, tmp_path)
