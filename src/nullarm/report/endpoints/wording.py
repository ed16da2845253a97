"""The sentences that state an endpoint's rule and its figures."""

import numpy as np

from nullarm.errors import some
from nullarm.report.endpoints.table import Bar, Tested
from nullarm.report.verdict import Contrast, Interval
from nullarm.stats.compare import Array
from nullarm.stats.multiplicity import Correction
from nullarm.study.endpoints import Equivalence, Paired, RankAgreement, Trend

_MOST_ARMS = 20
_TESTS = {
    ("sign", True): "sign test over seeds (ties count against)",
    ("t", True): "paired t test over seeds",
    ("t", False): "Welch t test over each arm's own seeds",
    ("permutation", True): "permutation test of the mean paired difference",
    ("permutation", False): "permutation test of the difference in means, over each arm's own seeds,",
}


def rule(endpoint: Tested, alpha: float, sharing: int, correction: Correction) -> str:
    """The claim and what it takes to pass, when `sharing` endpoints share `alpha`."""
    bar = f"p ≤ {alpha:g}"
    if sharing > 1:
        bar += f" after {correction.capitalize()}'s correction for {sharing} endpoints"
    match endpoint:
        case Paired():
            return (
                f"{endpoint.arm} has {endpoint.better} {endpoint.metric} than {endpoint.against}: passes if "
                f"a one-sided {_TESTS[endpoint.test, endpoint.paired]} gives {bar}."
            )
        case Trend():
            return (
                f"{endpoint.metric} tends to get {endpoint.better} along "
                f"{some(endpoint.order, _MOST_ARMS)}: passes "
                "if a one-sided sign test of each seed's Spearman correlation with that order (zero counts "
                f"against) gives {bar}."
            )
        case Equivalence():
            first, *rest = endpoint.arms
            then = f" Then {some(rest, _MOST_ARMS)} in turn, until one fails." if rest else ""
            return (
                f"The mean {endpoint.metric} of {first} is within ±{endpoint.margin:g} of that of "
                f"{endpoint.against}: passes if the {endpoint.interval} interval of their paired difference "
                f"lies inside that band, which is two one-sided tests at {bar}.{then}"
            )
        case RankAgreement():
            others = some(endpoint.against, _MOST_ARMS) if endpoint.against else "the same arms"
            return (
                "Estimates, by Kendall's tau-b, "
                f"how far the order of {some(endpoint.arms, _MOST_ARMS)} on mean "
                f"{endpoint.metric} agrees with that of {others} on mean "
                f"{endpoint.against_metric or endpoint.metric}. It neither passes nor fails."
            )


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def count(n: int, noun: str) -> str:
    return f"{n} {noun}{'' if n == 1 else 's'}"


def outcome(bar: Bar) -> str:
    return "Passes" if bar.passed else "Does not pass"


def ties(gains: Array) -> str:
    tied = int(np.count_nonzero(gains == 0))
    return f" ({count(tied, 'tie')})" if tied else ""


def evidence(p: float, bar: Bar) -> str:
    # A p-value next to alpha gets the digits that show which side it is on.
    digits = 3 if abs(bar.p_adjusted - bar.alpha) > 0.01 * bar.alpha else 6
    adjusted = f" ({bar.p_adjusted:.{digits}g} adjusted)" if bar.p_adjusted != p else ""
    return f"p = {p:.{digits}g}{adjusted}, {'within' if bar.passed else 'above'} alpha = {bar.alpha:g}"


def interval(ci: Interval | None, bar: Bar) -> str:
    """A parenthesis with a space before it, or nothing."""
    if ci is None or ci[0] is None or ci[1] is None:
        return ""
    digits = 3 if bar.tail >= 0.001 else 6
    return f" ({100 * (1 - 2 * bar.tail):.{digits}g}% interval {figure(ci[0])} to {figure(ci[1])})"


def gap(contrast: Contrast, bar: Bar, *, start: str = "The") -> str:
    return (
        f"{start} mean difference, {contrast.arm} minus {contrast.against}, "
        f"is {figure(contrast.estimate)}{interval(contrast.ci, bar)}"
    )
