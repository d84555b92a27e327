"""Explanations for a person to read."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from kueue_usher import keys
from kueue_usher.commands.explain.explanation import Explanation
from kueue_usher.commands.printing import align_columns, print_row
from kueue_usher.policy.scalars import format_duration
from kueue_usher.policy.settings import BUILT_IN
from kueue_usher.text import count_noun, make_printable

_BUILT_IN = BUILT_IN["enabled"].source
_STYLES = {"Patch": "green", "Denied": "red", "Warning": "yellow"}


def print_table(console: Console, explanations: Sequence[Explanation], skipped: int) -> None:
    findings = [list(_list_findings(each)) for each in explanations]
    judged = [lines for each, lines in zip(explanations, findings, strict=True) if each.judged]
    # What holds for all of them is said once, at the end.
    shared = [
        line
        for line in (judged[0] if len(judged) > 1 else ())
        if line[0] in ("Note", "Not checked") and all(line in lines for lines in judged)
    ]
    for each, lines in zip(explanations, findings, strict=True):
        verdict, colour = _judge(each)
        title = (make_printable(f"{_entitle(each)}: "), "bold")
        console.print(Text.assemble(title, (make_printable(verdict), f"bold {colour}")))
        _print_settings(console, each)
        _print_findings(console, "  ", [line for line in lines if line not in shared])
        console.print()
    _print_findings(console, "", shared)
    denied = sum(not each.allowed for each in explanations)
    unjudged = sum(not each.judged for each in explanations)
    summary = f"{count_noun(len(explanations) - unjudged, 'workload')}, {denied} denied"
    summary += f"; {unjudged} not judged" if unjudged else ""
    console.print(summary + (f"; {count_noun(skipped, 'object')} of other kinds." if skipped else "."))


def _entitle(explanation: Explanation) -> str:
    title, made = f"{explanation.kind} {explanation.namespace}/{explanation.name}", explanation.object["kind"]
    title += f", template {explanation.template}" if explanation.template else ""
    return title + (f" (each {made})" if made != explanation.kind else "")


def _judge(explanation: Explanation) -> tuple[str, str]:
    if not explanation.judged:
        return "not judged", "yellow"
    if not explanation.allowed:
        return "denied", "red"
    if explanation.untouched:
        return f"untouched, because {explanation.untouched}", "default"
    verdict = "patched" if explanation.patch else "admitted unchanged"
    return (f"{verdict}, with warnings", "yellow") if explanation.warnings else (verdict, "green")


def _print_settings(console: Console, explanation: Explanation) -> None:
    rows = []
    for name, outcome in explanation.settings.items():
        if outcome.overrode or outcome.source not in ("", _BUILT_IN):
            value = "not applied" if outcome.value is None else _format(name, outcome.value)
            offers = "; ".join(f"{_format(name, each.value)} ({each.source})" for each in outcome.overrode)
            rows.append((name, value, outcome.source, offers))
    for line in align_columns(("SETTING", "VALUE", "SOURCE", "OVERRODE"), rows) if rows else ():
        print_row(console, "  ", line)


def _print_findings(console: Console, indent: str, lines: Sequence[tuple[str, str]]) -> None:
    width, last = max((len(label) for label, _ in lines), default=0) + 2, ""
    for label, line in lines:
        heading, last = "" if label == last else f"{label}:", label
        print_row(console, indent + heading.ljust(width), line, label_style=_STYLES.get(label, "dim"))


def _list_findings(explanation: Explanation) -> Iterator[tuple[str, str]]:
    plain = {name: each for name, each in explanation.settings.items() if not each.overrode}
    built_in = [
        f"{name} {_format(name, each.value)}" for name, each in plain.items() if each.source == _BUILT_IN
    ]
    for label, lines in {
        "Built in": [", ".join(built_in)],
        "Not set": [", ".join(name for name, each in plain.items() if each.value is None)],
        "Patch": [line for operation in explanation.patch for line in _format_operation(**operation)],
        "Denied": [explanation.message],
        "Warning": explanation.warnings,
        "Starts": [explanation.starts],
        "Note": explanation.notes,
        "Not checked": explanation.unchecked,
    }.items():
        yield from ((label, line) for line in lines if line)


def _format_operation(op: str, path: str, value: Any = None) -> Iterator[str]:
    """Write the keys as people know them: without JSON Pointer's escapes, and each on its own line."""
    parent, _, key = path.rpartition("/")
    if parent.endswith(("/labels", "/annotations", "/nodeSelector")):
        path, value = parent, {key.replace("~1", "/").replace("~0", "~"): value}
    if isinstance(value, dict) and path.endswith(("/labels", "/annotations", "/nodeSelector")):
        if keys.DECISION_ANNOTATION in value:
            value = value | {keys.DECISION_ANNOTATION: "(a record of all this)"}
        yield from (
            f"{op} {path} {key}" + ("" if item is None else f": {item}") for key, item in value.items()
        )
    else:
        yield f"{op} {path}" + ("" if value is None else f" {json.dumps(value)}")


def _format(name: str, value: Any) -> str:
    if name.endswith("RunTime") and isinstance(value, int):
        return format_duration(value)
    return value if isinstance(value, str) else json.dumps(value)
