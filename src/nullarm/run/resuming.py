"""What is known of a job that was pre-empted and started again with its `{out}`."""

from collections.abc import Sequence

from nullarm.probe.observation import Observation

# A process that goes on from a checkpoint starts from other weights, and sees only the rest of the run.
_WHOLE_RUN = {
    "data", "frozen.later", "optimizer.changed", "optimizer.lr", "optimizer.restarted", "optimizer.steps",
    "order", "schedule", "tokens",
}  # fmt: skip
_WHY = "the run was pre-empted, and may have gone on from a checkpoint"


def join(last: Observation, earlier: Sequence[Observation]) -> None:
    """Every part answers for the files that it touched."""
    for kind in ("opened", "imported", "read", "written"):
        setattr(last, kind, sorted({name for part in (*earlier, last) for name in getattr(part, kind)}))


def forget_whole_run(seen: Observation) -> None:
    """Comparing a part of one run with the whole of another would raise a false alarm."""
    for fact in list(seen.facts):
        if fact == "init" or fact in _WHOLE_RUN or fact.partition(".")[0] in _WHOLE_RUN:
            del seen.facts[fact]
            seen.unobserved[fact] = _WHY
    for name in ("data", "curves"):
        seen.trace.pop(name, None)
    seen.trace["resumed"] = True
