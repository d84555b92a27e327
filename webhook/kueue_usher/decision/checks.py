"""What would keep a workload from starting, whichever queue it is in."""

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.escapes import is_queued_by_pods
from kueue_usher.decision.queues import Plan, find_local_queue
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, leave_unchecked, report
from kueue_usher.decision.resolve import Resolved
from kueue_usher.decision.skipping import is_namespace_managed, needs_queue
from kueue_usher.objects.view import Ref
from kueue_usher.policy.settings import Choice
from kueue_usher.text import list_names, quote, suggest
from kueue_usher.workloads.signs import find_owning_pod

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


def check_steering(resolved: Resolved, plan: Plan) -> Report:
    """Return the plan's report. But pods that could not be steered fit no flavor, which is no news."""
    mistakes = tuple(dict.fromkeys(each.problem for each in resolved.steerings if each.problem))
    if not mistakes:
        return plan.report
    is_steered = not Report(mistakes).reaches(Severity.PROBLEM)
    return replace(plan.report, problems=mistakes + plan.report.problems if is_steered else mistakes)
