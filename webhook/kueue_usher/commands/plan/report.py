"""The plan, as JSON and for a person. What needs doing comes last, nearest the prompt."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from rich.console import Console
from rich.text import Text

from kueue_usher.text import count_noun, list_names, make_printable


class Change(Struct, frozen=True):
    before: str | None
    after: str | None


class Affected(Struct, frozen=True):
    """A live run that would get another answer, were it submitted again."""

    kind: str
    name: str
    namespace: str
    allowed: bool
    message: str  # Why it would be denied, or what it would newly be warned of.
    changes: dict[str, Change]  # By setting.


class QuotaChange(Struct, frozen=True, rename="camel"):
    """Amounts are Kubernetes quantities, and None is no limit."""

    name: str  # As in a queue's `quota`, such as `H100/reserved` or `cpu`.
    flavor: str
    resource: str
    before: str | None
    after: str | None
    in_use: str


class QueueChange(Struct, frozen=True):
    name: str
    change: Literal["added", "changed", "retired"]
    quotas: list[QuotaChange]


class PlanProblem(Struct, frozen=True):
    reason: str
    subject: str  # As kubectl writes it, such as `clusterqueue/vision`. It may be empty.
    message: str
    fix: str
    unsafe: bool = False  # Whether Helm would fail, or a pool could be given out twice.


class Plan(Struct, frozen=True):
    workloads: list[Affected]
    queues: list[QueueChange]
    problems: list[PlanProblem]

    @property
    def is_safe(self) -> bool:
        return all(each.allowed for each in self.workloads) and not any(it.unsafe for it in self.problems)


MAX_GROUPS = 20


def print_table(console: Console, plan: Plan) -> None:
    def say(text: str, depth: int = 0, style: str = "") -> None:
        lines = Text(make_printable(text), style).wrap(console, max(console.width - 2 * depth, 30))
        for line in lines:
            line.rstrip()
            console.print(Text("  " * depth) + line, soft_wrap=True)

    for queue in plan.queues:
        say(f"ClusterQueue {queue.name} is {queue.change}", style="bold")
        for line in _describe_quotas(queue):
            say(line, 1)
    if plan.queues:
        console.print()
    for is_allowed in (True, False):
        groups = _group([each for each in plan.workloads if each.allowed is is_allowed])
        for lines, names in groups[:MAX_GROUPS]:
            verb = "get another answer" if is_allowed else "be DENIED"
            say(
                f"{count_noun(len(names), 'run')} would {verb}: {list_names(names)}",
                0,
                "bold" if is_allowed else "bold red",
            )
            for line in lines:
                say(line, 1)
            console.print()
        if rest := sum(len(names) for _, names in groups[MAX_GROUPS:]):
            say(f"... and {rest} more, which -o json lists")
            console.print()
    for problem in plan.problems:
        label, style = ("UNSAFE", "bold red") if problem.unsafe else ("warning", "yellow")
        say(f"{label}: {problem.message}", style=style)
        advice, program, arguments = problem.fix.partition("kubectl ")
        say(f"fix: {advice}", 1)
        if program:  # On one line, however long, so that it can be pasted.
            console.print(make_printable(f"    {program}{arguments}"), soft_wrap=True)
        console.print()
    say(_sum_up(plan))


def _describe_quotas(queue: QueueChange) -> Iterator[str]:
    names = [each.name for each in queue.quotas]
    for each in queue.quotas:
        name = each.name if names.count(each.name) == 1 else f"{each.name} in flavor {each.flavor}"
        before = "" if queue.change == "added" else f"{each.before or 'no limit'} -> "
        in_use = "" if each.in_use == "0" else f" ({each.in_use} in use)"
        yield f"{name}: {before}{each.after or 'no limit'}{in_use}"


def _group(runs: list[Affected]) -> list[tuple[tuple[str, ...], list[str]]]:
    """Runs that fare alike are told of once, the most first."""
    groups = defaultdict(list)
    for run in runs:
        lines = [f"{name}: {it.before or 'none'} -> {it.after or 'none'}" for name, it in run.changes.items()]
        lines += [run.message.removeprefix("kueue-usher: ")] if run.message else []
        groups[*lines].append(f"{run.kind} {run.namespace}/{run.name}")
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _sum_up(plan: Plan) -> str:
    if not (plan.workloads or plan.queues or plan.problems):
        return "These values change no live run's answer and no quota."
    denied = sum(not each.allowed for each in plan.workloads)
    unsafe = sum(each.unsafe for each in plan.problems)
    queues, runs = count_noun(len(plan.queues), "queue"), count_noun(len(plan.workloads) - denied, "run")
    hazards, warnings = (
        count_noun(unsafe, "unsafe change"),
        count_noun(len(plan.problems) - unsafe, "warning"),
    )
    return f"{queues} and {runs} would change, and {denied} would be denied. {hazards}, {warnings}."
