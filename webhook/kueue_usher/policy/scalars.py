"""Single values as people type them. Each parser returns the clean form, or says how to write one."""

import math
import re
from collections.abc import Callable
from fractions import Fraction

from kueue_usher.api.meta import LABEL_KEY_PATTERN
from kueue_usher.policy.model import DURATION_PATTERN, NAME_PATTERN
from kueue_usher.text import suggest

MAX_INT32 = 2**31 - 1  # Kueue ignores a larger time limit in silence.
MAX_LEVEL = 317  # The longest key of a label.

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_boolean(text: str) -> bool:
    try:
        return _BOOLEANS[text.strip().casefold()]
    except KeyError:
        raise ValueError("write true or false") from None


def parse_duration(text: str) -> int:
    """Return the seconds in `90m`, `1.5h` or `1d12h`."""
    text = text.strip().casefold()
    if len(text) > 64 or not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError("write a number with a unit, such as 90m, 12h or 7d")
    parts = re.findall(r"([\d.]+) *(\w)", text)
    seconds = math.ceil(sum(Fraction(number) * _SECONDS[unit] for number, unit in parts))
    if not 0 < seconds <= MAX_INT32:
        raise ValueError("write a time between one second and 68 years")
    return seconds


def format_duration(seconds: int) -> str:
    """Write it in the largest unit, up to days, that loses nothing."""
    return next(f"{seconds // _SECONDS[unit]}{unit}" for unit in "dhms" if seconds % _SECONDS[unit] == 0)


def parse_count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,10}", text.strip()) or not 0 < int(text) <= MAX_INT32:
        raise ValueError("write a whole number of 1 or more")
    return int(text)


def read_count(text: str | None) -> int:
    """Return the time limit or the size that Kueue takes from one of its keys, or 0 if it takes none."""
    try:
        return parse_count(text) if text else 0
    except ValueError:
        return 0


def parse_name(text: str, limit: int = 63) -> str:
    """Return an object's name. The usual limit is that of the label that has to hold it."""
    name = text.strip()
    if len(name) > limit or not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(f"write at most {limit} lower-case letters, digits, '-' and '.'")
    return name


def parse_names(text: str) -> tuple[str, ...]:
    """Return the names in `reserved, spot`, each once."""
    try:
        return tuple(dict.fromkeys(map(parse_name, text.split(","))))
    except ValueError as error:
        raise ValueError(f"{error} for each name, with commas between them") from None


def parse_level(text: str) -> str:
    level = text.strip()
    if len(level) > MAX_LEVEL or not re.fullmatch(LABEL_KEY_PATTERN, level):
        raise ValueError("write a topology level's node label, the part after its '/', or none")
    return "none" if level.casefold() == "none" else level


def make_choice_parser(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        choice = text.strip().casefold()
        if choice not in choices:
            raise ValueError(f"write {' or '.join(choices)}{suggest(choice, choices)}")
        return choice

    return parse
