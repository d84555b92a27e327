"""The order in which a ClusterQueue tries its waiting Workloads."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from kueue_usher.objects.view import View
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.usage import find_cluster_queue, is_waiting

# A Workload that is evicted for one of these goes to the back. A preempted one keeps its place.
_TO_THE_BACK = ("PodsReadyTimeout", "AdmissionCheck")


class Rank(NamedTuple):
    """The least is first in line."""

    negated_priority: int
    queued_at: float
    uid: str  # Times are in whole seconds, so ties are common.


def rank(workload: Workload) -> Rank:
    """A Workload that has not been created yet comes last among those of its priority."""
    evicted, created = workload.find_condition("Evicted"), workload.metadata.creation_timestamp
    if evicted and evicted.reason in _TO_THE_BACK and evicted.last_transition_time:
        queued_at = evicted.last_transition_time.timestamp()
    else:
        queued_at = datetime.fromisoformat(created).timestamp() if created else math.inf
    return Rank(-workload.spec.priority, queued_at, workload.metadata.uid)


def find_line(view: View, workload: Workload) -> str:
    """Name the ClusterQueue in whose line it stands, or "". A stopped LocalQueue keeps it out of line."""
    queue = view.local_queues.get(f"{workload.metadata.namespace}/{workload.spec.queue_name}")
    is_in_line = queue and not queue.spec.is_stopped and is_waiting(workload)
    return find_cluster_queue(view, workload) if is_in_line else ""


def list_lines(view: View, workloads: Iterable[Workload]) -> dict[str, list[Workload]]:
    """Return the line of each ClusterQueue that has one, from its head."""
    lines: dict[str, list[Workload]] = defaultdict(list)
    for workload in workloads:
        if name := find_line(view, workload):
            lines[name].append(workload)
    return {name: sorted(line, key=rank) for name, line in lines.items()}
