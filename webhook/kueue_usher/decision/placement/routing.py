"""The choice between the local queue and MultiKueue's, and the `managedBy` that hands a run over."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.queues import QueuePlan, find_room, plan_queue
from kueue_usher.decision.report import CLEAN, Report, report, warn
from kueue_usher.decision.result import Placement
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.validation.nodes import POD_REASONS
from kueue_usher.jobs.kinds import JOB, SPARK_APPLICATION
from kueue_usher.jobs.references import list_references
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.scheduler.demand import Reason
from kueue_usher.scheduler.ledger import Claim
from kueue_usher.text import quote


class Handover(NamedTuple):
    managed_by: str = ""  # The value to add.
    report: Report = CLEAN


NO_HANDOVER = Handover()


def hand_over(case: Case, plan: QueuePlan) -> Handover:
    """Make a workload ready for MultiKueue. Kueue does that too, but not if its cache lacks the queue."""
    workload, config = case.workload, case.view.kueue_config
    if "skypilot" in workload.submitters:
        text = (
            f"queue {quote(plan.queue.value)} (from {plan.queue.describe_source()}) sends pods to another "
            f"cluster, where SkyPilot cannot reach them; use a local queue, and no remote placement"
        )
        return Handover(report=report("RemoteImpossible", text))
    if workload.kind is SPARK_APPLICATION:
        text = f"MultiKueue would reject this kind in queue {quote(plan.queue.value)}; use a local queue"
        return Handover(report=report("RemoteImpossible", text))
    if workload.spec.managed_by not in ("", keys.MULTIKUEUE_CONTROLLER, workload.kind.controller):
        text = (
            f"managedBy is {quote(workload.spec.managed_by)}, so MultiKueue would reject it in queue "
            f"{quote(plan.queue.value)}; remove managedBy, or use a local queue"
        )
        return Handover(report=report("RemoteImpossible", text))
    # For a Job it takes a feature gate, which is off in the releases that serve only v1beta1.
    gates = config.feature_gates if config else {}
    usable = gates.get("MultiKueueBatchJobWithManagedBy", "v1beta2" in case.view.kueue_versions)
    # With Kueue's integration off, nothing would ever run it. Unknown, it may well be off for a newer kind.
    if not config.integrates(workload.kind.framework) if config else workload.kind.integration_is_optional:
        return NO_HANDOVER
    if (
        workload.kind.managed_by_path
        and not workload.spec.managed_by
        and (usable or workload.kind is not JOB)
    ):
        return Handover(keys.MULTIKUEUE_CONTROLLER)
    return NO_HANDOVER


def check_dispatched(case: Case, plan: QueuePlan) -> Report:
    """A local queue would admit work that is left to MultiKueue, and no controller would run it."""
    queue = plan.cluster_queue
    if not queue or any(name not in case.view.admission_checks for name in queue.spec.check_names):
        return CLEAN
    text = (
        f"managedBy is {keys.MULTIKUEUE_CONTROLLER}, but queue {quote(plan.queue.value)} is not "
        "MultiKueue's, so nothing would run it; remove managedBy, or use a remote queue"
    )
    return report("RemoteImpossible", text)


class Route(NamedTuple):
    plan: QueuePlan  # It holds the problems of the chosen queue alone.
    placement: Placement = ""
    why: str = ""
    claim: Claim | None = None
    report: Report = CLEAN
    handover: Handover = NO_HANDOVER


class Prospect(IntEnum):
    """A workload's chances in a queue, whatever else is in it. Lower is better."""

    OPEN = 0
    HALTED = 1
    DOUBTFUL = 2
    NEVER = 3


_OBSTACLES = {
    Prospect.HALTED: "is stopped or inactive",
    Prospect.DOUBTFUL: "might never start it",
    Prospect.NEVER: "could never start it",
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
    case: Case, resolved: Resolved, local: QueuePlan, remote: Choice[str], pods: Sequence[Placed]
) -> Route:
    tie, found = _find_tie(case), CLEAN
    if not tie:
        plan = plan_queue(case, resolved, remote, pods)
        here, there = _foresee(local), _foresee(plan)
        if there is Prospect.OPEN or there < here or here is Prospect.NEVER:
            when = "at any time" if here is Prospect.NEVER else "now"
            why = f"it does not fit in queue {local.queue.value} {when}"
            return Route(_explain(plan, f"it overflows because {why}"), "overflow", why, report=local.doubts)
        tie, found = f"queue {remote.value} {_OBSTACLES[there]}", plan.doubts
    plan = _explain(local, f"it cannot overflow because {tie}")
    return Route(plan, "local", f"it waits here because {tie}", report=found)


def _foresee(plan: QueuePlan) -> Prospect:
    if not plan.can_start:
        return Prospect.NEVER
    # Too many pod sets are too many in any queue, and a run on mixed accelerators still starts.
    reasons = {each.reason for each in plan.report.problems} - {Reason.TOO_MANY_POD_SETS, "AcceleratorsMixed"}
    reasons -= POD_REASONS
    if reasons - {Reason.QUEUE_STOPPED, Reason.QUEUE_INACTIVE}:
        return Prospect.DOUBTFUL
    return Prospect.HALTED if reasons else Prospect.OPEN


def _explain(plan: QueuePlan, note: str) -> QueuePlan:
    """The user named no queue, so a problem with one must say how the run came to be there."""
    problems = tuple([each._replace(text=f"{each.text} ({note})") for each in plan.report.problems])
    return plan._replace(report=replace(plan.report, problems=problems))


def _describe(placement: Choice[str]) -> str:
    return f"placement is {placement.value} (from {placement.describe_source()})"


def _find_room(case: Case, plan: QueuePlan) -> Claim | None:
    if not plan.cluster_queue or _foresee(plan) in (Prospect.HALTED, Prospect.NEVER):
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
