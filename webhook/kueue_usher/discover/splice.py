"""Adding lines to a YAML file, so that its comments and its layout stay."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from kueue_usher.documents import FieldPath, InputError, read_document, read_documents
from kueue_usher.objects.meta import Json

_is_content = re.compile(r" *[^ #]").match


class Addition(NamedTuple):
    path: FieldPath  # Of a map that gains keys, or of the place that an item takes in its list.
    lines: list[str]


def add_to_data(data: Json, addition: Addition) -> Json:
    result = deepcopy(data)
    parent: Any = result
    added = read_document("\n".join(addition.lines), "addition")
    for step in addition.path:
        if isinstance(step, int):
            parent[step:step] = added
            return result
        parent[step] = parent.get(step) or {}
        parent = parent[step]
    parent |= added
    return result


def add_to_text(text: str, addition: Addition) -> str:
    """Return nothing if more lines cannot do it, as within `{...}` or at an alias."""
    with suppress(InputError, ValueError):
        (document,) = read_documents(text, "values")
        spliced = _splice(text.splitlines(), document.read_lines(), addition)
        if read_document(spliced, "values") == add_to_data(document.value, addition):
            return spliced
    return ""


def _splice(lines: list[str], numbers: dict[FieldPath, int], addition: Addition) -> str:
    path, added = addition
    is_item = isinstance(path[-1], int)
    parent = path[:-1] if is_item else path
    while parent not in numbers:
        parent, added = parent[:-1], [f"{parent[-1]}:", *(f"  {line}" for line in added)]
    if children := [number - 1 for each, number in numbers.items() if each and each[:-1] == parent]:
        last, indent = max(children), _measure_indent(lines[min(children)])
    else:
        last = numbers[parent] - 1
        indent = _measure_indent(lines[last]) + 2
        lines[last] = lines[last].replace(" {}", "", 1)
    # The last child goes on while lines are indented further. A list under a key need not be.
    ends = re.compile(f" {{0,{indent}}}[^ #]").match
    item = " " * indent + "- "
    outside = (i for i in range(last + 1, len(lines)) if ends(lines[i]) and not lines[i].startswith(item))
    place = numbers[path] - 1 if is_item and path in numbers else next(outside, len(lines))
    # A comment belongs to what comes after it, unless it is indented further.
    while not _is_content(lines[place - 1]) and _measure_indent(lines[place - 1].rstrip()) <= indent:
        place -= 1
    lines[place:place] = (" " * indent + line for line in added)
    return "\n".join(lines) + "\n"


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
