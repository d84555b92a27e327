"""What Kueue's conditions tell of a Workload that has no quota, has lost it, or was stopped for good."""

import re

from kueue_usher import keys
from kueue_usher.api.view import View
from kueue_usher.api.workloads import TimedCondition, Workload
from kueue_usher.diagnosis.cause import Cause, State, pass_on
from kueue_usher.policy.personal import find_shared
from kueue_usher.policy.scalars import format_duration
from kueue_usher.scheduler.demand import Reason
from kueue_usher.scheduler.usage import is_inadmissible, list_demands, read_refusal, sum_resources
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import quote

NO_SCALE_UP = (
    "Work that waits for a topology starts no autoscaler. Ask an admin to add or label nodes, "
    "or to set autoscales: true on the accelerator and then submit it again."
)

# The first that matches counts. Most queues have a flavor with no GPUs, so "maximum capacity (0)" is no news.
_SIGNS = (
    ("is inactive", Reason.QUEUE_INACTIVE, "Queue {queue} is stopped or inactive. Ask an admin."),
    (
        "ClusterQueue .* (doesn't exist|not found)",
        Reason.CLUSTER_QUEUE_MISSING,
        "Queue {queue} points to a ClusterQueue that does not exist. Use another queue, or ask an admin.",
    ),
    (
        "namespace doesn't match",
        Reason.NAMESPACE_NOT_ADMITTED,
        "Queue {queue} does not admit this namespace. Use another queue, or ask an admin.",
    ),
    (
        "unavailable in ClusterQueue",
        Reason.RESOURCE_NOT_COVERED,
        "It requests a resource that queue {queue} does not cover. Drop the request, or ask an admin.",
    ),
    (
        "^(?!.*(allows? to fit|insufficient unused quota)).*no topology domains",
        "TopologyFull",
        "It needs {wanted}, and Kueue finds no usable node in its pool. " + NO_SCALE_UP,
    ),
    (
        "allows? to fit|no topology domains|^TopologyPlacementFailed",
        "TopologyFull",
        "It needs {wanted}, and the nodes have no room for it now.",
    ),
    (
        "insufficient unused quota|^WaitingForQuota",
        "WaitingForQuota",
        "It needs {wanted} in queue {queue}, and other runs hold that quota.",
    ),
    (
        r"> maximum capacity \([1-9]|^ExceedsMaxQuota",
        Reason.EXCEEDS_QUOTA,
        "It needs {wanted}, and Kueue says that queue {queue} can never give that. Ask for less.",
    ),
)

# By the reason of the Workload's condition, and by the words of the Event that outlasts it.
_PREEMPTIONS = {
    "ReclaimWhileBorrowing|while borrowing": "from borrowed quota, for a more urgent run of another queue",
    "Reclamation|due to reclamation": "because the queue whose quota it had borrowed needed that back",
    "InCohortFairSharing|due to Fair Sharing": "to give another queue its fair share",
    "InClusterQueue|due to prioritization": "for a more urgent run in its queue",
    "": "for another run",
}
_EVICTIONS = {
    "PodsReadyTimeout": "its pods did not become ready in time",
    "AdmissionCheck": "an admission check told it to try again",
    "ClusterQueueStopped": "its queue was stopped",
    "LocalQueueStopped": "its queue was stopped",
    "NodeFailures": "its nodes failed",
}


def find_told_cause(workload: Workload) -> Cause | None:
    """Return a cause that only Kueue can know of."""
    told = read_refusal(workload)
    if "Pending the preemption" in told.message or told.reason == "WaitingForPreemptedWorkloads":
        return Cause(State.WAITING, "Preempting", "Other runs are being preempted to make room for it.")
    if told.reason in ("Waiting", "WaitingForPodsReady"):
        text = "Kueue admits nothing more until the pods of all the runs that it has admitted are ready."
        return Cause(State.WAITING, "WaitingForPodsReady", text)
    if is_inadmissible(workload):
        return Cause(State.WAITING, "Inadmissible", f"Kueue does not admit it: {pass_on(told.message)}.")
    return None


def guess_cause(view: View, wording: Wording, workload: Workload) -> Cause:
    """For a view that lacks the ClusterQueues. The message may leave flavors out, so nothing is certain."""
    told, queue = read_refusal(workload), quote(find_shared(workload.spec.queue_name))
    resources = sum_resources(view, workload)
    resource = wording.pick_resource(resources)
    wanted = wording.describe_amount(resources[resource], resource, demands=list_demands(workload))
    for pattern, reason, text in _SIGNS:
        if re.search(pattern, f"{told.reason}: {told.message}"):
            return Cause(State.WAITING, reason, text.format(wanted=wanted, queue=queue))
    return Cause(State.WAITING, "Pending", f"It waits in queue {queue}, and Kueue has not said why.")


def find_stop_cause(workload: Workload) -> Cause | None:
    """Return the cause if Kueue will not admit it again until somebody acts."""
    target, evicted = workload.find_condition("DeactivationTarget"), workload.find_condition("Evicted")
    if workload.spec.active and not target:
        is_held = read_refusal(workload).reason == "OnHold"
        return Cause(State.STOPPED, "OnHold", "It is on hold, and asks for no quota.") if is_held else None
    stop = target or evicted or TimedCondition("Evicted", "True")
    if stop.reason.endswith("MaximumExecutionTimeExceeded"):
        limit = format_duration(workload.spec.maximum_execution_time_seconds or 0)
        return _explain_time_limit(f" of {limit}")
    if stop.reason.endswith("AdmissionCheck"):
        text = f"An admission check rejected it: {pass_on(stop.message.split('due to ', 1)[-1])}."
        return Cause(State.STOPPED, "CheckRejected", text)
    if stop.reason.endswith("RequeuingLimitExceeded"):
        text = "Its pods failed to become ready too often, so Kueue gave up. Mend them, and submit it again."
        return Cause(State.STOPPED, "RetriesExhausted", text)
    text = "Its Workload was deactivated. Set spec.active to true there to queue it again."
    return Cause(State.STOPPED, "Deactivated", text)


def find_eviction_cause(workload: Workload) -> Cause | None:
    """Return the cause while it is being evicted or backs off, and after a preemption until it has quota."""
    if not (evicted := workload.find_condition("Evicted")):
        return None
    if evicted.reason == "Preempted":
        preempted = workload.find_condition("Preempted")
        owners = workload.metadata.owner_references
        are_pods = bool(owners) and all(each.kind == "Pod" for each in owners)
        text = _explain_preemption(preempted.reason if preempted else "", are_pods)
        return Cause(State.WAITING, "Preempted", text)
    why = _EVICTIONS.get(evicted.reason, f"of {pass_on(evicted.reason)}")
    state = workload.status.requeue_state
    if state and state.requeue_at:
        text = f"It was evicted because {why}, and backs off before it joins the queue again."
        return Cause(State.WAITING, "BackingOff", text)
    if workload.status.admission:
        return Cause(State.WAITING, "Evicted", f"It was evicted because {why}, and its pods are stopping.")
    return None


def read_stop(message: str) -> Cause | None:
    """Take what Kueue says as it deletes a plain pod, whose Workload then goes too.

    That of a preemption names other tenants' queues, so it is not quoted.
    """
    if message.startswith("Preempted"):
        return Cause(State.STOPPED, "Preempted", _explain_preemption(message, are_pods=True))
    if "maximum execution time" in message:
        return _explain_time_limit()
    if message.startswith("No matching Workload"):
        text = "Kueue stopped it because it no longer matched its Workload, as after a change of its image."
        return Cause(State.STOPPED, "Edited", f"{text} Submit it again.")
    if message == "Workload is deleted":  # As it is whenever its owner is.
        return None
    return Cause(State.STOPPED, "Evicted", f"Kueue stopped it: {pass_on(message)}.")


def _explain_time_limit(limit: str = "") -> Cause:
    text = (
        f"It was stopped at its time limit{limit}, and will not start again. "
        f"Submit it again with a longer {keys.PREFIX}max-run-time."
    )
    return Cause(State.STOPPED, "TimeLimitExceeded", text)


def _explain_preemption(told: str, are_pods: bool) -> str:
    """Kueue deletes plain pods, where it would suspend a Job."""
    why = next(words for pattern, words in _PREEMPTIONS.items() if re.search(pattern, told))
    if are_pods:
        return f"It was preempted {why}. That deletes its pods, so it runs again only if they are replaced."
    return f"It was preempted {why}, and waits for quota again."


def find_preemptor(workload: Workload) -> str:
    """Return the UID of the Workload that it had to make way for, or ""."""
    evicted = workload.find_condition("Evicted")
    found = re.search(r"\(UID: ([\w-]+)", evicted.message) if evicted else None
    return found[1] if found else ""
