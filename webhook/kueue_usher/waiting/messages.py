"""What can be told from Kueue's message on a Workload that has no quota."""

import re

from kueue_usher.capacity import Reason
from kueue_usher.objects.view import View
from kueue_usher.objects.workloads import Workload
from kueue_usher.text import quote
from kueue_usher.waiting.cause import Cause, State, pass_on
from kueue_usher.waiting.usage import list_demands, sum_resources
from kueue_usher.waiting.wording import Wording

_INVALID = re.compile("resources validation failed|satisfy LimitRange|DRA |ResourceClaim|DeviceClass")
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


def find_told_cause(workload: Workload) -> Cause | None:
    """Return a cause that only Kueue can know of."""
    reason, message = _read(workload)
    if "Pending the preemption" in message or reason == "WaitingForPreemptedWorkloads":
        return Cause(State.WAITING, "Preempting", "Other runs are being preempted to make room for it.")
    if reason in ("Waiting", "WaitingForPodsReady"):
        text = "Kueue admits nothing more until the pods of all the runs that it has admitted are ready."
        return Cause(State.WAITING, "WaitingForPodsReady", text)
    if reason == "AdmissionGated" or _INVALID.search(message):
        return Cause(State.WAITING, "Inadmissible", f"Kueue does not admit it: {pass_on(message)}.")
    return None


def guess_cause(view: View, wording: Wording, workload: Workload) -> Cause:
    """For a view that lacks the ClusterQueues. The message may leave flavors out, so nothing is certain."""
    told, queue = ": ".join(_read(workload)), quote(workload.spec.queue_name)
    resources = sum_resources(view, workload)
    resource = wording.pick_resource(resources)
    wanted = wording.describe_amount(resources[resource], resource, demands=list_demands(workload))
    for pattern, reason, text in _SIGNS:
        if re.search(pattern, told):
            return Cause(State.WAITING, reason, text.format(wanted=wanted, queue=queue))
    return Cause(State.WAITING, "Pending", f"It waits in queue {queue}, and Kueue has not said why.")


def _read(workload: Workload) -> tuple[str, str]:
    condition = workload.find_condition("QuotaReserved", "False")
    return (condition.reason, condition.message) if condition else ("", "")
