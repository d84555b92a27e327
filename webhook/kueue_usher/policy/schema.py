"""The chart's values.schema.json, which `python -m kueue_usher.policy.schema` prints."""

import json
from typing import Any

import msgspec

from kueue_usher.objects.meta import Json
from kueue_usher.policy.values import Values

DRAFT = "http://json-schema.org/draft-07/schema#"  # The newest that every Helm 3 reads.
_NOTES = ("title", "description", "default")


def build_schema() -> Json:
    generated = msgspec.json.schema(Values)
    definitions = generated.pop("$defs")
    return {"$schema": DRAFT, "title": "kueue-usher", **_simplify(generated, definitions)}


def _simplify(schema: Json, definitions: Json) -> Json:
    """Return the schema with no reference and no alternative, so that Helm reports a mistake in one line."""
    if "$ref" in schema:
        return _simplify(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _merge([_simplify(option, definitions) for option in schema["anyOf"]])
    simple = {key: value for key, value in schema.items() if key not in _NOTES and value not in ([], {})}
    if "properties" in simple:
        simple["properties"] = {
            name: _simplify(field, definitions) for name, field in simple["properties"].items()
        }
    for key in ("items", "additionalProperties", "propertyNames"):
        if isinstance(simple.get(key), dict):
            simple[key] = _simplify(simple[key], definitions)
    return simple


def _merge(options: list[Json]) -> Json:
    """Join alternatives of different types. Each keyword but `enum` applies to its own type only."""
    merged: dict[str, Any] = {key: value for option in options for key, value in option.items()}
    merged["type"] = [option.get("type", "string") for option in options]
    if "enum" in merged and "array" in merged["type"]:
        merged["pattern"] = f"^({'|'.join(merged.pop('enum'))})$"
    elif "enum" in merged:
        merged["enum"] = [*merged["enum"], None]
    return merged


if __name__ == "__main__":
    print(json.dumps(build_schema(), indent=2))
