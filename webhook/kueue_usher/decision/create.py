"""The decision on a new object."""

from kueue_usher import keys
from kueue_usher.capacity import Reason
from kueue_usher.decision import groups, limits, queues, routing, siblings
from kueue_usher.decision.asks import NO_ASKS
from kueue_usher.decision.demands import describe_pods
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit, PodEdit
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.resolve import Resolved, find_scope, report_mistakes, resolve_settings
from kueue_usher.objects.meta import Meta
from kueue_usher.objects.view import Ref
from kueue_usher.policy.expand import TAS_RULE
from kueue_usher.policy.settings import Choice, Level


def decide_create(case: Case) -> Decision:
    decision = Decision()
    if not (scope := find_scope(case, decision)):
        return decision
    resolved = resolve_settings(case, decision, scope)
    workload = case.workload

    if sign := limits.find_sign(case):
        if limits.believe_sign(case, decision, sign):
            decision.untouched = sign
        return decision
    if not workload.pod_sets:
        decision.untouched = "it has no pods of its own"
        return decision

    edit = Edit(FORMAT_VERSION, role=siblings.compute_role(case, resolved) if case.group_key else "")
    enabled = decision.settings["enabled"]
    # A pod joins its siblings even if the policy has since switched it off.
    decision.asked_group = bool(case.group_key and (enabled.value or not enabled.is_own))
    if decision.asked_group and (members := siblings.find_siblings(case, decision)):
        _join_group(case, decision, resolved, edit, members)
    else:
        if resolved.own is not NO_ASKS or scope.asks != NO_ASKS.ours:
            report_mistakes(decision, resolved)
            limits.check_limits(decision, resolved)
        if enabled.value or _is_forged_rollout(case, decision, enabled):
            _queue(case, decision, resolved, edit)
        else:
            decision.untouched = f"it is not enabled (from {enabled.describe_source()})"
    if edit.adds_anything():
        decision.edit = edit
    return decision


def _is_forged_rollout(case: Case, decision: Decision, enabled: Choice) -> bool:
    """Whether a pod is left out only on its own word that a Deployment or StatefulSet made it."""
    by_kind = bool(case.workload.serving_owner) and enabled.level is Level.KIND
    return by_kind and not limits.is_believed(case, decision)


def _join_group(case: Case, decision: Decision, resolved: Resolved, edit: Edit, members: list[Meta]) -> None:
    siblings.copy_siblings(case, decision, edit, members)
    placement = siblings.find_placement(members, edit.role)
    if placement is not None:
        edit.pods = {} if siblings.is_placed(case, placement) else placement
    elif queue := decision.settings.get("queue"):
        pods = describe_pods(case, resolved.steerings, 1)
        plan = queues.plan_queue(case, decision, resolved.scope, queue, pods)
        _take_plan(case, decision, resolved, edit, plan)


def _queue(case: Case, decision: Decision, resolved: Resolved, edit: Edit) -> None:
    workload, settings, scope = case.workload, decision.settings, resolved.scope
    remote = settings.get("remote_queue") if settings["placement"].value == "remote" else None
    queue = settings.get("queue") or remote or queues.find_default_queue(case, decision, scope)
    if not queue:
        text = (
            f"no queue is set, so this {workload.kind.name} is not queued; name one with {keys.PREFIX}queue"
        )
        decision.report("NoQueue", text, Severity.WARNING)
        return

    copies = groups.form_group(case, decision, edit) if workload.is_pod else 1
    if not workload.is_pod and "group" in resolved.own.ours.layer:
        text = (
            f"{keys.PREFIX}group is ignored: it is for plain pods, and a {workload.kind.name} is one Workload"
        )
        decision.report("KeyIgnored", text, Severity.WARNING)
    pods = describe_pods(case, resolved.steerings, copies)

    if case.view.kueue_version is None:
        decision.missing.append(Ref("LocalQueue", f"{case.namespace}/{queue.value}"))
        decision.report(
            "KueueMissing", "Kueue is not installed, so no queue exists; ask an admin to install it"
        )
        plan = queues.Plan(queue, pods, [])
    else:
        queues.check_kueue(case, decision, scope)
        plan = routing.choose_queue(case, decision, scope, edit, queue, pods)
        if _is_for_other_nodes(decision, plan):
            decision.untouched = "it cannot run on the nodes of tas.accelerator"
            return
        if not queues.check_priority(case, decision):
            del settings["priority"]  # Under `onProblem: warn` it had better run without.
        if plan.is_remote and (problem := routing.hand_over(case, plan, edit)):
            decision.problems.append(problem)

    settings["queue"] = plan.queue
    for field, key in siblings.SHARED_LABELS.items():
        if (choice := settings.get(field)) and key not in workload.meta.labels:
            edit.labels[key] = str(choice.value)
            edit.sources[field.replace("_", "-")] = choice.source
    _take_plan(case, decision, resolved, edit, plan)


def _is_for_other_nodes(decision: Decision, plan: queues.Plan) -> bool:
    """With `tas` alone, nobody asked for a queue. What does not suit its nodes runs as it did before."""
    return bool(plan.problems) and (
        decision.settings["enabled"].source == f"rule {TAS_RULE}"
        and any(each.reason == Reason.NO_MATCHING_FLAVOR for each in plan.problems)
    )


def _take_plan(case: Case, decision: Decision, resolved: Resolved, edit: Edit, plan: queues.Plan) -> None:
    mistakes = dict.fromkeys([each.problem for each in resolved.steerings if each.problem])
    # Pods that could not be steered fit no flavor, which is no news.
    decision.problems += mistakes or plan.problems
    for pod_set, placed in zip(case.workload.pod_sets, plan.pods, strict=True):
        if placed.edit != NO_POD_EDIT:
            edit.pods[pod_set.name] = placed.edit
            _note_sources(decision, edit, placed.edit)


def _note_sources(decision: Decision, edit: Edit, added: PodEdit) -> None:
    if added.tolerations and (choice := decision.settings.get("accelerator")):
        edit.sources["accelerator"] = choice.source
    chosen = added.annotations and keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION not in added.annotations
    if chosen and (choice := decision.settings.get("topology")):
        edit.sources["topology"] = choice.source
