"""The quick start, on the real pretrained model."""

import pytest
from lab import messages

import nullarm

pytestmark = pytest.mark.slow


def test_it_learns_and_is_refused_once_the_flag_is_ignored(lab):
    folder = nullarm.init_study(lab.folder / "demo").parent
    lab.edit("demo/study.yaml", "[1, 2, 3, 4, 5, 6]", "[1]")
    verdict = nullarm.run_study(folder, jobs=2)
    assert (verdict.problems, verdict.gates["learned"].passed) == ([], True)
    assert [each.fact for each in verdict.differences] == ["lora.scale"]

    lab.edit("demo/train.py", 'use_rslora=args.rslora == "true"', "use_rslora=False")
    nullarm.amend_study(folder, "drop the flag")
    verdict = nullarm.run_study(folder, jobs=2)
    assert verdict.verdict == "void"
    assert "`lora.scale` was 2, but `stabilised` expects 16" in messages(verdict)
