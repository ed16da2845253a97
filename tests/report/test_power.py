import math

import numpy as np
import pytest
from pydantic import TypeAdapter

from nullarm.report.endpoints import judge_endpoints
from nullarm.report.power import assess
from nullarm.study.endpoints import Endpoint

PAIR = {"arm": "a", "against": "b", "better": "lower"}
KINDS = {
    "sign": {"test": "sign", **PAIR},
    "t": {"test": "t", **PAIR},
    "welch": {"test": "t", "paired": False, **PAIR},
    "flip": {"test": "permutation", **PAIR},
    "deal": {"test": "permutation", "paired": False, **PAIR},
    "trend": {"test": "trend", "order": ["c", "b", "a"], "better": "lower"},
    "band": {"test": "equivalence", "arms": ["a"], "against": "b", "margin": 3.0},
}


def parse(endpoints):
    return TypeAdapter(dict[str, Endpoint]).validate_python(
        {name: {"metric": "loss", **keys} for name, keys in endpoints.items()}
    )


def check(endpoints, seeds, *, alpha=0.05, correction="holm", pilot=None):
    values = None if pilot is None else lambda arm, _: dict(enumerate(pilot.get(arm, [])))
    by_arm = dict.fromkeys("abc", range(seeds))
    return assess(parse(endpoints), by_arm, alpha=alpha, correction=correction, pilot=values)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_can_pass_and_fail_with_six_seeds_and_none_passes_with_one(kind):
    found = check({kind: KINDS[kind]}, 6)[kind]
    assert (found.can_pass, found.can_fail, found.power, found.seeds_needed) == (True, True, None, None)
    found = check({kind: KINDS[kind]}, 1)[kind]
    assert not found.can_pass
    assert found.seeds_needed == {"sign": 5, "flip": 5, "trend": 5, "deal": 3}.get(kind, 2)


def test_five_seeds_cannot_reach_a_third_of_alpha():
    found = check({"e": KINDS["sign"]}, 5, alpha=0.0167)["e"]
    assert (found.can_pass, found.smallest_p, found.seeds_needed) == (False, 1 / 32, 6)
    assert "0.03125" in found.message
    assert "at least 6 seeds" in found.message


def test_holm_hands_on_alpha_only_when_another_endpoint_can_pass():
    signs = {"one": KINDS["sign"], "two": KINDS["trend"]}
    assert [(found.can_pass, found.seeds_needed) for found in check(signs, 5).values()] == [(False, 6)] * 2
    mixed = {"one": KINDS["sign"], "two": KINDS["band"]}
    assert check(mixed, 5)["one"].can_pass
    assert not check(mixed, 5, correction="bonferroni")["one"].can_pass


def test_an_estimate_raises_no_alarm_and_a_threshold_is_skipped():
    endpoints = parse({"tau": {"test": "rank-agreement", "arms": list("abc"), "against_metric": "acc"}})
    endpoints["bound"] = TypeAdapter(Endpoint).validate_python({"test": "threshold", "that": "a.loss < 1"})
    (found,) = assess(endpoints, dict.fromkeys("abc", (1,)), alpha=0.05, correction="holm").values()
    assert found.estimates
    assert found.can_pass


@pytest.mark.parametrize("kind", KINDS)
def test_power_matches_simulated_studies(kind):
    rng, centres, endpoints = np.random.default_rng(0), {"a": 0, "b": 1.5, "c": 2}, {kind: KINDS[kind]}

    def runs(n):
        return {arm: centre + rng.normal(size=n) for arm, centre in centres.items()}

    def passes():
        study = runs(5)
        results = judge_endpoints(
            parsed, lambda a, _: dict(enumerate(study[a])), alpha=0.05, correction="holm"
        )
        return results[kind].passed

    # Orthogonal patterns give the pilot exactly the true means, spreads and correlations.
    patterns = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) * math.sqrt(3 / 4)
    pilot = {arm: list(centres[arm] + row) for arm, row in zip(centres, patterns, strict=True)}
    parsed = parse(endpoints)
    found = check(endpoints, 5, pilot=pilot)[kind]
    assert found.power == pytest.approx(np.mean([passes() for _ in range(400)]), abs=0.08)
    assert check(endpoints, found.seeds_needed, pilot=pilot)[kind].power >= 0.8


def test_seeds_needed_is_the_textbook_figure():
    # An effect of half a standard deviation takes 27 pairs for 80% power, one-sided at 0.05.
    found = check({"e": KINDS["t"]}, 6, pilot={"a": [0, 0, 0], "b": [-0.5, 0.5, 1.5]})["e"]
    assert found.seeds_needed == 27


@pytest.mark.parametrize("kind", ["sign", "t", "flip"])
def test_a_pilot_that_points_the_wrong_way(kind):
    found = check({"e": KINDS[kind]}, 6, pilot={"a": [2, 3, 2.5], "b": [1, 1, 1]})["e"]
    assert found.power < 0.01
    assert found.seeds_needed is None


@pytest.mark.parametrize("pilot", [{}, {"a": [1], "b": [2]}, {"a": [1, math.nan], "b": [2, 3]}])
def test_a_pilot_with_no_spread_gives_no_power(pilot):
    found = check({"e": KINDS["t"]}, 6, pilot=pilot)["e"]
    assert found.power is None
    assert "two or more seeds" in found.message
