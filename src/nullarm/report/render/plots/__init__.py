"""Charts drawn as SVG. This package alone imports matplotlib."""

from nullarm.report.render.charts import Chart, Forest, Ranks, Slopes
from nullarm.report.render.plots.canvas import Plot, house_style
from nullarm.report.render.plots.forest import forest
from nullarm.report.render.plots.lines import ranks, slopes


def draw(chart: Chart | Plot) -> Plot:
    """A method may bring plots of its own, already drawn."""
    if isinstance(chart, Plot):
        return chart
    with house_style():
        match chart:
            case Slopes():
                return slopes(chart)
            case Forest():
                return forest(chart)
            case Ranks():
                return ranks(chart)
