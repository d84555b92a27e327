"""The runs of a cluster that are not running, and which of them will hang unless somebody acts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import Owner
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.cause import Cause, State
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pods import find_group_cause, find_priority_cause, match_pods, read_group
from kueue_usher.jobs.groups import put_head_first
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.demand import Reason
from kueue_usher.scheduler.usage import find_cluster_queue, read_held

_OWN_THEIR_PODS = ("Job", "Pod", "Workload")


class Hang(StrEnum):
    NEVER_STARTS = "NeverStarts"
    NO_RUNNING_PODS = "NoRunningPods"
    NO_WORKLOAD = "NoWorkload"


class Stall(NamedTuple):
    namespace: str
    subject: Owner  # The object that its user knows.
    cause: Cause
    hang: Hang | None = None
    since: datetime | None = None  # Of a hang that every run passes through on its way.
    evicted_at: datetime | None = None

    def is_stuck(self, now: datetime, stuck_after: timedelta) -> bool:
        return bool(self.hang) and (self.since is None or now - self.since >= stuck_after)


def list_stalls(
    view: View, policy: CompiledPolicy, workloads: Collection[Workload], pods: Iterable[Pod]
) -> Iterator[Stall]:
    """Take the unfinished Workloads of all namespaces, and the pods that have not ended.

    Only opted-in namespaces are reported. An object with several Workloads can come several times.
    """
    opted_in = {name for name, each in view.namespaces.items() if policy.scope(each).selected}
    ours = [each for each in workloads if each.metadata.namespace in opted_in]
    members, strays = match_pods(ours, (each for each in pods if each.metadata.namespace in opted_in))
    # Kueue names the Workload on a pod only with its topology feature on. Else these could be anyone's.
    in_doubt = {each.metadata.namespace for each in strays if keys.PODSET_LABEL in each.metadata.labels}
    causes = Causes(view, workloads, policy.catalog)
    for workload in ours:
        namespace, subject = workload.metadata.namespace, find_topmost(workload)
        own = members.get(workload.key, [])
        is_hidden = not own and namespace in in_doubt and subject.kind not in _OWN_THEIR_PODS
        queue = view.cluster_queues.get(find_cluster_queue(view, workload))
        is_remote = workload.status.cluster_name or (queue and is_multikueue(view, queue))
        if workload.find_condition("Admitted") and (is_hidden or is_remote):
            continue
        cause = causes.find(workload, own)
        evicted = workload.find_condition("Evicted")
        stall = Stall(namespace, subject, cause, evicted_at=evicted.last_transition_time if evicted else None)
        changes = (each.last_transition_time for each in workload.status.conditions)
        if cause.is_hopeless:
            yield stall._replace(hang=Hang.NEVER_STARTS)
        elif cause.reason == Reason.QUEUE_STOPPED and queue and queue.is_retired:
            # Its LocalQueue is ours, and should soon lead elsewhere.
            yield stall._replace(hang=Hang.NEVER_STARTS, since=_find_latest(own, *changes))
        elif not is_remote and not any(map(_is_running, own)) and read_held(workload):
            yield stall._replace(hang=Hang.NO_RUNNING_PODS, since=_find_latest(own, *changes))
        elif cause.state not in (State.RUNNING, State.FINISHED):
            yield stall
    yield from _list_orphans(view, strays)


def _list_orphans(view: View, strays: Iterable[Pod]) -> Iterator[Stall]:
    """Pods that Kueue has gated, and that are in no queue because it has made no Workload for them."""
    groups = defaultdict(list)
    for pod in strays:
        meta = pod.metadata
        if {"name": keys.ADMISSION_GATE} in pod.spec.scheduling_gates and not meta.deletion_timestamp:
            groups[meta.namespace, read_group(pod) or meta.uid].append(pod)
    for (namespace, _), pods in groups.items():
        head = min((each.metadata for each in pods), key=lambda it: put_head_first(it.name))
        subject, cause = Owner("v1", "Pod", head.name, uid=head.uid), _explain_orphans(view, pods)
        if cause.is_hopeless:
            yield Stall(namespace, subject, cause, Hang.NEVER_STARTS)
        else:
            yield Stall(namespace, subject, cause, Hang.NO_WORKLOAD, _find_latest(pods))


def _explain_orphans(view: View, pods: Sequence[Pod]) -> Cause:
    if cause := find_priority_cause(view, pods[0].metadata.labels):
        return cause
    text = "Kueue holds it back, but has not put it in a queue. Ask an admin whether Kueue is running."
    return (read_group(pods[0]) and find_group_cause(pods)) or Cause(State.WAITING, "NoWorkload", text)


def _is_running(pod: Pod) -> bool:
    """A pod whose containers keep crashing stays in the phase Running."""
    states = [each.state for each in pod.status.container_statuses]
    is_down = any(it.waiting for it in states) and all(it.waiting or it.terminated for it in states)
    return pod.status.phase == "Running" and not is_down and not pod.metadata.deletion_timestamp


def _find_latest(pods: Iterable[Pod], *others: datetime | None) -> datetime | None:
    created = (datetime.fromisoformat(it) for each in pods if (it := each.metadata.creation_timestamp))
    return max(filter(None, (*created, *others)), default=None)
