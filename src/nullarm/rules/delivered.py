"""Delivered: what the study asked for is what the process did."""

import difflib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from nullarm.errors import nearest, some
from nullarm.rules import aliases
from nullarm.rules.evidence import Declared, Witnessed
from nullarm.rules.expectations import holds, show
from nullarm.rules.ledger import Ledger, or_accept
from nullarm.rules.names import KNOWN, canonical, covers, is_known, why_unobserved
from nullarm.rules.pair import differing, input_kind, is_evaluation, unequal
from nullarm.rules.wording import hint, lines, value_of

# What the first updates cannot settle.
_WHOLE_RUN = ("schedule", "optimizer.steps", "optimizer.changed", "tokens", "data", "order", "model.mode")
_TRAINING = re.compile(r"(?i)(^|[_-])(train|training|corpus)([_-]|$)|^data(set)?$")
_PATTERNS = {"lora.targets": "target_modules", "lora.rank": "rank_pattern", "lora.scale": "alpha_pattern"}


def delivered(arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger) -> None:
    works: dict[tuple[str, int], list[Witnessed]] = defaultdict(list)
    values: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        works[run.arm, run.seed].append(run)
        for name, value in run.settings.items():
            values[name].add(repr(value))
    for (arm, _), parts in works.items():
        for name, wanted in arms[arm].expect.items():
            _expectation(name, wanted, parts, ledger)
    for run in runs:
        _settings(run, arms[run.arm], {name for name in run.settings if len(values[name]) > 1}, ledger)
        _adapter_patterns(run, ledger)
        _inputs(run, ledger)
    if {run.arm for run in runs if not run.part} >= {name for name, arm in arms.items() if arm.compared}:
        _varied_names(arms, runs, ledger)
    _varied_data(arms, runs, ledger)


def _expectation(name: str, wanted: Any, parts: Sequence[Witnessed], ledger: Ledger) -> None:
    observed = False
    for run in parts:
        seen = run.observation
        fact = canonical(name, seen)
        if fact not in seen.facts:
            continue
        observed = True
        unsettled = seen.stopped and fact != "optimizer.steps" and any(covers(n, fact) for n in _WHOLE_RUN)
        if not unsettled and not holds(fact, wanted, seen):
            cause = f"`{fact}` was {value_of(fact, seen)}, but `{run.arm}` expects {show(wanted)}."
            remedy = f"{hint(fact)}Make the script deliver it, or correct the `expect` line."
            ledger.alarm("delivered", fact, cause, remedy, run)
    run = next((run for run in parts if not run.part), parts[0])
    if observed or run.part:
        return
    seen = run.observation
    fact = canonical(name, seen)
    if wanted is None and fact.startswith("lora.") and "init" in seen.facts:
        return
    if seen.trace.get("resumed") and fact in seen.unobserved:
        return  # Pre-emption hid it, and it is listed as not observed.
    choices = sorted({*KNOWN, *(each for part in parts for each in part.observation.facts)})
    if any(part.observation.stopped for part in parts):
        later = any(covers(n, fact) for n in _WHOLE_RUN) or "stopped" in (why_unobserved(fact, seen) or "")
        if later if fact in choices else not difflib.get_close_matches(fact, choices, cutoff=0.8):
            return  # The script may record a fact of its own at its end.
    cause = f"`{run.arm}` expects `{name}` to be {show(wanted)}, but it was not observed"
    if fact in choices:
        why = why_unobserved(fact, seen) or ("the model has no adapter" if fact.startswith("lora.") else None)
        remedy = "Make the script deliver it, record it with `nullarm.fact`, or remove the expectation."
        ledger.alarm("delivered", fact, f"{cause}: {why}." if why else f"{cause}.", remedy, run)
    else:
        ledger.alarm("delivered", fact, f"{cause}: no fact has that name.", nearest(name, choices), run)


def _settings(run: Witnessed, arm: Declared, varied: set[str], ledger: Ledger) -> None:
    seen = run.observation
    expected = {canonical(name, seen) for name in arm.expect}
    for setting, value in run.settings.items():
        fact = aliases.fact_named(setting, seen, setting in varied)
        if fact is None or fact in expected or aliases.arrived(fact, value, run, setting):
            continue
        cause = f"`{fact}` was {value_of(fact, seen)}, but `{run.arm}` sets `{setting}` to {show(value)}."
        line = lines({fact: seen})[0]
        otherwise = f"If it should differ, add `{line}`." if line.startswith("expect") else or_accept(fact)
        ledger.alarm("delivered", fact, cause, f"Make the setting reach the training code. {otherwise}", run)


def _adapter_patterns(run: Witnessed, ledger: Ledger) -> None:
    for fact, names in run.observation.trace.get("unmatched", {}).items():
        cause = (
            f"The adapter's `{_PATTERNS[fact]}` names {some(f'`{name}`' for name in names)}, which matched "
            f"no layer, so `{fact}` was {value_of(fact, run.observation)}."
        )
        layers = show(run.observation.facts.get("lora.targets"))
        ledger.alarm(
            "delivered", fact, cause, f"Correct the name; adapted were {layers}. {or_accept(fact)}", run
        )


def _inputs(run: Witnessed, ledger: Ledger) -> None:
    """An input that is never read is honest, unless something else was read in its place."""
    seen = run.observation
    handed = seen.trace.get("inputs", {})
    if "init" not in seen.facts:
        return
    for name, kind in handed.items():
        if name in seen.opened or is_evaluation(name) or (seen.stopped and not _TRAINING.search(name)):
            continue
        instead = [f"the input `{other}`" for other in seen.opened if other not in handed]
        if not any(handed.get(other) == kind and not is_evaluation(other) for other in seen.opened):
            tests = [other for other in seen.opened if other in handed and is_evaluation(other)]
            instead += [f"the input `{other}`" for other in tests if _TRAINING.search(name)]
            instead += [
                f"`{path}`"
                for path in seen.read
                if kind["suffix"] == os.path.splitext(path)[1] != "" and path not in seen.written
            ]
        if instead:
            cause = f"`{run.arm}` was handed the input `{name}` and never read it; "
            cause += f"its `data` came from {some(instead, 3)}."
            remedy = f"Make the script read the path that it is given. {or_accept('inputs')}"
            ledger.alarm("delivered", "inputs", cause, remedy, run)


def _varied_names(arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger) -> None:
    observed = {fact for run in runs for fact in run.observation.facts}
    for run in {run.arm: run for run in reversed(runs) if not run.part}.values():
        for name in arms[run.arm].varies:
            fact = canonical(name, run.observation)
            if is_known(fact) or any(covers(fact, each) for each in observed):
                continue
            choices = sorted({*KNOWN, *observed})
            if not run.observation.stopped or difflib.get_close_matches(fact, choices, cutoff=0.8):
                cause = f"`{run.arm}` varies `{name}`, but no fact has that name."
                ledger.alarm("delivered", name, cause, nearest(name, choices), run)


def _varied_data(arms: Mapping[str, Declared], runs: Sequence[Witnessed], ledger: Ledger) -> None:
    """An arm that was to train on other data must not get the very same batches."""
    twins: dict[str, list[Witnessed]] = defaultdict(list)
    for run in runs:
        seen = run.observation
        if arms[run.arm].compared and not run.part and "order" in seen.facts and not seen.stopped:
            targets = seen.facts.get("data.targets", seen.weights)
            twins[f"{run.seed} {seen.facts['order']} {targets} {seen.facts.get('model.dtype')}"].append(run)
    everyone = sum(arm.compared for arm in arms.values())
    for first, *others in twins.values():
        for run in others:
            x, y = first.observation, run.observation
            files = [name for name in unequal(first.inputs, run.inputs) if _is_training_data(name, run)]
            # If both arms vary it, that may be said of their seeds.
            promised = ("data" in arms[first.arm].varies) != ("data" in arms[run.arm].varies)
            if not files and not (promised and len(others) + 1 == everyone):
                continue
            if x.weights != y.weights and not differing(x, y):
                continue  # The treatment did act, through something that is not in the batches.
            how = f"were handed different `{files[0]}`" if files else "should differ in `data`"
            cause = (
                f"`{first.arm}` and `{run.arm}` {how}, but the very same batches reached the model: "
                f"`data` is {value_of('data', y)} in both."
            )
            remedy = f"Look for a stale cache or a fixed path. {or_accept('data')}"
            ledger.alarm("delivered", "data", cause, remedy, first, run)


def _is_training_data(name: str, run: Witnessed) -> bool:
    kind = input_kind(name, run)
    return bool(kind and kind["suffix"] and _TRAINING.search(name) and not is_evaluation(name))
