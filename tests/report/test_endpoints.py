import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from nullarm.report.endpoints import judge_endpoints
from nullarm.study.endpoints import Endpoint

NAN = math.nan
BASE = [1.0, 1.3, 0.8, 1.1, 0.9, 1.2]
JITTER = [0.01, -0.02, 0.015, 0.0, -0.01, 0.005]


def shifted(by):
    return [value + by + jitter for value, jitter in zip(BASE, JITTER, strict=True)]


def versus(test, arm="a", **keys):
    return {"test": test, "metric": "loss", "arm": arm, "against": "b", "better": "lower", **keys}


def band(arms, margin, **keys):
    return {"test": "equivalence", "metric": "loss", "arms": arms, "against": "b", "margin": margin, **keys}


def trend(order, **keys):
    return {"test": "trend", "metric": "loss", "order": list(order), "better": "lower", **keys}


def agreement(**keys):
    return {"test": "rank-agreement", "metric": "loss", "arms": list("abc"), **keys}


def judge(endpoints, runs, correction="holm"):
    def values(arm, metric):
        column = runs.get(arm if metric == "loss" else f"{arm}_{metric}")
        return dict(enumerate(column, 1)) if isinstance(column, list) else column

    parsed = TypeAdapter(dict[str, Endpoint]).validate_python(endpoints)
    return judge_endpoints(parsed, values, alpha=0.05, correction=correction)


def one(endpoint, **runs):
    return judge({"e": endpoint}, runs)["e"]


def test_a_paired_result_is_arm_minus_against():
    result = one(versus("sign"), a=shifted(-0.2), b=BASE)
    assert (result.passed, result.p, result.level, result.interval) == (True, 1 / 64, 0.9, "t")
    assert result.ci[0] < result.estimate == pytest.approx(-0.2)
    assert result.estimate < result.ci[1] < 0
    assert result.contrasts[0].wins == 6
    assert "a has lower loss than b on 6 of 6 seeds" in result.summary
    assert one(versus("sign", better="higher"), a=shifted(-0.2), b=BASE).p == 1


def test_ties_and_rounding_error_count_against():
    result = one(versus("sign"), a=[0, 0, 0, 0, 0, 0.3], b=[1, 1, 1, 1, 1, 0.1 + 0.2])
    assert (result.passed, result.p) == (False, 7 / 64)
    assert "1 tie" in result.summary
    for test in ("t", "permutation"):
        assert one(versus(test), a=[0.3] * 6, b=[0.1 + 0.2] * 6).p == 1


def test_a_p_value_equal_to_alpha_passes():
    assert one(versus("sign", alpha=1 / 64), a=shifted(-1), b=BASE).passed
    result = one(versus("permutation", paired=False), a=[1, 2, 3], b={7: 4, 8: 5, 9: 6})
    assert (result.passed, result.p, result.estimate) == (True, 0.05, -3)


def test_t_with_no_variance_or_one_seed():
    constant = one(versus("t"), a=[value - 0.1 for value in BASE], b=BASE)
    assert (constant.passed, constant.p) == (True, 0)
    assert "did not vary" in constant.summary
    alone = one(versus("t"), a=[1], b=[2])
    assert (alone.passed, alone.p, alone.ci, alone.estimate) == (False, None, None, -1)
    assert "at least two" in alone.summary


def test_the_family_is_the_confirmatory_endpoints_without_an_alpha():
    endpoints = {
        "sign": versus("sign"),
        "t": versus("t"),
        "unread": versus("t", "missing"),
        "own": versus("sign", alpha=0.02),
        "aside": versus("sign", role="descriptive"),
        "threshold": {"test": "threshold", "that": "a.loss < 1"},
    }
    runs = {"a": shifted(-1), "b": BASE}
    results = judge(endpoints, runs)
    assert "threshold" not in results
    assert [results[name].p_adjusted for name in ("sign", "own", "aside")] == [2 / 64, 1 / 64, 1 / 64]
    assert [results[name].level for name in ("sign", "own")] == pytest.approx([1 - 0.1 / 3, 0.96])
    unread = results["unread"]
    assert (unread.passed, unread.p, unread.estimate, unread.values) == (None, None, None, {})
    assert "Holm's correction for 3 endpoints" in unread.rule
    assert judge(endpoints, runs, "bonferroni")["sign"].p_adjusted == 3 / 64


def test_a_trend_can_pass_without_being_monotone():
    result = one(
        trend("abcde"), **{arm: shifted(by) for arm, by in zip("abcde", [1, 4, 3, 2, 0], strict=True)}
    )
    assert (result.passed, result.p, result.monotone) == (True, 1 / 64, False)
    assert result.estimate == pytest.approx(0.4)
    assert result.ci[0] < 0.39 < 0.41 < result.ci[1]
    assert [step.wins for step in result.contrasts] == [0, 6, 6, 6]
    assert "not monotone: b beats a on 0 of 6" in result.summary
    assert "monotone" not in result.rule
    assert one(trend("abc"), a=shifted(2), b=shifted(1), c=BASE).monotone
    assert one(trend("abc"), a=BASE, b=BASE, c=BASE).p == 1


def test_equivalence_stops_at_the_first_failure():
    result = one(band(list("acde"), 0.1), b=BASE, a=shifted(0), c=shifted(0.05), d=shifted(1), e=shifted(0))
    assert result.passed
    assert [c.passed for c in result.contrasts] == [True, True, False, None]
    assert (result.p, result.ci, result.contrasts[3].p) == (
        result.contrasts[0].p,
        result.contrasts[0].ci,
        None,
    )
    assert "last equivalent arm is c" in result.summary
    assert "descriptive only: e" in result.summary
    assert not one(band(["a"], 0.1), a=[value + 0.1 for value in BASE], b=BASE).passed


@pytest.mark.parametrize("interval", ["t", "bootstrap"])
@pytest.mark.parametrize("other", [-1, 1])
def test_equivalence_agrees_with_its_interval_in_a_family(interval, other):
    outcomes = set()
    for step in range(30):
        margin = 0.005 + 0.0004 * step
        endpoints = {"band": band(["a"], margin, interval=interval), "other": versus("t", "c")}
        result = judge(endpoints, {"a": shifted(0), "b": BASE, "c": shifted(other)})["band"]
        assert result.passed == result.contrasts[0].passed == (max(map(abs, result.ci)) < margin)
        outcomes.add(result.passed)
    assert outcomes == {True, False}


@pytest.mark.parametrize(("better", "sign"), [("lower", 1), ("higher", -1)])
def test_a_diverged_run_is_worst_in_rank_tests(better, sign):
    a, b = [sign * value for value in shifted(-1)], [NAN, *(sign * value for value in BASE[1:])]
    result = one(versus("sign", better=better), a=a, b=b)
    assert (result.passed, result.p, result.estimate, result.ci) == (True, 1 / 64, None, None)
    assert "b at seed 1" in result.summary
    assert json.loads(result.model_dump_json())["values"]["b"]["1"] is None
    assert one(versus("sign", better=better), a=[NAN, *a[1:]], b=b).p == 7 / 64
    assert one(trend("cba", better=better), a=a, b=b, c=[NAN] * 6).passed


@pytest.mark.parametrize("endpoint", [versus("t"), versus("permutation"), band(["a"], 9)])
def test_a_diverged_run_stops_tests_of_magnitude(endpoint):
    result = one(endpoint, a=shifted(-1), b=[NAN, *BASE[1:]])
    assert (result.passed, result.p) == (False, None)
    assert "diverged run" in result.summary


def test_seeds_without_a_partner_are_left_out_and_named():
    assert "not every arm has them: 3" in one(versus("sign"), a=[1, 1], b=[2, 2, 2]).summary
    assert one(versus("sign"), a={1: 0}, b={2: 1}).passed is False


def test_rank_agreement_only_estimates():
    runs = {"a": shifted(0), "b": shifted(1), "c": shifted(2), "x": [5, 6], "y": [9, 9], "z": [7, 7]}
    result = one(agreement(against=list("xyz"), predicted=list("bac")), **runs)
    assert (result.passed, result.p, result.estimate) == (None, None, pytest.approx(1 / 3))
    assert (result.ranking.observed, result.ranking.against) == (list("abc"), list("xzy"))
    assert result.ranking.means["b"] == pytest.approx((2.05, 9))
    assert "did not hold" in result.summary
    runs |= {"x": [NAN, 1], "y": [1, 1]}
    assert one(agreement(against=list("xyz")), **runs).ranking.against == list("yzx")
    assert one(agreement(against=list("xyz")), **runs | {arm: [1, 1] for arm in "xyz"}).estimate is None


def test_rank_agreement_between_two_metrics_of_the_same_runs():
    runs = {"a": [1, 5, 1], "b": [2, 2, 4], "c": [9, 9, 9]}
    runs |= {f"{arm}_acc": [-value for value in values] for arm, values in runs.items()}
    assert one(agreement(against_metric="acc"), **runs).estimate == -1
    result = one(agreement(against_metric="acc", against_better="higher"), **runs)
    assert result.estimate == result.ci[1] == 1
    assert result.ci[0] < 1


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        (versus("t", "b"), "compared with itself"),
        (versus("sign", paired=False), "needs pairs"),
        (versus("t", paired="no"), "valid boolean"),
        (trend("aba"), "more than once"),
        (band(["a", "b"], 1), "compared with itself"),
        (agreement(), "ranking with itself"),
        (agreement(against=["x"]), "one counterpart"),
        (agreement(against_metric="acc", predicted=["a"]), "must list each"),
    ],
)
def test_senseless_endpoints_are_refused(endpoint, message):
    with pytest.raises(ValidationError, match=message):
        one(endpoint)


def every_kind(better="lower", scale=1.0):
    return {
        "sign": versus("sign", better=better, interval="bootstrap"),
        "t": versus("t", better=better),
        "flip": versus("permutation", better=better),
        "deal": versus("permutation", better=better, paired=False),
        "trend": trend("abc", better=better),
        "band": band(["a", "c"], 2.501 * scale),
        "tau": agreement(against=list("cab"), better=better),
    }


tables = st.integers(2, 6).flatmap(
    lambda n: st.fixed_dictionaries(
        {arm: st.lists(st.integers(-30, 30).map(lambda i: i / 8), min_size=n, max_size=n) for arm in "abc"}
    )
)
quick = settings(max_examples=20, deadline=None, derandomize=True, database=None)


@quick
@given(tables, st.integers(100, 1000), st.sampled_from([1e-9, 0.1, 3.0, 1e9]), st.sampled_from([1, -1]))
def test_shift_scale_and_direction_change_no_decision(runs, shift, scale, sign):
    moved = {arm: [sign * scale * (value + shift) for value in values] for arm, values in runs.items()}
    before, after = (
        judge(every_kind(), runs),
        judge(every_kind("lower" if sign > 0 else "higher", scale), moved),
    )
    for name, old in before.items():
        new, unit = after[name], 1 if name in ("trend", "tau") else sign * scale
        assert (new.passed, new.p) == (old.passed, pytest.approx(old.p, abs=1e-6))
        if old.ci is not None:
            assert new.estimate / unit == pytest.approx(old.estimate, abs=1e-6)
            assert sorted(end / unit for end in new.ci) == pytest.approx(old.ci, abs=1e-6)


@quick
@given(tables, st.randoms(use_true_random=False))
def test_the_order_of_endpoints_and_seeds_changes_nothing(runs, random):
    def mixed(items):
        return dict(random.sample(list(items), len(items)))

    disordered = {arm: mixed(list(enumerate(values, 1))) for arm, values in runs.items()}
    assert judge(mixed(every_kind().items()), disordered) == judge(every_kind(), runs)
