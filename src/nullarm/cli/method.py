"""Options that many commands share, and what a method's command does its work within."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from nullarm.errors import InputError

_THRESHOLDS = gc.get_threshold()


def option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


Device = Annotated[str | None, option("cpu, cuda or cuda:N. Default: a GPU if there is one.")]
Precision = Annotated[str | None, option("bf16, mixed or fp32. Default: the fastest that agrees with fp32.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else.")]


def given(context: typer.Context) -> dict[str, Any]:
    """The options that the user set. The library holds the defaults."""
    return {name: value for name, value in context.params.items() if value is not None and name != "as_json"}


@contextmanager
def logged() -> Iterator[None]:
    """Progress and warnings go to standard error, and so does whatever a library prints."""
    logger, handler = logging.getLogger("nullarm"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def working(command: str) -> Iterator[None]:
    """As `logged`, for a command that runs a language model."""
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise InputError(
            f"`{command}` needs {missing[0]}. Install the `train` extra: in a clone, pip install '.[train]'"
        )
    import transformers.modeling_utils  # noqa: F401
    from transformers.utils.logging import disable_progress_bar

    gc.freeze()  # The libraries are loaded. From here on garbage may hold tensors, and must go soon.
    gc.set_threshold(*_THRESHOLDS)
    if not sys.stderr.isatty():
        disable_progress_bar()
    with logged():
        yield
