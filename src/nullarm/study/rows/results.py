"""Results made elsewhere: one row for each arm and seed."""

from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path

from nullarm.errors import InputError, nearest, some
from nullarm.study.rows.names import fold, matches
from nullarm.study.rows.numbers import AmbiguousError, Marks, parse, readings
from nullarm.study.rows.sheets import Row, Sheet, read_sheet

_TOTALS = {"total", "totals", "grand_total", "sum", "mean", "average"}  # A spreadsheet's last row.


def read_rows(
    path: Path, *, metrics: Collection[str] = (), arms: Collection[str] = ()
) -> dict[str, dict[int, dict[str, float]]]:
    """Arm to seed to metric to value, from CSV, TSV, JSON Lines, a JSON array or Parquet.

    `metrics` and `arms` are the study's spellings, which the result uses. Each of `metrics` must be a
    column, and hold numbers or nothing. Other columns are kept if they are numeric.
    """
    sheet = read_sheet(path)
    reader = _Reader(path, sheet, metrics, arms)
    results: dict[str, dict[int, dict[str, float]]] = {}
    lines: dict[tuple[str, int], list[int]] = defaultdict(list)
    for row in sheet.rows:
        cells = reader.cells(row)
        if (run := reader.run(row, cells)) is not None:
            arm, seed = run
            lines[run].append(row.line)
            results.setdefault(arm, {})[seed] = reader.figures(row, cells, arm)
    if not results:
        raise InputError(f"{path} has no rows of results. Add one for each arm and seed.")
    doubled = [
        f"{arm} at seed {seed} ({sheet.unit}s {some(where)})"
        for (arm, seed), where in lines.items()
        if len(where) > 1
    ]
    if doubled:
        raise InputError(f"{path} has more than one row for {some(doubled)}. Keep one row for each run.")
    return {
        arm: {seed: {k: v for k, v in runs[seed].items() if k not in reader.ignored} for seed in sorted(runs)}
        for arm, runs in results.items()
    }


class _Reader:
    """Gives a sheet's cells their meaning."""

    def __init__(self, path: Path, sheet: Sheet, metrics: Collection[str], arms: Collection[str]) -> None:
        self.path, self.sheet, self.metrics, self.arms = path, sheet, metrics, arms
        self.wanted = ["arm", "seed", *metrics]
        self.names = self._spellings() if sheet.rows else {}
        self.ignored: set[str] = set()  # Columns that the study does not use and that are not numeric.
        self.known: dict[str, str] = {}
        columns = defaultdict(list)
        for row in sheet.rows:
            for name, cell in row.cells:
                columns[self.names.get(name, name)].append(cell)
        self.marks = {name: Marks.of(cells) for name, cells in columns.items() if name != "arm"}
        self.decimal = frozenset().union(*(m.decimal for name, m in self.marks.items() if name != "seed"))

    def _spellings(self) -> dict[str, str]:
        """The file's column names to the study's."""
        names = {}
        for wanted in self.wanted:
            # Two metrics that differ only in case each keep to their own column.
            free = [name for name in self.sheet.columns if name == wanted or name not in self.wanted]
            if not (found := matches(wanted, free)):
                raise InputError(
                    f"{self.path} has no column `{wanted}`. {nearest(wanted, free or self.wanted)}"
                )
            names.update(dict.fromkeys(found, wanted))
        return names

    def _error(self, row: Row, problem: str) -> InputError:
        return InputError(f"{self.path}, {self.sheet.unit} {row.line}: {problem}")

    def cells(self, row: Row) -> dict[str, object]:
        cells: dict[str, object] = {}
        for spelling, cell in row.cells:
            name = self.names.get(spelling, spelling)
            if name in cells and str(cells[name]) != str(cell):
                if name in self.wanted:
                    raise self._error(
                        row,
                        f"two columns are named `{name}`, and hold `{cells[name]}` and `{cell}`. "
                        "Rename or remove one.",
                    )
                self.ignored.add(name)
            cells[name] = cell
        return cells

    def run(self, row: Row, cells: dict[str, object]) -> tuple[str, int] | None:
        """The row's arm and seed, or None for a row that is no run: a note, a total or a line of units."""
        arm = self._arm(str(cells["arm"])) if "arm" in cells else None
        if arm is not None and self.arms and arm not in self.arms and fold(arm).rstrip(":") in _TOTALS:
            return None
        seed = self._number(row, "seed", cells["seed"]) if "seed" in cells else None
        if seed is not None and seed.is_finite() and seed.adjusted() < 100 and seed == int(seed):
            if arm is None:
                raise self._error(row, "the `arm` cell is empty. Name the arm on every row.")
            return arm, int(seed)
        if arm is None or (arm not in self.arms if self.arms else "seed" not in cells and len(cells) == 1):
            return None
        found = f"`{cells['seed']}`" if "seed" in cells else "empty"
        raise self._error(row, f"the `seed` of {arm} is {found}. Write a whole number, or remove the row.")

    def _arm(self, name: str) -> str:
        if name in self.arms:
            return name
        if name not in self.known:
            # A spreadsheet rewrites an arm named 1e-3 as 0,001.
            found = [arm for arm in self.arms if fold(arm).rstrip(".") == fold(name).rstrip(".")] or [
                arm for arm in self.arms if readings(arm).get(".") in readings(name).values()
            ]
            self.known[name] = found[0] if len(found) == 1 else name
        return self.known[name]

    def figures(self, row: Row, cells: dict[str, object], arm: str) -> dict[str, float]:
        figures = {}
        for name, cell in cells.items():
            if name in ("arm", "seed") and name not in self.metrics:
                continue
            strict = name in self.metrics and (arm in self.arms or not self.arms)
            if (value := self._number(row, name, cell, strict=strict)) is not None:
                figures[name] = float(value)
            elif strict:
                raise self._error(
                    row,
                    f"column `{name}` holds `{str(cell)[:60]}`, which is not a number. Write a number such "
                    "as 0.25, `nan` for a run that diverged, or nothing for a missing value.",
                )
            elif name not in self.metrics:
                self.ignored.add(name)
        return figures

    def _number(self, row: Row, name: str, cell: object, *, strict: bool = True) -> Decimal | None:
        marks = self.marks.get(name) or Marks.of([])
        try:
            return parse(cell, marks, self.decimal, self.sheet.separator)
        except AmbiguousError as error:
            if not strict:
                return None
            raise self._error(
                row,
                f"column `{name}` holds `{cell}`, which {error}. "
                "Write the file's numbers with a decimal point and no thousands separator.",
            ) from None
