import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nullarm.study.expression import Expression, Mean

VALUES = {
    ("a", "loss"): Mean([1.0, 2.0, 6.0]),
    ("a", "eval", "loss"): Mean([0.9]),
    ("a", "eval/loss"): Mean([7.0]),
    ("seed-paired", "loss"): Mean([5.0]),
    ("lr=0.1_rank=8", "loss"): Mean([4.0]),
    ("8", "loss"): Mean([8.0]),
    ("a", "broken"): Mean([1.0, math.nan]),
    ("ranks", "8", "class"): Mean([2.0]),
    ("dev-gate",): True,
}


def evaluate(text):
    return Expression(text, {name[0] for name in VALUES}).evaluate(VALUES.__getitem__)


@pytest.mark.parametrize(
    ("text", "holds", "margin"),
    [
        ("a.loss < 4", True, 1),
        ("a.loss > 4", False, -1),
        ("4 > a.loss", True, 1),
        ("2.5 < a.loss < 4", True, 0.5),
        ("max(a.loss) <= 5", False, -1),
        ("median(a.loss) == 2", True, 0),
        ("min(a.loss, seed-paired.loss) < 3", False, 0),
        ("seed-paired.loss - a.loss >= 1 and a.eval.loss < 1", True, 0.1),
        ('a["eval/loss"] < 1 or lr=0.1_rank=8.loss < 8.loss', True, 4),
        ("not a.loss < 4", False, -1),
        ("a.eval.loss - 0.8 >= 0.1", True, 0),
        ("dev-gate and a.loss < 4", True, 1),
        ("a.loss / 0 < 4", None, None),
        ("a.loss ** 9 ** 9 ** 9 > 0", None, None),
        ("not max(a.broken) > 4", None, None),
        ("ranks.8.class > 1.5e0", True, 0.5),
    ],
)
def test_outcome_and_margin(text, holds, margin):
    outcome = evaluate(text)
    assert outcome.holds is holds
    assert outcome.margin == (None if margin is None else pytest.approx(margin))


def test_the_observed_side_comes_first():
    (comparison,) = evaluate("4 > a.loss").comparisons
    assert (comparison.text, comparison.observed, comparison.values) == ("a.loss < 4", 3, [1, 2, 6])


@given(st.integers(-50, 50), st.sampled_from(["<", "<=", ">", ">=", "==", "!="]))
def test_it_agrees_with_python(bound, sign):
    assert evaluate(f"2 * a.loss - 1 {sign} {bound}").holds == eval(f"5 {sign} {bound}")
