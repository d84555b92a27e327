"""What would keep a workload from starting, and what its owner wrote in vain."""

from collections.abc import Iterator

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.view import Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.queues import find_local_queue
from kueue_usher.decision.placement.routing import check_handover
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, leave_unchecked, report, soften, warn
from kueue_usher.decision.settings.limits import check_limit_label, check_overrides, refuse_unqueueing
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.settings.skipping import is_namespace_managed, needs_queue
from kueue_usher.decision.validation.claims import check_claims, check_placed_claims
from kueue_usher.decision.validation.escapes import is_queued_by_pods
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.podsets import Form, JobPodSet
from kueue_usher.jobs.signs import find_owning_pod
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.text import offer_names, quote, suggest


def check_keys(draft: Draft) -> Report:
    """Report the keys that would have counted, had they been right."""
    resolved = draft.resolved
    own, enabled, found = resolved.own, resolved.choices.enabled.value, CLEAN
    for overrides in (own.kueue, own.ours, resolved.scope.overrides):
        for text in overrides.ignored:
            found += warn("KeyIgnored", text)
        for field, complaint in overrides.invalid.items():
            winner = resolved.choices.find(field)
            would_count = not winner or complaint.level <= winner.level
            if would_count and (enabled or field == "enabled" or (field == "queue" and complaint.is_own)):
                found += report("InvalidValue", complaint.value)
    mode = resolved.scope.overrides.layer.get("mode")
    if mode and mode.value != resolved.choices.mode.value and mode.level < resolved.choices.mode.level:
        text = f"the {mode.source} is ignored: with allowOptOut: false, only the policy audits"
        found += warn("KeyIgnored", text)
    for field, text in own.disagreements.items():
        if enabled or field == "enabled":
            found += report("TemplatesDisagree", text)
    return found


def warn_of_keys(draft: Draft) -> Report:
    """A pod that joins a group runs on its siblings' settings, whatever its own keys say."""
    return soften(check_keys(draft))


def check_limits(draft: Draft) -> Report:
    """Refuse a new object for what it or its namespace may not override."""
    case, resolved, choices = draft.case, draft.resolved, draft.resolved.choices
    is_listed = choices.allowed_queues or choices.allowed_priorities or choices.allowed_run_time
    if choices.allow_opt_out.value and not is_listed:
        return CLEAN
    found = check_overrides(resolved, choices)
    # We may not replace Kueue's label, and Kueue takes an empty one for none.
    if (complaint := resolved.own.kueue.invalid.get("queue")) and choices.on_problem.value == "warn":
        found += refuse_unqueueing(choices, f"the {complaint.source} names no queue", "correct it")
    if choices.allowed_run_time and not found.problems:
        labels = case.workload.meta.labels
        label = labels.get(keys.MAX_TIME_LABEL)
        if label is not None if choices.enabled.value else labels.get(keys.QUEUE_LABEL):
            found += check_limit_label(case, choices, label)
    return found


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
    if case.workload.is_pod or case.view.is_gate_on("ManagedJobsNamespaceSelectorAlwaysRespected"):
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


def check_unqueued(draft: Draft, cause: str, fix: str) -> Report:
    """Report a workload that we leave without a queue, where Kueue would never let it start."""
    case, workload, config = draft.case, draft.case.workload, draft.case.view.kueue_config
    if not config or not needs_queue(case) or workload.meta.labels.get(keys.QUEUE_LABEL):
        return CLEAN
    default, found = find_local_queue(case, draft.resolved, keys.DEFAULT_QUEUE)
    if default or find_owning_pod(workload):
        return found
    text = (
        f"{cause}, but with manageJobsWithoutQueueName Kueue would hold this {workload.kind.name} for ever; "
        f"{fix}, or ask an admin to switch that off in Kueue's configuration"
    )
    is_doubtful = workload.serving_owner or (workload.is_pod and config.integrations.pod_options)
    return found + report("QueueRequired", text, Severity.WARNING if is_doubtful else Severity.PROBLEM)


def describe_disabled(choices: Choices) -> str:
    return f"it is not enabled (from {choices.enabled.describe_source()})"


def check_disabled(draft: Draft) -> Report:
    fix = f'set {keys.PREFIX}enabled: "true" on it'
    return check_unqueued(draft, describe_disabled(draft.given), fix)


def check_no_queue(draft: Draft) -> Report:
    fix = f"name one with {keys.PREFIX}queue"
    held = check_unqueued(draft, "no queue is set", fix)
    text = f"no queue is set, so this {draft.case.workload.kind.name} is not queued; {fix}"
    return held if held.problems else warn("NoQueue", text)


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
        f"{priority.describe('priority')} is not a WorkloadPriorityClass"
        f"{suggest(name, classes)}; create it{offer_names(classes)}"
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


def check_intent(draft: Draft) -> Report:
    workload, choices, found = draft.case.workload, draft.given, CLEAN
    name, priority = workload.priority_class_name, choices.priority
    if name and priority and not priority.is_own and priority.value != name:
        is_meant = priority.source in draft.case.policy.rules.priority_class_sources
        if not is_meant and _names_priority_class(workload):
            text = (
                f"Kueue goes by {priority.describe('priority')}, not by the pods' priorityClassName "
                f"{quote(name)}; set {keys.PREFIX}priority, or ask an admin for a rule that matches "
                "priorityClassNames"
            )
            found += warn("PriorityOverridden", text)
    if workload.spec.suspend and not choices.enabled.is_own:
        text = (
            f"this {workload.kind.name} is suspended, but Kueue will start it as soon as it has quota; "
            f'to keep it suspended, create it with the label {keys.PREFIX}enabled: "false"'
        )
        can_leave = choices.allow_opt_out.value
        found += warn("SuspendOverridden", text if can_leave else text.partition(";")[0])
    return found


def _names_priority_class(workload: GenericJob) -> bool:
    """The API server gives a pod the cluster's default class, after it has noted what the user wrote."""
    if not workload.is_pod:
        return True
    data = bytes(workload.data)
    return b'"f:priorityClassName"' in data or b'"managedFields"' not in data


def check_effect(draft: Draft) -> Report:
    case, resolved = draft.case, draft.resolved
    own, found = resolved.own.ours.layer, CLEAN
    for field, why in dict(_list_causes(case, resolved)).items() if own else ():
        if field in own and field not in resolved.own.disagreements:
            found += warn("KeyIgnored", f"the {own[field].source} is ignored: {why}")
    return found


def _list_causes(case: Case, resolved: Resolved) -> Iterator[tuple[str, str]]:
    """Yield settings, each with why it would do nothing. A later cause is the more basic."""
    choices, own, workload = resolved.choices, resolved.own, case.workload
    if not any(each.names or each.problem for each in resolved.steerings):
        for field in ("accelerator", "pool"):
            yield field, "the pods request no accelerator; add one to their resources, or remove the key"
    if not choices.topology or choices.topology.value == "none":
        yield "topology_mode", f"no topology is set; add {keys.PREFIX}topology"
    # On a second pass, Kueue's keys are those that we added.
    is_new = keys.DECISION_ANNOTATION not in workload.meta.annotations
    annotated = (
        key in each.meta.annotations for each in workload.pod_sets for key in keys.TOPOLOGY_ANNOTATIONS
    )
    if is_new and any(annotated):
        for field in ("topology", "topology_mode"):
            yield field, "the pods have a topology annotation of Kueue's; remove one of the two"
    if choices.placement.value == "local":
        yield "remote_queue", f"placement is local (from {choices.placement.describe_source()})"
    queue, remote = choices.queue, choices.remote_queue
    if is_new and queue and queue.is_own and remote and remote.value != queue.value:
        yield "remote_queue", f"the queue in the {queue.source} is never rerouted; remove one of the two"
    if workload.kind.name == "Deployment":
        yield "max_run_time", f"Kueue takes none from a Deployment; put {keys.MAX_TIME_LABEL} on its pods"
    if not workload.is_pod and "group" not in own.ours.layer:
        yield "group_size", f"it is for plain pods, and a {workload.kind.name} is one Workload"
    for field, theirs in own.kueue.layer.items():
        if (ours := own.ours.layer.get(field)) and ours.value != theirs.value and "topology" not in field:
            yield field, f"the {theirs.source} outranks it; remove one of the two"
