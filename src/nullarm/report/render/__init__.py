"""A verdict as terminal text, Markdown and HTML.

`content` says once what a report holds and in which order, as an `outline`. The three writers only
lay an outline out. Only `html` loads matplotlib.
"""

from rich.console import RenderableType

from nullarm.report.render import commonmark, terminal
from nullarm.report.render.content import outline
from nullarm.report.verdict import Verdict

__all__ = ["html", "markdown", "text"]


def text(verdict: Verdict) -> RenderableType:
    """The compact report, for `Console.print(..., soft_wrap=True)`."""
    return terminal.Screen(outline(verdict), verdict.report)


def markdown(verdict: Verdict) -> str:
    """The whole report but its plots, as GitHub-flavoured Markdown."""
    return commonmark.write(outline(verdict))


def html(verdict: Verdict) -> str:
    """The whole report as one page that needs no network and no scripts."""
    from nullarm.report.render import page

    return page.write(outline(verdict))
