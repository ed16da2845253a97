"""The HTML page and its plots."""

import math
import re

import matplotlib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report import render_verdicts as verdicts
from report.render_readers import Page, labels, printed

from nullarm.report import render
from nullarm.report.render import plots
from nullarm.report.render.charts import Forest, Order, Ranks, Row, Slopes, Zone
from nullarm.report.render.plots.canvas import COLOURS
from nullarm.report.render.quantities import aligned, deviation

pytestmark = pytest.mark.filterwarnings("error")


def drawn(verdict):
    return [set(labels(plot)) for plot in Page(render.html(verdict)).plots()]


@pytest.mark.parametrize("example", verdicts.EXAMPLES)
def test_a_page_stands_alone(example):
    source = render.html(verdicts.EXAMPLES[example]())
    page = Page(source)
    assert not {"script", "link", "iframe", "a"} & set(page.tags())
    assert not re.search(r"url\(|@import|https?:", source)
    images = [attrs for tag, attrs, _ in page.elements if tag == "img"]
    assert all(image["alt"] and image["src"].startswith("data:image/svg+xml") for image in images)
    assert len(page.texts("figcaption")) == len(page.texts("figure"))
    assert len(source) < 1_000_000


def test_the_same_verdict_gives_the_same_bytes_whatever_the_users_style():
    first = render.html(verdicts.supported())
    with matplotlib.rc_context({"text.usetex": True, "lines.linewidth": 9, "savefig.bbox": "tight"}):
        assert render.html(verdicts.supported()) == first
        assert matplotlib.rcParams["text.usetex"]


def test_a_paired_plot_names_its_axes_its_direction_and_its_interval():
    seeds, differences, gate = drawn(verdicts.supported())
    assert {"plain", "stabilised", "eval_loss", "← lower is better", "seed improves"} <= seeds
    assert "does not improve" not in seeds
    assert {"stabilised minus plain", "no difference", "mean, 90% t interval"} <= differences
    assert {"bound 4", "3.403: holds", "plain.eval_loss < 4.0"} <= gate


def test_a_ladder_study_shows_wrong_ways_untested_arms_and_the_prediction():
    ladder, changes, _, _, bands, ranks, threshold = drawn(verdicts.ladder())
    assert {"seed improves", "does not improve"} <= ladder
    assert {"look0 → look1", "wrong way", "as predicted"} <= changes
    assert {"margin ±0.09", "not shown equivalent", "not tested"} <= bands
    assert {"predicted", "observed", "look0-fiction", "same rank", "another rank"} <= ranks
    assert "bound 0.68" in threshold


def test_null_arms_stand_beside_the_real_effect_and_the_bound():
    *_, reproduces, clear, effects = drawn(verdicts.null_arms())
    assert {"permuted", "real", "bound 3.35", "stop zone"} <= reproduces
    assert "shuffled" in clear
    assert {"real effect", "null, significant", "null, not significant"} <= effects


def test_awkward_results_are_drawn_as_what_they_are():
    charts = drawn(verdicts.awkward())
    assert {"diverged", "基准模型", "_损失 $x^2$"} <= charts[0]
    assert "one seed" in charts[8] and "seed improves" not in charts[8]
    assert any("…" in label for label in charts[8])


@pytest.mark.parametrize(("better", "tone"), [("lower", "good"), ("higher", "bad")])
def test_a_falling_line_takes_its_colour_from_what_is_better(better, tone):
    svg = plots.draw(Slopes("", {"a": {1: 2.0}, "b": {1: 1.0}}, "loss", better)).svg.decode()
    assert [each for each in ("good", "bad") if COLOURS[each] in svg] == [tone]


def test_a_report_does_not_grow_with_its_seeds():
    few, many = verdicts.many_seeds(100), verdicts.many_seeds(5000)
    for write in (render.html, render.markdown, printed):
        assert len(write(many)) < 1.2 * len(write(few))
    assert "60 of 5,000 seeds are drawn" in render.html(many)
    assert "the first 50 of 5,000 seeds" in render.markdown(many)


def test_a_long_ranking_names_only_some_ranks():
    order = Order("observed", {f"arm{index}": f"arm{index}" for index in range(200)})
    assert plots.draw(Ranks("", [order, order])).note == "20 of 200 ranks are named."


EXTREMES = st.sampled_from([math.nan, math.inf, -math.inf, 0.0, 5e-324, 1.7e308, -1.7e308, 1.0, 1 + 2e-16])
FLOATS = EXTREMES | st.floats()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(FLOATS, min_size=1, max_size=4), FLOATS, st.tuples(st.none() | FLOATS, st.none() | FLOATS))
def test_any_numbers_can_be_drawn_and_written(values, bound, ci):
    columns = {"a": dict(enumerate(values)), "b": dict(enumerate(reversed(values)))}
    forest = Forest("", [Row("a", values[0], values, ci)], "loss", bound, zone=Zone(None, bound, "holds"))
    for chart in (Slopes("", columns, "loss", "lower"), forest):
        assert not re.search(rb'[ "](nan|-?inf)[ "]', plots.draw(chart).svg)
    assert all(map(aligned(values), values))
    assert not (deviation(values) or 0) < 0
