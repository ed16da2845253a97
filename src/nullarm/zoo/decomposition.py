"""A zoo's structure, set against its null arms and its twins from another seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nullarm.errors import InputError
from nullarm.zoo import shuffles, spectra
from nullarm.zoo.cohorts import Cohort, cohorts, cross_seed, neighbours, shown_names
from nullarm.zoo.controls import PERMUTED, SHUFFLED
from nullarm.zoo.labels import Label, Labels, assign, read_labels
from nullarm.zoo.matrix import Gram
from nullarm.zoo.results import Decomposition, Group, NullArm, Structure
from nullarm.zoo.structure import measure

PERMUTATIONS = 20_000
STOP = 0.12
ALPHA = 0.05
Matrix = Gram | str | Path


@dataclass(frozen=True)
class _Zoo:
    """A matrix, and the part of it that is analysed."""

    whole: Gram
    cohorts: list[Cohort]
    part: Gram
    labels: list[Label | None]
    notes: list[str]

    @classmethod
    def of(cls, matrix: Matrix, labels: Labels | None, pool: bool) -> "_Zoo":
        whole = matrix if isinstance(matrix, Gram) else Gram.read(matrix)
        whole.check("The matrix" if isinstance(matrix, Gram) else matrix)
        sets = cohorts(whole, pool)
        part = whole.take(sets[0].members)
        assigned, notes = ([None] * len(part.names), []) if labels is None else assign(part.names, labels)
        return cls(whole, sets, part, list(assigned), notes)


def decompose(
    matrix: Matrix,
    labels: str | Path | Labels | None = None,
    *,
    nulls: Mapping[str, Matrix] | None = None,
    permutations: int = PERMUTATIONS,
    seed: int = 0,
    stop: float = STOP,
    pool: bool = False,
    report: str | Path | None = None,
) -> Decomposition:
    """Test a Gram matrix against `labels`, which is a table or the corpus, and against each of `nulls`.

    Only the largest set of comparable adapters is tested, unless `pool` is set. A null arm whose residual
    signed separation reaches `stop` at p < 0.05 makes the verdict `void`. `report` is an HTML file to write.
    """
    if not 1 <= permutations <= 1_000_000:
        raise InputError(f"`permutations` cannot be {permutations}. Give from 1 to 1,000,000.")
    if not -2 <= stop <= 2:
        raise InputError(f"`stop` cannot be {stop}. It is a difference of mean cosines, such as {STOP}.")
    table = read_labels(labels) if isinstance(labels, str | Path) else labels
    zoo = _Zoo.of(matrix, table, pool)
    controls = {name: _Zoo.of(each, table, pool) for name, each in (nulls or {}).items()}
    found = measure(zoo.part, zoo.labels, permutations, seed)
    weak = [name for name, each in controls.items() if not _can_reach_alpha(each.labels, permutations)]
    arms = {
        name: _null_arm(
            zoo.part, each.part, measure(each.part, each.labels, permutations, seed), stop, name not in weak
        )
        for name, each in controls.items()
    }
    shown, (ours, *others) = shown_names(zoo.whole), zoo.cohorts
    names, statuses = shown_names(zoo.part), {arm.status for arm in arms.values()}
    near = neighbours(names, zoo.part.cosines())
    for cohort in others:
        near |= neighbours(
            [shown[index] for index in cohort.members], zoo.whole.take(cohort.members).cosines()
        )
    tested = statuses == {"clear"} and {SHUFFLED, PERMUTED} <= arms.keys()
    result = Decomposition(
        **dict(found),
        names=names,
        labels=zoo.labels,
        permutations=permutations,
        stop=stop,
        verdict="void" if "reproduces" in statuses else "clear" if tested else "untested",
        nulls=arms,
        groups=[
            Group(name=each.name, adapters=[shown[index] for index in each.members], analysed=each is ours)
            for each in zoo.cohorts
        ],
        cross_seed=[twins for cohort in others if (twins := cross_seed(zoo.whole, ours, cohort))],
        neighbours=near,
        notes=[
            *_notes(zoo, found, pool),
            *(
                f"`{name}` has too few labelled traits or permutations for p to go below {ALPHA}."
                for name in weak
            ),
            *(f"`{n}`: {note}" for n, z in controls.items() for note in z.notes),
        ],
    )
    if report is not None:
        from nullarm.zoo.report import write_page

        write_page(Path(report), result, zoo.part)
    return result


def _can_reach_alpha(labels: Sequence[Label | None], permutations: int) -> bool:
    ways = shuffles.groupings(label.factor for label in labels if label)
    return min(ways, permutations + 1) > 1 / ALPHA


def _null_arm(real: Gram, null: Gram, found: Structure, stop: float, testable: bool) -> NullArm:
    test = found.residual.signed_separation
    status: Literal["clear", "reproduces", "untested"] = "untested"
    if testable and test.estimate is not None and test.p is not None:
        status = "reproduces" if test.estimate >= stop and test.p < ALPHA else "clear"
    # Variance shares depend on the number of adapters, so the real arm is cut down to the null's traits.
    shared = [index for index, name in enumerate(real.names) if name in set(null.names)]
    shares = spectra.scree((real.take(shared) if len(shared) == len(null.names) else real).gram)
    return NullArm(
        **dict(found),
        status=status,
        ranks_above=spectra.ranks_above(shares, found.scree),
        unexplained=[
            f"{what} {each.estimate:.3g} (p = {each.p:.3g})"
            for what, each in found.p_values()
            if each.p is not None and each.p < ALPHA and not (each is test and status == "reproduces")
        ],
    )


def _notes(zoo: _Zoo, found: Structure, pool: bool) -> list[str]:
    notes, groups = list(zoo.notes), set(zoo.part.groups or ())
    if len(zoo.cohorts) > 1:
        notes.append(
            f"Only {len(zoo.part.names)} of the {len(zoo.whole.names)} adapters are tested "
            f"({zoo.cohorts[0].name}). The rest are in other groups, and cosines across groups are not "
            "comparable with those within one."
        )
    if zoo.part.groups is None:
        notes.append(
            "The matrix does not say which adapters share an initialisation. All are taken as one group."
        )
    elif len(groups) == len(zoo.part.names):
        notes.append(
            "No two of these adapters share an initialisation. Their cosines are small whatever they "
            "learned, and are not comparable with those of a zoo that shares one."
        )
    elif pool and len(groups) > 1:
        notes.append(
            "Several initialisations are pooled, so any structure may be theirs and not the traits'."
        )
    if not any(zoo.labels):
        notes.append("No adapter has a factor, so nothing is tested against labels.")
    elif found.raw.separation.p is None:
        notes.append("Separation needs two factors, one of them with two traits or more.")
    elif found.raw.signed_separation.p is None:
        notes.append(
            "The labels have no `keyed` column, so the signed tests and the stop rule are unavailable."
        )
    elif found.raw.bipolarity.p is None:
        notes.append("Bipolarity needs two traits of one factor keyed alike, and two keyed oppositely.")
    return notes
