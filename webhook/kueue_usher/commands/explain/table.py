"""Explanations for a person to read."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from kueue_usher import keys
from kueue_usher.commands.explain.explanation import Explanation, Offer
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
        _print(console, Text.assemble(_text(f"{_entitle(each)}: ", "bold"), _text(verdict, f"bold {colour}")))
        for part in (_tabulate_settings(each), _tabulate_findings(x for x in lines if x not in shared)):
            if part.row_count:
                _print(console, Padding.indent(part, 2))
        console.print()
    if shared:
        _print(console, _tabulate_findings(shared))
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


def _tabulate_settings(explanation: Explanation) -> Table:
    headers = ("SETTING", "VALUE", "SOURCE", "OVERRODE")
    table = Table(*(Column(each, overflow="fold") for each in headers), box=None, pad_edge=False)
    for name, outcome in explanation.settings.items():
        if outcome.overrode or outcome.source not in ("", _BUILT_IN):
            value = "not applied" if outcome.value is None else _format(name, outcome.value)
            table.add_row(*map(_text, (name, value, outcome.source, _list_offers(name, outcome.overrode))))
    return table


def _tabulate_findings(lines: Iterable[tuple[str, str]]) -> Table:
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1))
    for label, run in groupby(lines, itemgetter(0)):
        for number, (_, line) in enumerate(run):
            table.add_row(_text("" if number else f"{label}:", _STYLES.get(label, "dim")), _text(line))
    return table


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


def _list_offers(name: str, offers: Iterable[Offer]) -> str:
    return "; ".join(f"{_format(name, offer.value)} ({offer.source})" for offer in offers)


def _format(name: str, value: Any) -> str:
    if name.endswith("RunTime") and isinstance(value, int):
        return format_duration(value)
    return value if isinstance(value, str) else json.dumps(value)


def _text(text: str, style: str = "") -> Text:
    return Text(make_printable(text), style)


def _print(console: Console, renderable: RenderableType) -> None:
    """Without the spaces that rich pads each line with."""
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)
