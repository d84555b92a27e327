"""Why Kueue took a Workload's quota away, or stopped it for good."""

import re

from kueue_usher import keys
from kueue_usher.objects.workloads import TimedCondition, Workload
from kueue_usher.policy.scalars import format_duration
from kueue_usher.waiting.cause import Cause, State, pass_on

_PREEMPTIONS = {
    "InClusterQueue": "for a more urgent run in its queue",
    "InCohortReclamation": "because the queue whose quota it had borrowed needed that back",
    "InCohortFairSharing": "to give another queue its fair share",
    "InCohortReclaimWhileBorrowing": "from borrowed quota, for a more urgent run of another queue",
}
_EVICTIONS = {
    "PodsReadyTimeout": "its pods did not become ready in time",
    "AdmissionCheck": "an admission check told it to try again",
    "ClusterQueueStopped": "its queue was stopped",
    "LocalQueueStopped": "its queue was stopped",
    "NodeFailures": "its nodes failed",
}


def find_stop_cause(workload: Workload) -> Cause | None:
    """Return the cause if Kueue will not admit it again until somebody acts."""
    target, evicted = workload.find_condition("DeactivationTarget"), workload.find_condition("Evicted")
    if workload.spec.active and not target:
        held = workload.find_condition("QuotaReserved", "False")
        is_held = held and held.reason == "OnHold"
        return Cause(State.STOPPED, "OnHold", "It is on hold, and asks for no quota.") if is_held else None
    stop = target or evicted or TimedCondition("Evicted", "True")
    if stop.reason.endswith("MaximumExecutionTimeExceeded"):
        limit = format_duration(workload.spec.maximum_execution_time_seconds or 0)
        text = (
            f"It was stopped at its time limit of {limit}, and will not start again. "
            f"Submit it again with a longer {keys.PREFIX}max-run-time."
        )
        return Cause(State.STOPPED, "TimeLimitExceeded", text)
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
        why = _PREEMPTIONS.get(preempted.reason if preempted else "", "for another run")
        # Kueue deletes plain pods, where it would suspend a Job.
        owners = workload.metadata.owner_references
        if owners and all(each.kind == "Pod" for each in owners):
            text = (
                f"It was preempted {why}. That deletes its pods, so it runs again only if they are replaced."
            )
        else:
            text = f"It was preempted {why}, and waits for quota again."
        return Cause(State.WAITING, "Preempted", text)
    why = _EVICTIONS.get(evicted.reason, f"of {pass_on(evicted.reason)}")
    state = workload.status.requeue_state
    if state and state.requeue_at:
        text = f"It was evicted because {why}, and backs off before it joins the queue again."
        return Cause(State.WAITING, "BackingOff", text)
    if workload.status.admission:
        return Cause(State.WAITING, "Evicted", f"It was evicted because {why}, and its pods are stopping.")
    return None


def find_preemptor(workload: Workload) -> str:
    """Return the UID of the Workload that it had to make way for, or ""."""
    evicted = workload.find_condition("Evicted")
    found = re.search(r"\(UID: ([\w-]+)", evicted.message) if evicted else None
    return found[1] if found else ""
