"""Wording for messages, which often carry users' text."""

import difflib
import json
import re
from collections.abc import Collection, Iterable

MAX_QUOTED = 80
MAX_LISTED = 8
_BEYOND_ASCII = re.compile("[^\x00-\x7e]")


def quote(value: object) -> str:
    """Quote a user's value so that it stays one short line of plain ASCII."""
    text = str(value)
    return json.dumps(text if len(text) <= MAX_QUOTED else text[:MAX_QUOTED] + "...")


def make_printable(text: str) -> str:
    """Escape control characters: terminals obey them, and the API server drops a warning that has one."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def make_json_printable(encoded: bytes) -> bytes:
    """Escape the control characters that JSON allows in a string. It still decodes to the same values."""
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _BEYOND_ASCII.sub(
        lambda found: found[0] if found[0].isprintable() else json.dumps(found[0])[1:-1], encoded.decode()
    ).encode()


def list_names(names: Iterable[str]) -> str:
    ordered = sorted(names)
    rest = f" and {len(ordered) - MAX_LISTED} more" if len(ordered) > MAX_LISTED else ""
    return ", ".join(ordered[:MAX_LISTED]) + rest if ordered else "none"


def offer_names(names: Collection[str]) -> str:
    """Return the end of a fix, which is nothing where there is nothing to choose from."""
    return f", or use one that exists: {list_names(names)}" if names else ""


def suggest(typed: str, names: Iterable[str], prefix: str = "") -> str:
    """Return ' (did you mean "x"?)' for the nearest spelling after `prefix`, or nothing if none is near."""
    folded = {name.removeprefix(prefix).casefold(): name for name in sorted(names)}
    nearest = difflib.get_close_matches(typed.removeprefix(prefix).casefold()[:MAX_QUOTED], folded, n=1)
    return f" (did you mean {quote(folded[nearest[0]])}?)" if nearest else ""


def make_ordinal(number: int) -> str:
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th") if number % 100 not in (11, 12, 13) else "th"
    return f"{number}{suffix}"


def count_noun(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
