"""The choice between the local queue and MultiKueue's."""

from collections.abc import Sequence
from enum import IntEnum

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.capacity import Claim, Reason
from kueue_usher.decision.edit import Edit
from kueue_usher.decision.model import Case, Decision, Problem, Severity
from kueue_usher.decision.queues import Plan, plan_queue
from kueue_usher.decision.topology import Placed
from kueue_usher.policy.compiled import Scope
from kueue_usher.policy.settings import Choice
from kueue_usher.text import quote
from kueue_usher.workloads.kinds import JOB
from kueue_usher.workloads.references import list_references

# Kueue replaces these with its own when the queue is MultiKueue's.
BUILT_IN_CONTROLLERS = ("kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller")
MAX_SEPARATE_REPLICAS = 32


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


def choose_queue(
    case: Case, decision: Decision, scope: Scope, edit: Edit, queue: Choice, pods: Sequence[Placed]
) -> Plan:
    """Route first; the plan holds the problems of the chosen queue alone."""
    plan = _route(case, decision, scope, edit, queue, pods)
    if case.workload.spec.managed_by == keys.MULTIKUEUE_CONTROLLER:
        _check_dispatched(case, decision, plan)
    return plan


def _route(
    case: Case, decision: Decision, scope: Scope, edit: Edit, queue: Choice, pods: Sequence[Placed]
) -> Plan:
    remote, placement = decision.settings.get("remote_queue"), decision.settings["placement"]
    if placement.value == "remote" and remote and not queue.is_own:
        edit.why = f"placement is remote (from {placement.describe_source()})"
        decision.placement = "remote"
        return plan_queue(case, decision, scope, remote, pods)
    is_for_multikueue = case.workload.spec.managed_by == keys.MULTIKUEUE_CONTROLLER
    if is_for_multikueue and placement.value == "auto" and remote and not queue.is_own:
        edit.why = "its managedBy is MultiKueue"
        decision.placement = "remote"
        return plan_queue(case, decision, scope, remote, pods)

    local = plan_queue(case, decision, scope, queue, pods)
    if placement.value == "remote" and not local.is_remote:
        _report_unsent(decision, placement, queue)
    if not remote or local.is_remote:
        return local
    decision.placement = "local"
    decision.claim = _find_room(case, local)
    if queue.is_own:
        return local
    if placement.value == "local":
        edit.why = f"placement is local (from {placement.describe_source()})"
    elif decision.claim:
        edit.why = f"it fits in queue {queue.value} now"
    elif local.cluster_queue:
        return _overflow(case, decision, scope, edit, local, remote, pods)
    return local


def _overflow(
    case: Case,
    decision: Decision,
    scope: Scope,
    edit: Edit,
    local: Plan,
    remote: Choice,
    pods: Sequence[Placed],
) -> Plan:
    tie = _find_tie(case)
    if not tie:
        plan = plan_queue(case, decision, scope, remote, pods)
        here, there = _foresee(local), _foresee(plan)
        if there is Outlook.OPEN or there < here or here is Outlook.NEVER:
            when = "at any time" if here is Outlook.NEVER else "now"
            edit.why = f"it does not fit in queue {local.queue.value} {when}"
            decision.placement = "overflow"
            return _explain(plan, f"it overflows because {edit.why}")
        tie = f"queue {remote.value} {_OBSTACLES[there]}"
    edit.why = f"it waits here because {tie}"
    return _explain(local, f"it cannot overflow because {tie}")


def _foresee(plan: Plan) -> Outlook:
    if not plan.can_start:
        return Outlook.NEVER
    reasons = {each.reason for each in plan.problems} - {Reason.TOO_MANY_POD_SETS}  # The same in any queue.
    if reasons - {Reason.QUEUE_STOPPED, Reason.QUEUE_INACTIVE}:
        return Outlook.DOUBTFUL
    return Outlook.HALTED if reasons else Outlook.OPEN


def _explain(plan: Plan, note: str) -> Plan:
    """The user named no queue, so a problem with one must say how the run came to be there."""
    return plan._replace(problems=[each._replace(text=f"{each.text} ({note})") for each in plan.problems])


def _find_room(case: Case, plan: Plan) -> Claim | None:
    if not plan.cluster_queue or _foresee(plan) in (Outlook.HALTED, Outlook.NEVER):
        return None
    demands, workloads = [each.demand for each in plan.pods], case.workload.spec.count_workloads()
    if case.workload.is_pod:
        # Each pod of a group comes by itself, and claims its own share.
        demands = [replace(each, count=1) for each in demands]
    elif 1 < workloads <= MAX_SEPARATE_REPLICAS:
        # Each replica is a Workload, and may get another flavor than the rest.
        demands = [replace(each, group=each.group and str(i)) for i in range(workloads) for each in demands]
    elif workloads != 1:
        demands = [replace(each, count=each.count * max(workloads, 0)) for each in demands]
    return case.ledger.find_room(case.view, plan.cluster_queue, tuple(demands), case.now)


def _find_tie(case: Case) -> str:
    """Say what keeps a workload from running on another cluster."""
    workload = case.workload
    if workload.is_pod:
        return "it is a plain pod"
    if workload.spec.managed_by not in ("", keys.MULTIKUEUE_CONTROLLER):
        return "it sets managedBy"
    for kind, name in list_references(workload):
        if not case.policy.is_shared(name) and not case.policy.is_shared(f"{kind}/{name}"):
            return f"its {kind} {quote(name)} is not in sharedWithWorkers"
    return ""


def _check_dispatched(case: Case, decision: Decision, plan: Plan) -> None:
    """A local queue would admit work that is left to MultiKueue, and no controller would run it."""
    if not plan.cluster_queue or plan.is_remote:
        return
    if all(name in case.view.admission_checks for name in plan.cluster_queue.spec.check_names):
        text = (
            f"managedBy is {keys.MULTIKUEUE_CONTROLLER}, but queue {quote(plan.queue.value)} is not "
            "MultiKueue's, so nothing would run it; remove managedBy, or use a remote queue"
        )
        decision.report("RemoteImpossible", text)


def _report_unsent(decision: Decision, placement: Choice, queue: Choice) -> None:
    asked = f"placement is remote (from {placement.describe_source()})"
    if not queue.is_own:
        text = f"{asked}, but no remote queue is set; set {keys.PREFIX}remote-queue, or remove the placement"
        decision.report("RemoteImpossible", text)
    elif placement.is_own and queue.value != decision.read("remote_queue"):
        text = f"{asked}, but the queue in the {queue.source} is never rerouted; remove one of the two"
        decision.report("KeyIgnored", text, Severity.WARNING)


def hand_over(case: Case, plan: Plan, edit: Edit) -> Problem | None:
    """Make a workload ready for MultiKueue. Kueue does that too, but not if its cache lacks the queue."""
    workload, config = case.workload, case.view.kueue_config
    if "skypilot" in workload.submitters:
        text = (
            f"queue {quote(plan.queue.value)} (from {plan.queue.describe_source()}) sends pods to another "
            f"cluster, where SkyPilot cannot reach them; use a local queue, and no remote placement"
        )
        return Problem("RemoteImpossible", text)
    if workload.spec.managed_by not in ("", keys.MULTIKUEUE_CONTROLLER, *BUILT_IN_CONTROLLERS):
        text = (
            f"managedBy is {quote(workload.spec.managed_by)}, so MultiKueue would reject it in queue "
            f"{quote(plan.queue.value)}; remove managedBy, or use a local queue"
        )
        return Problem("RemoteImpossible", text)
    # For a Job it takes a feature gate, which is off in the releases that serve only v1beta1.
    gates = config.feature_gates if config else {}
    usable = gates.get("MultiKueueBatchJobWithManagedBy", "v1beta2" in case.view.kueue_versions)
    if workload.kind.has_managed_by and not workload.spec.managed_by and (usable or workload.kind is not JOB):
        edit.managed_by = keys.MULTIKUEUE_CONTROLLER
    return None
