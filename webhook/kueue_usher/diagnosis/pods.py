"""Which Workload each pod belongs to, and what pods say of a run that has none or does not start."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from kueue_usher import keys
from kueue_usher.api.meta import Owner
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.cause import Cause, State, pass_on
from kueue_usher.text import quote

_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_COUNT = re.compile(r"\b\d+ (?:node\(s\) )?")


def read_group(pod: Pod) -> str:
    meta = pod.metadata
    return meta.annotations.get(keys.GROUP_LABEL) or meta.labels.get(keys.GROUP_LABEL, "")


def find_priority_cause(view: View, labels: Mapping[str, str]) -> Cause | None:
    """Kueue makes no Workload for a priority that does not exist, and says so only in its log."""
    priority = labels.get(keys.PRIORITY_LABEL)
    if not priority or priority in view.priority_classes or "WorkloadPriorityClass" in view.unknown:
        return None
    text = f"Its priority {quote(priority)} does not exist. Use another, or ask an admin for it."
    return Cause(State.WAITING, "PriorityMissing", text, is_hopeless=True)


def find_group_cause(pods: Sequence[Pod]) -> Cause | None:
    """Say why the pods of one group get no Workload, if they themselves show it."""
    present = [
        each for each in pods if each.status.phase != "Failed" and not each.metadata.deletion_timestamp
    ]
    if not present:
        return None
    group = quote(read_group(present[0]))
    sizes = {each.metadata.annotations.get(keys.GROUP_COUNT_ANNOTATION, "") for each in present}
    queues = {each.metadata.labels.get(keys.QUEUE_LABEL, "") for each in present}
    if len(sizes) > 1 or len(queues) > 1:
        what = "its size" if len(sizes) > 1 else "its queue"
        text = f"The pods of group {group} disagree on {what}. Delete them, and submit them again alike."
        return Cause(State.WAITING, "GroupMismatch", text, is_hopeless=True)
    size = sizes.pop()
    if not re.fullmatch("[0-9]{1,10}", size) or len(present) >= int(size):
        return None
    text = (
        f"Group {group} has {len(present)} of its {size} pods, and joins the queue only when all exist. "
        "Create the others, or delete these and submit the run again."
    )
    return Cause(State.WAITING, "GroupIncomplete", text)


def find_pods_cause(pods: Sequence[Pod], expected: int) -> Cause:
    """Say whether the pods of a run that needs nothing more of Kueue are running."""
    live = [each for each in pods if not each.has_ended and not each.metadata.deletion_timestamp]
    pending = [each for each in live if each.status.phase != "Running"]
    if reports := [report.message for each in pending if (report := each.unschedulable)]:
        text = f"No node can take {'its pods' if len(reports) == len(live) else 'some of its pods'}"
        return Cause(State.ADMITTED, "Unschedulable", f"{text}: {_sum_up(reports)}.")
    if faults := {reason for each in live for reason in each.waiting_reasons} - {*_ORDINARY_WAITS}:
        # The kubelet goes back and forth between these two.
        named = sorted({each.replace("ErrImagePull", "ImagePullBackOff") for each in faults})
        text = f"Its containers cannot start: {pass_on(', '.join(named))}. See the pods' Events and logs."
        return Cause(State.ADMITTED, "PodsFailing", text)
    if gates := {it.get("name", "") for each in pending for it in each.spec.scheduling_gates}:
        text = f"Its pods wait for the scheduling gate {pass_on(', '.join(sorted(gates)))} to be removed."
        return Cause(State.ADMITTED, "PodsStarting", text)
    if pending:
        return Cause(State.ADMITTED, "PodsStarting", "Its pods are being scheduled and started.")
    if len(live) + sum(each.status.phase == "Succeeded" for each in pods) < expected:
        text = (
            f"{'Some' if live else 'All'} of its pods are missing. Its Events say if they cannot be created."
        )
        return Cause(State.ADMITTED, "PodsMissing", text)
    return Cause(State.RUNNING, "Running", "Its pods are running.")


def _sum_up(reports: Sequence[str]) -> str:
    """Keep the scheduler's reasons without its counts of nodes, which change as other pods come and go."""
    reasons = set()
    for report in reports:
        listed = re.split(r"\. (?:no new claims|preemption:)", report)[0].split("are available: ")[-1]
        reasons |= {_COUNT.sub("", each, 1).rstrip(". ") for each in re.split(r", (?=\d+ )", listed)}
    return pass_on("; ".join(sorted(reasons)))


def match_pods(
    workloads: Iterable[Workload],
    pods: Iterable[Pod],
    list_owners: Callable[[Pod], Iterable[Owner]] = lambda pod: pod.metadata.owner_references,
) -> tuple[dict[str, list[Pod]], list[Pod]]:
    """Return the pods of each Workload, by its key, and the pods that have none."""
    # Of the Workloads that one object has had, the last is that which has not finished, or else the newest.
    by_age = sorted(workloads, key=lambda it: (not _has_finished(it), it.metadata.creation_timestamp or ""))
    by_key = {each.key: each for each in by_age}
    by_owner = {owner.uid: each for each in by_age for owner in each.metadata.owner_references}
    members, strays = defaultdict(list), []
    for pod in pods:
        meta, group = pod.metadata, read_group(pod)
        marks = meta.labels | meta.annotations
        names = (marks.get(keys.WORKLOAD_ANNOTATION), marks.get(keys.PREBUILT_LABEL), group)
        # A group that is not complete yet does not belong to the Workload of its siblings.
        owners = () if group and keys.KUEUE_MANAGED_LABEL in meta.labels else list_owners(pod)
        uids = (meta.uid, *(each.uid for each in owners))
        named = (by_key.get(f"{meta.namespace}/{each}") for each in names if each)
        if workload := min(filter(None, (*named, *map(by_owner.get, uids))), key=_has_finished, default=None):
            members[workload.key].append(pod)
        else:
            strays.append(pod)
    return members, strays


def _has_finished(workload: Workload) -> bool:
    return bool(workload.find_condition("Finished"))
