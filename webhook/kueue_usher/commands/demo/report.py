"""The demo's screen: what each run said of itself, and what it was given."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from kueue_usher import keys
from kueue_usher.api.meta import Json
from kueue_usher.commands.demo.examples import Example
from kueue_usher.commands.demo.stage import NOW, Submitted, read_job
from kueue_usher.commands.why.answer import RunAnswer
from kueue_usher.commands.why.table import print_answer

WIDTH = 100


def print_report(console: Console, runs: Sequence[tuple[Example, list[Submitted]]], why: RunAnswer) -> None:
    console.print(f"Reviews sent to the real webhook, over HTTPS. Added keys start with {keys.KUEUE_PREFIX}")
    for run, results in runs:
        before = list(_list_facts(results[0].before))
        many = f"{len(results)} x " if len(results) > 1 else ""
        console.print(Text(f"\n{run.title}", "bold"))
        _print_row(console, "before", "  ".join([many + results[0].before["kind"], *before]), "dim")
        # Pods that got the same answer share a row, so a launch that was split would show.
        for label, text, style in dict.fromkeys(_describe(each, before) for each in results):
            _print_row(console, label, text, style)
    console.print(Text(f"\n$ kueue-usher why {why.name}", "bold"))
    print_answer(console, why, NOW, min(console.width, WIDTH))


def _print_row(console: Console, label: str, text: str, style: str) -> None:
    first = f"  {label:8}"
    width = min(console.width, WIDTH)
    lines = textwrap.fill(
        text, width, initial_indent=first, subsequent_indent=" " * len(first), break_on_hyphens=False
    )
    console.print(Text(lines, style))


def _describe(result: Submitted, before: list[str]) -> tuple[str, str, str]:
    if result.refusal:
        return "denied", result.refusal, "red"
    added = [each.removeprefix(keys.KUEUE_PREFIX) for each in _list_facts(result.after) if each not in before]
    return "added", "  ".join(added), "green"


def _list_facts(manifest: Json) -> Iterator[str]:
    workload = read_job(manifest)
    for key, value in (workload.meta.labels | workload.meta.annotations).items():
        if key != keys.DECISION_ANNOTATION:
            yield f"{key}={value}"
    for pod_set in workload.pod_sets:
        yield from (f"nodeSelector:{key}={value}" for key, value in pod_set.spec.node_selector.items())
        yield from (f"toleration:{each.value or 'any-accelerator'}" for each in pod_set.spec.tolerations)
        rules = (rule for term in pod_set.spec.terms for rule in term.match_expressions)
        yield from (f"not:{each.key}={','.join(each.values)}" for each in rules if each.operator == "NotIn")
