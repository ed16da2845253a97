"""From a rate at every step to one rate, the name of a shape and a short curve."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

_POINTS = 32


def describe(
    rates: Sequence[float], declared: float | None, built: float | None, stopped: bool
) -> dict[str, Any]:
    """`declared` is the rate that a scheduler works from, and `built` the one the optimizer began with."""
    rates = [rate if math.isfinite(rate) else 0.0 for rate in rates]
    peak = max(rates)
    rates = [peak if math.isclose(rate, peak) else rate for rate in rates]  # Rounding must not pick the top.
    flat = peak == min(rates)
    open_ended = stopped or not flat  # Only then may the rate asked for be one that no step used.
    rate = declared if declared is not None and open_ended and peak <= declared * (1 + 1e-9) else peak
    top = rates.index(peak)
    readings = [rate, peak]
    if open_ended and declared is not None:
        readings.append(declared)
    elif open_ended and built is not None and peak < built:
        readings += [built] * (stopped or top == len(rates) - 1 or peak >= built / 2)
    curve = [each / rate if rate else 0.0 for each in rates]
    # Means over spans, so that a change on a single step still shows.
    edges = sorted({round(i * len(curve) / _POINTS) for i in range(_POINTS + 1)})
    return {
        "lr": _tidy(rate),
        "readings": sorted({_tidy(reading) for reading in readings}),
        "rising": stopped and declared is None and not flat and top == len(rates) - 1,
        "shape": "constant" if flat else _shape(rates[top:]),
        "warmup": top,
        "level": next((i for i in range(top, len(rates)) if rates[i] != peak), len(rates)),
        "curve": [round(math.fsum(curve[a:b]) / (b - a), 6) for a, b in itertools.pairwise(edges)],
    }


def _tidy(rate: float) -> float:
    return float(f"{rate:.9g}")


def _shape(rates: Sequence[float]) -> str:
    """The name of what follows the peak."""
    levels = [level / rates[0] for level, _ in itertools.groupby(rates)]
    if len(levels) == 1:
        return "constant"
    drops = [a - b for a, b in itertools.pairwise(levels)]
    if min(drops) < 0:
        return "cyclic"
    if len(drops) < 4:
        return "decay"
    if _equal(drops):
        return "linear"
    if _equal([b / a for a, b in itertools.pairwise(levels)]):
        return "exponential"
    # The differences of a cosine are a sine, which obeys d[i-1] + d[i+1] = 2 cos(step) d[i].
    turns = [(drops[i - 1] + drops[i + 1]) / drops[i] for i in range(1, len(drops) - 1)]
    return "cosine" if _equal(turns) and drops[1] > drops[0] else "decay"


def _equal(values: Sequence[float]) -> bool:
    return max(values) - min(values) <= 1e-4 * abs(max(values))
