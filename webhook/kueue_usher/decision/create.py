"""The decision on a new object. A new check is a function of a `Draft`, and a line in a list below."""

from msgspec.structs import replace

from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft, JoiningDraft, build_edit, build_joining_edit
from kueue_usher.decision.placement.pods import describe_pods
from kueue_usher.decision.placement.queues import QueuePlan, choose_queue, plan_queue
from kueue_usher.decision.placement.routing import choose_route
from kueue_usher.decision.placement.syncing import spare_lists
from kueue_usher.decision.placement.trainjob import add_runtime_pods, check_tolerations, write_runtime_patch
from kueue_usher.decision.podgroups import shapes
from kueue_usher.decision.podgroups.founding import Group, check_lookup, describe_founding, form_group
from kueue_usher.decision.podgroups.siblings import Siblings, compute_role, copy_plan, find_siblings
from kueue_usher.decision.report import CLEAN, Report, Severity
from kueue_usher.decision.result import Decision
from kueue_usher.decision.settings.remainders import check_remainder, shorten_run_time
from kueue_usher.decision.settings.resolve import Resolved, resolve
from kueue_usher.decision.settings.skipping import is_enabled, skip
from kueue_usher.decision.turns import give_turn
from kueue_usher.decision.validation import checks, claims, escapes, rejections
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.scheduler.demand import Reason

# The user reads the problems in the order of these lists.
_SETTING_CHECKS = (checks.check_keys, checks.check_limits)  # These hold with or without a queue.
_DISABLED_CHECKS = (claims.check_unqueued_claims, checks.check_disabled)
_SETUP_CHECKS = (checks.check_kueue, claims.check_claims)  # These hold in any queue.
_RUN_CHECKS = (
    claims.check_placed_claims,
    check_remainder,
    checks.check_priority,
    checks.check_remote,
    checks.check_steering,
    checks.check_writable,
    rejections.check_rejections,
    shapes.check_member,
    shapes.check_replacement,
    checks.check_intent,
    escapes.check_wrapped,
    escapes.check_uncounted,
    check_tolerations,
)
_JOINING_CHECKS = (
    shapes.check_shapes,
    shapes.check_member,
    shapes.check_replacement,
    rejections.check_rejections,
    checks.warn_of_keys,
)


def decide_create(case: Case) -> Decision:
    decision = _decide(case)
    # A run that is routed to another cluster comes under the rules of that queue.
    is_routed = case.policy.rules.reads_queue and decision.placement in ("remote", "overflow")
    if is_routed and decision.choices and (queue := decision.choices.queue):
        again = _decide(replace(case, queue=queue.value))
        return again if again.placement != "local" else decision
    return decision


def _decide(case: Case) -> Decision:
    case, runtime = add_runtime_pods(case)
    resolved = resolve(case)
    if isinstance(resolved, Decision):
        return resolved
    if skipped := _skip(case, resolved):
        return skipped
    resolved = shorten_run_time(case, rejections.drop_unusable_topology(case, resolved))
    enabled = resolved.choices.enabled
    if not case.group_key or (enabled.is_own and not enabled.value):
        return _queue(case, resolved, runtime)
    # A pod joins its siblings even if the policy has since switched it off.
    siblings = find_siblings(case, resolved)
    return _join(case, resolved, siblings) if siblings else _found(case, resolved)


def _queue(case: Case, resolved: Resolved, runtime: Report) -> Decision:
    # 1. Resolve: whether the settings queue it, and where to start from.
    start = _resolve_queue(case, resolved, runtime)
    if isinstance(start, Decision):
        return start
    queue, found = start

    # 2. Group.
    group = form_group(case, resolved)
    found += group.report
    if found.reaches(Severity.FAILURE):
        return resolved.leave(found=found)

    # 3. Route, and 4. place: the choice of a queue depends on how the pods would fare in each.
    route = choose_route(case, resolved, queue, describe_pods(case, resolved.steerings, group.copies))

    # 5. Check.
    draft = Draft(case, resolved, _settle(case, resolved.choices, group, route.plan), route.plan)
    found += draft.check(_SETUP_CHECKS) + route.report
    if _is_for_other_nodes(case, resolved, route.plan):
        cause = "it cannot run on the nodes of tas.accelerator"
        found += checks.check_unqueued(draft, cause, "name a queue for it")
        return resolved.leave(cause, found + route.plan.report.drop_problems())
    found += draft.check(_RUN_CHECKS)

    # 6. Build the edit.
    edit, crowding = give_turn(draft, build_edit(draft, group, route.why))
    edit, drifting = spare_lists(case, route.plan.cluster_queue, edit)
    edit, escaping = escapes.prevent_escape(draft, shapes.name_shape(draft, edit))
    return Decision(
        found + crowding + drifting + escaping,
        draft.given,
        resolved.layers,
        edit.or_none(),
        write_runtime_patch(case.workload, edit),
        placement=route.placement,
        claim=route.claim or route.plan.claim,
        pods=route.plan.pods,
    )


def _join(case: Case, resolved: Resolved, siblings: Siblings) -> Decision:
    """A pod takes what its siblings have, whatever the policy says by now: Kueue needs them alike."""
    # 1. Place.
    draft, found = _place_member(case, resolved, siblings)

    # 2. Check.
    found += CLEAN if found.problems else shapes.check_together(draft)
    found += draft.check(_JOINING_CHECKS)

    # 3. Build the edit.
    edit = shapes.name_shape(draft, build_joining_edit(draft), siblings.first)
    edit, escaping = escapes.prevent_escape(draft, edit)
    layers, mends = [siblings.layer, *resolved.layers], not siblings.report.reaches(Severity.REFUSAL)
    return Decision(found + escaping, draft.given, layers, edit.or_none(), mends=mends, role=siblings.role)


def _place_member(case: Case, resolved: Resolved, siblings: Siblings) -> tuple[JoiningDraft, Report]:
    """A pod is placed as a sibling like it was. Only one that is like none of them is placed afresh."""
    given = siblings.choices
    if siblings.placement is not None or not given.queue:
        return JoiningDraft(case, resolved, given, copy_plan(siblings), siblings=siblings), siblings.report
    resolved, mixed = shapes.share_accelerator(case, resolved)
    plan = plan_queue(case, resolved, given.queue, describe_pods(case, resolved.steerings, 1))
    draft = JoiningDraft(case, resolved, given, plan, siblings=siblings)
    found = siblings.report + draft.check(checks.PLACEMENT_CHECKS)
    return draft, found if found.reaches(Severity.PROBLEM) else found + mixed


def _found(case: Case, resolved: Resolved) -> Decision:
    """A pod that sees no sibling sets its group's terms, on which the replicas have yet to agree."""
    if case.group and case.group.orphan:
        resolved, _ = shapes.share_accelerator(case, resolved)
    decision = _queue(case, resolved, CLEAN)
    return replace(
        decision,
        report=check_lookup(case, resolved.choices) + decision.report,
        founding=describe_founding(case, None if decision.is_audit else decision.edit),
        role="" if decision.untouched else compute_role(case, resolved),
    )


def _skip(case: Case, resolved: Resolved) -> Decision | None:
    if not (skipped := skip(case, resolved)):
        is_counted = escapes.is_counted_with_owner(case)
        return resolved.leave("it is part of its driver's Workload") if is_counted else None
    if case.workload.pod_sets:
        return skipped
    unseen = escapes.check_wrapped(Draft(case, resolved, resolved.choices))
    return resolved.leave(found=unseen) if unseen.problems else skipped


def _resolve_queue(case: Case, resolved: Resolved, runtime: Report) -> tuple[Choice[str], Report] | Decision:
    """For a workload that the settings give no queue, return the decision to leave it alone."""
    draft = Draft(case, resolved, resolved.choices)
    # A runtime's pods may bear on any setting, but its faults matter only in a queue.
    found = runtime.drop_problems() + draft.check(_SETTING_CHECKS)

    # Is it to be queued, and can Kueue queue its kind?
    if not is_enabled(case, draft.given):
        return resolved.leave(checks.describe_disabled(draft.given), found + draft.check(_DISABLED_CHECKS))
    if checks.is_let_through(case, draft.given):
        return resolved.leave(found=found + checks.check_integration(case, draft.given))

    # In which queue?
    queue, searched = choose_queue(case, resolved)
    found += claims.doubt_claims(case) + searched + (Report(runtime.problems) if runtime.problems else CLEAN)
    if not queue:
        return resolved.leave(found=found + checks.check_no_queue(draft))
    return queue, found + checks.check_effect(draft)


def _settle(case: Case, choices: Choices, group: Group, plan: QueuePlan) -> Choices:
    """Return the settings that the workload ends up with. A missing class is no priority."""
    priority = None if checks.check_class(case, choices.priority).problems else choices.priority
    name, size = group.name or choices.group, group.size or choices.group_size
    return replace(choices, queue=plan.queue, priority=priority, group=name, group_size=size, **group.terms)


def _is_for_other_nodes(case: Case, resolved: Resolved, plan: QueuePlan) -> bool:
    """With `tas` alone, nobody asked for a queue. What does not suit its nodes runs as it did before."""
    is_unasked = resolved.choices.enabled is case.policy.enabled_by_tas
    return is_unasked and any(each.reason is Reason.NO_MATCHING_FLAVOR for each in plan.report.problems)
