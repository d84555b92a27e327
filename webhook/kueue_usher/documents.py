"""The one reader of YAML and JSON. It gives what kubectl and Helm would make of the same file."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import yaml

from kueue_usher.text import make_printable, quote

MAX_SIZE = 16 * 2**20
MAX_DEPTH = 100
MAX_ALIASED = 100_000  # Values that the aliases of one file may stand for.

FieldPath = tuple[str | int, ...]

# Kubernetes and Helm read YAML 1.1, less its dates and base-60 numbers.
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes on true"), (False, "n no off false"), (None, "~ null "))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[oO]?[0-7]{1,22}|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float", "null")}
_BLANK = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
# By what the line at fault starts with.
_FIXES = {
    " *\t": "indent with spaces, not tabs",
    ".*\xa0": "replace its non-breaking spaces with plain ones",
    "```": "remove the Markdown fence",
    ".*{{": "if this is a template, render it first",
    "": "check the indentation and the quotes on this line and above it",
}
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class InputError(ValueError):
    """A mistake in what the user gave us. Its text is one line: the place, the cause and the fix."""

    def __init__(self, name: str, reason: str, line: int | None = None) -> None:
        super().__init__(make_printable(f"{name}:{line}: {reason}" if line else f"{name}: {reason}"))
        self.name, self.reason, self.line = name, reason, line


@dataclass(frozen=True)
class Document:
    """A value, which is made of JSON's types alone, and where it came from."""

    name: str
    value: Any
    line: int
    warnings: Sequence[str] = ()
    read_lines: Callable[[], dict[FieldPath, int]] = field(default=dict, repr=False)
    text: str = field(default="", repr=False)  # Of the whole file, if that is YAML.

    def blame(self, path: FieldPath, reason: str) -> InputError:
        """Return the error for a field, with the line of the field or else of its nearest parent."""
        lines = self.read_lines()
        known = (lines[path[:end]] for end in range(len(path), 0, -1) if path[:end] in lines)
        text = f"{format_path(path)}: {reason}" if path else reason
        return InputError(self.name, text, next(known, self.line))


def format_path(path: FieldPath) -> str:
    """Write `policy.rules[0].match.labels["example.com/team"]`."""

    def format_step(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        return f".{step}" if re.fullmatch(r"[\w-]{1,63}", step, re.ASCII) else f"[{quote(step)}]"

    return "".join(map(format_step, path)).removeprefix(".")


def read_documents(data: bytes | str, name: str) -> list[Document]:
    """Return the documents of a YAML or JSON stream, without the empty ones."""
    text = _decode(data, name)
    if re.match(r"\s*/[/*]", text):  # YAML would take it for text.
        raise InputError(name, "JSON has no comments; remove this one", 1)
    try:
        documents = list(_read_json(text, name))
    except json.JSONDecodeError as error:
        try:
            documents = list(_YamlReader(text, name).read())
        except InputError:
            if not re.match(r'\s*(\[\s*)?\{\s*"', text) or "\n---" in text:
                raise
            reason = f"not valid JSON at column {error.colno}: {error.msg}; check the commas and brackets"
            raise InputError(name, reason, error.lineno) from None
    return [document for document in documents if document.value is not None]


def read_document(data: bytes | str, name: str) -> Any:
    """Return the value of a file that has one document, or None if it is empty."""
    first, *others = read_documents(data, name) or [Document(name, None, 1)]
    if others:
        raise others[0].blame((), "a second document starts here, and only one is expected; merge them")
    return first.value


def _decode(data: bytes | str, name: str) -> str:
    if len(data) > MAX_SIZE:
        raise InputError(name, f"larger than {MAX_SIZE // 2**20} MiB; split it into smaller files")
    if isinstance(data, bytes):
        encoding = json.detect_encoding(data)
        try:
            data = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
            raise InputError(name, "not UTF-8 or UTF-16 text; save it as UTF-8", line) from None
    # Files that were joined with `cat` have a byte order mark each.
    text = re.sub("(?m)^\ufeff", "", data.replace("\r\n", "\n").replace("\r", "\n"))
    if found := _CONTROL.search(text) or _SURROGATE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(name, f"has the character {quote(found[0])}, which is not text; remove it", line)
    return text


def _read_json(text: str, name: str) -> Iterator[Document]:
    repeated: list[str] = []

    def build_map(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            repeated.extend(Counter(key for key, _ in pairs) - Counter(result.keys()))
        return result

    decoder = json.JSONDecoder(
        object_pairs_hook=build_map, parse_int=type_scalar, parse_float=type_scalar, parse_constant=str
    )
    start, line = 0, 1
    while (begin := _BLANK.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", start, begin)
        if text[begin] not in "{[":
            raise json.JSONDecodeError("Expecting an object", text, begin)
        try:
            value, start = decoder.raw_decode(text, begin)
            value = _copy(value, 0, lambda cost: None)
        except RecursionError:
            raise _refuse_depth(name, line) from None
        warnings = [_describe_repeat(name, line, key) for key in repeated]
        repeated.clear()
        yield Document(name, value, line, warnings, partial(_find_json_lines, text[begin:start], line))
        line += text.count("\n", begin, start)


def _find_json_lines(text: str, first_line: int) -> dict[FieldPath, int]:
    """Python's JSON parser keeps no lines, but nearly all JSON is also YAML."""
    with suppress(InputError):
        lines = next(_YamlReader(text, "").read()).read_lines()
        return {path: line + first_line - 1 for path, line in lines.items()}
    return {}


class _YamlReader:
    """Builds values from the parser's events, so that each limit stops the reading as it is passed.

    PyYAML's composer has no limit on depth or aliases, refuses an anchor that is given twice, and its
    nodes triple the time and memory that a large file takes.
    """

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name = text, name
        self._events: Iterator[Any] = yaml.parse(text, _LOADER)
        self._line = 1
        self._aliased = 0

    def read(self) -> Iterator[Document]:
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors: dict[str, Any] = {}
                    self._lines: dict[FieldPath, int] = {}
                    self._warnings: list[str] = []
                    value = self._build(next(self._events), ())
                    lines = self._lines
                    yield Document(self._name, value, lines[()], self._warnings, lines.copy, self._text)
        except RecursionError:
            raise _refuse_depth(self._name, self._line) from None
        except yaml.YAMLError as error:
            raise self._explain(error) from None

    def _build(self, event: Any, path: FieldPath) -> Any:
        self._line = event.start_mark.line + 1
        self._lines.setdefault(path, self._line)
        if len(path) > MAX_DEPTH:
            raise RecursionError
        value: Any
        match event:
            case yaml.AliasEvent():
                if event.anchor not in self._anchors:
                    raise self._refuse(f"the alias {quote('*' + str(event.anchor))} has no anchor; quote it")
                return _copy(self._anchors[event.anchor], len(path), self._spend)
            case yaml.ScalarEvent():
                if not event.style and re.match(r"\xa0|\S+:\xa0", event.value):
                    raise self._refuse(
                        "YAML takes a non-breaking space for a letter; replace it with a plain one"
                    )
                is_typed = event.tag in _TYPED_TAGS if event.tag else not event.style
                value = type_scalar(event.value) if is_typed else event.value
            case yaml.SequenceStartEvent():
                value = [self._build(item, (*path, index)) for index, item in enumerate(self._read_items())]
            case _:
                value = self._build_map(path)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _build_map(self, path: FieldPath) -> dict[str, Any]:
        result: dict[str, Any] = {}
        written: set[str] = set()
        for event in self._read_items():
            line = event.start_mark.line + 1
            key = self._build(event, (*path, "")) if not isinstance(event, yaml.MappingStartEvent) else {}
            if key is None or isinstance(key, dict | list):
                self._line = line
                raise self._refuse("a key must be text; quote it, or render the file if it is a template")
            if key == "<<" and not getattr(event, "style", None):
                result |= self._merge(self._build(next(self._events), path))
                continue
            key = key if isinstance(key, str) else json.dumps(key)
            if key in written:
                self._warnings.append(_describe_repeat(self._name, line, key))
            written.add(key)
            self._lines[*path, key] = line
            result[key] = self._build(next(self._events), (*path, key))
        return result

    def _merge(self, value: Any) -> dict[str, Any]:
        maps = value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in maps):
            raise self._refuse("`<<` merges maps; give it a map or a list of maps")
        return {key: item for each in reversed(maps) for key, item in each.items()}

    def _read_items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _spend(self, cost: int) -> None:
        self._aliased += cost
        if self._aliased > MAX_ALIASED:
            raise self._refuse(f"its aliases stand for more than {MAX_ALIASED:,} values; use fewer")

    def _refuse(self, reason: str) -> InputError:
        return InputError(self._name, reason, self._line)

    def _explain(self, error: yaml.YAMLError) -> InputError:
        problem = str(getattr(error, "problem", None) or getattr(error, "reason", "unreadable"))
        if mark := getattr(error, "problem_mark", None):
            self._line = mark.line + 1
        if "nesting depth" in problem:  # libyaml looks ahead, and may meet its own limit first.
            return _refuse_depth(self._name, self._line)
        source = "".join(self._text.split("\n", self._line)[self._line - 1 : self._line])
        fix = next(fix for sign, fix in _FIXES.items() if re.match(sign, source))
        return self._refuse(f"not valid YAML: {problem}; {fix}")


def type_scalar(text: str) -> Any:
    """Return what Kubernetes and Helm make of a scalar without quotes."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    # After a leading dot, Go drops only the underscores that stand between two digits.
    digits = re.sub("(?<=[0-9])_(?=[0-9])", "", text) if text[0] == "." else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # Both tools go through JSON, where 2.0 becomes 2.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _copy(value: Any, depth: int, spend: Callable[[int], None]) -> Any:
    """Copy, so that a patch of one place changes no other. Half a surrogate pair is replaced, as Go does."""
    if depth > MAX_DEPTH:
        raise RecursionError
    spend(1 + len(value) // 100 if isinstance(value, str) else 1)
    if isinstance(value, dict):
        return {_copy(key, depth, spend): _copy(item, depth + 1, spend) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item, depth + 1, spend) for item in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def _refuse_depth(name: str, line: int) -> InputError:
    return InputError(name, f"nested more than {MAX_DEPTH} levels deep; check the brackets", line)


def _describe_repeat(name: str, line: int, key: str) -> str:
    return make_printable(f"{name}:{line}: the key {quote(key)} is given twice, and only the last counts")
