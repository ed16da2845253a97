"""What a report says, and in which order."""

from nullarm.report.render.content import arms, conditions, endpoints, history, nulls
from nullarm.report.render.outline import Block, Item, Outline, Paragraph, aside, bullets, message, section
from nullarm.report.render.spans import Line, joined, line, name, names, prose, status
from nullarm.report.verdict import Verdict


def outline(verdict: Verdict) -> Outline:
    qualifiers = _qualifiers(verdict)
    marks = joined(status(word, "warn") for word in qualifiers)
    tone = endpoints.OUTCOME_TONES[verdict.verdict]
    lead: list[Block] = [Paragraph(prose(verdict.reason))]
    if verdict.conclusion:
        lead.append(Paragraph(line(status("Conclusion:"), " ", prose(verdict.conclusion))))
    lead += [aside(text, detail=False) for text in qualifiers.values()]
    problems = (message(problem.message, line(name(problem.rule), ": ")) for problem in verdict.problems)
    return Outline(
        title=line(
            verdict.name, ": ", status(verdict.verdict, tone), line(" (", marks, ")") if marks else ""
        ),
        tone=tone,
        question=prose(verdict.question),
        lead=lead,
        caveats=[
            *section("Problems", [bullets(problems)]),
            *section("Limits of the claim", [bullets(Item(prose(limit)) for limit in verdict.limits)]),
            *section("Not observed, so not checked", [bullets(map(Item, _unobserved(verdict)))]),
        ],
        sections=[
            *section("Endpoints", endpoints.endpoints(verdict)),
            *section("Under the original rule", endpoints.original(verdict)),
            *section("Gates", conditions.gates(verdict)),
            *section("Null arms", nulls.nulls(verdict)),
            *section("Best of a group", arms.picks(verdict)),
            *section("What differed between arms", arms.differences(verdict)),
            *section("Arms", arms.arms(verdict)),
            *section("Sealed inputs", history.seals(verdict)),
            *section("Amendments", history.amendments(verdict)),
            *section("Notes", [bullets(map(message, verdict.notes))]),
            *section("Hardware", history.hardware(verdict), detail=True),
            *section("Registration", history.registration(verdict), detail=True),
        ],
    )


def _qualifiers(verdict: Verdict) -> dict[str, str]:
    """Each word that weakens the verdict, and what it means."""
    found = {}
    if verdict.exploratory:
        found["exploratory"] = "Exploratory: the verdict rests on a change made after results existed."
    if verdict.pilot:
        found["pilot"] = "Pilot: these runs are kept apart, and never count towards the study."
    if not verdict.witnessed:
        found["unwitnessed"] = (
            "Unwitnessed: the results were imported, so how they were made was not checked."
        )
    return found


def _unobserved(verdict: Verdict) -> list[Line]:
    by_reason: dict[str, list[str]] = {}
    for fact, reason in verdict.unobserved.items():
        by_reason.setdefault(reason, []).append(fact)
    return [joined([names(facts, len(facts)), prose(reason)], ": ") for reason, facts in by_reason.items()]
