"""Effective: a treatment changes something, and so does a seed."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from nullarm.errors import some
from nullarm.probe.values import digest
from nullarm.rules.consumption import consumed, full_batch
from nullarm.rules.evidence import Declared, Witnessed
from nullarm.rules.expectations import FIXED, show
from nullarm.rules.ledger import Ledger, or_accept
from nullarm.rules.names import changed_by
from nullarm.rules.pair import unequal
from nullarm.rules.wording import value_of

# Timings, and files that merely echo the request, would make any two runs look different.
_TIMING = re.compile(
    r"(?i)(?:^|[._/])(?:(?:run|wall)?time|timestamp|seconds?|secs?|ms|elapsed|duration|wall|throughput|speed"
    r"|latency|memory|pid|seed)(?:[._/]|$)|_per_s$"
)
_ECHOES = re.compile(
    r"(?i)(?:^|/)(?:checkpoint-\d+|lightning_logs|runs|logs?|wandb|\.hydra)/|\.(?:log|ckpt|md)$|tfevents"
    r"|(?:metrics|results|config|args|params|settings|meta|metadata|state|run|info|log)\.(?:json|ya?ml|bin|txt)$"
)
_FOR_SPEED = re.compile(r"workers|threads|compile|checkpointing|pin_memory|prefetch|fused|foreach")
_ASKED = ("config", "trainer.", "versions.")  # Facts about the request, not about what came of it.

Work = dict[str, Witnessed]  # The parts of one arm at one seed.


def effective(arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger) -> None:
    works: dict[str, dict[int, Work]] = defaultdict(lambda: defaultdict(dict))
    for run in runs:
        works[run.arm][run.seed][run.part] = run
    finished = {
        arm: {seed: work for seed, work in own.items() if "" in work and not _stopped(work)}
        for arm, own in works.items()
    }
    outcomes = {arm: {seed: _outcome(work) for seed, work in own.items()} for arm, own in finished.items()}
    _treatments(arms, finished, outcomes, ledger)
    _seeds(arms, finished, outcomes, ledger)
    _samplers(arms, runs, ledger)


def _stopped(work: Work) -> bool:
    return any(run.observation.stopped for run in work.values())


def _trained(work: Work) -> bool:
    return any(run.observation.weights for run in work.values())


def _outcome(work: Work) -> str | None:
    """A hash of all that came of the work, or None if there is nothing to go by."""
    parts = {
        part: [
            run.observation.weights,
            {n: repr(v) for n, v in run.metrics.items() if n not in run.settings and not _TIMING.search(n)},
            {name: hash_ for name, hash_ in run.outputs.items() if not _ECHOES.search(name)},
        ]
        for part, run in work.items()
    }
    if not any(any(evidence) for evidence in parts.values()):
        return None
    for part, run in work.items():
        facts = run.observation.facts
        parts[part].append(
            {n: v for n, v in facts.items() if not n.startswith(_ASKED) or _FOR_SPEED.search(n)}
        )
    return digest(parts)


def _treatments(
    arms: Mapping[str, Declared],
    works: Mapping[str, Mapping[int, Work]],
    outcomes: Mapping[str, Mapping[int, str | None]],
    ledger: Ledger,
) -> None:
    alike: dict[tuple[int, str], list[str]] = defaultdict(list)
    for arm, own in outcomes.items():
        for seed, outcome in own.items():
            if outcome is not None and arms[arm].compared:
                alike[seed, outcome].append(arm)
    for a, b in dict.fromkeys(pair for names in alike.values() for pair in itertools.pairwise(names)):
        seeds = sorted(set(arms[a].seeds) & set(arms[b].seeds))
        if not seeds or not all(outcomes[a].get(seed, a) == outcomes[b].get(seed, b) for seed in seeds):
            continue
        x, y = works[a][seeds[0]], works[b][seeds[0]]
        recipes = [{n: v for r in w.values() for n, v in {**r.env, **r.settings}.items()} for w in (x, y)]
        handed = [
            {name: hash_ for run in work.values() for name, hash_ in run.inputs.items()} for work in (x, y)
        ]
        settings, inputs = unequal(*recipes), unequal(*handed) if len(x) == 1 else []
        timed = x[""].metrics != y[""].metrics and all(_FOR_SPEED.search(name) for name in settings)
        if (not settings and not inputs) or (settings and timed):
            continue
        changes = [
            f"`{name}` ({show(recipes[0].get(name))} and {show(recipes[1].get(name))})" for name in settings
        ]
        changes += [f"the input `{name}`" for name in inputs]
        name = (settings or inputs)[0]
        cause = (
            f"`{a}` and `{b}` differ in {some(changes)}, but that had no effect: they ended with the same "
            f"facts, weights and outputs on every seed.{_stuck(settings, inputs, y[''])}"
        )
        remedy = f"Make it reach the training code, and look for a stale cache. {or_accept(name)}"
        ledger.alarm(
            "effective", name, cause, remedy, *(works[arm][seed][""] for arm in (a, b) for seed in seeds)
        )


def _stuck(settings: list[str], inputs: list[str], run: Witnessed) -> str:
    """The facts that the treatment would be expected to change, or else the data."""
    named = [fact for name in settings for fact in changed_by(name) if fact in run.observation.facts]
    facts = list(dict.fromkeys(named))[:2] or [
        f for f in ("lora.scale", "data") if f in run.observation.facts
    ]
    values = [f"`{fact}` is {value_of(fact, run.observation)}" for fact in facts]
    return f" In both, {' and '.join(values)}." if values else ""


def _seeds(
    arms: Mapping[str, Declared],
    works: Mapping[str, Mapping[int, Work]],
    outcomes: Mapping[str, Mapping[int, str | None]],
    ledger: Ledger,
) -> None:
    # Without weights, equal results can be a tie or a fixed baseline, unless no seed changes any arm.
    compared = [arm for arm in arms.values() if arm.compared]
    inert = all(
        set(outcomes.get(arm.name, ())) >= set(arm.seeds) and len(set(outcomes[arm.name].values())) == 1
        for arm in compared
        if arm.seeds
    )
    for arm, own in outcomes.items():
        first: dict[str, Work] = {}
        for seed, outcome in own.items():
            work = works[arm][seed]
            twin = work if outcome is None else first.setdefault(outcome, work)
            if twin is work or not (_trained(work) or (inert and arms[arm].compared)):
                continue
            seen = work[""].observation
            drawn = [f"`{fact}` {value_of(fact, seen)}" for fact in ("init", "order") if fact in seen.facts]
            cause = (
                f"Seeds {twin[''].seed} and {seed} of `{arm}` gave the same run twice, with the same "
                f"{', '.join([*drawn, 'weights and outputs']) if drawn else 'outputs'}."
            )
            remedy = f"Make the script use its seed: copies of one run are not evidence. {or_accept('seed')}"
            ledger.alarm("effective", "seed", cause, remedy, twin[""], work[""])


def _samplers(arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger) -> None:
    """A fixed order is a choice. A shuffle that comes out the same under two seeds is a fault."""
    first: dict[tuple[str, str, str], Witnessed] = {}
    for run in runs:
        seen, data = run.observation, consumed(run.observation)
        if not data.get("shuffled") or full_batch(seen) or data["rows"] < 8 or data["examples"] < 12:
            continue
        twin = first.setdefault((run.arm, run.part, seen.facts["order"]), run)
        pinned = any(
            "seed" in name
            and "order" in changed_by(name)
            and isinstance(value, int)
            and not isinstance(value, bool)
            for name, value in run.settings.items()
            if value == twin.settings.get(name)
        )
        if twin is not run and not pinned and arms[run.arm].expect.get("order") != FIXED:
            cause = (
                f"The sampler ignores the seed: `order` is {value_of('order', seen)} at seeds {twin.seed} "
                f"and {run.seed} of `{run.arm}`, although the rows are shuffled."
            )
            remedy = (
                "Seed the sampler from the run's seed, or, if this is meant, add `expect: {order: fixed}`."
            )
            ledger.alarm("effective", "order", cause, remedy, twin, run)
