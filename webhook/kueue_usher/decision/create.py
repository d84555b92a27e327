"""The decision on a new object: resolve, group, route, place, check, and build the edit."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.additions import build_edit, build_joining_edit
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import NO_POD_EDIT
from kueue_usher.decision.placement.claims import check_claims, check_unqueued_claims, doubt_claims
from kueue_usher.decision.placement.pods import Placed, describe_pods
from kueue_usher.decision.placement.queues import choose_queue, plan_queue
from kueue_usher.decision.placement.routing import Route, choose_route
from kueue_usher.decision.placement.trainjob import add_runtime_pods, write_runtime_patch
from kueue_usher.decision.podgroups.founding import describe_founding, form_group
from kueue_usher.decision.podgroups.shapes import check_member, check_shapes, check_together, name_shape
from kueue_usher.decision.podgroups.siblings import Siblings, check_lookup, compute_role, find_siblings
from kueue_usher.decision.report import CLEAN, Report, Severity, soften, warn
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.limits import check_limits
from kueue_usher.decision.settings.resolve import Resolved, check_keys, resolve
from kueue_usher.decision.settings.skipping import is_enabled, skip
from kueue_usher.decision.validation.checks import (
    check_kueue,
    check_placed_claims,
    check_priority,
    check_steering,
    check_unqueued,
    check_writable,
    is_let_through,
)
from kueue_usher.decision.validation.escapes import check_wrapped, is_counted_with_owner, prevent_escape
from kueue_usher.decision.validation.intent import check_effect, check_intent
from kueue_usher.decision.validation.rejections import check_rejections, drop_unusable_topology
from kueue_usher.scheduler.demand import Demand


def decide_create(case: Case) -> Decision:
    case, runtime = add_runtime_pods(case)
    resolved = resolve(case)
    if isinstance(resolved, Decision):
        return resolved
    if skipped := skip(case, resolved):
        unseen = CLEAN if case.workload.pod_sets else check_wrapped(case, resolved.choices)
        return resolved.leave(found=unseen) if unseen.problems else skipped
    if is_counted_with_owner(case):
        return resolved.leave("it is part of its driver's Workload")
    resolved = drop_unusable_topology(case, resolved)
    enabled = resolved.choices.enabled
    if not case.group_key or (enabled.is_own and not enabled.value):
        return _queue(case, resolved, CLEAN, runtime)
    # A pod joins its siblings even if the policy has since switched it off.
    if siblings := find_siblings(case, resolved):
        return _join(case, resolved, siblings)
    decision = _queue(case, resolved, check_lookup(case, resolved.choices))
    founding = describe_founding(case, None if decision.is_audit else decision.edit)
    return replace(
        decision, founding=founding, role="" if decision.untouched else compute_role(case, resolved)
    )


def _queue(case: Case, resolved: Resolved, found: Report, runtime: Report = CLEAN) -> Decision:
    choices = resolved.choices
    found += replace(runtime, problems=()) if runtime.doubts else CLEAN  # Its pods may bear on any setting.
    found += check_keys(resolved) + check_limits(case, resolved)
    if not is_enabled(case, choices):
        found += check_unqueued_claims(case, choices)
        cause = f"it is not enabled (from {choices.enabled.describe_source()})"
        fix = f'set {keys.PREFIX}enabled: "true" on it'
        return resolved.leave(cause, found + check_unqueued(case, resolved, cause, fix))
    if is_let_through(case, choices):
        warnings = [each for each in check_kueue(case, resolved).problems if each.reason == "IntegrationOff"]
        return resolved.leave(found=found + Report(tuple(warnings)))
    queue, searched = choose_queue(case, resolved)
    found += doubt_claims(case) + searched + (Report(runtime.problems) if runtime.problems else CLEAN)
    if not queue:
        kind, fix = case.workload.kind.name, f"name one with {keys.PREFIX}queue"
        held = check_unqueued(case, resolved, "no queue is set", fix)
        text = f"no queue is set, so this {kind} is not queued; {fix}"
        return resolved.leave(found=found + (held if held.problems else warn("NoQueue", text)))

    group = form_group(case, resolved)
    found += check_effect(case, resolved) + group.report
    if found.reaches(Severity.FAILURE):
        return resolved.leave(found=found)
    route = choose_route(case, resolved, queue, describe_pods(case, resolved.steerings, group.copies))
    found += check_kueue(case, resolved) + check_claims(case, choices) + route.report
    if _is_for_other_nodes(case, resolved, route):
        cause = "it cannot run on the nodes of tas.accelerator"
        found += check_unqueued(case, resolved, cause, "name a queue for it")
        return resolved.leave(cause, found + route.plan.doubts)
    found += check_placed_claims(case, route.plan)
    priority, checked = check_priority(case, choices.priority)
    found += checked + route.handover.report + check_steering(resolved, route.plan)
    found += check_writable(case, route.plan)

    given = replace(
        choices,
        queue=route.plan.queue,
        priority=priority,
        group=group.name or choices.group,
        group_size=group.size or choices.group_size,
    )
    found += check_rejections(case, choices, route.plan.pods) + check_member(case, given)
    found += check_intent(case, choices, priority) + check_wrapped(case, choices)
    edit = name_shape(case, given, build_edit(case, given, group, route))
    edit, escaping = prevent_escape(case, resolved, given, edit, is_remote=route.plan.is_remote)
    whole = write_runtime_patch(case.workload, edit)
    return Decision(
        found + escaping,
        given,
        resolved.layers,
        edit,
        whole,
        placement=route.placement,
        claim=route.claim,
        pods=route.plan.pods,
    )


def _join(case: Case, resolved: Resolved, siblings: Siblings) -> Decision:
    """A pod takes what its siblings have, whatever the policy says by now: Kueue needs them alike."""
    given, found, plan = siblings.choices, siblings.report, None
    if siblings.placement is None and given.queue:
        plan = plan_queue(case, resolved, given.queue, describe_pods(case, resolved.steerings, 1))
        found += check_claims(case, resolved.choices) + check_steering(resolved, plan)
    found += CLEAN if found.problems else check_together(case, resolved, siblings)
    edit = name_shape(case, given, build_joining_edit(case, siblings, plan), siblings.first)
    edit, escaping = prevent_escape(case, resolved, given, edit)
    found += check_shapes(case, siblings) + check_member(case, given) + escaping
    added = edit.pods.get("pod", NO_POD_EDIT) if edit else NO_POD_EDIT
    found += check_rejections(case, given, [Placed(Demand(1, ()), added)])  # A pod's demand has no bearing.
    found += soften(check_keys(resolved))  # It runs on its siblings' settings all the same.
    layers = [siblings.layer, *resolved.layers]
    mends = not siblings.report.reaches(Severity.REFUSAL)
    return Decision(found, given, layers, edit, mends=mends, role=siblings.role)


def _is_for_other_nodes(case: Case, resolved: Resolved, route: Route) -> bool:
    """With `tas` alone, nobody asked for a queue. What does not suit its nodes runs as it did before."""
    return resolved.choices.enabled is case.policy.enabled_by_tas and route.plan.suits_no_flavor
