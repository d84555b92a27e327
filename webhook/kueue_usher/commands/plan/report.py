"""The plan: each run's answer before and after, the quotas that move, and the problems."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from rich.console import Console

from kueue_usher import keys
from kueue_usher.api.inventory import STOCKS
from kueue_usher.chart.transition import Hazard
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.release import USUAL_NAMESPACE, Release
from kueue_usher.cluster.snapshot import NotInstalledError, known, need
from kueue_usher.commands.plan.outlook import Outlook, QueueChange
from kueue_usher.commands.plan.problems import list_problems, try_writes
from kueue_usher.commands.plan.runs import Affected, compare_runs
from kueue_usher.commands.printing import print_fix, print_row
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import KINDS, POD, Kind
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.model import Values
from kueue_usher.text import count_noun, list_names, quote, suggest

MAX_GROUPS = 20
_CRON_JOB = Kind("CronJob", "batch/v1", "cronjobs", "", None)


class Plan(Struct, frozen=True):
    workloads: list[Affected]
    queues: list[QueueChange]
    problems: list[Hazard]

    @property
    def is_safe(self) -> bool:
        return all(each.allowed for each in self.workloads) and not any(it.unsafe for it in self.problems)


async def look_ahead(
    loader: Loader, values: Values, release_name: str, namespace: str, opt_in: Sequence[str]
) -> Plan:
    """With a `namespace`, only its runs are tried again. An installed release outranks a named one."""
    present = await loader.read(needs.policy)
    release = Release(release_name, loader.release_namespace or USUAL_NAMESPACE)
    if not isinstance(present.config_map, NotInstalledError):
        meta = need(present.config_map).metadata
        release = Release(meta.labels.get(keys.RELEASE_LABEL, release_name), meta.namespace)
    policies = [each for each in (known(present.policy, None), CompiledPolicy(values)) if each]
    kinds = KINDS | {key: kind for each in policies for key, kind in each.external_kinds.items()}
    reviewed = {POD.name}.union(*(each.kinds for each in policies))
    read = [*(each for each in kinds.values() if each.name in reviewed), _CRON_JOB]
    present = await loader.read(
        *(needs.view, needs.inventory, needs.workloads, needs.objects, needs.services, needs.device_pods),
        *([needs.workers] if values.kueue.remote.workers else []),
        query=Query([namespace], is_wide=True, kinds=read, values=values),
    )
    for kind, refusal in present.view.unknown.items():
        if kind not in STOCKS:
            raise refusal
    need(present.services)  # Without them no launch has a size, and a denial would be missed.
    if namespace and namespace not in present.view.namespaces:
        hint = suggest(namespace, present.view.namespaces)
        raise InputError("--namespace", f"there is no namespace {quote(namespace)}{hint}")
    outlook = Outlook(present, release, values, opt_in)
    return await make_plan(outlook, await try_writes(loader, outlook))


async def make_plan(outlook: Outlook, failed_writes: Sequence[Hazard] = ()) -> Plan:
    affected, unreadable = await compare_runs(outlook)
    return Plan(affected, [*outlook.compare_queues()], list_problems(outlook, unreadable, failed_writes))


def print_table(console: Console, plan: Plan) -> None:
    """What needs doing comes last, nearest the prompt."""
    for queue in plan.queues:
        title = f"ClusterQueue {queue.name} is {queue.change}"
        _print_section(console, title, "bold", _describe_quotas(queue))
    denied = [each for each in plan.workloads if not each.allowed]
    _print_runs(console, [each for each in plan.workloads if each.allowed], "get another answer", "bold")
    _print_runs(console, denied, "be DENIED", "bold red")
    for problem in plan.problems:
        label, style = ("UNSAFE", "bold red") if problem.unsafe else ("warning", "yellow")
        print_row(console, "", f"{label}: {problem.message}", style)
        print_fix(console, "  ", problem.fix)
        console.print()
    unsafe = sum(each.unsafe for each in plan.problems)
    console.print(
        f"{count_noun(len(plan.queues), 'queue')} and {count_noun(len(plan.workloads) - len(denied), 'run')} "
        f"would change, and {len(denied)} would be denied. "
        f"{count_noun(unsafe, 'unsafe change')}, {count_noun(len(plan.problems) - unsafe, 'warning')}."
        if plan.workloads or plan.queues or plan.problems
        else "These values change no live run's answer and no quota."
    )


def _print_runs(console: Console, runs: list[Affected], verb: str, style: str) -> None:
    """Runs that fare alike are told of once, the most first."""
    groups = defaultdict(list)
    for run in runs:
        lines = [f"{name}: {it.before or 'none'} -> {it.after or 'none'}" for name, it in run.changes.items()]
        lines += [run.message.removeprefix("kueue-usher: ")] if run.message else []
        groups[*lines].append(f"{run.kind} {run.namespace}/{run.name}")
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    for fate, names in ordered[:MAX_GROUPS]:
        title = f"{count_noun(len(names), 'run')} would {verb}: {list_names(names)}"
        _print_section(console, title, style, fate)
    if rest := sum(len(names) for _, names in ordered[MAX_GROUPS:]):
        console.print(f"... and {rest} more, which -o json lists\n")


def _print_section(console: Console, title: str, style: str, lines: Iterable[str]) -> None:
    print_row(console, "", title, style)
    for line in lines:
        print_row(console, "  ", line)
    console.print()


def _describe_quotas(queue: QueueChange) -> Iterator[str]:
    names = [each.name for each in queue.quotas]
    for each in queue.quotas:
        name = each.name if names.count(each.name) == 1 else f"{each.name} in flavor {each.flavor}"
        before = "" if queue.change == "added" else f"{each.before or 'no limit'} -> "
        in_use = "" if each.in_use == "0" else f" ({each.in_use} in use)"
        yield f"{name}: {before}{each.after or 'no limit'}{in_use}"
