"""The runs of a cluster that are not running, and which of them will hang unless somebody acts."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Meta, Owner
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Work, Workload
from kueue_usher.diagnosis.cause import OVERDUE_AFTER, Cause, State
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.messages import read_stop
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pods import (
    explain_no_workload,
    is_at_work,
    is_indirect,
    match_pods,
    may_be_anyones,
    read_group,
)
from kueue_usher.jobs.groups import put_head_first
from kueue_usher.jobs.kinds import KINDS, PARENT_KINDS, Kind
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.demand import Reason
from kueue_usher.scheduler.usage import find_cluster_queue, read_held, read_refusal

SUSPENDABLE = [each for each in KINDS.values() if each.layout and each.layout.suspend]


class Hang(StrEnum):
    NEVER_STARTS = "NeverStarts"
    NO_RUNNING_PODS = "NoRunningPods"
    SOME_PODS_DOWN = "SomePodsDown"
    NO_WORKLOAD = "NoWorkload"
    NOT_ADMITTED = "NotAdmitted"


class Stall(NamedTuple):
    namespace: str
    subject: Owner  # The object that its user knows.
    cause: Cause
    hang: Hang | None = None
    since: datetime | None = None  # Of a hang that every run passes through on its way.
    evicted_at: datetime | None = None
    workload: str = ""  # Its key.

    def find_deadline(self, stuck_after: timedelta) -> datetime | None:
        return self.since and self.since + (OVERDUE_AFTER if self.hang is Hang.NOT_ADMITTED else stuck_after)

    def is_stuck(self, now: datetime, stuck_after: timedelta) -> bool:
        return bool(self.hang) and now >= (self.find_deadline(stuck_after) or now)


def list_stalls(
    view: View,
    policy: CompiledPolicy,
    workloads: Collection[Workload],
    pods: Iterable[Pod],
    events: Iterable[Event] = (),
    parents: Iterable[tuple[Kind, Work]] = (),
    nodes: Sequence[Node] | None = None,
    holders: Iterable[Holder] = (),
) -> Iterator[Stall]:
    """Take the unfinished Workloads of all namespaces, and the pods that have not succeeded.

    An Event counts if it is on a pod or on an owner of a Workload. Only opted-in namespaces are reported.
    An object with several Workloads can come several times.
    """
    opted_in = policy.list_selected(view)
    ours = [each for each in workloads if each.metadata.namespace in opted_in]
    members, strays = match_pods(ours, (each for each in pods if each.metadata.namespace in opted_in))
    causes = Causes(view, workloads, policy.catalog, nodes, holders)
    in_doubt = {each.metadata.namespace for each in strays if may_be_anyones(each)}
    queued = {owner.uid for each in ours for owner in each.metadata.owner_references}
    about: dict[str, list[Event]] = defaultdict(list)
    for event in (each for each in events if each.metadata.namespace in opted_in):
        subject = event.involved_object
        about[subject.uid].append(event)
        if event.reason == "Stopped" and subject.uid not in queued and (stop := read_stop(event.message)):
            yield Stall(event.metadata.namespace, subject, stop)
    admitted_at, held_up = _read_progress(view, workloads)
    for workload in ours:
        namespace, subject = workload.metadata.namespace, find_topmost(workload)
        own = members.get(workload.key, [])
        is_hidden = not own and namespace in in_doubt and is_indirect(workload)
        queue = view.cluster_queues.get(find_cluster_queue(view, workload))
        is_remote = workload.status.cluster_name or (queue and is_multikueue(view, queue))
        if workload.find_condition("Admitted") and (is_hidden or is_remote):
            continue
        uids = {subject.uid, *(each.metadata.uid for each in own)}
        cause = causes.find(workload, own, [each for uid in uids & about.keys() for each in about[uid]])
        evicted = workload.find_condition("Evicted")
        evicted_at = evicted.last_transition_time if evicted else None
        stall = Stall(namespace, subject, cause, evicted_at=evicted_at, workload=workload.key)
        changes = (each.last_transition_time for each in workload.status.conditions)
        if cause.is_hopeless:
            yield stall._replace(hang=Hang.NEVER_STARTS)
        elif cause.reason == Reason.QUEUE_STOPPED and queue and queue.is_retired:
            # Its LocalQueue is ours, and should soon lead elsewhere.
            yield stall._replace(hang=Hang.NEVER_STARTS, since=_find_latest(own, *changes))
        elif cause.reason == "Pending" and queue and queue.key not in held_up:
            since = _find_latest([Pod(workload.metadata)], admitted_at.get(queue.key), *changes)
            yield stall._replace(hang=Hang.NOT_ADMITTED, since=since)
        elif not is_remote and not any(map(is_at_work, own)) and read_held(workload):
            yield stall._replace(hang=Hang.NO_RUNNING_PODS, since=_find_latest(own, *changes))
        elif cause.is_broken:
            yield stall._replace(hang=Hang.SOME_PODS_DOWN, since=_find_latest(own, *changes))
        elif cause.reason != "Running" and cause.state is not State.FINISHED:
            yield stall
    for subject, meta, own in _list_held_back(strays, parents, queued):
        if meta.namespace in opted_in:
            cause = explain_no_workload(view, meta.labels, own, about.get(subject.uid, ()))
            stall, since = Stall(meta.namespace, subject, cause), _find_latest(own or [Pod(meta)])
            if cause.is_hopeless:
                yield stall._replace(hang=Hang.NEVER_STARTS)
            else:
                yield stall._replace(hang=Hang.NO_WORKLOAD, since=since)


def _read_progress(view: View, workloads: Iterable[Workload]) -> tuple[dict[str, datetime], set[str]]:
    """Return when each ClusterQueue last gave out quota, and those whose runs lack something else.

    Kueue tells only the first of several like runs that the nodes are full.
    """
    admitted_at, held_up = dict[str, datetime](), set()
    for each in workloads:
        if (reserved := each.find_condition("QuotaReserved")) and (time := reserved.last_transition_time):
            queue = find_cluster_queue(view, each)
            admitted_at[queue] = max(time, admitted_at.get(queue, time))
        elif any(it in read_refusal(each).message for it in ("topology", "preemption", "PodsReady")):
            held_up.add(find_cluster_queue(view, each))
    return admitted_at, held_up


def _list_held_back(
    strays: Iterable[Pod], parents: Iterable[tuple[Kind, Work]], queued: Container[str]
) -> Iterator[tuple[Owner, Meta, list[Pod]]]:
    """Yield the gated groups and the suspended objects that have no Workload."""
    groups = defaultdict(list)
    for pod in strays:
        if pod.is_gated and not pod.is_stopping:
            groups[pod.metadata.namespace, read_group(pod) or pod.metadata.uid].append(pod)
    for pods in groups.values():
        head = min((each.metadata for each in pods), key=lambda it: put_head_first(it.name))
        yield Owner("v1", "Pod", head.name, uid=head.uid), head, pods
    for kind, each in parents:
        if is_held_back(each) and (meta := each.metadata).uid not in queued:
            yield Owner(kind.api_version, kind.name, meta.name, uid=meta.uid), meta, []


def is_held_back(work: Work) -> bool:
    """Whether it is suspended, and should have a Workload of its own."""
    meta = work.metadata
    is_child = any(each.group_kind in PARENT_KINDS for each in meta.owner_references)
    is_over = work.has_ended or work.spec.has_no_pods or meta.deletion_timestamp
    return work.spec.is_suspended and keys.QUEUE_LABEL in meta.labels and not (is_child or is_over)


def _find_latest(pods: Iterable[Pod], *others: datetime | None) -> datetime | None:
    created = (datetime.fromisoformat(it) for each in pods if (it := each.metadata.creation_timestamp))
    return max(filter(None, (*created, *others)), default=None)
