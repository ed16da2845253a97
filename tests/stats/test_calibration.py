"""A short run of the calibration benchmark."""

import math
import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))


def simulate(case):
    studies = 400 // case.cost**2
    return BENCHMARK["rate"](case, 6, studies), 3 / math.sqrt(studies)


@pytest.mark.parametrize("case", BENCHMARK["FALSE_POSITIVES"], ids=lambda case: case.label)
def test_false_positives_stay_within_alpha(case):
    rate, errors = simulate(case)
    assert rate <= 0.05 + errors * math.sqrt(0.05 * 0.95)


@pytest.mark.parametrize("case", BENCHMARK["COVERAGE"], ids=lambda case: case.label)
def test_intervals_reach_their_level(case):
    rate, errors = simulate(case)
    assert rate >= 0.9 - errors * math.sqrt(0.9 * 0.1)
