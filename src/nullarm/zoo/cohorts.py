"""Which adapters' cosines can be compared, and whether their organisation replicates across seeds.

Adapters from independent initialisations overlap by only about rank / width, whatever they learned. So
their cosines are on another scale than those of adapters that began from one A.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nullarm.stats.compare import Array
from nullarm.zoo.matrix import Gram
from nullarm.zoo.results import CrossSeed, Neighbour
from nullarm.zoo.spectra import correlation

NEIGHBOURS = 3


@dataclass(frozen=True)
class Cohort:
    name: str
    members: list[int]


def cohorts(gram: Gram, pool: bool = False) -> list[Cohort]:
    """Sets of adapters whose cosines are comparable, the largest first.

    A set shares one initialisation, or else no two of its adapters do. Zoos that repeat names stay apart.
    """
    count = len(gram.names)
    groups, zoos = gram.groups or [0] * count, gram.zoos or [""] * count
    sizes = Counter(groups)
    kinds = [0 if pool else group if sizes[group] > 1 else -1 for group in groups]
    repeating = {
        kind for (kind, _), times in Counter(zip(kinds, gram.names, strict=True)).items() if times > 1
    }
    sets: dict[tuple[int, str], list[int]] = {}
    for index, kind in enumerate(kinds):
        sets.setdefault((kind, zoos[index] if kind in repeating else ""), []).append(index)
    if max(map(len, sets.values())) < 2:  # One trait in many zoos.
        sets = {(kind, ""): [i for i in range(count) if kinds[i] == kind] for kind in dict.fromkeys(kinds)}
    found = []
    for (kind, _), members in sets.items():
        homes = {zoos[index] for index in members}
        start = "all" if pool else "separate initialisations" if kind < 0 else f"initialisation {kind + 1}"
        found.append(
            Cohort(f"{home}, {start}" if len(homes) == 1 and (home := min(homes)) else start, members)
        )
    return sorted(found, key=lambda cohort: -len(cohort.members))


def cross_seed(gram: Gram, ours: Cohort, theirs: Cohort) -> CrossSeed | None:
    """None unless they have names in common that began from different initialisations."""
    groups, places = gram.groups or [0] * len(gram.names), {gram.names[i]: i for i in theirs.members}
    twins = [(i, places[gram.names[i]]) for i in ours.members if gram.names[i] in places]
    twins = [(i, j) for i, j in twins if groups[i] != groups[j]]
    if not twins:
        return None
    cosines_NN, (first, second) = gram.cosines(), np.array(twins).T
    across_TT, apart_TT = cosines_NN[np.ix_(first, second)], ~np.eye(len(twins), dtype=bool)
    nearest_T = np.array(ours.members)[cosines_NN[np.ix_(second, ours.members)].argmax(1)]
    return CrossSeed(
        against=theirs.name,
        twins=len(twins),
        nearest_is_twin=int((nearest_T == first).sum()),
        correlation=correlation(across_TT[apart_TT], cosines_NN[np.ix_(first, first)][apart_TT]),
        twin_cosine=float(across_TT.diagonal().mean()),
    )


def neighbours(names: list[str], cosines_NN: Array) -> dict[str, list[Neighbour]]:
    others_NN = np.where(np.eye(len(names), dtype=bool), -np.inf, cosines_NN)
    nearest_NK = np.argsort(-others_NN, axis=1, kind="stable")[:, : min(NEIGHBOURS, len(names) - 1)]
    return {
        name: [Neighbour(name=names[other], cosine=cosines_NN[own, other]) for other in nearest_NK[own]]
        for own, name in enumerate(names)
    }


def shown_names(gram: Gram) -> list[str]:
    """A name that repeats is shown with its zoo."""
    times, zoos = Counter(gram.names), gram.zoos or [str(group) for group in gram.groups or gram.names]
    return [name if times[name] == 1 else f"{zoo}/{name}" for name, zoo in zip(gram.names, zoos, strict=True)]
