"""From per-seed values to results: each endpoint's test, then its share of alpha."""

from collections.abc import Callable, Collection, Mapping

from nullarm.report.endpoints.agreement import AgreementReading
from nullarm.report.endpoints.readings import EquivalenceReading, PairedReading, TrendReading
from nullarm.report.endpoints.table import Bar, Reading, Table, Tested
from nullarm.report.endpoints.wording import rule
from nullarm.report.verdict import EndpointResult
from nullarm.stats.multiplicity import Correction, adjust, reaches, thresholds
from nullarm.study.endpoints import Endpoint, Equivalence, Paired, RankAgreement, Threshold, Trend

Values = Callable[[str, str], Mapping[int, float] | None]  # Arm and metric to seed to value.


def judge_endpoints(
    endpoints: Mapping[str, Endpoint],
    values: Values,
    *,
    alpha: float,
    correction: Correction,
    only: Collection[str] | None = None,
) -> dict[str, EndpointResult]:
    """Every endpoint but the thresholds.

    One whose values are None, or that is not among `only`, is not read and counts as p = 1.
    """
    tested = statistical(endpoints)
    readings = {n: read(n, e, values) if only is None or n in only else None for n, e in tested.items()}
    ps = {name: 1.0 if r is None or r.p is None else r.p for name, r in readings.items()}
    shared = {name: ps[name] for name in family(tested)}
    adjusted, needed = adjust(shared, correction), thresholds(shared, alpha, correction)

    results = {}
    for name, endpoint in tested.items():
        own = endpoint.alpha or alpha
        sharing = len(shared) if name in shared else 1
        result = EndpointResult(
            test=endpoint.test,
            role=endpoint.role,
            rule=rule(endpoint, own, sharing, correction),
            summary="Not read: it is judged only once all its runs have finished and are valid.",
            alpha=own,
            correction=correction if sharing > 1 else None,
            metric=endpoint.metric,
            better=endpoint.better,
            margin=endpoint.margin if isinstance(endpoint, Equivalence) else None,
        )
        if (reading := readings[name]) is not None:
            threshold = needed.get(name, own)
            # An equivalence is decided by its interval, which must therefore be at the level that decides.
            tail = threshold if isinstance(endpoint, Equivalence) else own / sharing
            p_adjusted = adjusted.get(name, ps[name])
            bar = Bar(own, threshold, tail, p_adjusted, passed=reaches(p_adjusted, own))
            result.values = reading.table.shown()
            result.p = reading.p
            result.p_adjusted = None if reading.p is None else p_adjusted
            result.passed = None if isinstance(endpoint, RankAgreement) else bar.passed
            reading.describe(result, bar)
            if result.ci is not None:
                result.level, result.interval = 1 - 2 * tail, endpoint.interval
        results[name] = result
    return results


def statistical(endpoints: Mapping[str, Endpoint]) -> dict[str, Tested]:
    return {name: endpoint for name, endpoint in endpoints.items() if not isinstance(endpoint, Threshold)}


def family(endpoints: Mapping[str, Tested]) -> list[str]:
    """Those that share the study's alpha."""
    return [name for name, e in endpoints.items() if e.role == "confirmatory" and e.alpha is None]


def read(name: str, endpoint: Tested, values: Values) -> Reading | None:
    """The endpoint's test on these values, before any alpha is applied. None if some are missing."""
    columns = {}
    for arm, metric in endpoint.reads():
        if not (column := values(arm, metric)):
            return None
        columns[arm, metric] = {seed: float(column[seed]) for seed in sorted(column)}
    table = Table(name, endpoint, columns)
    if endpoint.paired_arms() and not table.common(endpoint.reads()):
        return Reading(table)
    match endpoint:
        case Paired():
            return PairedReading(table, endpoint)
        case Trend():
            return TrendReading(table, endpoint)
        case Equivalence():
            return EquivalenceReading(table, endpoint)
        case RankAgreement():
            return AgreementReading(table, endpoint)
