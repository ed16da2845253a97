"""The study file's JSON Schema, with which editors complete and check it.

The package holds a copy, `study.schema.json`. `make schema` writes that again from this module.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from nullarm.study.schema import Study


class _ForEditors(GenerateJsonSchema):
    """Draft 7, which every YAML editor reads in full, with the keys in the models' order."""

    schema_dialect = "http://json-schema.org/draft-07/schema#"

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """An editor types a key's default for the user, which helps only where that is a plain value."""
        found = super().default_schema(schema)
        if not isinstance(found["default"], str | int | float):
            del found["default"]
        return found

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        """An editor narrows `anyOf` by the `test` that is written. `discriminator` is OpenAPI's alone."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}


def generate() -> dict[str, Any]:
    schema = Study.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_ForEditors)
    definitions = schema.pop("$defs")
    return {"$schema": _ForEditors.schema_dialect, **schema, "definitions": definitions}


if __name__ == "__main__":
    print(json.dumps(generate(), indent=1))
