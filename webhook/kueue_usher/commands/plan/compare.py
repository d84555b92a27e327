"""The plan: each run's answer before and after, the quotas that move, and the problems."""

from collections import defaultdict
from collections.abc import Sequence

from kueue_usher import keys
from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.transition import Move, list_moves
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.release import USUAL_NAMESPACE, Release
from kueue_usher.cluster.snapshot import NotInstalledError, Snapshot, known, need
from kueue_usher.commands.plan.answers import Handling, Stage, foresee, name_pools
from kueue_usher.commands.plan.problems import Outlook, list_problems, try_writes
from kueue_usher.commands.plan.report import Affected, Change, Plan, PlanProblem, QueueChange, QuotaChange
from kueue_usher.commands.plan.runs import Submission, Title, list_runs
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import KINDS, POD, Kind
from kueue_usher.policy.compiled import CompiledPolicy, compile_patterns
from kueue_usher.policy.values import Values
from kueue_usher.text import quote, suggest

_CRON_JOB = Kind("CronJob", "batch/v1", "cronjobs", "", None)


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
    writes = (
        await try_writes(loader, present.view, values, release.name) if present.view.kueue_version else []
    )
    return await make_plan(present, release, values, opt_in, writes)


async def make_plan(
    present: Snapshot,
    release: Release,
    values: Values,
    opt_in: Sequence[str] = (),
    failed_writes: Sequence[PlanProblem] = (),
) -> Plan:
    """`opt_in` are patterns. Before the first install, with no namespace opted in, it is all of them."""
    policy = CompiledPolicy(values, release.namespace)
    installed = known(present.policy, None)
    assumes_all = not (opt_in or installed or _list_selected(present.view, policy))
    view = foresee(present, release.name, policy, compile_patterns(["*"] if assumes_all else [*opt_in]))
    moves = list_moves(present.view, values, release.name)
    affected, unreadable = await _compare_runs(present, policy, view)
    outlook = Outlook(present, release, policy, view, moves, assumes_all, failed_writes, unreadable)
    return Plan(affected, _compare_queues(present, policy, view, moves), list_problems(outlook))


def _list_selected(view: View, policy: CompiledPolicy) -> set[str]:
    return {name for name, namespace in view.namespaces.items() if policy.scope(namespace).selected}


async def _compare_runs(
    present: Snapshot, policy: CompiledPolicy, view: View
) -> tuple[list[Affected], list[str]]:
    installed = known(present.policy, None)
    old, new = Stage(present, installed or policy, present.view), Stage(present, policy, view)

    async def compare(title: Title, submission: Submission) -> Affected | None:
        if installed:
            before = await old.submit(title.namespace, submission)
        else:
            before = Handling(old.read_settings(title.namespace, submission.kind, submission.answered))
        return _compare_outcomes(title, before, await new.submit(title.namespace, submission))

    kinds = KINDS | old.policy.external_kinds | policy.external_kinds
    namespaces = _list_selected(old.view, old.policy) | _list_selected(view, policy)
    affected, (runs, unreadable) = [], list_runs(present, kinds, namespaces)
    for title, submissions in runs.items():
        if found := [it for each in submissions if (it := await compare(title, each))]:
            affected.append(min(found, key=lambda each: each.allowed))
    return affected, unreadable


def _compare_outcomes(title: Title, before: Handling, after: Handling) -> Affected | None:
    if after.denial:
        return (
            None
            if before.denial
            else Affected(title.kind, title.name, title.namespace, False, after.denial, {})
        )
    was, now = before.settings, after.settings
    changes = {
        name: Change(was.get(name), now.get(name)) for name in now | was if was.get(name) != now.get(name)
    }
    message = next((text for reason, text in after.warnings.items() if reason not in before.warnings), "")
    if not (changes or message or before.denial):
        return None
    return Affected(title.kind, title.name, title.namespace, True, message, changes)


def _compare_queues(
    present: Snapshot, policy: CompiledPolicy, view: View, moves: list[Move]
) -> list[QueueChange]:
    names = name_pools(present.view, known(present.policy, policy)) | name_pools(view, policy)
    quotas = defaultdict(list)
    for move in moves:
        name = names.get((move.flavor, move.resource), move.resource)
        before, after = (
            None if it is None else format_quantity(it, move.resource) for it in (move.before, move.after)
        )
        in_use = format_quantity(move.in_use, move.resource)
        quotas[move.queue].append(QuotaChange(name, move.flavor, move.resource, before, after, in_use))
    changed = []
    for name, queue in sorted(view.cluster_queues.items()):
        if not (old := present.view.cluster_queues.get(name)):
            changed.append(QueueChange(name, "added", quotas[name]))
        elif queue.is_retired and not old.is_retired:
            changed.append(QueueChange(name, "retired", quotas[name]))
        elif quotas[name]:
            changed.append(QueueChange(name, "changed", quotas[name]))
    return changed
