"""Two observations outside any study, where nothing is declared and nothing is refused."""

from nullarm.probe.observation import Observation
from nullarm.rules.evidence import Declared, Difference, Problem, Witnessed
from nullarm.rules.healthy import healthy
from nullarm.rules.pair import Pair
from nullarm.rules.wording import value_of


def side_by_side(runs: dict[str, Observation]) -> list[Difference]:
    """The facts on which two runs differ, each cause followed by its effects."""
    pair = Pair(*(Witnessed(name, 0, seen) for name, seen in runs.items()))

    def row(fact: str, because: str) -> Difference:
        return Difference(fact, {name: value_of(fact, seen) for name, seen in runs.items()}, False, because)

    rows = []
    for cause, effects in pair.blame().items():
        rows += [row(cause, ""), *(row(effect, f"follows from `{cause}`") for effect in effects)]
    return rows + [row(fact, pair.because[fact]) for fact in pair.facts if fact in pair.because]


def ailments(name: str, seen: Observation) -> list[Problem]:
    """What the Healthy rule would say of one run."""
    symptoms = healthy(Witnessed(name, 0, seen), Declared(name, [0]), may_diverge=False)
    return [Problem("healthy", f"{name}: {cause} {remedy}") for _, cause, remedy in symptoms]
