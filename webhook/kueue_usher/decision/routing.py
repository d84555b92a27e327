"""The choice between the local queue and MultiKueue's."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.capacity import Claim, Reason
from kueue_usher.decision.case import Case
from kueue_usher.decision.handover import NO_HANDOVER, Handover, check_dispatched, hand_over
from kueue_usher.decision.nodes import POD_REASONS
from kueue_usher.decision.pods import Placed
from kueue_usher.decision.queues import Plan, find_room, plan_queue
from kueue_usher.decision.report import CLEAN, Report, report, warn
from kueue_usher.decision.resolve import Resolved
from kueue_usher.decision.result import Placement
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.text import quote
from kueue_usher.workloads.references import list_references


class Route(NamedTuple):
    plan: Plan  # It holds the problems of the chosen queue alone.
    placement: Placement = ""
    why: str = ""
    claim: Claim | None = None
    report: Report = CLEAN
    handover: Handover = NO_HANDOVER


class Outlook(IntEnum):
    """A workload's chances in a queue, whatever else is in it. Lower is better."""

    OPEN = 0
    HALTED = 1
    DOUBTFUL = 2
    NEVER = 3


_OBSTACLES = {
    Outlook.HALTED: "is stopped or inactive",
    Outlook.DOUBTFUL: "might never start it",
    Outlook.NEVER: "could never start it",
}


def choose_route(case: Case, resolved: Resolved, queue: Choice[str], pods: Sequence[Placed]) -> Route:
    if case.view.kueue_version is None:
        return Route(plan_queue(case, resolved, queue, pods))
    route = _route(case, resolved, queue, pods)
    if route.plan.is_remote:
        return route._replace(handover=hand_over(case, route.plan))
    if case.workload.spec.managed_by == keys.MULTIKUEUE_CONTROLLER:
        return route._replace(report=route.report + check_dispatched(case, route.plan))
    return route


def _route(case: Case, resolved: Resolved, queue: Choice[str], pods: Sequence[Placed]) -> Route:
    remote, placement = resolved.choices.remote_queue, resolved.choices.placement
    if remote and not queue.is_own:
        if placement.value == "remote":
            return Route(plan_queue(case, resolved, remote, pods), "remote", _describe(placement))
        if placement.value == "auto" and case.workload.spec.managed_by == keys.MULTIKUEUE_CONTROLLER:
            return Route(plan_queue(case, resolved, remote, pods), "remote", "its managedBy is MultiKueue")

    local = plan_queue(case, resolved, queue, pods)
    is_unsent = placement.value == "remote" and not local.is_remote
    found = _report_unsent(resolved.choices, queue) if is_unsent else CLEAN
    if not remote or local.is_remote:
        return Route(local, report=found)
    claim = _find_room(case, local)
    if queue.is_own:
        return Route(local, "local", "", claim, found)
    if placement.value == "local":
        return Route(local, "local", _describe(placement), claim)
    if claim:
        return Route(local, "local", f"it fits in queue {queue.value} now", claim)
    return _overflow(case, resolved, local, remote, pods) if local.cluster_queue else Route(local, "local")


def _overflow(
    case: Case, resolved: Resolved, local: Plan, remote: Choice[str], pods: Sequence[Placed]
) -> Route:
    tie, found = _find_tie(case), CLEAN
    if not tie:
        plan = plan_queue(case, resolved, remote, pods)
        here, there = _foresee(local), _foresee(plan)
        if there is Outlook.OPEN or there < here or here is Outlook.NEVER:
            when = "at any time" if here is Outlook.NEVER else "now"
            why = f"it does not fit in queue {local.queue.value} {when}"
            return Route(_explain(plan, f"it overflows because {why}"), "overflow", why, report=local.doubts)
        tie, found = f"queue {remote.value} {_OBSTACLES[there]}", plan.doubts
    plan = _explain(local, f"it cannot overflow because {tie}")
    return Route(plan, "local", f"it waits here because {tie}", report=found)


def _foresee(plan: Plan) -> Outlook:
    if not plan.can_start:
        return Outlook.NEVER
    # Too many pod sets are too many in any queue, and a run on mixed accelerators still starts.
    reasons = {each.reason for each in plan.report.problems} - {Reason.TOO_MANY_POD_SETS, "AcceleratorsMixed"}
    reasons -= POD_REASONS
    if reasons - {Reason.QUEUE_STOPPED, Reason.QUEUE_INACTIVE}:
        return Outlook.DOUBTFUL
    return Outlook.HALTED if reasons else Outlook.OPEN


def _explain(plan: Plan, note: str) -> Plan:
    """The user named no queue, so a problem with one must say how the run came to be there."""
    problems = tuple([each._replace(text=f"{each.text} ({note})") for each in plan.report.problems])
    return plan._replace(report=replace(plan.report, problems=problems))


def _describe(placement: Choice[str]) -> str:
    return f"placement is {placement.value} (from {placement.describe_source()})"


def _find_room(case: Case, plan: Plan) -> Claim | None:
    if not plan.cluster_queue or _foresee(plan) in (Outlook.HALTED, Outlook.NEVER):
        return None
    return find_room(case, plan.cluster_queue, plan.pods)


def _find_tie(case: Case) -> str:
    """Say what keeps a workload from running on another cluster."""
    workload = case.workload
    if workload.is_pod:
        return "it is a plain pod"
    if not workload.kind.can_overflow:
        return f"it is a {workload.kind.name}"
    if not workload.pod_sets:
        return "its pods are not known"
    if workload.spec.managed_by not in ("", keys.MULTIKUEUE_CONTROLLER):
        return "it sets managedBy"
    for kind, name in list_references(workload):
        if not case.policy.is_shared(name) and not case.policy.is_shared(f"{kind}/{name}"):
            return f"its {kind} {quote(name)} is not in sharedWithWorkers"
    return ""


def _report_unsent(choices: Choices, queue: Choice[str]) -> Report:
    asked, remote = _describe(choices.placement), choices.remote_queue
    if not queue.is_own:
        text = f"{asked}, but no remote queue is set; set {keys.PREFIX}remote-queue, or remove the placement"
        return report("RemoteImpossible", text)
    if choices.placement.is_own and not (remote and remote.value == queue.value):
        text = f"{asked}, but the queue in the {queue.source} is never rerouted; remove one of the two"
        return warn("KeyIgnored", text)
    return CLEAN
