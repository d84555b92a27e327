"""Joining a pod group that has live members: a later pod copies what they were given."""

import zlib
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import NO_POD_EDIT, PodEdit, list_common, read_record
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.decision.placement.queues import NO_PLAN, QueuePlan
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.jobs.groups import GroupFacts, GroupKey, find_place
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.policy.personal import find_shared
from kueue_usher.policy.scalars import format_duration, read_count
from kueue_usher.policy.settings import Choice, Choices, Layer, Level
from kueue_usher.scheduler.demand import Demand
from kueue_usher.text import quote

SHARED_LABELS = {
    "queue": keys.QUEUE_LABEL,
    "priority": keys.PRIORITY_LABEL,
    "max_run_time": keys.MAX_TIME_LABEL,
}
COPIED_LABELS = SHARED_LABELS | {"group": keys.GROUP_LABEL}
NEW_NAME = "use a new group name for each run"


class Siblings(NamedTuple):
    first: Meta
    members: list[Meta]
    layer: Layer  # The settings that they have, and that this pod does not contradict.
    choices: Choices  # The pod's, with those in place of its own.
    role: str
    placement: PodEdit | None  # What the pod lacks of a sibling of its role. None: the role is new.
    report: Report


def find_siblings(case: Case, resolved: Resolved) -> Siblings | None:
    """Return the live members of the group that this pod joins, if it has a free place for it."""
    key, facts, name = case.group_key, case.group, case.workload.meta.name
    if not key or not facts or not (first := find_member(facts, name)):
        return None
    group = first.labels[keys.GROUP_LABEL]
    members = [
        each for each in facts.pods if each.labels.get(keys.GROUP_LABEL) == group and each.name != name
    ]
    size, own_size = read_size(first), resolved.choices.group_size
    sized = _check_size(case, key, facts, size, own_size.value if own_size else None, len(members))
    if sized is None:
        return None

    layer, compared = _compare_labels(case.workload.meta, first)
    size_choice = own_size or Choice(size, f"sibling {first.name}", Level.KUEUE)
    choices = replace(resolved.choices, **dict.fromkeys(COPIED_LABELS) | layer, group_size=size_choice)
    role, own = compute_role(case, resolved), resolved.own.ours.layer
    if "max_run_time" in own and (limit := resolved.choices.max_run_time) and limit.level is Level.WORKLOAD:
        own = own | {"max_run_time": limit}  # A run that has come back asks only for its remainder.
    placement = _find_placement([first, *members], role)
    if placement and _is_placed(case.workload.pod_sets[0], placement):
        placement = NO_POD_EDIT
    found = sized + (compared if compared.problems else check_overruled(key, own, choices))
    if found.problems:
        found += doubt(key)
    return Siblings(first, members, layer, choices, role, placement, found)


def copy_plan(siblings: Siblings) -> QueuePlan:
    """Return the plan of a pod that is placed as a sibling was. Its demand has no bearing."""
    return QueuePlan(NO_PLAN.queue, [Placed(Demand(1, ()), siblings.placement or NO_POD_EDIT)], CLEAN)


def check_overruled(key: GroupKey, asked: Layer, given: Choices) -> Report:
    """Warn of a pod's own keys that give way to its group's terms."""
    found = CLEAN
    for field in filter(asked.__contains__, SHARED_LABELS):
        own, kept = asked[field], given.find(field)
        if not kept or kept.value != own.value:
            value = kept.value if kept else "none"
            has = format_duration(value) if isinstance(value, int) else value
            text = f"the {own.source} is ignored, since {key.title} already has {has}"
            found += warn("GroupMismatch", f"{text}; give every pod of a group the same")
    return found


def compute_role(case: Case, resolved: Resolved) -> str:
    """Digest what decides a pod's placement, as its user wrote it."""
    if (record := read_record(case.workload.meta)) and record.role:
        return record.role
    return digest_role(case, resolved, case.workload.pod_sets[0].requests)


def digest_role(case: Case, resolved: Resolved, amounts: dict[str, int]) -> str:
    """Return the role that the pod would have with these requests."""
    own = resolved.own.ours.layer
    asked = [own[field].value for field in ("accelerator", "topology", "pool") if field in own]
    (pod,) = case.workload.pod_sets
    # A launch's pods are checked as one. In a user's group, each new size has yet to be.
    requests = sorted(amounts) if case.is_launch else amounts
    facts = (asked, requests, pod.spec.node_selector, pod.spec.terms, *pod.spec.resource_claims)
    return f"{zlib.crc32(msgspec.json.encode(facts, order='sorted')):08x}"


def _check_size(
    case: Case, key: GroupKey, facts: GroupFacts, size: int, asked: int | None, members: int
) -> Report | None:
    """Return None if the group has no place for this pod."""
    # Pods arrive together, so counting could give one free place to two of them. SkyPilot's names cannot.
    place = find_place(key.launch, case.workload.meta.name) if key.launch else None
    if asked and (asked > size or (asked < size and place is None)):
        text = f"{key.title} is running with a size of {size}, but this pod says {asked}"
        fix = "to resize it, run sky down and launch again" if key.launch else NEW_NAME
        return report("GroupMismatch", f"{text}; {fix}", Severity.REFUSAL)
    if place is None:
        return CLEAN if members + len(facts.lingering) < size else None
    if place >= size:
        return None
    # Resizing down deletes the workers' Services, and does not make them again.
    if asked != size and (asked or 0 < len(facts.services) < size):
        text = (
            f"{key.title} seems to have shrunk, but its group keeps quota for {size} pods; "
            "to free that, run sky down and launch it at its new size"
        )
        return warn("GroupMismatch", text)
    return CLEAN


def _compare_labels(pod: Meta, first: Meta) -> tuple[Layer, Report]:
    layer: Layer = {}
    found, source = CLEAN, f"sibling {first.name}"
    for field, key in COPIED_LABELS.items():
        theirs, own = first.labels.get(key), pod.labels.get(key)
        if key == keys.QUEUE_LABEL:  # The pod joins the first one's user in the queue.
            theirs, own = theirs and find_shared(theirs), own and find_shared(own)
        if own is not None and own != theirs:
            text = (
                f"the label {key} is {quote(own)} on this pod but {quote(theirs) if theirs else 'absent'} "
                f"on {first.name} of the same group; make them equal, or use a new group name"
            )
            found += report("GroupMismatch", text, Severity.REFUSAL)
        elif theirs:
            is_number = key == keys.MAX_TIME_LABEL and theirs.isdecimal()
            layer[field] = Choice(int(theirs) if is_number else theirs, source, Level.KUEUE)
    return layer, found


def _find_placement(siblings: list[Meta], role: str) -> PodEdit | None:
    """Return what was added to the spec of a sibling of this role, or None if the role is new."""
    for sibling in siblings:
        record = read_record(sibling)
        if record is None:  # Nothing was added to it.
            return NO_POD_EDIT
        if record.role == role:
            return record.pods.get("pod", NO_POD_EDIT)
    return None


def _is_placed(pod: JobPodSet, added: PodEdit) -> bool:
    """Whether a pod has all this already, as one does that comes for a second time."""
    return (
        added.annotations.keys() <= pod.meta.annotations.keys()
        and added.node_selector.items() <= pod.spec.node_selector.items()
        and added.replaced_selector.items().isdisjoint(pod.spec.node_selector.items())
        and all(toleration in pod.spec.tolerations for toleration in added.tolerations)
        and list_common(pod.spec.terms, added.excluded) == added.excluded
        and not (added.replaced_terms and added.replaced_terms == pod.spec.terms)
    )


def find_member(facts: GroupFacts, name: str) -> Meta | None:
    """Return a live pod, other than the one named, that is in a group."""
    return next((each for each in facts.pods if each.name != name and read_size(each)), None)


def read_size(pod: Meta) -> int:
    """Return the size of the pod's group, or 0. A pod with no queue has none: joining it would escape."""
    is_member = keys.GROUP_LABEL in pod.labels and pod.labels.get(keys.QUEUE_LABEL)
    return read_count(pod.annotations.get(keys.GROUP_COUNT_ANNOTATION)) if is_member else 0
