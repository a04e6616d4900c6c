"""A tool's arguments as a plain JSON schema: no references, no nulls, and a type everywhere."""

from typing import Any

import msgspec

from sidecar.jsonio import Json

_KEPT = ("type", "enum", "description", "required")


def schema_of(arguments: type[msgspec.Struct]) -> Json:
    (reference,), definitions = msgspec.json.schema_components([arguments], ref_template="{name}")
    return _plain(reference, definitions)


def _plain(schema: Json, definitions: dict[str, Any]) -> Json:
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"]] | {"description": None}, definitions)
    plain = {key: schema[key] for key in _KEPT if schema.get(key)}
    if "enum" in plain:
        plain["type"] = "string"
    if "properties" in schema:
        plain["properties"] = {
            name: _plain(value, definitions) for name, value in schema["properties"].items()
        }
    if "items" in schema:
        plain["items"] = _plain(schema["items"], definitions)
    choices = [
        _plain(choice, definitions) for choice in schema.get("anyOf", ()) if choice.get("type") != "null"
    ]
    if choices:
        plain |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    return plain | ({"default": schema["default"]} if schema.get("default") else {})
