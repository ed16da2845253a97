"""The four rules, as pure functions of what was declared and what was witnessed."""

from collections.abc import Collection, Mapping, Sequence

from nullarm.errors import some
from nullarm.rules import healthy, matched
from nullarm.rules.delivered import delivered
from nullarm.rules.effective import effective
from nullarm.rules.evidence import Declared, Difference, Findings, Problem, Witnessed
from nullarm.rules.expectations import check_expectation
from nullarm.rules.ledger import Ledger, or_accept

__all__ = ["Declared", "Difference", "Findings", "Problem", "Witnessed", "check_expectation", "judge"]


def judge(
    declared: Sequence[Declared],
    runs: Sequence[Witnessed],
    *,
    accept: Collection[str] = (),
    divergence: bool = False,
) -> Findings:
    """Apply the four rules to the runs that have finished, in time about linear in their number.

    `accept` names facts, or prefixes of them, that an amendment has overruled. With `divergence`, a run that
    was not finite is listed in `Findings.diverged` and is no problem.
    """
    arms = {arm.name: arm for arm in declared}
    place = {name: index for index, name in enumerate(arms)}
    runs = sorted(runs, key=lambda run: (place[run.arm], run.seed, run.part))
    findings, ledger = Findings(), Ledger(accept)
    diverged = dict.fromkeys((run.arm, run.seed) for run in runs if healthy.divergence(run))
    delivered(arms, runs, ledger)
    matched.between_arms(arms, runs, ledger, findings)
    matched.between_seeds(arms, runs, ledger)
    effective(arms, [run for run in runs if (run.arm, run.seed) not in diverged], ledger)
    for run in runs:
        for name, cause, remedy in healthy.healthy(run, arms[run.arm], divergence):
            ledger.alarm("healthy", name, cause, f"{remedy} {or_accept(name)}", run)
    findings.problems = ledger.problems()
    findings.diverged = list(diverged) if divergence else []
    findings.unobserved = _unobserved(arms, runs)
    return findings


def _unobserved(arms: Mapping[str, Declared], runs: Sequence[Witnessed]) -> dict[str, str]:
    """Work that only prepares or gathers is not blind to training, so long as its arm was seen to train."""
    found = {name: why for run in reversed(runs) for name, why in run.observation.unobserved.items()}
    if trained := {run.arm for run in runs if "training" not in run.observation.unobserved}:
        found.pop("training", None)
        if blind := [run for run in runs if run.arm not in trained and arms[run.arm].compared]:
            names = some(dict.fromkeys(f"`{run.arm}`" for run in blind))
            found["training"] = f"in {names}, {blind[0].observation.unobserved['training']}"
    return dict(sorted(found.items()))
