"""Founding a pod group. Kueue deletes the pods beyond its count, and waits for ever for any short of it."""

from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.api.workloads import Workload
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import Edit
from kueue_usher.decision.podgroups.siblings import (
    COPIED_LABELS,
    NEW_NAME,
    SHARED_LABELS,
    check_overruled,
    find_member,
    read_size,
)
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, leave_unchecked, report, warn
from kueue_usher.decision.settings.resolve import Resolved
from kueue_usher.decision.settings.skipping import is_enabled
from kueue_usher.jobs.groups import Founding, GroupFacts, GroupKey, find_place, measure_age, name_group
from kueue_usher.policy.scalars import format_duration
from kueue_usher.policy.settings import Choice, Choices, Level

# A launch makes its pods within a second of its Services. Older ones may be left from another launch.
MAX_SERVICE_AGE = 300
_UPGRADE = "use SkyPilot 0.14 or later"
_RELAUNCH = "launch again, after sky down if it fails the same way"


class Group(NamedTuple):
    """The group of which a pod is the first. With no name and size, the workload is queued alone."""

    name: Choice[str] | None = None
    size: Choice[int] | None = None
    copies: int = 1  # How many pods this one stands for.
    report: Report = CLEAN
    terms: dict[str, Choice[int] | None] = {}  # Settings that its Workload has fixed already.


_ALONE = Group()


def form_group(case: Case, resolved: Resolved) -> Group:
    key, facts, choices = case.group_key, case.group, resolved.choices
    if not case.workload.is_pod:
        if "group" not in resolved.own.ours.layer:
            return _ALONE
        kind = case.workload.kind.name
        text = f"{keys.PREFIX}group is ignored: it is for plain pods, and a {kind} is one Workload"
        return Group(report=warn("KeyIgnored", text))
    if not key:
        return _check_old_launch(case) or _take_own(choices)
    if facts is None:
        if "Service" in case.view.unknown:
            return Group(report=leave_unchecked(f"the size of {key.title}: no Services were given"))
        text = f"cannot look up {key.title} now, and its size must not be guessed; try again"
        return Group(report=report("Unavailable", text, Severity.FAILURE))

    is_own = choices.group or choices.group_size or key.name
    group = _take_own(choices) if is_own else _measure_launch(case, key, facts)
    if size := group.size:
        found = _check_open(case, key, facts)
        if found.reaches(Severity.PROBLEM):
            group = Group(report=found)
        else:
            found += CLEAN if key.launch else _warn_of_own_settings(choices, key)
            group = Group(group.name, size, size.value if key.launch else 1, found)
            group = _resume(key, resolved, group, facts.orphan) if facts.orphan else group
    # These conclusions are too grave to draw from facts that were shared with another pod.
    return group._replace(report=group.report + doubt(key)) if group.report.problems else group


def check_lookup(case: Case, choices: Choices) -> Report:
    """Ask for the facts about a pod's group, without which even a pod that is not enabled may strand it."""
    if not case.group_key or case.group is not None:
        return CLEAN
    if is_enabled(case, choices) or "Service" in case.view.unknown:
        return doubt(case.group_key)
    text = f"cannot look up {case.group_key.title} now, so if it is queued, this pod does not join it"
    return doubt(case.group_key) + warn("Unavailable", f"{text}; in that case delete it, and try again")


def describe_founding(case: Case, edit: Edit | None) -> Founding | None:
    """Say what a pod is stored with, if it sees no sibling: one may be on its way to being stored."""
    key, facts, meta = case.group_key, case.group, case.workload.meta
    if not key or not facts or not (name := name_group(key, facts.services)):
        return None
    size = len(facts.services)
    is_alone = not key.name and (size < 2 or (find_place(key.launch, meta.name) or 0) >= size)
    if is_alone or find_member(facts, meta.name) or (not key.name and _has_ungrouped(key, facts, meta.name)):
        return None
    labels = meta.labels | edit.labels if edit else meta.labels
    if facts.orphan and keys.GROUP_LABEL not in labels:  # The group was founded long ago, and has ended.
        return None
    annotations = meta.annotations | edit.annotations if edit else meta.annotations
    terms = [labels.get(each, "") for each in COPIED_LABELS.values()]
    terms.append(annotations.get(keys.GROUP_COUNT_ANNOTATION, ""))
    # A name that a user chose may come again, as when a run is tried in an audit and then for real.
    is_binding = not key.name or (keys.GROUP_LABEL in labels and keys.QUEUE_LABEL in labels)
    return Founding(key.namespace, name, " ".join(terms), is_binding, case.workload.name if key.name else "")


def _resume(key: GroupKey, resolved: Resolved, group: Group, workload: Workload) -> Group:
    """Kueue deletes a group for which a replacement comes with another time limit than the Workload's."""
    choices, seconds = resolved.choices, workload.spec.maximum_execution_time_seconds
    own, cap = choices.max_run_time, choices.allowed_run_time
    if seconds == (own and own.value):
        return group
    # We may not change Kueue's label, and a Workload of this name is no way around the cap.
    is_labelled = own and own.source == f"label {keys.MAX_TIME_LABEL}"
    if is_labelled or (cap and not 0 < (seconds or 0) <= cap.value):
        has = f"a time limit of {format_duration(seconds)}" if seconds else "no time limit"
        text = f"the Workload of {key.title} has {has}, so Kueue would delete the group for this pod's"
        return Group(report=report("GroupMismatch", f"{text}; make them equal, or {NEW_NAME}"))
    limit = Choice(seconds, "group's Workload", Level.KUEUE) if seconds else None
    found = check_overruled(key, resolved.own.ours.layer, replace(choices, max_run_time=limit))
    return group._replace(report=group.report + found, terms={"max_run_time": limit})


def _check_old_launch(case: Case) -> Group | None:
    meta = case.workload.meta
    if keys.SKYPILOT_OLD_CLUSTER_LABEL not in meta.labels or keys.SKYPILOT_CLUSTER_LABEL in meta.labels:
        return None
    if keys.GROUP_LABEL in meta.labels | meta.annotations:
        return None
    text = f"this SkyPilot is too old to make a group, so its pods are queued one by one; {_UPGRADE}"
    return Group(report=warn("QueuedAlone", text))


def _take_own(choices: Choices) -> Group:
    name, size = choices.group, choices.group_size
    if name and size:
        return Group(name, size)
    if not (given := name or size):
        return _ALONE
    lacking = f"{keys.PREFIX}group-size" if name else f"{keys.PREFIX}group"
    text = f"a pod group needs a name and a size; add {lacking} beside the {given.source}"
    return Group(report=report("GroupSizeUnknown", text))


def _warn_of_own_settings(choices: Choices, key: GroupKey) -> Report:
    for field in SHARED_LABELS:
        if (choice := choices.find(field)) and choice.level is Level.ACCELERATOR:
            name = field.replace("_", "-")
            text = (
                f"{key.title} takes its {name} from {choice.describe_source()} only because this pod "
                f"came first; if it has a pod without that accelerator, set {keys.PREFIX}{name} on every pod"
            )
            return warn("GroupMismatch", text)
    return CLEAN


def _measure_launch(case: Case, key: GroupKey, facts: GroupFacts) -> Group:
    services, name = facts.services, case.workload.meta.name
    size = len(services)
    if member := find_member(facts, name):
        return _queue_alone(key, f"was queued as a group of {read_size(member)}")
    if _has_ungrouped(key, facts, name):
        return _queue_alone(key, "has live pods that are not in a group")
    if not services:
        cause = (
            f"its Service {key.launch}-head does not exist, or lacks the label {keys.SKYPILOT_CLUSTER_LABEL} "
            f"as an old SkyPilot's does; {_UPGRADE}"
        )
    elif max(services) >= size:
        lacking = next(i for i in range(size + 1) if i not in services)
        cause = f"its Service {key.launch}-{f'worker{lacking}' if lacking else 'head'} does not exist"
    elif all(each.name == name for each in facts.pods) and measure_age(services, case.now) > MAX_SERVICE_AGE:
        cause = "its Services are over five minutes old and may be left from an earlier launch"
    elif (find_place(key.launch, name) or 0) >= size:
        return _queue_alone(key, f"has Services for {size} nodes")
    elif size == 1:
        return _ALONE
    else:
        source = "SkyPilot's Services"
        named = Choice(name_group(key, services), source, Level.BUILT_IN)
        return Group(named, Choice(size, source, Level.BUILT_IN))
    text = f"cannot tell the size of {key.title}: {cause}; {_RELAUNCH}"
    return Group(report=report("GroupSizeUnknown", text))


def _has_ungrouped(key: GroupKey, facts: GroupFacts, name: str) -> bool:
    """For a launch with no member: whether another live pod holds one of its places."""
    size = max(len(facts.services), 1)
    return any((find_place(key.launch, each.name) or 0) < size for each in facts.pods if each.name != name)


def _check_open(case: Case, key: GroupKey, facts: GroupFacts) -> Report:
    """Report a group that can take no more pods."""
    meta, fix = case.workload.meta, _RELAUNCH if key.launch else NEW_NAME
    if member := find_member(facts, meta.name):
        if stopping := next((each for each in facts.lingering if each.deletion_timestamp), None):
            fix = f"wait until {stopping.name} has stopped, or {fix}"
        text = f"{key.title} already has its {read_size(member)} pods, so Kueue would delete this one"
        return report("GroupFull", f"{text}; {fix}")
    if facts.orphan and _has_ended(meta, facts.orphan):
        text = f"the Workload of {key.title} has ended, and Kueue would never start a new pod of it"
        return report("GroupEnded", f"{text}; {fix}")
    if key.name and (stray := next((each for each in facts.pods if each.name != meta.name), None)):
        text = f"{stray.name} of {key.title} has no queue, so Kueue may never start the others"
        return warn("GroupMismatch", f"{text}; queue all of its pods, or none")
    return CLEAN


def _has_ended(pod: Meta, workload: Workload) -> bool:
    """For a group with no live member. Only one that the user left retriable outlives its pods."""
    is_finished = workload.find_condition("Finished") is not None
    default = "true" if keys.GROUP_LABEL in pod.labels else "false"
    return pod.annotations.get(keys.RETRIABLE_ANNOTATION, default) == "false" or is_finished


def _queue_alone(key: GroupKey, cause: str) -> Group:
    text = f"{key.title} {cause}, so its further pods are queued one by one; relaunch it to make one group"
    return Group(report=warn("QueuedAlone", text))
