"""Kubernetes quantities, held as whole thousandths so that sums are exact."""

import math
import re
from fractions import Fraction
from functools import cache, lru_cache

from msgspec.structs import fields

from kueue_usher.api.meta import Model
from kueue_usher.text import quote

Quantity = str | int | float
MAX_LENGTH = 80  # With any spaces around it. Each one that is read stays in a cache.

_PATTERN = re.compile(
    r"([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(?:[eE]([+-]?\d{1,2})|(\w{0,2}))", re.ASCII
)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_FRACTIONS = {letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)}
_SUFFIXES: dict[str, int | Fraction] = {"": 1, **_BINARY, **_DECIMAL, **_FRACTIONS}
IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")  # As these resources' names begin.


class QuantityError(ValueError):
    pass


def parse_exact(quantity: Quantity) -> Fraction | int:
    text = str(quantity)
    found = _PATTERN.fullmatch(text.strip()) if len(text) <= MAX_LENGTH else None
    if not found or (found[3] or "") not in _SUFFIXES:
        raise QuantityError(f"{quote(quantity)} is not a quantity; write one such as 8, 500m or 16Gi")
    number = int(found[1]) if found[1].isdecimal() else Fraction(found[1])
    return number * (Fraction(10) ** int(found[2]) if found[2] else _SUFFIXES[found[3]])


@lru_cache(maxsize=4096)
def parse_quantity(quantity: Quantity) -> int:
    """Return the quantity in thousandths, rounded up: `2` is 2000 and `500m` is 500."""
    return math.ceil(parse_exact(quantity) * 1000)


class Counted(Model, frozen=True):
    """The API server stores `1e999`, which no sum can take. Such a model refuses it, so no reader has to."""

    def __post_init__(self) -> None:
        for name in _list_amount_fields(type(self)):
            value = getattr(self, name)
            for amount in value.values() if isinstance(value, dict) else [value]:
                parse_quantity(0 if amount is None else amount)


@cache
def _list_amount_fields(model: type) -> list[str]:
    return [it.name for it in fields(model) if it.type in (Quantity, Quantity | None, dict[str, Quantity])]


def format_quantity(thousandths: int, resource: str = "") -> str:
    """Write an amount exactly, with a suffix if the resource is counted in bytes."""
    whole, rest = divmod(thousandths, 1000)
    if rest:
        return f"{thousandths}m"
    if whole and resource.startswith(IN_BYTES):
        for suffix, size in sorted((_BINARY | _DECIMAL).items(), key=lambda unit: -unit[1]):
            if whole % size == 0:
                return f"{whole // size}{suffix}"
    return str(whole)
