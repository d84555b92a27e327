"""What would keep a workload from starting: Kueue's set-up, its priority, and faults in its steering."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.view import Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.queues import find_local_queue
from kueue_usher.decision.placement.routing import check_handover
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, leave_unchecked, report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.settings.skipping import is_namespace_managed, needs_queue
from kueue_usher.decision.validation.claims import check_claims, check_placed_claims
from kueue_usher.decision.validation.escapes import is_queued_by_pods
from kueue_usher.jobs.podsets import Form, JobPodSet
from kueue_usher.jobs.signs import find_owning_pod
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.text import list_names, quote, suggest


def check_kueue(draft: Draft) -> Report:
    """Report a workload that Kueue would not queue, whatever its labels."""
    case = draft.case
    if case.view.kueue_version is None:
        text = "Kueue is not installed, so no queue exists; ask an admin to install it"
        return report("KueueMissing", text)
    found = check_integration(case, draft.given)
    if is_namespace_managed(case):
        return found
    # Without this gate, the selector spares only pods and what has no queue.
    if case.workload.is_pod or case.is_gate_on("ManagedJobsNamespaceSelectorAlwaysRespected"):
        text = (
            f"Kueue ignores namespace {quote(case.namespace)}, so it would never admit this "
            f"{case.workload.kind.name}; ask an admin to widen managedJobsNamespaceSelector in Kueue's "
            "configuration"
        )
        found += report("NamespaceIgnored", text)
    return found


def check_integration(case: Case, choices: Choices) -> Report:
    kind, may_leave = case.workload.kind, choices.allow_opt_out.value
    if case.integrates(kind) or case.view.kueue_version is None:
        return CLEAN
    is_tolerated = kind.integration_is_optional and may_leave
    # A namespace's own leniency must not serve it as an opt-out.
    is_way_out = choices.on_problem.is_override and not may_leave
    is_admitted = is_tolerated or (choices.on_problem.value == "warn" and not is_way_out)
    fate = "is queued pod by pod" if is_admitted and is_queued_by_pods(case) else "would run unqueued"
    field = "externalFrameworks" if kind.is_external else "frameworks"
    text = (
        f"Kueue's {quote(kind.framework)} integration is off, so this {kind.name} {fate}; "
        f"ask an admin to add it to integrations.{field} in Kueue's configuration"
    )
    severity = Severity.WARNING if is_tolerated else Severity.PROBLEM
    return report("IntegrationOff", text, Severity.REFUSAL if is_way_out else severity)


def is_let_through(case: Case, choices: Choices) -> bool:
    """Whether to leave it as it is. Its operator may copy our labels to children, which Kueue would hold."""
    is_off = case.workload.kind.integration_is_optional and not case.integrates(case.workload.kind)
    return is_off and choices.allow_opt_out.value and not is_queued_by_pods(case)


def check_unqueued(case: Case, resolved: Resolved, cause: str, fix: str) -> Report:
    """Report a workload that we leave without a queue, where Kueue would never let it start."""
    workload, config = case.workload, case.view.kueue_config
    if not config or not needs_queue(case) or workload.meta.labels.get(keys.QUEUE_LABEL):
        return CLEAN
    default, found = find_local_queue(case, resolved, keys.DEFAULT_QUEUE)
    if default or find_owning_pod(workload):
        return found
    text = (
        f"{cause}, but with manageJobsWithoutQueueName Kueue would hold this {workload.kind.name} for ever; "
        f"{fix}, or ask an admin to switch that off in Kueue's configuration"
    )
    is_doubtful = workload.serving_owner or (workload.is_pod and config.integrations.pod_options)
    return found + report("QueueRequired", text, Severity.WARNING if is_doubtful else Severity.PROBLEM)


def check_priority(draft: Draft) -> Report:
    return check_class(draft.case, draft.resolved.choices.priority)


def check_class(case: Case, priority: Choice[str] | None) -> Report:
    """Kueue makes no Workload for a class that is missing."""
    view = case.view
    if not priority or priority.value in view.priority_classes or view.kueue_version is None:
        return CLEAN
    name, classes = priority.value, view.priority_classes
    if "WorkloadPriorityClass" in view.unknown:
        return leave_unchecked(f"whether priority {quote(name)} exists: no classes were given")
    text = (
        f"priority {quote(name)} (from {priority.describe_source()}) is not a WorkloadPriorityClass"
        f"{suggest(name, classes)}; create it, or use one that exists: {list_names(classes)}"
    )
    ref = Ref("WorkloadPriorityClass", name)
    return case.confirm_absence(ref, report("PriorityMissing", text)) + doubt(ref)


def check_remote(draft: Draft) -> Report:
    return check_handover(draft.case, draft.plan) if draft.plan.is_remote else CLEAN


def check_steering(draft: Draft) -> Report:
    """Return the plan's report. But pods that could not be steered fit no flavor, which is no news."""
    found = draft.plan.report
    if not (problems := [each.problem for each in draft.resolved.steerings if each.problem]):
        return found
    mistakes = tuple(dict.fromkeys(problems))
    is_steered = not Report(mistakes).reaches(Severity.PROBLEM)
    return replace(found, problems=mistakes + found.problems if is_steered else mistakes)


def check_writable(draft: Draft) -> Report:
    """Report what the plan counts on, and the object has no field for."""
    workload, found = draft.case.workload, CLEAN
    for pod_set, placed in zip(workload.pod_sets, draft.plan.pods, strict=True):
        if pod_set.form is not Form.TEMPLATE:
            found += _check_edit(workload.kind.name, pod_set, placed)
    return found


def _check_edit(kind: str, pod_set: JobPodSet, placed: Placed) -> Report:
    pods, added, found = f"the {quote(pod_set.name)} pods of this {kind}", placed.edit, CLEAN
    if placed.demand.topology is not None and pod_set.spec.names_no_resource:
        text = f"{pods} request nothing, and Kueue never fits such pods into a topology; give them a request"
        found += report("TopologyUnavailable", text)
    stuck = [*added.replaced_selector] if pod_set.form is not Form.FLAT else []
    if pod_set.form is Form.ELSEWHERE and added.replaced_terms and not added.terms:
        stuck += [each.key for term in added.replaced_terms for each in term.match_expressions]
    if stuck:
        text = f"{pods} select on {quote(stuck[0])}, which no node has and we cannot replace there; remove it"
        found += report("AcceleratorConflict", text)
    elif added.node_selector and pod_set.form is Form.FLAT_WITHOUT_SELECTOR:
        text = f"spec.nodeSelector leaves {pods} no selector of their own, so only their flavor steers them"
        found += warn("AcceleratorConflict", f"{text}; move it to the driver and the executor")
    return found


# For pods that come after their run was queued: a group's new role, or a server's new template.
PLACEMENT_CHECKS = (check_claims, check_placed_claims, check_steering)
