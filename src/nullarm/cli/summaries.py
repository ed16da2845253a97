"""What each study command says of its result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nullarm.cli.output import say, show, table
from nullarm.errors import some
from nullarm.report import render

if TYPE_CHECKING:
    from nullarm.api.amend import Amended
    from nullarm.api.check import Check
    from nullarm.api.register import Registration
    from nullarm.api.status import Status
    from nullarm.api.verify import Verification
    from nullarm.report.verdict import Verdict
    from nullarm.rules.evidence import Difference, Problem

_MOST_COLUMNS = 4


def judged(verdict: Verdict) -> None:
    show(render.text(verdict))


def registered(registration: Registration) -> None:
    say(
        f"{registration.name}: {'registered' if registration.new else 'already registered'} at "
        f"{registration.at}"
    )
    if registration.files:
        say(f"Frozen with it: {some(registration.files, 12)}")
    say(f"Registration: {registration.hash}\nStore: {registration.store}")


def amended(amendment: Amended) -> None:
    if amendment.diff:
        say(amendment.diff + "\n")
    if amendment.rerun:
        say(f"To be rerun, {len(amendment.rerun)}: {_titles(amendment.rerun)}.")
    else:
        say("Nothing that is finished is rerun.")
    if amendment.added:
        say(f"New, {len(amendment.added)}: {_titles(amendment.added)}.")
    if amendment.kept:
        say(f"Kept although the change touches them: {amendment.kept}.")
    if amendment.exploratory:
        say("Results that this affects already exist, so the verdict is marked exploratory.", "yellow")
    say("The amendment is recorded." if amendment.recorded else "Nothing was recorded.", "bold")


def status(found: Status) -> None:
    state = f"registered at {found.registered_at}" if found.registered_at else "not registered"
    say(f"{found.name}: {state}" + (f", amendments: {found.amendments}" if found.amendments else ""), "bold")
    if found.changed:
        say(f"Changed since then, so it needs `nullarm amend`: {some(found.changed, 12)}.", "yellow")
        say("The counts are of the study as it was registered or last amended.", "yellow")
    rows = [
        (name, t.finished, t.failed, t.missing, f"{t.seconds:.0f}")
        for name, t in (found.arms | found.steps).items()
    ]
    table(["arm or step", "finished", "failed", "to run", "seconds"], rows)
    tallies = [*found.arms.values(), *found.steps.values()]
    if queued := sum(each.queued for each in tallies):
        say(f"Queued or running in Slurm: {queued}.")
    for failure in found.failures:
        say(f"- failed: {failure}", "red")
    if more := sum(each.failed for each in tallies) - len(found.failures):
        say(f"- and {more} more", "red")
    _problems(found.problems)


def verified(found: Verification) -> None:
    say(f"Verified: {found.entries} journal entries and {found.files} files.", "bold")
    say(f"Registration: {found.registration}\nLast entry:   {found.head}")
    if found.given_up:
        say(f"Damaged, and replaced by an amendment: {some(found.given_up)}.", "yellow")
    if found.absent:
        say(f"Not on this machine, so not checked: {some(found.absent)}.", "yellow")


def checked(found: Check) -> None:
    headline = {0: "no rule is broken so far", 1: "work failed or is missing", 3: "it would be void"}
    say(f"{found.name}: {headline[found.exit_code]}", "bold")
    _problems(found.problems)
    if found.differences:
        say("\nWhat really differs", "bold")
        _differences(found.differences)
    if any(found.lines.values()):
        say("\nLines to add, if these are what you mean", "bold")
        say(
            "\n".join(
                f"  {arm}:\n" + "\n".join(f"    {each}" for each in lines)
                for arm, lines in found.lines.items()
                if lines
            )
        )
    if found.unobserved:
        say("\nNot observed", "bold")
        say("\n".join(f"- {name}: {why}" for name, why in found.unobserved.items()))
    if found.endpoints:
        say("\nEndpoints", "bold")
    for name, assessment in found.endpoints.items():
        say(
            f"- {name}: {assessment.message}", "" if assessment.can_pass and assessment.can_fail else "yellow"
        )
    for note in found.notes:
        say(f"\n{note}", "yellow")


def _differences(differences: list[Difference]) -> None:
    arms = list(dict.fromkeys(arm for each in differences for arm in each.values))
    if len(arms) <= _MOST_COLUMNS:
        rows = [
            (each.fact, *(each.values.get(arm, "") for arm in arms), each.because) for each in differences
        ]
        table(["fact", *arms, "why"], rows)
    else:
        listed = [
            (d.fact, some(f"{arm}: {value}" for arm, value in d.values.items()), d.because)
            for d in differences
        ]
        table(["fact", "values", "why"], listed)


def _problems(problems: list[Problem]) -> None:
    for problem in problems:
        say(f"- {problem.rule}: {problem.message}", "red")


def _titles(titles: list[str]) -> str:
    return some((f"({title})" for title in titles), 12)
