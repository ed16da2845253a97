"""Verdicts for the renderers' tests, with endpoints judged by the real statistics."""

import math
import random
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter

from nullarm.report.endpoints import judge_endpoints
from nullarm.report.verdict import (
    Amendment,
    ArmSummary,
    Comparison,
    Condition,
    EndpointResult,
    NullArm,
    Original,
    Pick,
    Runs,
    Seal,
    Verdict,
)
from nullarm.rules.evidence import Difference, Problem
from nullarm.study.endpoints import Endpoint

Rows = Mapping[str, dict[int, float]]  # Arm to seed to value.

PATH = "/home/ada/experiments/a folder with spaces/rank-stabilised-scaling/2027/.nullarm/reports/report.html"
UNDELIVERED = (
    "Arm `stabilised` expects `lora.scale` to be 16, but it was 2 at seeds 1 and 2. Make the script pass "
    "`--rslora` on to its LoRA config, or correct the expectation and run `nullarm amend`."
)
LOG = 'Traceback (most recent call last):\n  File "train.py", line 88, in main\nMemoryError: out of memory'


def draw(means: Mapping[str, float], seeds: int = 6, noise: float = 0.008) -> dict[str, dict[int, float]]:
    rng = random.Random(0)
    shared = {seed: rng.gauss(0, 2 * noise) for seed in range(1, seeds + 1)}
    return {
        arm: {seed: mean + offset + rng.gauss(0, noise) for seed, offset in shared.items()}
        for arm, mean in means.items()
    }


def judged(rows: Rows, **endpoints: dict[str, Any]) -> dict[str, EndpointResult]:
    parsed = TypeAdapter(dict[str, Endpoint]).validate_python(endpoints)
    return judge_endpoints(parsed, lambda arm, _: rows.get(arm), alpha=0.05, correction="holm")


def paired(arm: str, against: str, test: str = "sign", metric: str = "eval_loss") -> dict[str, Any]:
    return {"test": test, "metric": metric, "arm": arm, "against": against, "better": "lower"}


def below(text: str, values: Mapping[int, float], bound: float) -> Condition:
    observed = sum(values.values()) / len(values)
    found = {"margin": bound - observed, "observed": observed, "holds": observed < bound}
    comparison = Comparison(text=text, operator="<", bound=bound, values=[*values.values()], **found)
    return Condition(that=text, passed=comparison.holds, margin=comparison.margin, comparisons=[comparison])


def summaries(rows: Rows, metric: str = "eval_loss", **roles: Any) -> dict[str, ArmSummary]:
    return {
        arm: ArmSummary(
            role=roles.get(arm, "treatment"),
            settings={"variant": arm},
            seeds=list(values),
            finished=len(values),
            seconds=14.2 * len(values),
            metrics={metric: values},
        )
        for arm, values in rows.items()
    }


def study(rows: Rows, **endpoints: dict[str, Any]) -> Verdict:
    return Verdict(
        verdict="supported",
        reason="Every confirmatory endpoint passes.",
        name="rslora",
        endpoints=judged(rows, **endpoints),
        arms=summaries(rows),
    )


def supported() -> Verdict:
    rows = draw({"plain": 3.41, "stabilised": 3.36})
    verdict = study(rows, wins=paired("stabilised", "plain"))
    verdict.question = "Does rank-stabilised scaling lower held-out loss at rank 64?"
    verdict.gates = {"learned": below("plain.eval_loss < 4.0", rows["plain"], 4.0)}
    verdict.differences = [Difference("lora.scale", {"plain": "2", "stabilised": "16"}, True, "expected")]
    for arm, summary in verdict.arms.items():
        summary.settings = {"rslora": arm == "stabilised"}
    verdict.runs = Runs(executed=12)
    verdict.hardware = ["2 cores of an AMD EPYC 7763"]
    verdict.registered_at, verdict.registration = "2027-01-02T09:14:07+01:00", "9f2c41ab" * 8
    verdict.report = PATH
    return verdict


def _unread(outcome: Any, reason: str, problem: Problem) -> Verdict:
    verdict = supported()
    verdict.verdict, verdict.reason, verdict.problems = outcome, reason, [problem]
    verdict.endpoints = judged({}, wins=paired("stabilised", "plain"))
    verdict.gates = {"learned": Condition(that="plain.eval_loss < 4.0")}
    for summary in verdict.arms.values():
        summary.finished, summary.metrics = 2, {}
    return verdict


def void() -> Verdict:
    verdict = _unread("void", "A rule is broken.", Problem("delivered", UNDELIVERED))
    verdict.differences = [Difference("optimizer.lr", {"plain": "0.0002", "stabilised": "0.001"}, False, "")]
    verdict.unobserved = dict.fromkeys(["order", "data"], "the script hands the model no batches")
    verdict.runs = Runs(executed=4, missing=8)
    return verdict


def incomplete() -> Verdict:
    problem = Problem("failed", f"Run `plain` at seed 3 exited with status 1. Its log ends:\n{LOG}")
    verdict = _unread("incomplete", "8 of 12 runs are missing.", problem)
    verdict.runs = Runs(executed=4, failed=1, missing=7)
    return verdict


def exploratory() -> Verdict:
    verdict = supported()
    first = draw({"plain": 3.41, "stabilised": 3.36}, seeds=4)
    verdict.exploratory = True
    verdict.conclusion = "Use rank-stabilised scaling at rank 64."
    verdict.limits = ["One model, `pythia-14m`, and one corpus.", "Both arms use the same learning rate."]
    verdict.original = Original(
        verdict="not-supported", endpoints=judged(first, wins=paired("stabilised", "plain"))
    )
    diff = "--- study.yaml\n+++ study.yaml\n@@ -6 +6 @@\n-seeds: [1, 2, 3, 4]\n+seeds: [1, 2, 3, 4, 5, 6]\n"
    verdict.amendments = [
        Amendment(
            at="2027-01-02T10:30:00+00:00",
            why="Four seeds cannot reach alpha.",
            diff=diff,
            after_results=True,
            rerun=4,
            kept=8,
            redo=["plain"],
            accept=["versions.torch"],
        )
    ]
    verdict.seals = {"test": Seal(until="gate `learned` holds", unsealed_at=None, openings=12, early=0)}
    scores = {"lr=1e-4": 3.44, "lr=2e-4": 3.39, "lr=4e-4": 3.42}
    verdict.best = {"tuned": Pick(arm="lr=2e-4", by="val_loss", better="lower", scores=scores)}
    verdict.step_seconds, verdict.steps = {"checkpoint": 4000.0}, Runs(reused=1)
    verdict.arms["stabilised"].rescores = "plain"
    verdict.notes = ["Outputs of 4 runs were pruned."]
    return verdict


def ladder() -> Verdict:
    order = ["look0", "look1", "look4", "look16", "full"]
    means = dict(zip([*order, "weights"], [0.92, 0.98, 0.96, 0.95, 0.69, 1.09], strict=True))
    rows = draw(means | {f"{arm}-fiction": 1.1 * means[arm] for arm in order}, noise=0.004)
    common = {"metric": "eval_loss", "better": "lower"}
    verdict = study(
        rows,
        trend={"test": "trend", "order": order, **common},
        cheapest=paired("look0", "weights"),
        saturation={"test": "equivalence", "arms": order[3::-1], "against": "full", "margin": 0.09, **common},
        transfer={
            "test": "rank-agreement",
            "arms": order,
            "against": [f"{arm}-fiction" for arm in order],
            "predicted": order[::-1],
            **common,
        },
    )
    bar = below("full.eval_loss < 0.68", rows["full"], 0.68)
    verdict.endpoints["retains"] = EndpointResult(
        test="threshold",
        role="descriptive",
        rule="Passes if `full.eval_loss < 0.68`.",
        summary="It does not hold.",
        passed=False,
        comparisons=bar.comparisons,
    )
    verdict.name, verdict.question = "ladder", "Does more lookahead protect more?"
    verdict.verdict, verdict.reason = "not-supported", "Endpoint `saturation` does not pass."
    verdict.witnessed = False
    return verdict


def null_arms() -> Verdict:
    rows = draw({"plain": 3.41, "real": 3.30, "shuffled": 3.412, "permuted": 3.32})
    verdict = study(rows, wins=paired("real", "plain", "t"))
    verdict.verdict, verdict.reason = "void", "Null arm `permuted` reproduces the effect."
    verdict.arms = summaries(rows, shuffled="null", permuted="null")
    for arm in ("shuffled", "permuted"):
        stop = below(f"{arm}.eval_loss < 3.35", rows[arm], 3.35)
        verdict.nulls[arm] = NullArm(
            status="reproduces" if stop.passed else "clear",
            stop={"learns": stop},
            endpoints=judged(rows, wins=paired(arm, "plain", "t")),
            unexplained=["`wins` is significant."] if stop.passed else [],
            p_values=3,
        )
    verdict.nulls["deranged"] = NullArm(status="untested")
    return verdict


def saying(text: str) -> Verdict:
    """A verdict with `text` in each place where a user's words can stand."""
    one, two = f"{text}1", f"{text}2"
    verdict, values = exploratory(), {1: 1.0, 2: 2.0}
    result, gate = verdict.endpoints["wins"], below(text, values, 4.0)
    result.rule = result.summary = result.metric = text
    result.values = dict(zip([one, two], result.values.values(), strict=True))
    result.contrasts[0].arm, result.contrasts[0].against = one, two
    verdict.name = verdict.reason = verdict.question = verdict.conclusion = verdict.registration = text
    verdict.registered_at = verdict.report = text
    verdict.limits = verdict.notes = verdict.hardware = [text]
    verdict.problems = [Problem(text, f"{text}\n{text}")]
    verdict.endpoints, verdict.gates = {text: result}, {text: gate}
    verdict.original = Original(verdict="supported", endpoints=verdict.endpoints)
    verdict.unobserved, verdict.step_seconds = {text: text}, {text: 1.0}
    verdict.arms = summaries({one: values, two: values}, metric=text)
    verdict.arms[one].settings, verdict.arms[one].shared = {text: text}, [text]
    verdict.best = {text: Pick(arm=text, by=text, better="lower", scores={text: 1.0})}
    verdict.nulls = {text: NullArm(status="clear", stop={text: gate}, unexplained=[text])}
    verdict.differences = [Difference(text, {one: text, two: text}, True, text)]
    verdict.seals = {text: Seal(until=text, unsealed_at=text, openings=1, early=1)}
    verdict.amendments = [
        Amendment(at=text, why=text, diff=f"+{text}", after_results=True, rerun=1, redo=[text], accept=[text])
    ]
    return verdict


def many_seeds(seeds: int = 5000) -> Verdict:
    rows = draw({"plain": 3.41, "stabilised": 3.40}, seeds)
    verdict = study(rows, wins=paired("stabilised", "plain", "t"))
    verdict.gates = {"learned": below("plain.eval_loss < 4.0", rows["plain"], 4.0)}
    return verdict


def many_arms() -> Verdict:
    rows = draw(
        {f"lr={index}e-5,rank=64,schedule=cosine-with-warmup": 4 - index / 200 for index in range(200)}, 3
    )
    arms, common = list(rows), {"metric": "eval_loss", "better": "lower"}
    verdict = study(
        rows,
        trend={"test": "trend", "order": arms, **common},
        same={"test": "equivalence", "arms": arms[1:], "against": arms[0], "margin": 0.1, **common},
    )
    verdict.differences = [Difference("optimizer.lr", {arm: arm[3:9] for arm in arms}, True, "set by `lr`")]
    return verdict


def awkward() -> Verdict:
    """Diverged runs, no variance, one seed, unpaired arms, and names in other scripts."""
    rows = draw({"基准模型": 3.41, "устойчивый": 3.36, "مضطرب": 3.3, "a-very-long-name/" * 6: 3.2})
    base, steady, wild, long = rows
    rows[wild] |= {2: math.nan, 3: math.inf}
    rows |= {"flat": dict.fromkeys(range(6), 1e-9), "level": dict.fromkeys(range(6), 1e-9), "once": {1: 3.0}}
    verdict = study(
        rows,
        diverged=paired(wild, base, metric="_损失 $x^2$"),
        unmeasured=paired(wild, steady, "t"),
        constant=paired("flat", "level", "t"),
        single=paired("once", base, "t"),
        unpaired=paired(long, steady, "t") | {"paired": False},
        ladder={"test": "trend", "order": [base, steady, wild, long], "metric": "loss", "better": "lower"},
    )
    verdict.gates = {
        "finite": below("loss < 4", rows[wild], 4.0),
        "open": below("x < inf", {1: 1.0}, math.inf),
    }
    return verdict


EXAMPLES: dict[str, Callable[[], Verdict]] = {
    each.__name__: each
    for each in (supported, void, incomplete, exploratory, ladder, null_arms, many_arms, awkward)
}
