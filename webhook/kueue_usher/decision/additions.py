"""The last step: from what was decided, to what the object lacks."""

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit, PodEdit
from kueue_usher.decision.placement.queues import QueuePlan
from kueue_usher.decision.placement.routing import Route
from kueue_usher.decision.podgroups.founding import Group
from kueue_usher.decision.podgroups.siblings import COPIED_LABELS, SHARED_LABELS, Siblings
from kueue_usher.policy.settings import Choices, Level


def build_edit(case: Case, given: Choices, group: Group, route: Route) -> Edit | None:
    meta = case.workload.meta
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    sources: dict[str, str] = {}
    if group.name and group.name.level is not Level.KUEUE and keys.GROUP_LABEL not in meta.labels:
        labels[keys.GROUP_LABEL], sources["group"] = group.name.value, group.name.source
        # Otherwise deleting the pods leaves the Workload, and its quota, waiting for replacements.
        if keys.RETRIABLE_ANNOTATION not in meta.annotations:
            annotations[keys.RETRIABLE_ANNOTATION] = "false"
    if group.size and keys.GROUP_COUNT_ANNOTATION not in meta.annotations:
        annotations[keys.GROUP_COUNT_ANNOTATION] = str(group.size.value)
    for field, key in SHARED_LABELS.items():
        if (choice := given.find(field)) and key not in meta.labels:
            labels[key], sources[field.replace("_", "-")] = str(choice.value), choice.source
    pods = _list_pod_edits(case, route.plan)
    sources |= _list_placing_sources(given, pods)
    edit = Edit(FORMAT_VERSION, labels, annotations, route.handover.managed_by, pods, sources, route.why)
    return edit if edit.adds_anything() else None


def build_joining_edit(case: Case, siblings: Siblings, plan: QueuePlan | None) -> Edit | None:
    """There is a plan for a pod that no sibling was placed like."""
    meta, first = case.workload.meta, siblings.first
    copied = {field: key for field, key in COPIED_LABELS.items() if field in siblings.layer}
    labels = {key: first.labels[key] for key in copied.values() if key not in meta.labels}
    sources = {
        field.replace("_", "-"): siblings.layer[field].source
        for field, key in copied.items()
        if key in labels
    }
    annotations = {
        key: first.annotations[key]
        for key in (keys.GROUP_COUNT_ANNOTATION, keys.RETRIABLE_ANNOTATION)
        if key in first.annotations and key not in meta.annotations
    }
    pods = _list_pod_edits(case, plan) if plan else siblings.placement or {}
    sources |= _list_placing_sources(siblings.choices, pods) if plan else {}
    edit = Edit(FORMAT_VERSION, labels, annotations, pods=pods, sources=sources)
    return edit if edit.adds_anything() else None


def _list_pod_edits(case: Case, plan: QueuePlan) -> dict[str, PodEdit]:
    pairs = zip(case.workload.pod_sets, plan.pods, strict=True)
    return {pod_set.name: placed.edit for pod_set, placed in pairs if placed.edit != NO_POD_EDIT}


def _list_placing_sources(given: Choices, pods: dict[str, PodEdit]) -> dict[str, str]:
    sources = {}
    for added in pods.values():
        if added.tolerations and given.accelerator:
            sources["accelerator"] = given.accelerator.source
        is_chosen = added.annotations and keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION not in added.annotations
        if is_chosen and given.topology:
            sources["topology"] = given.topology.source
    return sources
