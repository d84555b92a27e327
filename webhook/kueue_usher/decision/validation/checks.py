"""What would keep a workload from starting although its queue could admit it, and what is out of reach."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.view import Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.placement.accelerators import UNTYPED
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.queues import QueuePlan, find_local_queue
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, leave_unchecked, report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.settings.skipping import is_namespace_managed, needs_queue
from kueue_usher.decision.validation.escapes import is_queued_by_pods
from kueue_usher.jobs.podsets import Form, JobPodSet
from kueue_usher.jobs.signs import find_owning_pod
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.scheduler.claims import list_requests
from kueue_usher.text import list_names, quote, suggest

STRICT_SELECTOR_GATE = "ManagedJobsNamespaceSelectorAlwaysRespected"


def check_kueue(case: Case, resolved: Resolved) -> Report:
    """Report a workload that Kueue would not queue, whatever its labels."""
    config, kind, found = case.view.kueue_config, case.workload.kind, CLEAN
    if case.view.kueue_version is None:
        return report(
            "KueueMissing", "Kueue is not installed, so no queue exists; ask an admin to install it"
        )
    if not config:
        return CLEAN
    if not config.integrates(kind.framework):
        is_tolerated = kind.integration_is_optional and resolved.choices.allow_opt_out.value
        on_problem = resolved.choices.on_problem
        # A namespace's own leniency must not serve it as an opt-out.
        is_way_out = on_problem.is_override and not resolved.choices.allow_opt_out.value
        is_admitted = is_tolerated or (on_problem.value == "warn" and not is_way_out)
        fate = "is queued pod by pod" if is_admitted and is_queued_by_pods(case) else "would run unqueued"
        field = "externalFrameworks" if kind.is_external else "frameworks"
        text = (
            f"Kueue's {quote(kind.framework)} integration is off, so this {kind.name} {fate}; "
            f"ask an admin to add it to integrations.{field} in Kueue's configuration"
        )
        severity = Severity.WARNING if is_tolerated else Severity.PROBLEM
        found += report("IntegrationOff", text, Severity.REFUSAL if is_way_out else severity)
    # Up to 0.14, the last release without v1beta2, the selector spares only pods and what has no queue.
    is_strict = config.feature_gates.get(STRICT_SELECTOR_GATE, "v1beta2" in case.view.kueue_versions)
    if (is_strict or case.workload.is_pod) and not is_namespace_managed(case):
        text = (
            f"Kueue ignores namespace {quote(case.namespace)}, so it would never admit this {kind.name}; "
            "ask an admin to widen managedJobsNamespaceSelector in Kueue's configuration"
        )
        found += report("NamespaceIgnored", text)
    return found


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


def check_priority(case: Case, priority: Choice[str] | None) -> tuple[Choice[str] | None, Report]:
    """Return the priority to give. Kueue makes no Workload for a missing class, so that is none."""
    view = case.view
    if not priority or priority.value in view.priority_classes or view.kueue_version is None:
        return priority, CLEAN
    name, classes = priority.value, view.priority_classes
    if "WorkloadPriorityClass" in view.unknown:
        return priority, leave_unchecked(f"whether priority {quote(name)} exists: no classes were given")
    text = (
        f"priority {quote(name)} (from {priority.describe_source()}) is not a WorkloadPriorityClass"
        f"{suggest(name, classes)}; create it, or use one that exists: {list_names(classes)}"
    )
    return None, report("PriorityMissing", text) + doubt(Ref("WorkloadPriorityClass", name))


def check_steering(resolved: Resolved, plan: QueuePlan) -> Report:
    """Return the plan's report. But pods that could not be steered fit no flavor, which is no news."""
    mistakes = tuple(dict.fromkeys(each.problem for each in resolved.steerings if each.problem))
    if not mistakes:
        return plan.report
    is_steered = not Report(mistakes).reaches(Severity.PROBLEM)
    return replace(plan.report, problems=mistakes + plan.report.problems if is_steered else mistakes)


def is_let_through(case: Case, choices: Choices) -> bool:
    """Whether to leave it as it is. Its operator may copy our labels to children, which Kueue would hold."""
    kind, config = case.workload.kind, case.view.kueue_config
    is_off = kind.integration_is_optional and config and not config.integrates(kind.framework)
    return bool(is_off and choices.allow_opt_out.value and not is_queued_by_pods(case))


def check_writable(case: Case, plan: QueuePlan) -> Report:
    """Report what the plan counts on, and the object has no field for."""
    found = CLEAN
    for pod_set, placed in zip(case.workload.pod_sets, plan.pods, strict=True):
        if pod_set.form is not Form.TEMPLATE:
            found += _check_edit(case.workload.kind.name, pod_set, placed)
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


def check_placed_claims(case: Case, plan: QueuePlan) -> Report:
    for pod_set, pods in zip(case.workload.pod_sets, plan.pods, strict=True):
        if not (pods.demand.has_claims and pods.uses_accelerator):
            continue
        if pods.demand.topology is not None:
            text = (
                "Kueue places these pods on a topology without counting their claims, so it may pick nodes "
                "with no free device; request the pod's share of a node's cpu, or use no topology"
            )
            return warn("ClaimMiscounted", text)
        is_open = pods.accelerators == UNTYPED or len(pods.accelerators) > 1
        for name, request in list_requests(case.view, case.namespace, pod_set.spec) if is_open else ():
            asked = request.exactly or request
            if asked.selectors and asked.device_class_name in case.policy.catalog.device_classes:
                text = (
                    f"Kueue chooses an accelerator without regard to the selectors of ResourceClaimTemplate "
                    f"{quote(name)}; name the one that they mean with {keys.PREFIX}accelerator"
                )
                return warn("AcceleratorAmbiguous", text)
    return CLEAN
