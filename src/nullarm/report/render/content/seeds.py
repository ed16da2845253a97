"""The table of an endpoint's per-seed values, turned whichever way fits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nullarm.report.render.outline import Table, table
from nullarm.report.render.quantities import aligned, deviation, mean, number
from nullarm.report.render.spans import Line, line, name
from nullarm.report.verdict import EndpointResult

_MOST_COLUMNS = 8
_MOST_SEEDS = 50


@dataclass(frozen=True)
class _Series:
    label: Line
    values: Mapping[int, float]
    shown: Callable[[float], str]

    def cells(self, seeds: list[int]) -> list[str]:
        """The mean and the standard deviation over all seeds, then the values at these."""
        values = self.values.values()
        summary = [self.shown(mean(values)) if values else "", number(deviation(values), 2)]
        return summary + [self.shown(self.values[seed]) if seed in self.values else "" for seed in seeds]


def per_seed(result: EndpointResult, detail: bool) -> Table:
    series = _series(result)
    seeds = list(dict.fromkeys(seed for values in result.values.values() for seed in values))
    upright = len(seeds) > _MOST_COLUMNS >= len(series)
    shown = seeds[: _MOST_SEEDS if upright else _MOST_COLUMNS]
    cut = (
        f" (the first {len(shown)} of {len(seeds):,} seeds; mean and sd are of all, and --json lists them)"
        * (shown != seeds)
    )
    grid: list[list[str | Line]] = [
        ["" if upright else "arm", "mean", "sd", *(f"seed {seed}" for seed in shown)],
    ]
    for each in series:
        grid.append([each.label, *each.cells(shown)])
    head, *rows = [list(column) for column in zip(*grid, strict=True)] if upright else grid
    title = line(name(result.metric) if result.metric else "Values", " by seed", cut)
    detail = detail or len(seeds) > _MOST_COLUMNS or len(result.values) > 2
    return table(head, rows, numeric=range(1, len(head)), title=title, detail=detail)


def _series(result: EndpointResult) -> list[_Series]:
    shown = aligned(value for values in result.values.values() for value in values.values())
    series = [_Series(name(arm), values, shown) for arm, values in result.values.items()]
    if len(result.contrasts) == 1:
        pair = result.contrasts[0]
        seeds = result.values.get(pair.arm, {})
        if len(seeds) == len(pair.differences):
            differences = dict(zip(seeds, pair.differences, strict=True))
            series.append(_Series(line("difference"), differences, aligned(pair.differences, digits=3)))
    if result.correlations:
        series.append(_Series(line("Spearman"), result.correlations, lambda value: f"{value:.3f}"))
    return series
