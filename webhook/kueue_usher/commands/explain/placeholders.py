"""Argo's `{{...}}`, and what can be said of a pod while some of those are not filled in."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kueue_usher import keys
from kueue_usher.documents import FieldPath, format_path, read_document
from kueue_usher.policy.compiled import CompiledPolicy

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_STAND_IN = re.compile(r"usher-placeholder-(\d+)-x")
_UNREAD_FIELDS = frozenset(
    {"args", "command", "entrypoint", "env", "envFrom", "image", "imagePullPolicy", "imagePullSecrets"}
    | {"generateName", "serviceAccountName", "source", "subdomain", "volumeMounts", "volumes", "workingDir"}
)
_LEFT_OUT_WHOLE = ("affinity", "tolerations")  # A part of these means something else than the whole.


def is_open(value: Any) -> bool:
    """Whether this is text that has a placeholder in it."""
    return isinstance(value, str) and bool(_PLACEHOLDER.search(value))


def fill_in(value: Any, known: Mapping[str, str]) -> Any:
    return _substitute(value, _PLACEHOLDER, lambda found: known.get(found[1].strip(), found[0]))


def read_text(text: str, name: str) -> Any:
    """Read YAML that has placeholders, which YAML would take for maps. They stay, as text."""
    found: list[str] = []

    def hide(placeholder: re.Match[str]) -> str:
        found.append(placeholder[0])
        return f"usher-placeholder-{len(found) - 1}-x"

    value = read_document(_PLACEHOLDER.sub(hide, text), name)
    texts = {str(number): each for number, each in enumerate(found)}
    return _substitute(value, _STAND_IN, lambda stand_in: texts.get(stand_in[1], stand_in[0]))


def list_open(value: Any, path: FieldPath = ()) -> Iterator[FieldPath]:
    """Yield the fields with a placeholder, in their key or value, that a decision may depend on."""
    if is_open(value):
        yield path
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            is_own_name = step == "name" and path[-1:] == ("metadata",)
            if is_open(step) or (step in _LEFT_OUT_WHOLE and any(list_open(item, (step,)))):
                yield (*path, step)
            elif step not in _UNREAD_FIELDS and not is_own_name:
                yield from list_open(item, (*path, step))


def leave_out(value: Any, paths: frozenset[FieldPath], path: FieldPath = ()) -> Any:
    """Return it without these fields. An amount becomes 1, so that the pod still asks for the resource."""
    if isinstance(value, list):
        return [leave_out(item, paths, (*path, i)) for i, item in enumerate(value) if (*path, i) not in paths]
    if not isinstance(value, dict):
        return "1" if path in paths else value
    has_amounts = path[-1:] in (("limits",), ("requests",))
    return {
        key: leave_out(item, paths, (*path, key))
        for key, item in value.items()
        if (*path, key) not in paths or (has_amounts and not is_open(key))
    }


def _substitute(value: Any, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, dict):
        return {pattern.sub(replace, key): _substitute(item, pattern, replace) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, pattern, replace) for item in value]
    return pattern.sub(replace, value) if isinstance(value, str) else value


def is_key(path: FieldPath) -> bool:
    return path[-2:-1] in (("labels",), ("annotations",))


def list_decisive(left_out: Sequence[FieldPath], policy: CompiledPolicy) -> list[str]:
    """Name those of these fields on which the settings depend."""
    asked = {key for rule in policy.source.rules for key in (*rule.match.labels, *rule.match.annotations)}

    def is_decisive(path: FieldPath) -> bool:
        if not is_key(path):
            return not {"metadata", "spec"}.isdisjoint(path[-1:]) or path[-2:-1] == ("metadata",)
        key = str(path[-1])
        return key in asked or key.startswith((keys.PREFIX, keys.KUEUE_GROUP)) or is_open(key)

    return [format_path(path) for path in left_out if is_decisive(path)]
