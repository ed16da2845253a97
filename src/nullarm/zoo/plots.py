"""The heat map, the scree plot and the map of a zoo."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.cluster.hierarchy import leaves_list, linkage

from nullarm.report.render.plots.canvas import (
    COLOURS,
    QUIET,
    WIDTH,
    Canvas,
    Plot,
    extent,
    house_style,
    shortened,
)
from nullarm.stats.compare import Array
from nullarm.zoo import spectra
from nullarm.zoo.labels import Label
from nullarm.zoo.results import Decomposition

MOST_NAMES = 48
MOST_RANKS = 30
# Okabe and Ito's colours, which stay apart under the common colour blindnesses.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#1d2430", "#b8a900")
_SIGNED = LinearSegmentedColormap.from_list("signed", [COLOURS["bad"], "#ffffff", COLOURS["good"]])
_POSITIVE = LinearSegmentedColormap.from_list("positive", ["#ffffff", COLOURS["good"]])


def _factor_colours(labels: Sequence[Label | None]) -> dict[str, str]:
    factors = list(dict.fromkeys(label.factor for label in labels if label))
    return dict(zip(factors, PALETTE, strict=False))


def _colours(labels: Sequence[Label | None]) -> list[str]:
    known = _factor_colours(labels)
    return [known.get(label.factor, COLOURS["muted"]) if label else COLOURS["muted"] for label in labels]


def clustered(cosines_NN: Array) -> list[int]:
    """An order in which adapters that are alike stand together, by average linkage."""
    distances = (1 - cosines_NN[np.triu_indices(len(cosines_NN), 1)]).clip(0)
    order: list[int] = leaves_list(
        linkage(distances, "average", optimal_ordering=len(cosines_NN) <= 300)
    ).tolist()
    return order


@house_style()
def heat_map(result: Decomposition, cosines_NN: Array, order: list[int], title: str) -> Plot:
    count, named = len(order), len(order) <= MOST_NAMES
    size = min(8.0, 170 / count + 0.5)
    names = [shortened(result.names[index], 90 * 9 / size) for index in order] if named else []
    left = extent(*names) * size / 9 + 16
    canvas = Canvas(WIDTH - left - 12, left, 34, 16)
    shown_NN = np.where(np.eye(count, dtype=bool), np.nan, cosines_NN[np.ix_(order, order)])
    reach = max(float(np.nanmax(abs(shown_NN))), 1e-9)
    # Cosines that are all positive would be one flat colour on a scale that is centred on zero.
    lowest = float(np.nanmin(shown_NN))
    scale, low = (_POSITIVE, lowest) if 0 < lowest < reach - 1e-6 else (_SIGNED, -reach)
    axes, colours = canvas.axes, _colours(result.labels)
    image = axes.imshow(
        shown_NN,
        scale.with_extremes(bad="#dde1e7"),
        vmin=low,
        vmax=reach,
        interpolation="none",
        aspect="auto",
    )
    if any(result.labels):
        strip = count * 6 / canvas.width
        tints = [colours[index] for index in order]
        axes.barh(range(count), strip, 1, left=-0.5 - 1.3 * strip, color=tints, clip_on=False)
    axes.set(xticks=[], xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names, fontsize=size)
    axes.tick_params(length=0, pad=10)
    axes.spines[:].set_visible(False)
    axes.set_title(title, fontsize=9, pad=4)
    bar = canvas.figure.add_axes((left / WIDTH, 20 / canvas.height, canvas.width / WIDTH, 6 / canvas.height))
    canvas.figure.colorbar(image, bar, orientation="horizontal", ticks=MaxNLocator(5))
    bar.tick_params(labelsize=8)
    note = "" if named else f"Names are left out above {MOST_NAMES} adapters."
    return canvas.plot(f"{title} of {count} adapters, as a clustered heat map", [note])


@house_style()
def scree_plot(result: Decomposition) -> Plot:
    canvas = Canvas(200, 46, 50, 16)
    arms = [("real", result.scree), *((name, arm.scree) for name, arm in result.nulls.items())]
    styles, keys = cycle(("--", ":", "-.")), []
    for number, ((name, shares), colour) in enumerate(zip(arms, cycle(PALETTE))):
        shown, look = shares[:MOST_RANKS], next(styles) if number else "o-"
        (drawn,) = canvas.axes.plot(range(1, len(shown) + 1), shown, look, color=colour, markersize=3)
        keys.append((drawn, shortened(name, WIDTH / len(arms) - 35)))
    canvas.axes.set(xlabel="rank", ylabel="share of variance", ylim=(0, None))
    canvas.axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    canvas.axes.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.axes.set_title("Scree", fontsize=9, pad=4)
    canvas.legend(list(keys) if result.nulls else [])
    note = f"The first {MOST_RANKS} ranks are drawn." if len(result.scree) > MOST_RANKS else ""
    return canvas.plot("Variance shares by rank, for each arm", [note])


@house_style()
def flat_map(result: Decomposition, cosines_NN: Array) -> Plot:
    centred_NN = spectra.centred(cosines_NN)
    points_N2, factors = spectra.embedding(centred_NN, 2), _factor_colours(result.labels)
    shares = np.square(points_N2).sum(0) / max(float(centred_NN.trace()), 1e-12)
    rows = -(-len(factors) // 3)
    canvas = Canvas(200, 46, max(50, 38 + 12 * rows), 16)
    axes, colours = canvas.axes, np.array(_colours(result.labels))
    keying = np.array([(label.keyed or 0) if label else 0 for label in result.labels])
    for key, marker in ((1, "^"), (-1, "v"), (0, "o")):
        own = keying == key
        x_M, y_M = points_N2[own].T
        axes.scatter(x_M, y_M, s=22, c=list(colours[own]), marker=marker, linewidths=0, alpha=0.85)
    if not factors and len(points_N2) <= 30:
        for name, (x, y) in zip(result.names, points_N2, strict=True):
            side = "right" if x > 0 else "left"
            axes.annotate(shortened(name, 100), (x, y), (0, 4), textcoords="offset points", size=6, ha=side)
    axes.set(xlabel=f"first component ({shares[0]:.0%})", ylabel=f"second component ({shares[1]:.0%})")
    axes.margins(0.08)
    axes.locator_params(nbins=5)
    axes.set_title("Map", fontsize=9, pad=4)
    if factors:
        dots = [
            Line2D([], [], color=colour, marker="s", linestyle="", markersize=5)
            for colour in factors.values()
        ]
        look = {"frameon": False, "fontsize": 8, "labelcolor": QUIET, "borderaxespad": 0, "labelspacing": 0.2}
        names = [shortened(name, 85) for name in factors]
        canvas.figure.legend(
            dots, names, loc="lower center", ncols=3, handletextpad=0, columnspacing=0.6, **look
        )
    notes = ["Triangles point up for + and down for − keying." if keying.any() else ""]
    if factors and COLOURS["muted"] in colours:
        beyond = len({label.factor for label in result.labels if label}) > len(PALETTE)
        notes.append(f"Grey: no factor{f', or one beyond the first {len(PALETTE)}' if beyond else ''}.")
    return canvas.plot("The adapters on their first two principal components", notes)
