"""What went wrong in a run's pods, from their status and from the Events that Kubernetes left."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from kueue_usher.api.events import Event
from kueue_usher.api.pods import ContainerStatus, Pod, Terminated
from kueue_usher.diagnosis.cause import pass_on

_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
# Each is matched against "reason: message". Every controller has its own word for a refused create.
_NOT_CREATED = r"Failed(To)?Create(?!PodSandBox|PodContainer|Workload)|\w*CreationFailed"
_NOT_QUEUED = r"FailedCreateWorkload|ErrWorkloadCompose"
_NOT_STARTED = (
    r"Failed(Mount|MapVolume|AttachVolume|CreatePodSandBox|CreatePodContainer|Prepare)|NetworkNotReady"
)
_NOT_ALIVE = r"Unhealthy: (Liveness|Startup) probe"
# The runtime can miss the kill of a container that has only just started.
_KILLED = "it was killed, perhaps at its memory limit"
_RETRY_SECONDS = 5  # A refusal can come this much before the last create of its batch.


def is_telling(event: Event) -> bool:
    """Whether it can name a cause that no status does."""
    return bool(_quote_latest([event], f"{_NOT_CREATED}|{_NOT_QUEUED}|{_NOT_STARTED}|{_NOT_ALIVE}"))


def find_refusal(pods: Iterable[Pod], events: Iterable[Event]) -> str:
    """Quote why something of the run could not be created, unless a pod has been since."""
    created = [datetime.fromisoformat(it) for each in pods if (it := each.metadata.creation_timestamp)]
    since = max(created).timestamp() - _RETRY_SECONDS if created else 0
    said = _quote_latest((each for each in events if not 0 < each.time < since), _NOT_CREATED)
    return pass_on(said.rpartition("is forbidden: ")[2])  # Before that comes a name that differs each time.


def find_kueues_refusal(events: Iterable[Event]) -> str:
    """Quote why it could make no Workload."""
    return pass_on(_quote_latest(events, _NOT_QUEUED))


def find_failure(pods: Iterable[Pod], events: Sequence[Event], *, is_past: bool = False) -> str:
    """Return a clause on the first of them to fail, which the others may only have followed, or "".

    With `is_past`, containers that have been restarted count too.
    """
    found = (next(_list_failures(each, events, is_past), None) for each in pods if not _is_sound(each))
    return min(filter(None, found), default=("", ""))[1]


def _is_sound(pod: Pod) -> bool:
    """Most are, and this shows it cheaply."""
    status, is_ending = pod.status, pod.is_stopping or pod.find_condition("DisruptionTarget")
    statuses = status.init_container_statuses + status.container_statuses
    has_faults = any(each.state.waiting or _find_exit(each, is_past=True) for each in statuses)
    return status.phase == "Running" and not (status.reason or is_ending or has_faults)


def _list_failures(pod: Pod, events: Sequence[Event], is_past: bool) -> Iterator[tuple[str, str]]:
    """Yield each one's time and its clause, with a cause before its effects. "~" comes after any time."""
    name, status = f"pod {pod.metadata.name}", pod.status
    own = [each for each in events if each.involved_object.uid == pod.metadata.uid]
    named = [(f"init container {each.name} of {name}", each) for each in status.init_container_statuses]
    named += [(f"container {each.name} of {name}", each) for each in status.container_statuses]
    exits = [(it, who) for who, each in named if (it := _find_exit(each, is_past))]
    exits.sort(key=lambda each: each[0].finished_at or "~")
    time = (exits and exits[0][0].finished_at) or "~"
    if status.phase == "Succeeded" and not status.reason:  # Sidecars are killed at the end.
        return
    yield from (("", f"{who} ran out of memory (OOMKilled)") for it, who in exits if it.reason == "OOMKilled")
    told = pod.find_condition("DisruptionTarget")
    if said := (status.reason and (status.message or status.reason)) or (told and told.message):
        yield time, f"{name} was stopped: {pass_on(said)}"
    if pod.is_stopping:
        yield time, f"{name} was deleted"
    for ended, who in exits:
        said = ended.message or (_quote_latest(own, _NOT_ALIVE) if ended.exit_code > 128 else "")
        said = said or _KILLED * (ended.exit_code == 137)
        what = "could not start" if ended.reason == "StartError" else f"exited with code {ended.exit_code}"
        yield time, f"{who} {what}{said and ': '}{pass_on(said)}"
    for who, each in named:
        if (waiting := each.state.waiting) and waiting.reason not in _ORDINARY_WAITS:
            # The kubelet goes back and forth between these two.
            reason = waiting.reason.replace("ErrImagePull", "ImagePullBackOff")
            said = waiting.message.rpartition("ErrImagePull: ")[2]
            yield "~", f"{who} cannot start ({pass_on(reason)}){said and ': '}{pass_on(said)}"
    is_unmade = status.phase == "Pending" and not pod.find_condition("PodReadyToStartContainers")
    if is_unmade and (said := _quote_latest(own, _NOT_STARTED)):
        yield "~", f"{name} cannot start: {pass_on(said)}"
    if status.phase == "Failed" or "CrashLoopBackOff" in pod.waiting_reasons:
        what = "failed" if pod.has_ended else "keeps crashing"
        yield "~~", f"{name} {what}, and its status does not say why"


def _find_exit(status: ContainerStatus, is_past: bool) -> Terminated | None:
    earlier = status.last_state.terminated if status.state.waiting or is_past else None
    ended = status.state.terminated or earlier
    return ended if ended and (ended.exit_code or ended.reason == "OOMKilled") else None


def _quote_latest(events: Iterable[Event], pattern: str) -> str:
    found = (each for each in events if re.match(pattern, f"{each.reason}: {each.message}"))
    return max(((each.time, each.message) for each in found), default=(0, ""))[1]
