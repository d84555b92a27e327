"""Founding a pod group. Kueue deletes the pods beyond its count, and waits for ever for any short of it."""

from datetime import datetime

from kueue_usher import keys
from kueue_usher.decision.edit import Edit
from kueue_usher.decision.model import Case, Decision, Severity
from kueue_usher.decision.siblings import NEW_NAME, SHARED_LABELS, find_member, read_size
from kueue_usher.objects.kueue import Workload
from kueue_usher.objects.meta import Meta
from kueue_usher.policy.settings import Choice, Level
from kueue_usher.workloads.groups import GroupFacts, GroupKey, find_place, name_group

# A launch makes its pods within a second of its Services. Older ones may be left from another launch.
MAX_SERVICE_AGE = 300
RELAUNCH = "launch again, after sky down if it fails the same way"


def form_group(case: Case, decision: Decision, edit: Edit) -> int:
    """Make this pod the first of its group, if it has one. Return how many pods it stands for."""
    key, facts = case.group_key, case.group
    if key and facts is None:
        if "Service" in case.view.unknown:
            decision.unchecked.append(f"the size of {key.title}: no Services were given")
        else:
            text = f"cannot look up {key.title} now, and its size must not be guessed; try again"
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
                f"{key.title} takes its {name} from {choice.describe_source()}, and would never "
                "start if a pod without that accelerator took another; "
                f"if it has such a pod, set {keys.PREFIX}{name} on every pod"
            )
            decision.report("GroupMismatch", text, Severity.WARNING)
            return


def _measure_launch(case: Case, decision: Decision, key: GroupKey, facts: GroupFacts) -> int:
    """Return the size of the group that this pod founds, or 1 to queue it alone."""
    services, name = facts.services, case.workload.meta.name
    size, place = len(services), find_place(key.launch, name) or 0
    if member := find_member(facts, name):
        return _queue_alone(decision, key, f"was queued as a group of {read_size(member)}")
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
    decision.report("GroupSizeUnknown", f"cannot tell the size of {key.title}: {cause}; {RELAUNCH}")
    return 1


def _is_open(case: Case, decision: Decision, key: GroupKey, facts: GroupFacts) -> bool:
    """Report a group that can take no more pods."""
    meta, fix = case.workload.meta, RELAUNCH if key.launch else NEW_NAME
    if member := find_member(facts, meta.name):
        if stopping := next((each for each in facts.lingering if each.deletion_timestamp), None):
            fix = f"wait until {stopping.name} has stopped, or {fix}"
        text = f"{key.title} already has its {read_size(member)} pods, so Kueue would delete this one"
        decision.report("GroupFull", f"{text}; {fix}")
        return False
    if facts.workload and _has_ended(meta, facts.workload):
        text = f"the Workload of {key.title} has ended, and Kueue would never start a new pod of it"
        decision.report("GroupEnded", f"{text}; {fix}")
        return False
    if key.name and (stray := next((each for each in facts.pods if each.name != meta.name), None)):
        text = f"{stray.name} of {key.title} has no queue, so Kueue may never start the others"
        decision.report("GroupMismatch", f"{text}; queue all of its pods, or none", Severity.WARNING)
    return True


def _has_ended(pod: Meta, workload: Workload) -> bool:
    """For a group with no live member. Only one that the user left retriable outlives its pods."""
    default = "true" if keys.GROUP_LABEL in pod.labels else "false"
    return pod.annotations.get(keys.RETRIABLE_ANNOTATION, default) == "false" or any(
        each.type == "Finished" and each.status == "True" for each in workload.status.conditions
    )


def _queue_alone(decision: Decision, key: GroupKey, cause: str) -> int:
    text = f"{key.title} {cause}, so its further pods are queued one by one; relaunch it to make one group"
    decision.report("QueuedAlone", text, Severity.WARNING)
    return 1


def _read_creation(service: Meta, default: float) -> float:
    try:
        return datetime.fromisoformat(service.creation_timestamp or "").timestamp()
    except ValueError:
        return default
