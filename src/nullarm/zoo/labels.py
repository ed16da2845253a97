"""Each trait's factor and keying, from a table or from the corpus's own records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nullarm.errors import InputError, some
from nullarm.study.rows.names import fold, tidy
from nullarm.study.rows.numbers import readings
from nullarm.study.rows.sheets import read_sheet
from nullarm.zoo.corpus import Corpus

_BLANK = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
_SIGNS = dict.fromkeys(("+", "plus", "pos", "positive", "high", "true"), 1) | dict.fromkeys(
    ("-", "minus", "neg", "negative", "low", "false"), -1
)


@dataclass(frozen=True)
class Label:
    factor: str
    keyed: int | None  # +1 or −1.


Labels = dict[str, Label | None]  # None for a trait that is listed with no factor.


def read_labels(source: str | Path) -> Labels:
    """A table has the columns `trait`, `factor` and `keyed`. A corpus is labelled by its file names."""
    path = Path(source)
    labels: Labels = {}
    spellings: dict[str, str] = {}
    for place, trait, cells in _of_corpus(path) if path.is_dir() else _of_table(path):
        factor, label = tidy(str(cells.get("factor", ""))), None
        if fold(factor) not in _BLANK:
            label = Label(
                spellings.setdefault(fold(factor).rstrip("."), factor), _sign(cells.get("keyed", ""), place)
            )
        if labels.setdefault(trait, label) != label:
            raise InputError(f"{place}: `{trait}` was given another factor or keying above. Keep one.")
    return labels


def _of_table(path: Path) -> Iterator[tuple[str, str, dict[str, object]]]:
    sheet = read_sheet(path, needs=("trait", "factor"))
    for row in sheet.rows:
        place, cells = f"{path}, {sheet.unit} {row.line}", {fold(name): cell for name, cell in row.cells}
        if "trait" in cells:
            yield place, str(cells["trait"]), cells
        elif "factor" in cells:
            raise InputError(f"{place}: the `trait` cell is empty. Name the trait, or remove the row.")


def _of_corpus(folder: Path) -> Iterator[tuple[str, str, dict[str, object]]]:
    for trait in Corpus.read(folder).traits:
        for pair in trait.pairs:
            place = f"{trait.path}, line {pair.line}"
            cells = {name: value for name, value in pair.fields.items() if value is not None}
            yield place, trait.name, cells


def _sign(cell: object, place: str) -> int | None:
    text = fold(str(cell))
    numbers = set(readings(text).values())
    if text in _SIGNS or numbers & {1, -1}:
        return _SIGNS.get(text) or (1 if 1 in numbers else -1)
    if text in _BLANK:
        return None
    raise InputError(f"{place}: `keyed` is `{str(cell)[:40]}`. Write + or -, or 1 or -1.")


def assign(names: Sequence[str], labels: Labels) -> tuple[list[Label | None], list[str]]:
    """Each adapter's label, and notes on the names that found no partner."""
    folded = {fold(trait): trait for trait in labels}
    found = [name if name in labels else folded.get(fold(name)) for name in names]
    if not any(found):
        raise InputError(
            f"The labels name none of the adapters. They have {some(labels, 3) or 'no rows'}, and the "
            f"matrix has {some(names, 3)}. Spell the `trait` column as the matrix does."
        )
    assigned = [None if trait is None else labels[trait] for trait in found]
    unkeyed = [name for name, label in zip(names, assigned, strict=True) if label and label.keyed is None]
    if 0 < len(unkeyed) < sum(map(bool, assigned)):
        raise InputError(
            f"The labels give {some(unkeyed)} a factor and no `keyed`. Write + or -, or clear the factor."
        )
    notes = []
    if unlisted := [name for name, trait in zip(names, found, strict=True) if trait is None]:
        notes.append(f"Not in the labels, and so unlabelled: {some(unlisted)}.")
    if absent := [trait for trait, label in labels.items() if label and trait not in set(found)]:
        notes.append(f"Labelled, and not among these adapters: {some(absent)}.")
    return assigned, notes
