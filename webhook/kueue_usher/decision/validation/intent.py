"""Warnings that what an owner wrote has no effect, or is overridden by being queued."""

from collections.abc import Iterator

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.jobs.job import GenericJob
from kueue_usher.text import quote


def check_intent(draft: Draft) -> Report:
    workload, choices, found = draft.case.workload, draft.given, CLEAN
    name, priority = workload.priority_class_name, choices.priority
    if name and priority and not priority.is_own and priority.value != name:
        is_meant = priority.source in draft.case.policy.rules.priority_class_sources
        if not is_meant and _names_priority_class(workload):
            text = (
                f"Kueue goes by priority {quote(priority.value)} (from {priority.describe_source()}), not by "
                f"the pods' priorityClassName {quote(name)}; set {keys.PREFIX}priority, or ask an admin "
                "for a rule that matches priorityClassNames"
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


def check_effect(case: Case, resolved: Resolved) -> Report:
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
