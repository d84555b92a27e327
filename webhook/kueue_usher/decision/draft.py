"""A workload as it would be queued: what the checks judge, and what the edit is built from."""

from collections.abc import Callable, Iterable
from typing import Self

from msgspec import Struct

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import FORMAT_VERSION, NO_POD_EDIT, Edit, PodEdit
from kueue_usher.decision.placement.queues import NO_PLAN, QueuePlan
from kueue_usher.decision.placement.routing import choose_manager
from kueue_usher.decision.podgroups.founding import Group
from kueue_usher.decision.podgroups.siblings import COPIED_LABELS, SHARED_LABELS, Siblings
from kueue_usher.decision.report import CLEAN, Report
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.policy.settings import Choices, Level


class Draft(Struct, frozen=True, gc=False):
    case: Case
    resolved: Resolved
    given: Choices  # The settings that it ends up with.
    plan: QueuePlan = NO_PLAN

    def check(self, checks: Iterable[Callable[[Self], Report]]) -> Report:
        found = CLEAN
        for check in checks:
            if (more := check(self)) is not CLEAN:
                found += more
        return found


class JoiningDraft(Draft, frozen=True, kw_only=True):
    """A pod that joins a group."""

    siblings: Siblings


def build_edit(draft: Draft, group: Group, why: str) -> Edit:
    """Return what the object lacks. `why` is the reason for its route."""
    meta, given = draft.case.workload.meta, draft.given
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
    pods = _list_pod_edits(draft)
    sources |= _list_placing_sources(given, pods)
    managed_by = choose_manager(draft.case, draft.plan) if draft.plan.is_remote else ""
    return Edit(FORMAT_VERSION, labels, annotations, managed_by, pods, sources, why)


def build_joining_edit(draft: JoiningDraft) -> Edit:
    siblings = draft.siblings
    meta, first, pods = draft.case.workload.meta, siblings.first, _list_pod_edits(draft)
    labels, sources = {}, {}
    for field, key in COPIED_LABELS.items():
        if field in siblings.layer and meta.labels.get(key) != first.labels[key]:
            labels[key], sources[field.replace("_", "-")] = first.labels[key], siblings.layer[field].source
    annotations = {
        key: first.annotations[key]
        for key in (keys.GROUP_COUNT_ANNOTATION, keys.RETRIABLE_ANNOTATION)
        if key in first.annotations and key not in meta.annotations
    }
    sources |= _list_placing_sources(draft.given, pods) if siblings.placement is None else {}
    return Edit(FORMAT_VERSION, labels, annotations, pods=pods, sources=sources)


def _list_pod_edits(draft: Draft) -> dict[str, PodEdit]:
    pairs = zip(draft.case.workload.pod_sets, draft.plan.pods, strict=True)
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
