"""Checks a parsed value against a model, in words for the person who typed it.

msgspec does the same faster, but it leaves map keys out of its paths and answers with regular expressions.
"""

import re
from typing import Any

from msgspec import inspect

from kueue_usher.api.meta import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.documents import FieldPath
from kueue_usher.policy import model
from kueue_usher.policy.scalars import parse_duration
from kueue_usher.text import list_names, quote, suggest

_ENDS = "with a letter or digit at each end"
_PATTERNS = {
    model.NAME_PATTERN: f"a name; write lower-case letters, digits, '-' and '.', {_ENDS}",
    LABEL_VALUE_PATTERN: f"a label value; write letters, digits, '-', '_' and '.', {_ENDS}",
    LABEL_KEY_PATTERN: "a label key; write one such as team or example.com/team",
}
# For the fields that have a pattern of their own.
_FORMS = {
    "accelerator": "a node label; write key=value",
    "borrowingLimit": "an amount; write one such as 8, 500m or 16Gi",
    "clientNames": "one name; write each as its own entry, with no comma",
    "digest": "a digest; write sha256: and 64 hexadecimal digits",
    "fullnameOverride": "a name; write a lower-case letter, then lower-case letters, digits and '-'",
    "interval": "an interval; write one such as 30s or 1m",
    "maxUnavailable": "a percentage; write one such as 50%, or a number without quotes",
    "node": "an amount; write one such as 8, 500m or 16Gi",
    "quota": "an amount; write one such as 8, 500m or 16Gi",
}
# What a model calls a type: the values that it takes, and what people call them.
_SHAPES: dict[type[inspect.Type], tuple[tuple[type, ...], str]] = {
    inspect.StructType: ((dict,), "a map"),
    inspect.DictType: ((dict,), "a map"),
    inspect.ListType: ((list,), "a list"),
    inspect.VarTupleType: ((list,), "a list"),
    inspect.StrType: ((str,), "text"),
    inspect.LiteralType: ((str, int), "text"),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, float), "a number"),
}


class FieldError(ValueError):
    def __init__(self, path: FieldPath, reason: str) -> None:
        super().__init__(reason)
        self.path = path


def check_shape(value: Any, expected: inspect.Type, path: FieldPath = ()) -> None:
    """Raise a FieldError for the first mistake."""
    options = _list_options(expected)
    if any(type(option) not in _SHAPES for option in options):
        return
    fitting = [option for option in options if type(value) in _SHAPES[type(option)][0]]
    if not fitting:
        raise FieldError(path, _describe_mismatch(value, options))
    if {inspect.StrType, inspect.FloatType} <= {type(option) for option in options}:
        _check_quantity(value, path)
    match fitting[0]:
        case inspect.StructType() as struct:
            _check_fields(value, struct, path)
        case inspect.DictType(key_type=key_type, value_type=value_type):
            for key, item in value.items():
                check_shape(key, key_type, (*path, key))
                check_shape(item, value_type, (*path, key))
        case inspect.CollectionType() as collection:
            _check_length(len(value), collection, "entries", path)
            for index, item in enumerate(value):
                check_shape(item, collection.item_type, (*path, index))
        case inspect.LiteralType(values=choices) if value not in choices:
            raise FieldError(path, _describe_choice(value, "choice", [str(each) for each in choices if each]))
        case inspect.StrType() as text:
            _check_text(value, text, path)
        case inspect.IntType() | inspect.FloatType() as number:
            if number.ge is not None and value < number.ge:
                raise FieldError(path, f"{value} is too small; write {number.ge} or more")
            if number.le is not None and value > number.le:
                wanted = f"{number.le} or less" if number.le else "0, or a map of amounts"
                raise FieldError(path, f"{value} is too large; write {wanted}")


def _list_options(expected: inspect.Type) -> list[inspect.Type]:
    match expected:
        case inspect.Metadata():
            return _list_options(expected.type)
        case inspect.UnionType():
            return [option for each in expected.types for option in _list_options(each)]
    return [] if isinstance(expected, inspect.NoneType) else [expected]


def _check_fields(value: dict[str, Any], struct: inspect.StructType, path: FieldPath) -> None:
    fields = {field.encode_name: field for field in struct.fields}
    for key in value:
        if key not in fields and struct.forbid_unknown_fields:
            raise FieldError((*path, key), _describe_choice(key, "field", list(fields)))
    for key, field in fields.items():
        takes_null = field.default is None or getattr(field.type, "includes_none", False)
        if key in value and not (value[key] is None and takes_null):
            check_shape(value[key], field.type, (*path, key))
    for key, field in fields.items():
        if field.required and key not in value:
            raise FieldError(path, f"the field {quote(key)} is missing; add it")


def _check_text(value: str, expected: inspect.StrType, path: FieldPath) -> None:
    _check_length(len(value), expected, "characters", path)
    pattern = expected.pattern
    if pattern == model.DURATION_PATTERN:
        try:
            parse_duration(value)
        except ValueError as error:
            raise FieldError(path, f"{quote(value)} is not a duration; {error}") from None
    # Helm's `$` is the very end of the text, where Python's also matches before a last newline.
    if pattern and not re.search(re.sub(r"\$(?=$|\|)", r"\\Z", pattern), value):
        forms = (_FORMS[step] for step in reversed(path) if isinstance(step, str) and step in _FORMS)
        wanted = _PATTERNS.get(pattern.removeprefix("^$|")) or next(
            forms, "valid; see the chart's values.yaml"
        )
        raise FieldError(path, f"{quote(value)} is not {wanted}")


def _check_length(
    length: int, expected: inspect.StrType | inspect.CollectionType, unit: str, path: FieldPath
) -> None:
    if length < (expected.min_length or 0):
        raise FieldError(path, f"has {length} {unit}; write at least {expected.min_length}")
    if expected.max_length is not None and length > expected.max_length:
        raise FieldError(path, f"has {length} {unit}; write at most {expected.max_length}")


def _check_quantity(value: str | float, path: FieldPath) -> None:
    try:
        amount = parse_quantity(value)
    except ValueError as error:
        raise FieldError(path, str(error)) from None
    if amount < 0:
        raise FieldError(path, f"{quote(value)} is negative; write 0 or more")


def _describe_choice(typed: object, noun: str, names: list[str]) -> str:
    return f"unknown {noun} {quote(typed)}{suggest(str(typed), names) or f'; use one of {list_names(names)}'}"


def _describe_mismatch(value: Any, options: list[inspect.Type]) -> str:
    wanted = " or ".join(dict.fromkeys(_SHAPES[type(option)][1] for option in options))
    if value is None:
        return f"is empty; write {wanted}, or remove the entry"
    if isinstance(value, dict | list):
        found = "a map" if isinstance(value, dict) else "a list"
        return f"expected {wanted}, found {found}; check the indentation and the dashes"
    if any(getattr(option, "pattern", None) == model.DURATION_PATTERN for option in options):
        return f"{str(value).lower()} is not a duration; write a number with a unit, such as 90m, 12h or 7d"
    found = f"the text {quote(value)}" if isinstance(value, str) else str(value).lower()
    if "text" in wanted:
        return f"expected {wanted}, but YAML reads this as {found}; put it in quotes"
    if "a list" in wanted:
        return f"expected {wanted}, found {found}; put it in [brackets]"
    return f"found {found}; write {wanted}" + (", without quotes" if isinstance(value, str) else "")
