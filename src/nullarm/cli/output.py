"""What commands print. Results go to standard output, and progress and errors to standard error."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from nullarm.report.render.spans import visible
from nullarm.run.events import Event, Listener

_WIDE = 10_000  # A pipe has no width, so nothing is folded for it.


def console(*, error: bool = False) -> Console:
    terminal = Console(stderr=error, markup=False, emoji=False, highlight=False)
    if not terminal.is_terminal:
        terminal.width = _WIDE
    return terminal


def plain(text: str, style: str = "") -> Text:
    """Users' text stays text: no markup, and no control character."""
    return Text("\n".join(map(visible, text.split("\n"))), style)


def say(text: str, style: str = "", *, error: bool = False) -> None:
    show(plain(text, style), error=error)


def show(content: RenderableType, *, error: bool = False) -> None:
    console(error=error).print(content, soft_wrap=not isinstance(content, Table))


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for title in head:
        grid.add_column(plain(title), overflow="fold")
    for row in rows:
        grid.add_row(*(plain(str(cell)) for cell in row))
    show(grid)


class _Display:
    """A bar with a line for each running task on a terminal; a line for each ending in a pipe."""

    def __init__(self, bars: Progress) -> None:
        self.bars = bars
        self.running: dict[str, TaskID] = {}
        self.whole: TaskID | None = None
        self.count = self.total = 0

    def __call__(self, event: Event) -> None:
        if event.kind == "planned":
            self.total = event.total
            self.whole = self.bars.add_task(f"0 of {event.total}", total=event.total)
        elif event.kind == "started":
            self.running[event.title] = self.bars.add_task(visible(event.title), total=None)
        else:
            self._ended(event)

    def _ended(self, event: Event) -> None:
        self.count += 1
        if event.title in self.running:
            self.bars.remove_task(self.running.pop(event.title))
        if self.whole is not None:
            self.bars.update(self.whole, advance=1, description=f"{self.count} of {self.total}")
        lead = f"[{self.count}/{self.total}]"
        if event.kind == "failed":
            self.bars.console.print(plain(f"{lead} {event.detail}", "red"), soft_wrap=True)
        elif self.bars.disable:
            ending = f"finished in {event.seconds:.1f} s" if event.kind == "finished" else "reused"
            print(lead, f"{visible(event.title)}: {ending}", file=sys.stderr)


@contextmanager
def progress() -> Iterator[Listener]:
    errors = console(error=True)
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
    )
    bars = Progress(
        *columns, console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=False
    )
    if bars.disable:
        yield _Display(bars)
        return
    with bars:
        yield _Display(bars)
