"""The base of every component's options."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from nullarm.errors import InputError, nearest


class Config(BaseModel):
    """Frozen options. An unknown name or a value out of range is an `InputError`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            name = problem["loc"][0]
            if problem["type"] == "extra_forbidden":
                advice = nearest(name, type(self).model_fields)
                raise InputError(f"There is no option `{name}`. {advice}") from None
            raise InputError(f"`{name}` cannot be {problem['input']!r}. {problem['msg']}.") from None
