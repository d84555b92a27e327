"""Pod groups. Kueue deletes the pods beyond a group's count and waits for ever for those short of it."""

import zlib
from datetime import datetime

import msgspec

from kueue_usher import keys
from kueue_usher.decision.edit import Edit, PodEdit, read_record
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.resolve import Resolved
from kueue_usher.objects.kueue import Workload
from kueue_usher.objects.meta import Meta
from kueue_usher.policy.scalars import parse_count
from kueue_usher.policy.settings import Choice, Level
from kueue_usher.text import quote
from kueue_usher.workloads.groups import GroupFacts, GroupKey, find_place, name_group

# A launch makes its pods within a second of its Services. Older ones may be left from another launch.
MAX_SERVICE_AGE = 300
SHARED_LABELS = {
    "queue": keys.QUEUE_LABEL,
    "priority": keys.PRIORITY_LABEL,
    "max_run_time": keys.MAX_TIME_LABEL,
}
NEW_NAME = "use a new group name for each run"
RELAUNCH = "launch again, after sky down if it fails the same way"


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
    if not key or not facts or not (first := _find_member(facts, name)):
        return []
    group, size, asked = first.labels[keys.GROUP_LABEL], _count(first), decision.read("group_size")
    members = [first]
    members += [
        each
        for each in facts.pods
        if each.labels.get(keys.GROUP_LABEL) == group and each is not first and each.name != name
    ]
    # Pods arrive together, so counting could give one free place to two of them. SkyPilot's names cannot.
    place = find_place(key.launch, name) if key.launch else None
    if isinstance(asked, int) and (asked > size or (asked < size and place is None)):
        text = f"{_describe(key)} is running with a size of {size}, but this pod says {asked}"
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
            f"{_describe(key)} seems to have shrunk, but its group keeps quota for {size} pods, and Kueue's "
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


def form_group(case: Case, decision: Decision, edit: Edit) -> int:
    """Make this pod the first of its group, if it has one. Return how many pods it stands for."""
    key, facts = case.group_key, case.group
    if key and facts is None:
        if "Service" in case.view.unknown:
            decision.unchecked.append(f"the size of {_describe(key)}: no Services were given")
        else:
            text = f"cannot look up {_describe(key)} now, and its size must not be guessed; try again"
            decision.report("Unavailable", text, Severity.REFUSAL)
        return 1
    name, size = decision.settings.get("group"), decision.settings.get("group_size")
    if key and facts and not name and not size and not key.name:
        count = _measure_launch(case, decision, key, facts)
        name = Choice(name_group(key, facts.services), "SkyPilot's Services", Level.BUILT_IN)
        size = name._replace(value=count)
        if count < 2:
            return 1
    if not name or not size:
        if given := name or size:
            lacking = f"{keys.PREFIX}group-size" if name else f"{keys.PREFIX}group"
            decision.report(
                "GroupSizeUnknown",
                f"a pod group needs a name and a size; add {lacking} beside the {given.source}",
            )
        return 1
    if key and facts and not _is_open(case, decision, key, facts):
        return 1

    if key and not key.launch:
        _warn_of_own_settings(decision, key)
    decision.settings |= {"group": name, "group_size": size}
    annotations = case.workload.meta.annotations
    if name.level is not Level.KUEUE and keys.GROUP_LABEL not in case.workload.meta.labels:
        edit.labels[keys.GROUP_LABEL] = name.value
        edit.sources["group"] = name.source
        # Otherwise deleting the pods leaves the Workload, and its quota, waiting for replacements.
        if keys.RETRIABLE_ANNOTATION not in annotations:
            edit.annotations[keys.RETRIABLE_ANNOTATION] = "false"
    if keys.GROUP_COUNT_ANNOTATION not in annotations:
        edit.annotations[keys.GROUP_COUNT_ANNOTATION] = str(size.value)
    return int(size.value) if key and key.launch else 1


def _warn_of_own_settings(decision: Decision, key: GroupKey) -> None:
    """Pods that are created together cannot see each other, so each takes its own accelerator's settings."""
    for field in SHARED_LABELS:
        if (choice := decision.settings.get(field)) and choice.level is Level.ACCELERATOR:
            name = field.replace("_", "-")
            text = (
                f"{_describe(key)} takes its {name} from {choice.describe_source()}, and would never "
                "start if a pod without that accelerator took another; "
                f"if it has such a pod, set {keys.PREFIX}{name} on every pod"
            )
            decision.report("GroupMismatch", text, Severity.WARNING)
            return


def _measure_launch(case: Case, decision: Decision, key: GroupKey, facts: GroupFacts) -> int:
    """Return the size of the group that this pod founds, or 1 to queue it alone."""
    services, name = facts.services, case.workload.meta.name
    size, place = len(services), find_place(key.launch, name) or 0
    if member := _find_member(facts, name):
        return _queue_alone(decision, key, f"was queued as a group of {_count(member)}")
    others = [each for each in facts.pods if each.name != name]
    if any((find_place(key.launch, each.name) or 0) < max(size, 1) for each in others):
        return _queue_alone(decision, key, "has live pods that are not in a group")
    if not services or max(services) >= size:
        lacking = next(i for i in range(size + 1) if i not in services)
        cause = f"its Service {key.launch}-{f'worker{lacking}' if lacking else 'head'} does not exist"
    elif (
        not others
        and case.now - max(_read_creation(each, case.now) for each in services.values()) > MAX_SERVICE_AGE
    ):
        cause = "its Services are over five minutes old and may be left from an earlier launch"
    else:
        return size if place < size else _queue_alone(decision, key, f"has Services for {size} nodes")
    decision.report("GroupSizeUnknown", f"cannot tell the size of {_describe(key)}: {cause}; {RELAUNCH}")
    return 1


def _is_open(case: Case, decision: Decision, key: GroupKey, facts: GroupFacts) -> bool:
    """Report a group that can take no more pods."""
    meta, fix = case.workload.meta, RELAUNCH if key.launch else NEW_NAME
    if member := _find_member(facts, meta.name):
        if stopping := next((each for each in facts.lingering if each.deletion_timestamp), None):
            fix = f"wait until {stopping.name} has stopped, or {fix}"
        text = f"{_describe(key)} already has its {_count(member)} pods, so Kueue would delete this one"
        decision.report("GroupFull", f"{text}; {fix}")
        return False
    if facts.workload and _has_ended(meta, facts.workload):
        text = f"the Workload of {_describe(key)} has ended, and Kueue would never start a new pod of it"
        decision.report("GroupEnded", f"{text}; {fix}")
        return False
    if key.name and (stray := next((each for each in facts.pods if each.name != meta.name), None)):
        text = f"{stray.name} of {_describe(key)} has no queue, so Kueue may never start the others"
        decision.report("GroupMismatch", f"{text}; queue all of its pods, or none", Severity.WARNING)
    return True


def _has_ended(pod: Meta, workload: Workload) -> bool:
    """For a group with no live member. Only one that the user left retriable outlives its pods."""
    default = "true" if keys.GROUP_LABEL in pod.labels else "false"
    return pod.annotations.get(keys.RETRIABLE_ANNOTATION, default) == "false" or any(
        each.type == "Finished" and each.status == "True" for each in workload.status.conditions
    )


def _queue_alone(decision: Decision, key: GroupKey, cause: str) -> int:
    text = (
        f"{_describe(key)} {cause}, so its further pods are queued one by one; relaunch it to make one group"
    )
    decision.report("QueuedAlone", text, Severity.WARNING)
    return 1


def _find_member(facts: GroupFacts, name: str) -> Meta | None:
    """Return a live pod, other than the one named, that is in a group."""
    return next((each for each in facts.pods if each.name != name and _count(each)), None)


def _count(pod: Meta) -> int:
    """Return the size of the pod's group, or 0. A pod with no queue has none: joining it would escape."""
    if keys.GROUP_LABEL not in pod.labels or not pod.labels.get(keys.QUEUE_LABEL):
        return 0
    try:
        return parse_count(pod.annotations[keys.GROUP_COUNT_ANNOTATION])
    except (KeyError, ValueError):
        return 0


def _read_creation(service: Meta, default: float) -> float:
    try:
        return datetime.fromisoformat(service.creation_timestamp or "").timestamp()
    except ValueError:
        return default


def _describe(key: GroupKey) -> str:
    return f"SkyPilot cluster {quote(key.launch)}" if key.launch else f"group {quote(key.name)}"
