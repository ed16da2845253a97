"""An outline as one self-contained HTML page."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from nullarm.report.render import plots
from nullarm.report.render.outline import Outline
from nullarm.report.render.quantities import counted
from nullarm.report.render.spans import plain

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(
    plain=plain,
    counted=counted,
    kind=lambda block: type(block).__name__,
    drawn=plots.draw,
    base64=lambda data: b64encode(data).decode(),
)


def write(outline: Outline, stored: bool = True) -> str:
    """`stored` says that a study's store stands behind the page."""
    return _TEMPLATES.get_template("page.html").render(outline=outline, stored=stored)
