"""The base of everything that a study file holds."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from nullarm.errors import nearest


def _expressed(value: Any) -> Any:
    """A list of conditions is short for all of them."""
    if isinstance(value, list) and value and all(isinstance(part, str) for part in value):
        return " and ".join(part if part.isidentifier() else f"({part})" for part in value)
    return value


_Conditions = Annotated[list[str], Field(min_length=1)]
Condition = Annotated[str, BeforeValidator(_expressed, json_schema_input_type=str | _Conditions)]


class Strict(BaseModel):
    """Unknown keys are errors, and no value is coerced: `"3"` is not a seed and `true` is not a rate."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                context = {"key": key, "hint": nearest(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return data
