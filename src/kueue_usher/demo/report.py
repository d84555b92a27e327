"""The demo's screen: what each run said of itself, and what it was given."""

from collections.abc import Iterator, Sequence

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kueue_usher import keys
from kueue_usher.demo.examples import Run
from kueue_usher.demo.stage import Result
from kueue_usher.objects.meta import Json
from kueue_usher.workloads.kinds import KINDS
from kueue_usher.workloads.workload import read_workload

WIDTH = 100


def print_report(console: Console, runs: Sequence[tuple[Run, list[Result]]]) -> None:
    width = min(console.width, WIDTH)
    console.print(f"Reviews sent to the real webhook, over HTTPS. Added keys start with {keys.KUEUE_PREFIX}")
    for run, results in runs:
        rows = Table.grid("", "", padding=(0, 2))
        rows.columns[1].overflow = "fold"
        before = list(_list_facts(results[0].before))
        many = f"{len(results)} x " if len(results) > 1 else ""
        rows.add_row("  before", "  ".join([many + results[0].before["kind"], *before]), style="dim")
        # Pods that got the same answer share a row, so a launch that was split would show.
        for label, text, style in dict.fromkeys(_describe(each, before) for each in results):
            rows.add_row(f"  {label}", Text(text, style))
        console.print(Text(f"\n{run.title}", "bold"))
        console.print(rows, width=width)


def _describe(result: Result, before: list[str]) -> tuple[str, str, str]:
    if result.refusal:
        return "denied", result.refusal, "red"
    added = [each.removeprefix(keys.KUEUE_PREFIX) for each in _list_facts(result.after) if each not in before]
    return "added", "  ".join(added), "green"


def _list_facts(manifest: Json) -> Iterator[str]:
    kind = KINDS[manifest["apiVersion"].rpartition("/")[0], manifest["kind"]]
    workload = read_workload(kind, msgspec.json.encode(manifest))
    for key, value in (workload.meta.labels | workload.meta.annotations).items():
        if key != keys.DECISION_ANNOTATION:
            yield f"{key}={value}"
    for pod_set in workload.pod_sets:
        yield from (f"nodeSelector:{key}={value}" for key, value in pod_set.spec.node_selector.items())
        yield from (f"toleration:{each.value or 'any-accelerator'}" for each in pod_set.spec.tolerations)
