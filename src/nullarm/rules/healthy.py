"""Healthy: each run, taken alone, really trained."""

import math
from collections.abc import Iterator

from nullarm.errors import some
from nullarm.rules.evidence import Declared, Witnessed
from nullarm.rules.expectations import number
from nullarm.rules.names import canonical, changed_by

Symptom = tuple[str, str, str]  # Its name for `amend --accept`, the cause and the remedy.


def divergence(run: Witnessed) -> str | None:
    """What was not finite, if anything."""
    health = run.observation.health
    if step := health.get("nonfinite_loss"):
        return f"The loss was not finite (NaN or infinite) at backward pass {step}."
    if names := health.get("nonfinite_weights"):
        return f"The trained weights {_names(names)} ended not finite (NaN or infinite)."
    for name, value in {**run.observation.metrics, **run.metrics}.items():
        if not math.isfinite(number(value) or 0):
            return f"The metric `{name}` is {value}, which is not finite."
    return None


def healthy(run: Witnessed, arm: Declared, may_diverge: bool) -> list[Symptom]:
    empty = list(_supervision(run))
    if cause := divergence(run):
        remedy = "Lower the rate or mend the loss, or register divergence as the study's worst outcome."
        return empty if may_diverge else [*empty, ("finite", cause, remedy)]
    return empty or [*_movement(run, arm), *_stillness(run), *_loop(run)]


def _names(names: list[str]) -> str:
    return some((f"`{name}`" for name in names), 4)


def _asks_for_zero(run: Witnessed, arm: Declared, fact: str) -> bool:
    values = [value for name, value in run.settings.items() if fact in changed_by(name)]
    values += [value for name, value in arm.expect.items() if canonical(name, run.observation) == fact]
    return any(number(value) == 0 for value in values)


def _supervision(run: Witnessed) -> Iterator[Symptom]:
    seen = run.observation
    for unit, most in (("batches", 0.1), ("rows", 0.5)):
        empty, total = seen.health.get(f"empty_{unit}", (0, 0))
        if empty and (empty == total if seen.stopped else empty > most * total):
            cause = (
                f"{empty} of {total} training {unit} held no supervised token "
                f"(`tokens.supervised` is {seen.facts.get('tokens.supervised', 0):g})."
            )
            yield "tokens.supervised", cause, "Raise the length limit, or mend the loss mask."
            return


def _movement(run: Witnessed, arm: Declared) -> Iterator[Symptom]:
    seen, health = run.observation, run.observation.health
    steps = seen.facts.get("optimizer.steps")
    if _asks_for_zero(run, arm, "optimizer.lr") and not seen.facts.get("optimizer.lr"):
        return
    if steps == 0 and (health.get("idle_optimizer") or "moved" in health):
        if not _asks_for_zero(run, arm, "optimizer.steps") and "optimizer.steps" not in arm.varies:
            cause = "An optimizer was built and never stepped, so no weight moved: `optimizer.steps` is 0."
            yield (
                "moved",
                cause,
                "Check that the loop runs and calls `step`, or add `expect: {optimizer.steps: 0}`.",
            )
        return
    if "moved" not in health or ("optimizer.type" not in seen.facts and not health["moved"]):
        return  # Backward passes without an optimizer may only be measuring gradients.
    too_soon = seen.stopped and health["gradient"]  # A warm-up's first rates can be lost to rounding.
    if health["adapter_zero"] and not (too_soon and health["adapter_trained"]):
        cause = (
            "The adapter did not move: every LoRA B matrix is still zero, so it has no effect on the model."
        )
        yield "moved", cause, "Check that it is enabled, trainable and in the optimizer."
    elif not health["moved"] and not too_soon:
        cause = "The trained weights did not move: they ended as they began"
        cause += "." if seen.facts.get("optimizer.lr") else ", as `optimizer.lr` was 0 on every step."
        yield "moved", cause, "Check that they require gradients, are in the optimizer and are not reloaded."
    elif "optimizer.type" in seen.facts and not health["gradient"] and not seen.stopped:
        cause = "Every gradient that reached the optimizer was zero, so weights moved only by decay."
        yield "moved", cause, "Check that the loss depends on the model, and clear gradients after the step."
    elif health["left_out"]:
        cause = f"{_names(health['left_out'])} got gradients and did not move: "
        cause += "the optimizer holds the tensors that they replaced."
        yield "moved", cause, "Build the optimizer after the model is complete."


def _stillness(run: Witnessed) -> Iterator[Symptom]:
    health = run.observation.health
    if names := health.get("zeroed_moved"):
        decay = run.observation.facts.get("optimizer.weight_decay")
        agent = f"weight decay ({decay})" if decay else "momentum"
        cause = f"Rows of {_names(names)} moved although the script zeroed their gradients to keep "
        cause += f"them frozen: {agent} still acts on them."
        yield "frozen", cause, "Give that tensor a `weight_decay` of 0, or restore the rows after each step."
    elif names := health.get("stale_gradient"):
        cause = f"The frozen weights {_names(names)} moved: they kept a gradient, which is still applied."
        yield "frozen", cause, "Set their `.grad` to None when you freeze them."
    elif names := health.get("frozen_moved"):
        yield (
            "frozen",
            f"The frozen weights {_names(names)} moved during training.",
            "Find what writes to them.",
        )


def _loop(run: Witnessed) -> Iterator[Symptom]:
    seen = run.observation
    if seen.health.get("never_cleared"):
        cause = "Gradients were never cleared, so each step also applied all the earlier ones."
        yield "gradients", cause, "Call `zero_grad()` once a step."
    if seen.facts.get("model.mode") == "train, then eval":
        cause = "Training went on in evaluation mode, without dropout or batch statistics: "
        cause += "`model.mode` is train, then eval."
        yield "model.mode", cause, "Call `model.train()` after each evaluation."
    if seen.health.get("replicas_differ"):
        cause = (
            "The ranks began with the same weights and drifted apart, so their gradients are not averaged."
        )
        yield "replicas", cause, "Call the DistributedDataParallel wrapper, not the module inside it."
