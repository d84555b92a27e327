"""Warnings that being queued overrides what a workload's owner wrote."""

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.policy.settings import Choice, Choices
from kueue_usher.text import quote
from kueue_usher.workloads.job import GenericJob


def check_intent(case: Case, choices: Choices, priority: Choice[str] | None) -> Report:
    workload, found = case.workload, CLEAN
    name = workload.priority_class_name
    if name and priority and not priority.is_own and priority.value != name:
        is_meant = priority.source in case.policy.rules.priority_class_sources
        if not is_meant and _names_priority_class(workload):
            text = (
                f"Kueue goes by priority {quote(priority.value)} (from {priority.describe_source()}), not by "
                f"the pods' priorityClassName {quote(name)}; set {keys.PREFIX}priority, or ask an admin "
                "for a rule that matches priorityClassNames"
            )
            found += warn("PriorityOverridden", text)
    if workload.spec.is_suspended() and not choices.enabled.is_own:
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
