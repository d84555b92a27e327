"""Joining a pod group that has live members: a later pod copies what they were given."""

import zlib

import msgspec

from kueue_usher import keys
from kueue_usher.decision.edit import Edit, PodEdit, read_record
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.resolve import Resolved
from kueue_usher.objects.meta import Meta
from kueue_usher.policy.scalars import parse_count
from kueue_usher.policy.settings import Choice, Level
from kueue_usher.text import quote
from kueue_usher.workloads.groups import GroupFacts, find_place

SHARED_LABELS = {
    "queue": keys.QUEUE_LABEL,
    "priority": keys.PRIORITY_LABEL,
    "max_run_time": keys.MAX_TIME_LABEL,
}
NEW_NAME = "use a new group name for each run"


def compute_role(case: Case, resolved: Resolved) -> str:
    """Digest what decides a pod's placement, as its user wrote it."""
    if record := read_record(case.workload.meta):
        return record.role
    own = resolved.own.ours.layer
    asked = [own[field].value for field in ("accelerator", "topology") if field in own]
    (pod,) = case.workload.pod_sets
    # A launch's pods are checked as one. In a user's group, each new size has yet to be.
    requests = sorted(pod.requests) if case.group_key and case.group_key.launch else pod.requests
    facts = (asked, requests, pod.spec.node_selector, pod.spec.terms)
    return f"{zlib.crc32(msgspec.json.encode(facts, order='sorted')):08x}"


def find_siblings(case: Case, decision: Decision) -> list[Meta]:
    """Return the live members of the group that this pod joins, if it has a free place for it."""
    key, facts, name = case.group_key, case.group, case.workload.meta.name
    if not key or not facts or not (first := find_member(facts, name)):
        return []
    group, size, asked = first.labels[keys.GROUP_LABEL], read_size(first), decision.read("group_size")
    members = [first]
    members += [
        each
        for each in facts.pods
        if each.labels.get(keys.GROUP_LABEL) == group and each is not first and each.name != name
    ]
    # Pods arrive together, so counting could give one free place to two of them. SkyPilot's names cannot.
    place = find_place(key.launch, name) if key.launch else None
    if isinstance(asked, int) and (asked > size or (asked < size and place is None)):
        text = f"{key.title} is running with a size of {size}, but this pod says {asked}"
        fix = "to resize it, run sky down and launch again" if key.launch else NEW_NAME
        decision.report("GroupMismatch", f"{text}; {fix}", Severity.REFUSAL)
        return members
    if place is None:
        return members if len(members) + len(facts.lingering) < size else []
    if place >= size:
        return []
    # Resizing down deletes the workers' Services, and does not make them again.
    if asked != size and (asked or 0 < len(facts.services) < size):
        text = (
            f"{key.title} seems to have shrunk, but its group keeps quota for {size} pods, and Kueue's "
            "waitForPodsReady evicts a group that lacks some; run sky down and launch it at its new size"
        )
        decision.report("GroupMismatch", text, Severity.WARNING)
    return members


def copy_siblings(case: Case, decision: Decision, edit: Edit, siblings: list[Meta]) -> None:
    """Give a pod what its siblings have, whatever the policy says by now: Kueue needs them alike."""
    first, meta = siblings[0], case.workload.meta
    source = f"sibling {first.name}"
    layer = {}
    for field, key in (SHARED_LABELS | {"group": keys.GROUP_LABEL}).items():
        theirs, own = first.labels.get(key), meta.labels.get(key)
        decision.settings.pop(field, None)
        if own is not None and own != theirs:
            text = (
                f"the label {key} is {quote(own)} on this pod but {quote(theirs) if theirs else 'absent'} "
                f"on {first.name} of the same group; make them equal, or use a new group name"
            )
            decision.report("GroupMismatch", text, Severity.REFUSAL)
        elif theirs:
            layer[field] = Choice(theirs, source, Level.KUEUE)
            if own is None:
                edit.labels[key] = theirs
                edit.sources[field.replace("_", "-")] = source
    decision.settings |= layer
    decision.layers.insert(0, layer)
    for key in (keys.GROUP_COUNT_ANNOTATION, keys.RETRIABLE_ANNOTATION):
        if key in first.annotations and key not in meta.annotations:
            edit.annotations[key] = first.annotations[key]


def find_placement(siblings: list[Meta], role: str) -> dict[str, PodEdit] | None:
    """Return what was added to the spec of a sibling of this role, or None if the role is new."""
    for sibling in siblings:
        record = read_record(sibling)
        if record is None:
            return {}
        if record.role == role:
            return record.pods
    return None


def is_placed(case: Case, placement: dict[str, PodEdit]) -> bool:
    """Whether a pod has all this already, as one does that comes for a second time."""
    return all(
        added.annotations.keys() <= each.meta.annotations.keys()
        and added.node_selector.items() <= each.spec.node_selector.items()
        and added.replaced_selector.items().isdisjoint(each.spec.node_selector.items())
        and all(toleration in each.spec.tolerations for toleration in added.tolerations)
        and not (added.replaced_terms and added.replaced_terms == each.spec.terms)
        for each in case.workload.pod_sets
        if (added := placement.get(each.name))
    )


def find_member(facts: GroupFacts, name: str) -> Meta | None:
    """Return a live pod, other than the one named, that is in a group."""
    return next((each for each in facts.pods if each.name != name and read_size(each)), None)


def read_size(pod: Meta) -> int:
    """Return the size of the pod's group, or 0. A pod with no queue has none: joining it would escape."""
    if keys.GROUP_LABEL not in pod.labels or not pod.labels.get(keys.QUEUE_LABEL):
        return 0
    try:
        return parse_count(pod.annotations[keys.GROUP_COUNT_ANNOTATION])
    except (KeyError, ValueError):
        return 0
