"""The plan: each run's answer before and after, the quotas that move, and the problems."""

from collections import defaultdict
from collections.abc import Sequence

from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.transition import Move, list_moves
from kueue_usher.commands.plan.answers import Stage, Treatment, name_pools
from kueue_usher.commands.plan.future import foresee
from kueue_usher.commands.plan.present import Present
from kueue_usher.commands.plan.problems import Outlook, list_problems
from kueue_usher.commands.plan.result import Affected, Change, Plan, QueueChange, QuotaChange
from kueue_usher.commands.plan.runs import Submission, Title, list_runs
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.rules import compile_patterns
from kueue_usher.policy.values import Values


async def make_plan(present: Present, values: Values, opt_in: Sequence[str] = ()) -> Plan:
    """`opt_in` are patterns. Before the first install, with no namespace opted in, it is all of them."""
    policy = CompiledPolicy(values, present.release.namespace)
    assumes_all = not (opt_in or present.installed or _list_selected(present.view, policy))
    view = foresee(present, policy, compile_patterns(["*"] if assumes_all else [*opt_in]))
    moves = list_moves(present.view, values, present.release.name)
    return Plan(
        await _compare_runs(present, policy, view),
        _compare_queues(present, policy, view, moves),
        list_problems(Outlook(present, policy, view, moves, assumes_all)),
    )


def _list_selected(view: View, policy: CompiledPolicy) -> set[str]:
    return {name for name, namespace in view.namespaces.items() if policy.scope(namespace).selected}


async def _compare_runs(present: Present, policy: CompiledPolicy, view: View) -> list[Affected]:
    old, new = Stage(present, present.installed or policy, present.view), Stage(present, policy, view)

    async def compare(title: Title, submission: Submission) -> Affected | None:
        if present.installed:
            before = await old.submit(title.namespace, submission)
        else:
            before = Treatment(old.read_settings(title.namespace, submission.kind, submission.answered))
        return _compare_outcomes(title, before, await new.submit(title.namespace, submission))

    kinds = KINDS | old.policy.external_kinds | policy.external_kinds
    namespaces = _list_selected(old.view, old.policy) | _list_selected(view, policy)
    affected = []
    for title, submissions in list_runs(present, kinds, namespaces).items():
        if found := [it for each in submissions if (it := await compare(title, each))]:
            affected.append(min(found, key=lambda each: each.allowed))
    return affected


def _compare_outcomes(title: Title, before: Treatment, after: Treatment) -> Affected | None:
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
    present: Present, policy: CompiledPolicy, view: View, moves: list[Move]
) -> list[QueueChange]:
    names = name_pools(present.view, present.installed or policy) | name_pools(view, policy)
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
