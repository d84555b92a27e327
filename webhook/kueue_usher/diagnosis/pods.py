"""Which Workload each pod belongs to, and what pods say of a run that has none or does not start."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Owner
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.cause import Cause, State, end_sentence, pass_on
from kueue_usher.diagnosis.failures import find_failure, find_kueues_refusal, find_refusal
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.scheduler.usage import read_requests
from kueue_usher.text import quote

RUNNING = "Its pods are running."
UNEXPLAINED = "and nothing says why"
CANCELLED = Cause(State.FINISHED, "Cancelled", "It was scaled to no pods, as Metaflow does to cancel a step.")
_REQUESTING = attrgetter("spec.containers", "spec.init_containers", "spec.resources", "spec.overhead")
_NAMING = (keys.WORKLOAD_ANNOTATION, keys.SLICE_ANNOTATION, keys.PREBUILT_LABEL)  # On a pod, its Workload.
_OWN_THEIR_PODS = ("Job", "Pod", "Workload")


def read_group(pod: Pod) -> str:
    meta = pod.metadata
    return meta.annotations.get(keys.GROUP_LABEL) or meta.labels.get(keys.GROUP_LABEL, "")


def group_by_requests(pods: Iterable[Pod]) -> Iterator[tuple[dict[str, int], list[Pod]]]:
    """The pods of a run are alike and come together, so what they request is added up once."""
    for _, same in groupby(pods, _REQUESTING):
        alike = [*same]
        yield dict(read_requests(alike[0].spec)), alike


def explain_no_workload(
    view: View, labels: Mapping[str, str], pods: Sequence[Pod], events: Iterable[Event]
) -> Cause:
    """For a run that Kueue holds back, and has put in no queue."""
    if cause := _find_priority_cause(view, labels) or find_group_cause([*filter(read_group, pods)]):
        return cause
    text = "Kueue has made no Workload for it"
    if said := find_kueues_refusal(events):
        return Cause(State.WAITING, "NoWorkload", f"{text}: {said}.")
    text += ", and has not said why. If that lasts, ask an admin whether Kueue is running."
    return Cause(State.WAITING, "NoWorkload", text)


def _find_priority_cause(view: View, labels: Mapping[str, str]) -> Cause | None:
    """Kueue makes no Workload for a priority that does not exist, and says so only in its log."""
    priority = labels.get(keys.PRIORITY_LABEL)
    if not priority or priority in view.priority_classes or "WorkloadPriorityClass" in view.unknown:
        return None
    text = f"Its priority {quote(priority)} does not exist. Use another, or ask an admin for it."
    return Cause(State.WAITING, "PriorityMissing", text, is_hopeless=True)


def find_group_cause(pods: Sequence[Pod]) -> Cause | None:
    """Say why the pods of one group get no Workload, if they themselves show it."""
    present = [each for each in pods if each.status.phase != "Failed" and not each.is_stopping]
    if not present:
        return None
    group, meta = quote(read_group(present[0])), present[0].metadata
    if awaited := (meta.labels | meta.annotations).get(keys.PREBUILT_LABEL):
        text = f"Its pods wait for the Workload {quote(awaited)}, which does not exist."
        if keys.LWS_NAME_LABEL in meta.labels:
            text += " Kueue may make none for the extra replica of a rollout: then set maxSurge to 0."
        return Cause(State.WAITING, "NoWorkload", text)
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


def find_pods_cause(
    pods: Sequence[Pod],
    events: Sequence[Event],
    explain_pending: Callable[[Pod], str],
    expected: int = 0,
    *,
    is_group: bool = False,
) -> Cause:
    """Say whether the pods of a run that needs nothing more of Kueue are running.

    `expected` have yet to succeed. Nothing replaces the pods of a plain group.
    """
    pods = sorted(pods, key=lambda each: each.metadata.name)
    live = [each for each in pods if not each.has_ended and not each.is_stopping]
    dead = [each for each in pods if each.status.phase == "Failed" or each.is_stopping]
    pending, is_short = [each for each in live if each.status.phase != "Running"], len(live) < expected
    if lost := [each for each in (pods if is_short else live) if each.is_lost]:
        text = f"The node of pod {lost[0].metadata.name} has stopped answering. If it does not come back, "
        return _report("NodeLost", f"{text}delete the pod with --force.")
    if unplaced := [each for each in pending if each.unschedulable]:
        whose = "its pods" if len(unplaced) == len(live) else "some of its pods"
        return _report("Unschedulable", f"No node can take {whose}{explain_pending(unplaced[0])}")
    if failure := find_failure(live, events):
        return _report("PodsFailing", end_sentence(failure))
    if is_short and (refusal := find_refusal(pods, events)):
        whose = "Some of its" if live else "Its"
        return _report("PodsMissing", f"{whose} pods cannot be created: {refusal}.")
    if is_short and not live and pods and all(each.is_stopping for each in pods):
        return Cause(State.ADMITTED, "PodsMissing", "Its pods are stopping.")
    fix = " Nothing replaces the pods of a group, and it keeps its quota: replace them, or delete the rest."
    if is_short and (failure := find_failure(dead, events)):
        return _report("PodsFailing", end_sentence(failure) + fix * is_group, is_broken=is_group)
    if pending:
        return Cause(State.ADMITTED, "PodsStarting", _describe_start(pending) + _recall(pods, events))
    if is_short:
        text = f"{'Some' if live else 'All'} of its pods are missing, {UNEXPLAINED}.{fix * is_group}"
        return _report("PodsMissing", text, is_broken=is_group and bool(live))
    return Cause(State.RUNNING, "Running", RUNNING + _recall(pods, events))


def _report(reason: str, text: str, *, is_broken: bool = True) -> Cause:
    return Cause(State.ADMITTED, reason, text, is_broken=is_broken)


def _recall(pods: Sequence[Pod], events: Sequence[Event]) -> str:
    kept = (each for each in pods if not each.is_stopping)
    return f" Earlier, {failure}." if (failure := find_failure(kept, events, is_past=True)) else ""


def _describe_start(pending: Sequence[Pod]) -> str:
    if gates := {it.get("name", "") for each in pending for it in each.spec.scheduling_gates}:
        return f"Its pods wait for the scheduling gate {pass_on(', '.join(sorted(gates)))} to be removed."
    if unbound := next((each for each in pending if not each.spec.node_name), None):
        name = quote(unbound.spec.scheduler_name)
        return f"Its pods wait for the scheduler {name}, which has said nothing."
    if name := next(filter(None, map(_find_running_init, pending)), ""):
        return f"Its init container {pass_on(name)} is running."
    return "Its pods have nodes, and are being started. Nothing has reported a fault."


def _find_running_init(pod: Pod) -> str:
    """Name the one that the pod waits for, which a sidecar is not."""
    pairs = zip(pod.spec.init_containers, pod.status.init_container_statuses, strict=False)
    return next((it.name for each, it in pairs if it.state.running and each.restart_policy != "Always"), "")


def is_at_work(pod: Pod) -> bool:
    """A pod whose containers keep crashing stays in the phase Running, and a long init is work too."""
    statuses = pod.status.container_statuses
    is_down = statuses and all(it.state.waiting or it.state.terminated for it in statuses)
    is_up = (pod.status.phase == "Running" and not is_down) or bool(_find_running_init(pod))
    return is_up and not (pod.is_stopping or pod.is_lost or pod.has_ended)


def find_end_cause(has_failed: bool, said: str, pods: Iterable[Pod], events: Sequence[Event]) -> Cause:
    """`said` is its controller's word, which seldom has the cause. That also deletes the pods that remain."""
    if not has_failed:
        return Cause(State.FINISHED, "Succeeded", "It has finished.")
    failure = find_failure((each for each in pods if not each.is_stopping), events)
    said = pass_on(said)
    parts = [failure] if said in failure else [failure, said]
    text = ". ".join(filter(None, parts)) or "no pod is left to say why"
    return Cause(State.FINISHED, "Failed", f"It has failed: {text}.")


def find_orphans_cause(pods: Iterable[Pod]) -> Cause | None:
    """Take pods that no live Workload covers."""
    if any(it.was_admitted and it.spec.node_name and not (it.has_ended or it.is_stopping) for it in pods):
        text = "Its pods have outlived their Workload, and run outside any quota. Delete them."
        return Cause(State.UNQUEUED, "Orphaned", text)
    return None


def is_indirect(workload: Workload) -> bool:
    """Whether its pods belong to objects that its own object made."""
    return find_topmost(workload).kind not in _OWN_THEIR_PODS


def may_be_anyones(stray: Pod) -> bool:
    """Kueue names the Workload on a pod only with its topology feature on."""
    meta = stray.metadata
    is_unnamed = keys.PODSET_LABEL in meta.labels and keys.WORKLOAD_ANNOTATION not in meta.annotations
    return is_unnamed and bool(meta.owner_references)


def match_pods(
    workloads: Iterable[Workload],
    pods: Iterable[Pod],
    list_owners: Callable[[Pod], Iterable[Owner]] = lambda pod: pod.metadata.owner_references,
) -> tuple[dict[str, list[Pod]], list[Pod]]:
    """Return the pods of each Workload, by its key, and the pods that have none."""
    # Of the Workloads that one object has had, the last is that which has not finished, or else the newest.
    by_age = sorted(workloads, key=lambda it: (not _has_finished(it), it.metadata.creation_timestamp or ""))
    by_key = {each.key: each for each in by_age}
    by_key |= {
        f"{each.metadata.namespace}/{first}": each
        for each in by_age
        if (first := each.metadata.annotations.get(keys.SLICE_ANNOTATION))
    }
    by_owner = {owner.uid: each for each in by_age for owner in each.metadata.owner_references}
    members, strays = defaultdict(list), []
    for pod in pods:
        meta, group = pod.metadata, read_group(pod)
        marks = meta.labels | meta.annotations
        names = [*filter(None, (*map(marks.get, _NAMING), group))]
        # A group that is not complete yet does not belong to the Workload of its siblings.
        owners = () if group and keys.KUEUE_MANAGED_LABEL in meta.labels else list_owners(pod)
        found = [by_key.get(f"{meta.namespace}/{each}") for each in names]
        found += by_owner.get(meta.uid), *(by_owner.get(each.uid) for each in owners)
        if workload := min(filter(None, found), key=_has_finished, default=None):
            members[workload.key].append(pod)
        else:
            strays.append(pod)
    return members, strays


def _has_finished(workload: Workload) -> bool:
    return bool(workload.find_condition("Finished"))
