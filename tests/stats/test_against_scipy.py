"""Each statistic against SciPy's, and at the edges where SciPy gives no answer."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from nullarm.stats import exact, means, multiplicity, power, ranks
from nullarm.stats.compare import difference, merit
from nullarm.stats.derangement import donors
from nullarm.stats.resample import stream


def sample(n, name="a"):
    return stream(name, str(n)).normal(0.4, 1, n)


@pytest.mark.parametrize(("wins", "seeds"), [(0, 1), (1, 1), (6, 6), (5, 6), (0, 6), (14, 20), (620, 1200)])
def test_sign(wins, seeds):
    expected = stats.binomtest(wins, seeds, alternative="greater").pvalue
    assert exact.sign_test(wins, seeds) == pytest.approx(expected)


@pytest.mark.parametrize("n", [2, 3, 6, 20])
def test_t_welch_and_tost(n):
    a, b = sample(n), 3 * sample(n + 2, "b")
    mean = means.student(a)
    assert mean.p_above(0) == pytest.approx(stats.ttest_1samp(a, 0, alternative="greater").pvalue)
    assert mean.interval(0.05) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval(0.9))
    assert means.tost(mean, 1) == pytest.approx(
        max(stats.ttest_1samp(a, m, alternative=side).pvalue for m, side in [(-1, "greater"), (1, "less")])
    )
    expected = stats.ttest_ind(a, b, equal_var=False, alternative="greater").pvalue
    assert means.welch(mean, means.student(b)).p_above(0) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_t_neither_underflows_nor_overflows(scale):
    assert means.student(sample(5) * scale).p_above(0) == pytest.approx(means.student(sample(5)).p_above(0))


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_exact_permutations_with_and_without_ties(digits):
    a, b = sample(7).round(digits), sample(4, "b").round(digits)
    keys = {"alternative": "greater", "n_resamples": np.inf}
    flips = stats.permutation_test([a], np.mean, permutation_type="samples", **keys)
    assert exact.sign_flip_test(a, stream()) == pytest.approx(flips.pvalue)
    for x, y in [(a, b), (b, a)]:
        deals = stats.permutation_test([x, y], lambda x, y: x.mean() - y.mean(), **keys)
        assert exact.relabelling_test(x, y, stream()) == pytest.approx(deals.pvalue)


def test_sampled_permutations_are_near_the_t_test_and_never_zero():
    a, b = sample(40), sample(30, "b")
    assert exact.sign_flip_test(a - 0.3, stream()) == pytest.approx(means.student(a).p_above(0.3), abs=0.01)
    expected = stats.ttest_ind(a, b, alternative="greater").pvalue
    assert exact.relabelling_test(a, b, stream()) == pytest.approx(expected, abs=0.01)
    assert exact.sign_flip_test(a + 100, stream()) == 1e-5


def test_rank_correlations_with_ties():
    x, y = stream("ranks").integers(4, size=(2, 30, 7))
    assert ranks.spearman_with_order(x) == pytest.approx([stats.spearmanr(row, range(7))[0] for row in x])
    assert ranks.kendall_tau_b(x, y) == pytest.approx(
        [stats.kendalltau(a, b)[0] for a, b in zip(x, y, strict=True)]
    )
    assert ranks.spearman_with_order([[0.3, 0.3, 0.1 + 0.2]]).tolist() == [0]


def test_bootstrap_interval():
    expected = stats.bootstrap([sample(12)], np.mean, confidence_level=0.9, method="percentile", rng=0)
    mean = means.bootstrap(sample(12), stream())
    low, high = mean.interval(0.05)
    assert (low, high) == pytest.approx(expected.confidence_interval, abs=0.03)
    assert mean.p_above(low - 1e-7) <= 0.05 < mean.p_above(low)
    assert mean.p_below(high + 1e-7) <= 0.05 < mean.p_below(high)


def test_rounding_error_and_divergence():
    assert difference([0.1 + 0.2, 1e-30, 1 + 1e-9], [0.3, 0, 1]).tolist() == [0, 1e-30, pytest.approx(1e-9)]
    worst = merit([math.nan, -math.inf, 5], higher=False)
    assert difference(worst, worst[0]).tolist() == [0, 0, math.inf]


def test_corrections():
    ps = {"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005}
    assert multiplicity.adjust(ps, "holm") == pytest.approx({"a": 0.03, "b": 0.06, "c": 0.06, "d": 0.02})
    assert multiplicity.adjust(ps, "bonferroni") == pytest.approx({k: 4 * p for k, p in ps.items()})
    assert list(multiplicity.thresholds(ps, 0.05, "holm").values()) == [0.05 / 3, 0.025, 0.025, 0.0125]
    assert multiplicity.fixed_sequence([0.01, 0.2, 0.001], 0.05) == [True, False, None]


@pytest.mark.parametrize("n", [3, 6, 20])
def test_power(n):
    expected = stats.nct.sf(stats.t.isf(0.05, n - 1), n - 1, 0.8 * math.sqrt(n))
    assert power.t_power(means.Student(0.8, n**-0.5, n - 1), 0.05) == pytest.approx(expected, abs=0.002)
    assert power.sign_power(0.9, n, 0.05) == pytest.approx(
        stats.binom.sf(stats.binom.isf(0.05, n, 0.5), n, 0.9)
    )


@pytest.mark.parametrize("values", ["abcd", "aabbc", "aaab", "aaabc"])
@pytest.mark.parametrize("tries", [200, 1])
def test_derangements_are_uniform_among_the_best(values, tries, monkeypatch):
    monkeypatch.setattr("nullarm.stats.derangement._TRIES", tries)  # With one try, the chain does the work.
    monkeypatch.setattr("nullarm.stats.derangement._SWEEPS", 25)
    kept = {
        order: sum(values[i] == values[j] for i, j in enumerate(order))
        for order in itertools.permutations(range(len(values)))
        if all(i != j for i, j in enumerate(order))
    }
    rng = stream(values)
    counts = Counter(tuple(donors(values, rng)) for _ in range(300))
    assert set(counts) == {order for order, same in kept.items() if same == min(kept.values())}
    assert stats.chisquare(list(counts.values())).pvalue > 0.001
