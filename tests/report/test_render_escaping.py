"""Users' text stays text in every form of the report."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report import render_verdicts as verdicts
from report.render_readers import Page, from_markdown, labels, printed

from nullarm.report import render
from nullarm.report.render.spans import plain, prose, visible

MARKUP = [
    "<b>x</b> &amp; <!--",
    '"><img src=x> {{ 7 * 7 }}',
    "[red]x[/red] [/] :smile:",
    "[a](b) ![c](d) <ab:c>",
    "a | b \\| c \\",
    "``` ~~~ ~~x~~",
    "# *a* _b_ __c__ #",
    "1. one",
    "- item",
    "> quote",
    "---",
    r"_$\frac{$ 100%",
    "基准 مضطرب",
]
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800-\udfff]")
FRAGMENTS = st.sampled_from(
    [*"`*_[]()<>|\\#-+=~&!$:. \n\r\t\x1b\x00", "```", "1.", "a", "&lt;", "<i>", "\ud800"]
)
TEXTS = st.lists(FRAGMENTS | st.characters(), min_size=1, max_size=10).map("".join)
OUR_TAGS = {"body", "h1", "h2", "h3", "p", "ul", "li", "pre", "code", "strong"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


@pytest.fixture(scope="module")
def harmless():
    verdict = verdicts.saying("WORD")
    return printed(verdict), from_markdown(verdict), Page(render.html(verdict))


@pytest.mark.parametrize("text", MARKUP)
def test_markup_is_shown_wherever_a_plain_word_would_be(text, harmless):
    verdict = verdicts.saying(text)
    terminal, markdown, html = harmless
    assert printed(verdict).count(text) >= terminal.count("WORD")
    page = Page(render.html(verdict))
    for found, expected in [(from_markdown(verdict), markdown), (page, html)]:
        assert found.tags() == expected.tags()
        assert found.texts("body") == [expected.texts("body")[0].replace("WORD", text)]
    assert text in labels(page.plots()[0])


def test_control_characters_are_shown_and_never_obeyed():
    verdict = verdicts.saying("a\x1b[2J\x07\x00\x9b\u202e\udc80b")
    page = render.html(verdict)
    for shown in [printed(verdict), render.markdown(verdict), page, *labels(Page(page).plots()[0])]:
        assert not CONTROLS.search(shown)
    assert printed(verdict).startswith(r"a\x1b[2J\x07\x00\x9b\u202e\udc80b: supported")


def test_a_log_tail_keeps_its_lines_and_cannot_close_its_fence():
    verdict = verdicts.incomplete()
    tail = "```\n\n# not a heading\n    </pre>"
    verdict.problems = [verdicts.Problem("failed", f"It ends:\n{tail}")]
    assert from_markdown(verdict).texts("pre") == [f"{tail}\n"]
    assert Page(render.html(verdict)).texts("pre") == [f"{tail}\n"]


def test_plain_names_stay_greppable_and_addresses_do_not_become_links():
    verdict = verdicts.supported()
    verdict.limits = ["eval_loss < 4.0 at lora.scale = 2e-4", "see https://a.test or www.b.test, $5"]
    markdown = render.markdown(verdict)
    assert "- eval_loss < 4.0 at lora.scale = 2e-4\n" in markdown
    assert r"- see https\://a.test or www\.b.test, \$5" in markdown


def test_backticks_in_messages_become_code():
    assert "nullarm amend" in Page(render.html(verdicts.void())).texts("code")
    assert verdicts.UNDELIVERED in render.markdown(verdicts.void())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(TEXTS)
def test_any_text_stays_text_in_markdown_and_the_terminal(text):
    verdict = verdicts.saying(text)
    page = from_markdown(verdict)
    assert set(page.tags()) <= OUR_TAGS
    assert len(page.texts("h2")) == 15
    assert visible(f"{text}1") in page.texts("code")
    assert "".join(plain(prose(text)).split()) in ["".join(item.split()) for item in page.texts("li")]
    assert not CONTROLS.search(printed(verdict))


@settings(max_examples=8, derandomize=True, deadline=None)
@given(TEXTS)
def test_any_text_stays_text_in_the_page_and_its_plots(text):
    page = Page(render.html(verdicts.saying(text)))
    assert page.texts("h1") == [f"{visible(text)}: supported (exploratory)"]
    assert all(map(labels, page.plots()))
