"""The choice between the local queue and MultiKueue's, and the `managedBy` that hands a run over."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.nodes import POD_REASONS
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.queues import QueuePlan, find_room, plan_queue
from kueue_usher.decision.report import CLEAN, Report, Severity, report, warn
from kueue_usher.decision.result import Placement
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.jobs.job import list_references
from kueue_usher.jobs.kinds import JOB, SPARK_APPLICATION
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.scheduler.demand import Reason
from kueue_usher.scheduler.ledger import Claim
from kueue_usher.text import quote


class Route(NamedTuple):
    plan: QueuePlan  # It holds the problems of the chosen queue alone.
    placement: Placement = ""
    why: str = ""
    claim: Claim | None = None
    report: Report = CLEAN


class _Prospect(IntEnum):
    """A workload's chances in a queue, whatever else is in it. Lower is better."""

    OPEN = 0
    HALTED = 1
    DOUBTFUL = 2
    NEVER = 3


_OBSTACLES = {
    _Prospect.HALTED: "is stopped or inactive",
    _Prospect.DOUBTFUL: "might never start it",
    _Prospect.NEVER: "could never start it",
}


def choose_route(case: Case, resolved: Resolved, queue: Choice[str], pods: Sequence[Placed]) -> Route:
    if case.view.kueue_version is None:
        return Route(plan_queue(case, resolved, queue, pods))
    route = _route(case, resolved, queue, pods)
    if case.workload.spec.managed_by == keys.MULTIKUEUE_CONTROLLER and not route.plan.is_remote:
        return route._replace(report=route.report + _check_dispatched(case, route.plan))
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
    case: Case, resolved: Resolved, local: QueuePlan, remote: Choice[str], pods: Sequence[Placed]
) -> Route:
    tie, found = _find_tie(case), CLEAN
    if not tie:
        plan = plan_queue(case, resolved, remote, pods)
        here, there = _foresee(local), _foresee(plan)
        if there is _Prospect.OPEN or there < here or here is _Prospect.NEVER:
            when = "at any time" if here is _Prospect.NEVER else "now"
            why = f"it does not fit in queue {local.queue.value} {when}"
            plan = _explain(plan, f"it overflows because {why}")
            return Route(plan, "overflow", why, report=local.report.drop_problems())
        tie, found = f"queue {remote.value} {_OBSTACLES[there]}", plan.report.drop_problems()
    plan = _explain(local, f"it cannot overflow because {tie}")
    return Route(plan, "local", f"it waits here because {tie}", report=found)


def _foresee(plan: QueuePlan) -> _Prospect:
    if plan.report.reaches(Severity.PROBLEM):
        return _Prospect.NEVER
    # Too many pod sets are too many in any queue, and a run on mixed accelerators still starts.
    reasons = {each.reason for each in plan.report.problems} - {Reason.TOO_MANY_POD_SETS, "AcceleratorsMixed"}
    reasons -= POD_REASONS
    if reasons - {Reason.QUEUE_STOPPED, Reason.QUEUE_INACTIVE}:
        return _Prospect.DOUBTFUL
    return _Prospect.HALTED if reasons else _Prospect.OPEN


def _explain(plan: QueuePlan, note: str) -> QueuePlan:
    """The user named no queue, so a problem with one must say how the run came to be there."""
    problems = tuple([each._replace(text=f"{each.text} ({note})") for each in plan.report.problems])
    return plan._replace(report=replace(plan.report, problems=problems))


def _describe(placement: Choice[str]) -> str:
    return f"placement is {placement.value} (from {placement.describe_source()})"


def _find_room(case: Case, plan: QueuePlan) -> Claim | None:
    if not plan.cluster_queue or _foresee(plan) in (_Prospect.HALTED, _Prospect.NEVER):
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


def _check_dispatched(case: Case, plan: QueuePlan) -> Report:
    """A local queue would admit work that is left to MultiKueue, and no controller would run it."""
    queue = plan.cluster_queue
    if not queue or any(name not in case.view.admission_checks for name in queue.spec.check_names):
        return CLEAN
    text = (
        f"managedBy is {keys.MULTIKUEUE_CONTROLLER}, but queue {quote(plan.queue.value)} is not "
        "MultiKueue's, so nothing would run it; remove managedBy, or use a remote queue"
    )
    return report("RemoteImpossible", text)


def check_handover(case: Case, plan: QueuePlan) -> Report:
    """Report a workload that MultiKueue's queue cannot run."""
    workload, queue = case.workload, f"queue {quote(plan.queue.value)}"
    if "skypilot" in workload.submitters:
        text = (
            f"{queue} (from {plan.queue.describe_source()}) sends pods to another cluster, where SkyPilot "
            "cannot reach them; use a local queue, and no remote placement"
        )
    elif workload.kind is SPARK_APPLICATION:
        text = f"MultiKueue would reject this kind in {queue}; use a local queue"
    elif workload.spec.managed_by not in ("", keys.MULTIKUEUE_CONTROLLER, workload.kind.controller):
        text = (
            f"managedBy is {quote(workload.spec.managed_by)}, so MultiKueue would reject it in {queue}; "
            "remove managedBy, or use a local queue"
        )
    else:
        return CLEAN
    return report("RemoteImpossible", text)


def choose_manager(case: Case, plan: QueuePlan) -> str:
    """Return the `managedBy` to add in MultiKueue's queue. Kueue adds none if its cache lacks the queue."""
    kind, config = case.workload.kind, case.view.kueue_config
    if not kind.managed_by_path or case.workload.spec.managed_by or check_handover(case, plan).problems:
        return ""
    # With Kueue's integration off, nothing would ever run it. Unknown, it may well be off for a newer kind.
    is_on = config.integrates(kind.framework) if config else not kind.integration_is_optional
    is_usable = kind is not JOB or case.view.is_gate_on("MultiKueueBatchJobWithManagedBy")
    return keys.MULTIKUEUE_CONTROLLER if is_on and is_usable else ""
