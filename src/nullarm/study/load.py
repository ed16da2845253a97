"""From a study file's text to a `Study`, or to errors that name the line and the remedy."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from nullarm.errors import InputError, nearest
from nullarm.study.schema import Study
from nullarm.study.source import Source

MOST_ERRORS = 10
_NOT_FOR_RESULTS = ("command", "function", "evaluate", "steps", "inputs", "env", "needs")


def parse(source: Source) -> Study:
    try:
        study = Study.model_validate(source.data)
    except ValidationError as error:
        raise InputError("\n".join(_messages(source, error.errors()))) from None
    _check_work(study, source)
    return study


def _messages(source: Source, errors: list[ErrorDetails]) -> list[str]:
    """One message a place: pydantic reports a bad value once for each form that it could have had."""
    messages: dict[Any, str] = {}
    for error in sorted(errors, key=lambda error: error["type"] != "value_error"):
        place, message = _explain(error)
        identity = place if error["type"] == "missing" else source.known(place)
        messages.setdefault(identity, source.describe(place, message))
    return list(messages.values())[:MOST_ERRORS]


def _explain(error: ErrorDetails) -> tuple[tuple[str | int, ...], str]:
    place, value, context = error["loc"], error["input"], error.get("ctx", {})
    match error["type"]:
        case "unknown_key":
            return (*place, context["key"]), error["msg"]
        case "missing":
            return place, f"`{place[-1]}` is missing. Add it."
        case "value_error":
            return place, f"{str(context['error']).rstrip('.')}."
        case "union_tag_not_found":
            return place, "`test` is missing. Add it, such as `test: sign`."
        case "union_tag_invalid":
            tests = [tag.strip("'") for tag in context["expected_tags"].split(", ")]
            return (*place, "test"), f"unknown test `{context['tag']}`. {nearest(context['tag'], tests)}"
        case "string_type" if value is None:
            return place, "this has no value. Give it one."
        case "int_type" | "float_type" | "bool_type" if isinstance(value, str):
            wanted = {
                "int_type": "a whole number",
                "float_type": "a number",
                "bool_type": "`true` or `false`",
            }
            return (
                place,
                f"expected {wanted[error['type']]}, with no quotes, and not the text {_show(value)}.",
            )
        case "string_type" if not isinstance(value, list):
            return place, f"expected text, not {_show(value)}. Put it in quotes."
        case "model_type" | "model_attributes_type" | "dict_type":
            return place, f"expected a mapping such as `{{key: value}}`, not {_show(value)}."
        case "list_type":
            return place, f"expected a list such as `[1, 2, 3]`, not {_show(value)}."
    return place, f"{error['msg'].replace('Input should', 'should')}, not {_show(value)}."


def _show(value: Any) -> str:
    return "an empty value" if value is None else f"`{str(value)[:60]}`"


def _check_work(study: Study, source: Source) -> None:
    if study.results is not None:
        for key in _NOT_FOR_RESULTS:
            if getattr(study, key):
                raise source.error([key], f"`results` imports runs made elsewhere; remove it or `{key}`.")
        return
    if not (study.arms or study.grid):
        raise source.error(["arms"], "a study needs `arms` or a `grid`.")
    own = study.arms and all(arm.runnable or arm.rescore for arm in study.arms.values())
    if not study.runnable and (study.grid or not own):
        raise source.error([], "give the work as one of `command`, `function` and `results`.")
    if study.seeds is None and (
        study.grid or not all(arm.seeds or arm.rescore for arm in study.arms.values())
    ):
        raise source.error([], "`seeds` is missing. Add it, such as `seeds: [1, 2, 3, 4, 5, 6]`.")
