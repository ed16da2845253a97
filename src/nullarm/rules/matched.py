"""Matched: arms differ only as they declare, and an arm agrees with itself from seed to seed."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nullarm.errors import some
from nullarm.probe.observation import Observation
from nullarm.rules import follows
from nullarm.rules.consumption import consumed, exhausted, overlap
from nullarm.rules.evidence import Declared, Difference, Findings, Witnessed
from nullarm.rules.ledger import Ledger, or_accept
from nullarm.rules.names import DRAWN
from nullarm.rules.pair import Pair, stops_early
from nullarm.rules.wording import contrast, hint, lines, value_of

_ALL_PAIRS = 8  # With more arms than this, each meets only the first arm and its neighbours in the grid.


def between_arms(
    arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger, findings: Findings
) -> None:
    compared = [run for run in runs if arms[run.arm].compared]
    pairs = [Pair(a, b) for a, b in _meetings(arms, compared)]
    pairs = [pair for pair in pairs if pair.facts]
    for pair in pairs:
        pair.read_treatments(arms[pair.a.arm], arms[pair.b.arm], ledger.accept)
        if pair.a.seed != pair.b.seed:
            _allow_seed_effects(pair)
        pair.follow()
        _allow_untrained(pair)
    everyone = {run.arm for run in compared if not run.part} >= {n for n, arm in arms.items() if arm.compared}
    _attribute_details(pairs, everyone)
    missing: dict[str, dict[str, Observation]] = defaultdict(dict)
    for pair in pairs:
        blamed = pair.blame()
        # Once anything is declared, nothing is excused by elimination, so the line must hold those too.
        undeclared = dict.fromkeys([*blamed, *pair.eliminated] if blamed else (), pair.y)
        for fact, effects in blamed.items():
            missing[pair.b.arm] = undeclared | missing[pair.b.arm]
            _alarm(pair, fact, effects, lines(undeclared), ledger)
    findings.lines = {arm: lines(facts, arms[arm]) for arm, facts in missing.items()}
    findings.differences = _table(pairs, compared)


def _meetings(
    arms: Mapping[str, Declared], runs: Sequence[Witnessed]
) -> Iterator[tuple[Witnessed, Witnessed]]:
    cells: dict[tuple[str, int], dict[str, Witnessed]] = defaultdict(dict)
    firsts: dict[str, dict[str, Witnessed]] = defaultdict(dict)
    for run in runs:
        cells[run.part, run.seed][run.arm] = run
        firsts[run.part].setdefault(run.arm, run)
    plans: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for cell in cells.values():
        names = tuple(cell)
        if names not in plans:
            plans[names] = _neighbours(list(cell.values()))
        yield from ((cell[a], cell[b]) for a, b in plans[names])
    seeds = {name: frozenset(arm.seeds) for name, arm in arms.items()}
    if len(set(seeds.values())) > 1:
        for cell in firsts.values():
            apart = (pair for pair in _neighbours(list(cell.values())) if not seeds[pair[0]] & seeds[pair[1]])
            yield from ((cell[a], cell[b]) for a, b in apart)


def _neighbours(runs: Sequence[Witnessed]) -> list[tuple[str, str]]:
    if len(runs) <= _ALL_PAIRS:
        return [(a.arm, b.arm) for a, b in itertools.combinations(runs, 2)]
    pairs = dict.fromkeys((runs[0].arm, run.arm) for run in runs[1:])
    last: dict[object, str] = {}
    for run in runs:
        recipe = [f"{name}={value!r}" for name, value in sorted({**run.settings, **run.inputs}.items())]
        for skipped, entry in enumerate(recipe):
            line = (entry.partition("=")[0], *recipe[:skipped], *recipe[skipped + 1 :])
            if line in last:
                pairs[last[line], run.arm] = None
            last[line] = run.arm
    return list(pairs)


def _allow_untrained(pair: Pair) -> None:
    """An arm that only evaluates, such as the base model, needs no more than a treatment to say so."""
    idle = [run for run in (pair.x, pair.y) if run.facts.get("optimizer.steps") == 0]
    if len(idle) == 1 and pair.unnamed and not pair.causes and not idle[0].health.get("idle_optimizer"):
        pair.because.setdefault("optimizer.steps", f"taken as the effect of `{pair.unnamed[0]}`")


def _attribute_details(pairs: Sequence[Pair], everyone: bool) -> None:
    """A setting that alone tells two arms apart is taken to stand for the details that differ there."""
    effects: set[tuple[str, str]] = set()
    for pair in pairs:
        if pair.unnamed and not pair.causes.intersection(pair.facts):
            effects.update(itertools.product(pair.unnamed, pair.details()))
    for pair in pairs:
        for fact in pair.details() if pair.unnamed else ():
            name = next((name for name in pair.unnamed if (name, fact) in effects), None)
            if name or not everyone:  # An arm that has not run yet may show what the setting does.
                pair.declare(fact, f"taken as the effect of `{name or pair.unnamed[0]}`")
                pair.eliminated.append(fact)
        pair.follow()


def _alarm(pair: Pair, fact: str, effects: list[str], declaring: list[str], ledger: Ledger) -> None:
    a, b = pair.a, pair.b
    cause = (
        f"`{fact}` is {value_of(fact, pair.x)} in `{a.arm}` and {value_of(fact, pair.y)} in `{b.arm}`, "
        f"and neither arm declares it. {contrast(fact, pair.x, pair.y)}"
    )
    if effects:
        cause += "With it differ " + some(_both(pair, effect) for effect in effects) + "."
    remedy = (
        f"{hint(fact)}Make the arms agree, or, if this is part of the treatment, add "
        f"`{'` and `'.join(declaring)}` to `{b.arm}`."
    )
    ledger.alarm("matched", fact, cause.strip(), remedy, a, b)


def _both(pair: Pair, fact: str) -> str:
    values = f" ({value_of(fact, pair.x)} and {value_of(fact, pair.y)})"
    return f"`{fact}`" + (values if len(values) < 48 else "")


def _table(pairs: Sequence[Pair], runs: Sequence[Witnessed]) -> list[Difference]:
    shown: dict[str, Pair] = {}
    for pair in pairs:
        for fact in pair.facts:
            if fact not in shown or (fact in shown[fact].because and fact not in pair.because):
                shown[fact] = pair
    by_part: dict[str, list[Witnessed]] = defaultdict(list)
    for run in runs:
        by_part[run.part].append(run)
    table = []
    for fact, pair in shown.items():
        chosen: dict[str, Witnessed] = {}
        for run in by_part[pair.a.part]:
            if run.arm not in chosen or run.seed == pair.a.seed:
                chosen[run.arm] = run
        values = {
            arm: value_of(fact, run.observation) if run.observation.facts else "not observed"
            for arm, run in chosen.items()
        }
        table.append(Difference(fact, values, fact in pair.because, pair.because.get(fact, "not declared")))
    return sorted(
        table, key=lambda row: (row.declared, row.because.startswith(("follows", "drawn")), row.fact)
    )


def _allow_seed_effects(pair: Pair) -> None:
    """What a seed draws excuses less than a treatment would: another `init` is not another model."""
    x, y = pair.x, pair.y
    resized = consumed(x).get("pool") or (exhausted(x) and exhausted(y))
    if "data" in pair.facts and resized and follows.same_epochs(x, y, "optimizer.steps"):
        pair.declare("optimizer.steps", "follows from `data`")
    if "data" in pair.facts and follows.whole_batches(x, y, "batch_size"):
        pair.because.setdefault("batch_size", "follows from `data`")
    if "config" in pair.facts:
        own = [
            {n: h for n, h in r.observation.facts["config"].items() if str(r.seed) not in n}
            for r in (pair.a, pair.b)
        ]
        if all(own[0][name] == own[1][name] for name in own[0].keys() & own[1].keys()):
            pair.because.setdefault("config", "drawn by the seed")


def between_seeds(arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger) -> None:
    series: dict[tuple[str, str], list[Witnessed]] = defaultdict(list)
    for run in runs:
        series[run.arm, run.part].append(run)
    for (name, _), own in series.items():
        for run in own[1:]:
            pair = Pair(own[0], run)
            if DRAWN.issuperset(pair.facts):
                continue
            pair.read_treatments(arms[name], arms[name], ledger.accept)
            pair.causes -= DRAWN
            _allow_seed_effects(pair)
            pair.follow()
            for fact in pair.blame():
                cause = (
                    f"`{fact}` is {value_of(fact, pair.x)} at seed {pair.a.seed} and "
                    f"{value_of(fact, pair.y)} at seed {run.seed} of `{name}`, and a seed does not draw it."
                )
                remedy = f"{hint(fact)}Make the runs agree, or add `varies: [{fact}]` to `{name}`."
                ledger.alarm("matched", fact, cause, remedy, pair.a, run)
        for fact in ("data", "init.frozen", "init"):
            _odd_one_out(fact, own, ledger)


def _odd_one_out(fact: str, runs: Sequence[Witnessed], ledger: Ledger) -> None:
    """If two seeds share their data or their start, the seed does not draw it, so all must share it."""
    by_value: dict[str, list[Witnessed]] = defaultdict(list)
    for run in runs:
        if fact in run.observation.facts and not run.observation.stopped and not stops_early(run):
            by_value[run.observation.facts[fact]].append(run)
    usual = max(by_value.values(), key=len, default=[])
    for odd in (own[0] for own in by_value.values() if own is not usual and len(usual) > 1):
        x, y = usual[0].observation, odd.observation
        shared = overlap(x, y) if fact == "data" else 0
        if odd.inputs != usual[0].inputs or shared is None or shared >= 0.3:
            continue
        cause = (
            f"`{fact}` is {value_of(fact, x)} at seeds {some(run.seed for run in usual)} of `{odd.arm}`, "
            f"so the seed does not draw it, yet it is {value_of(fact, y)} at seed {odd.seed}."
        )
        ledger.alarm("matched", fact, cause, f"Find what that run read instead. {or_accept(fact)}", odd)
