"""Before any run: can each endpoint pass, can it fail, and how many seeds does it need?"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from nullarm.report.endpoints.family import Values, family, judge_endpoints, read, statistical
from nullarm.report.endpoints.readings import EquivalenceReading, PairedReading, TrendReading
from nullarm.report.endpoints.table import Reading, Tested
from nullarm.report.endpoints.wording import count
from nullarm.report.verdict import EndpointResult, Model
from nullarm.stats import exact, means, power
from nullarm.stats.multiplicity import Correction, reaches, thresholds
from nullarm.stats.resample import stream
from nullarm.study.endpoints import Endpoint, Equivalence, Paired, RankAgreement, Trend

TARGET = 0.8
MOST_SEEDS = 500
_MOST_TO_PASS = 64
_SIMULATE_UP_TO = 1024  # Arrangements. With more, a permutation test has about the t test's power.

Curve = Callable[[int, int], float]  # Power by the seeds of `arm` and of `against`.


class Assessment(Model):
    """A rank agreement only estimates: nothing stops it, so both flags are true and `estimates` is set."""

    can_pass: bool
    can_fail: bool
    smallest_p: float | None = None
    power: float | None = None  # At the registered seeds, if the pilot's effect and spread are the true ones.
    seeds_needed: int | None = None  # For 80% power or, with no usable pilot, to be able to pass at all.
    message: str
    estimates: bool = False


def assess(
    endpoints: Mapping[str, Endpoint],
    seeds: Mapping[str, Sequence[int]],
    *,
    alpha: float,
    correction: Correction,
    pilot: Values | None = None,
) -> dict[str, Assessment]:
    """Tries every endpoint but the thresholds on planted data, and works out its power from `pilot`."""
    tested = statistical(endpoints)
    decided = {name: e for name, e in tested.items() if not isinstance(e, RankAgreement)}
    shared = family(decided)

    @cache
    def trial(effect: bool, at_least: int = 0) -> dict[str, EndpointResult]:
        # Under a metric of its own each endpoint gets its own best case, whatever the others predict.
        renamed = {name: e.model_copy(update={"metric": name}) for name, e in decided.items()}

        def planted(arm: str, name: str) -> dict[int, float]:
            return _plant(decided[name], arm, _seeds(decided[name], arm, seeds, at_least), effect)

        return judge_endpoints(renamed, planted, alpha=alpha, correction=correction)

    best = {name: 1.0 if result.p is None else result.p for name, result in trial(True).items()}
    needed = thresholds({name: best[name] for name in shared}, alpha, correction)
    assessments = {}
    for name, endpoint in tested.items():
        if isinstance(endpoint, RankAgreement):
            message = "Only estimates: it neither passes nor fails."
            assessments[name] = Assessment(can_pass=True, can_fail=True, estimates=True, message=message)
            continue
        sizes = [len(_seeds(endpoint, arm, seeds)) for arm, _ in endpoint.reads()[:2]]
        own, sharing = endpoint.alpha or alpha, len(shared) if name in shared else 1
        result = trial(True)[name]
        found = Assessment(
            can_pass=bool(result.passed),
            can_fail=not trial(False)[name].passed,
            smallest_p=0.0 if result.p is not None and _continuous(endpoint) else result.p,
            message=f"Can pass and can fail with {_sizes(sizes)}.",
        )
        if not found.can_fail:
            found.message = "Passes even on data with no effect. Lower its alpha."
        if not found.can_pass:
            more = range(min(sizes) + 1, _MOST_TO_PASS + 1)
            found.seeds_needed = next((n for n in more if trial(True, n)[name].passed), None)
            found.message = _cannot_pass(found, sizes, needed.get(name, own), own, sharing)
        if pilot is not None:
            _add_power(found, read(name, endpoint, pilot), sizes, own / sharing, sharing)
        assessments[name] = found
    return assessments


def _seeds(endpoint: Tested, arm: str, seeds: Mapping[str, Sequence[int]], at_least: int = 0) -> range:
    """Stand-ins for the seeds on which the endpoint reads this arm."""
    usable = set.intersection(*(set(seeds.get(name, ())) for name in endpoint.paired_arms() or [arm]))
    return range(max(len(usable), at_least))


def _plant(endpoint: Tested, arm: str, seeds: range, effect: bool) -> dict[int, float]:
    """One arm's values: the claimed effect far above the noise or, without `effect`, at its boundary."""
    arms = [name for name, _ in endpoint.reads()]
    place = arms.index(arm) if isinstance(endpoint, Trend) else int(arm != arms[-1])
    # Noise that points against the claim on the first seed, and then alternates.
    noise = [place * 1e-9 * (1 if seed % 2 else -1) for seed in seeds]
    if isinstance(endpoint, Equivalence):
        gap = 0 if effect else place
        return {seed: endpoint.margin * (gap - 1e3 * noise[seed]) for seed in seeds}
    sign = 1 if endpoint.better == "higher" else -1
    return {seed: sign * (place * effect + 10 * noise[seed]) for seed in seeds}


def _continuous(endpoint: Tested) -> bool:
    """Whether its p-value has no floor."""
    return endpoint.test == "t" or (isinstance(endpoint, Equivalence) and endpoint.interval == "t")


def _sizes(sizes: list[int]) -> str:
    return count(sizes[0], "seed") if sizes[0] == sizes[1] else f"{sizes[0]} and {sizes[1]} seeds"


def _cannot_pass(found: Assessment, sizes: list[int], threshold: float, alpha: float, sharing: int) -> str:
    if found.smallest_p is None:
        why = "no spread can be measured"
    else:
        why = f"the smallest possible p is {found.smallest_p:.4g}, and it must reach {threshold:.4g}"
        if sharing > 1:
            why += f", its share of alpha = {alpha:g} among {sharing} endpoints"
    remedy = (
        f"It needs at least {found.seeds_needed} seeds."
        if found.seeds_needed
        else "More seeds do not help: raise its alpha or use a t test."
    )
    return f"Cannot pass: with {_sizes(sizes)} {why}. {remedy}"


def _add_power(
    found: Assessment, pilot: Reading | None, sizes: list[int], alpha: float, sharing: int
) -> None:
    curve = _curve(pilot, alpha)
    if pilot is None or curve is None:
        found.message += " Power needs a pilot with finite results on two or more seeds of each arm."
        return
    found.power = curve(*sizes) if found.can_pass else 0.0
    if curve(MOST_SEEDS, MOST_SEEDS) >= TARGET:
        found.seeds_needed = next(n for n in range(2, MOST_SEEDS + 1) if curve(n, n) >= TARGET)
        outlook = f"{found.seeds_needed} seeds give {TARGET:.0%}"
    else:
        found.seeds_needed = None
        outlook = f"even {MOST_SEEDS} seeds would not give {TARGET:.0%}"
    piloted = min(map(len, pilot.table.columns.values()))
    share = f" at alpha = {alpha:.4g}, the share it has if no other endpoint passes" if sharing > 1 else ""
    found.message += (
        f" If the effect and spread of the pilot's {piloted} seeds are the true ones, "
        f"its power is {found.power:.0%}{share}; {outlook}."
    )


def _curve(pilot: Reading | None, alpha: float) -> Curve | None:
    """None if the pilot shows no spread to work from."""
    if isinstance(pilot, TrendReading) and len(pilot.seeds) > 1:
        return _sign_curve(power.trend_chance(pilot.merits, stream(pilot.table.name)), alpha)
    if isinstance(pilot, EquivalenceReading) and (gap := pilot.pairs[0].student) is not None:
        margin = pilot.endpoint.margin
        return lambda n, _: power.t_power(gap.over(n), alpha, -margin, margin) if n > 1 else 0.0
    if isinstance(pilot, PairedReading):
        if pilot.endpoint.test == "sign" and len(pilot.pair.gains) > 1:
            return _sign_curve(power.win_chance(pilot.pair.gains), alpha)
        if pilot.pair.student is not None:
            samples = [pilot.pair.gains] if pilot.pair.paired else pilot.pair.merits
            return _mean_curve(pilot.endpoint, [means.student(sample) for sample in samples], alpha)
    return None


def _sign_curve(chance: float, alpha: float) -> Curve:
    return lambda n, _: power.sign_power(chance, n, alpha)


def _mean_curve(endpoint: Paired, pilots: list[means.Student], alpha: float) -> Curve:
    """For a t or permutation test. `pilots` holds the mean gain or, unpaired, each arm's mean."""

    def curve(n: int, other: int) -> float:
        sizes = [n] if endpoint.paired else [n, other]
        if endpoint.test == "permutation":
            total = exact.arrangements(*sizes)
            if not reaches(1 / min(total, exact.EXACT_UP_TO), alpha):
                return 0.0
            if total <= _SIMULATE_UP_TO:
                return _permutation_power(pilots, sizes, alpha)
        if min(sizes) < 2:
            return 0.0
        truths = [pilot.over(size) for pilot, size in zip(pilots, sizes, strict=True)]
        return power.t_power(truths[0] if endpoint.paired else means.welch(*truths), alpha)

    return curve


def _permutation_power(pilots: list[means.Student], sizes: list[int], alpha: float) -> float:
    rng = stream("power")

    def trial() -> float:
        first, *second = (
            rng.normal(pilot.estimate, pilot.error * math.sqrt(pilot.df + 1), size)
            for pilot, size in zip(pilots, sizes, strict=True)
        )
        return exact.relabelling_test(first, second[0], rng) if second else exact.sign_flip_test(first, rng)

    return power.simulated_power(trial, alpha)
