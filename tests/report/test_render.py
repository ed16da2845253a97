"""What the three forms of a report say, and how the terminal's is laid out."""

import io
import subprocess
import sys
from dataclasses import replace

import pytest
from report import render_verdicts as verdicts
from report.render_readers import READERS, Page, printed
from rich.console import Console

from nullarm.report import render
from nullarm.report.render.quantities import aligned, apart, date, deviation, duration, interval, p_value
from nullarm.report.verdict import Verdict

every_form = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@every_form
def test_the_first_line_is_the_verdict_with_all_that_weakens_it(read):
    verdict = verdicts.void()
    assert read(verdict).splitlines()[0] == "rslora: void"
    verdict.exploratory, verdict.pilot, verdict.witnessed = True, True, False
    assert read(verdict).splitlines()[0] == "rslora: void (exploratory, pilot, unwitnessed)"


def test_sections_come_in_order():
    assert Page(render.html(verdicts.saying("x"))).texts("h2") == [
        "Problems",
        "Limits of the claim",
        "Not observed, so not checked",
        "Endpoints",
        "Under the original rule",
        "Gates",
        "Null arms",
        "Best of a group",
        "What differed between arms",
        "Arms",
        "Sealed inputs",
        "Amendments",
        "Notes",
        "Hardware",
        "Registration",
    ]


def test_empty_sections_are_left_out():
    verdict = Verdict(verdict="incomplete", reason="Nothing has run.", name="new")
    assert printed(verdict) == "new: incomplete\nNothing has run.\n"
    assert render.markdown(verdict) == "# new: **incomplete**\n\nNothing has run.\n"
    assert Page(render.html(verdict)).texts("h2") == []


@every_form
@pytest.mark.parametrize(
    ("example", "phrases"),
    [
        ("supported", ["90% t interval", "[-0.05553, -0.03771]", "0.0156", "3.3724", "-0.0541", "+0.5968"]),
        ("void", ["not read", "not evaluated", "not declared", "order, data", "4 executed, 8 missing"]),
        (
            "exploratory",
            ["verdict is not-supported", "after results existed", "kept 8 results", "redo plain"],
        ),
        ("exploratory", ["versions.torch", "not against the machine's owner", "rescores plain", "lr=2e-4"]),
        ("ladder", ["Holm-adjusted p", "96.7% t interval", "wrong way", "not tested", "estimate only"]),
        ("null_arms", ["1 unexplained result among 3 p-values", "Untested is not passed", "nothing below"]),
    ],
)
def test_every_form_gives_the_findings(read, example, phrases):
    shown = read(verdicts.EXAMPLES[example]())
    assert [phrase for phrase in phrases if phrase not in shown] == []


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_the_full_forms_add_the_record(form):
    verdict = verdicts.exploratory()
    shown = READERS[form](verdict)
    for phrase in ["+seeds: [1, 2, 3, 4, 5, 6]", "EPYC", "2027-01-02 08:14 UTC", verdict.registration]:
        assert phrase in shown
    assert verdicts.PATH not in shown


def test_an_arm_is_ranked_beside_its_own_counterpart():
    rows = verdicts.draw({"a": 1, "b": 2, "c": 3, "x": 3, "y": 1, "z": 2})
    test = {"test": "rank-agreement", "metric": "loss", "arms": [*"abc"], "against": [*"xyz"]}
    cells = [line.split() for line in printed(verdicts.study(rows, transfer=test)).splitlines()]
    ranks = [(row[0], row[2], row[3], row[5]) for row in cells if len(row) == 6 and row[3] in "xyz"]
    assert ranks == [("a", "1", "x", "3"), ("b", "2", "y", "1"), ("c", "3", "z", "2")]


def test_a_long_list_never_hides_a_failed_gate_or_an_undeclared_fact():
    verdict = verdicts.supported()
    verdict.gates = {f"g{bound}": verdicts.below("x", {1: 1.0}, bound) for bound in range(300, 0, -1)}
    declared = verdict.differences[0]
    verdict.differences = [declared] * 50 + [replace(declared, fact="model.dtype", declared=False)]
    shown = printed(verdict)
    assert "1, not < 1" in shown and "model.dtype" in shown
    assert "and 288 more rows" in shown
    assert "And 50 more rows" in render.markdown(verdict)


def test_a_simple_study_fits_on_a_screen_and_ends_with_the_path():
    lines = printed(verdicts.supported()).splitlines()
    assert len(lines) <= 30
    assert lines[-1] == f"Report: {verdicts.PATH}"


def test_a_pipe_gets_plain_unbroken_lines():
    assert f"  - delivered: {verdicts.UNDELIVERED}" in printed(verdicts.void()).splitlines()
    shown = printed(verdicts.incomplete())
    assert "\n".join(f"    {line}" for line in verdicts.LOG.splitlines()) in shown
    assert "\x1b" not in shown and " \n" not in shown


@pytest.mark.parametrize("example", ["void", "ladder", "null_arms"])
def test_a_narrow_terminal_loses_no_word_and_keeps_the_path_whole(example):
    verdict = verdicts.EXAMPLES[example]()
    verdict.report = verdicts.PATH
    *lines, last = printed(verdict, force_terminal=True, color_system=None, width=50).splitlines()
    assert max(map(len, lines)) <= 50
    assert last.endswith(verdicts.PATH)
    narrow = " ".join(lines)
    assert [word for word in printed(verdict).split("Report:")[0].split() if word not in narrow] == []


def test_a_stream_that_takes_only_ascii_still_gets_a_report():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    Console(file=stream).print(render.text(verdicts.saying("p ≤ 基")), soft_wrap=True)
    stream.seek(0)
    assert stream.readline().startswith(r"p <= \u57fa: supported")


def test_text_and_markdown_do_not_load_matplotlib():
    script = (
        "import sys, rich; from nullarm.report import render, verdict\n"
        "found = verdict.Verdict.model_validate_json(sys.stdin.read())\n"
        "rich.print(render.text(found)); render.markdown(found)\n"
        "assert 'matplotlib' not in sys.modules"
    )
    stdin = verdicts.ladder().model_dump_json()
    done = subprocess.run([sys.executable, "-c", script], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_numbers_that_differ_never_look_equal():
    assert apart(3.99999, 4.0) == ("3.99999", "4")
    assert p_value(0.050004, 0.05) == "0.050004"
    assert interval((1.00001, 1.00002)) == "[1.00001, 1.00002]"
    assert aligned([3.00001, 3.00004])(3.00001) == "3.0000100"


def test_quantities():
    assert interval((None, 0.5)) == "[-inf, 0.5]"
    assert [duration(each) for each in (3.14, 59.99, 3599.9)] == ["3.1 s", "1 min 0 s", "1 h 0 min"]
    assert [deviation(each) for each in ([1.0, 3.0, 5.0], [0.1] * 3, [1.0])] == [pytest.approx(2), 0, None]
    assert date("yesterday") == "yesterday"


def test_a_tiny_value_beside_large_ones_is_not_shown_as_zero():
    shown = aligned([0.5, 0.7, 5e-5 / 2])
    assert (shown(0.5), float(shown(5e-5 / 2))) == ("0.5000", 2.5e-5)
