"""From the Workloads of one tree of cohorts to the state in which its replay begins."""

import math
from collections.abc import Iterable

from kueue_usher.capacity.demand import Demand, shrink
from kueue_usher.capacity.needs import Needs, list_needs
from kueue_usher.capacity.quota import Member
from kueue_usher.objects.view import View
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting import usage
from kueue_usher.waiting.books import Books, Hold, Run, Shape
from kueue_usher.waiting.line import find_line, rank
from kueue_usher.waiting.messages import find_told_cause


class Runs:
    def __init__(self, view: View, root: Member, workloads: Iterable[Workload], now: float) -> None:
        self.view, self.now = view, now
        self.books = Books()
        self.holds: list[Hold] = []
        self.waiting: list[Run] = []  # By rank.
        self.backing_off: list[tuple[float, Run]] = []  # With the time at which each joins its line.
        self._queues = {queue.name: queue for queue in root.queues}
        self._shapes: dict[tuple[Member, int, tuple[Demand, ...]], Shape] = {}
        self._smaller: dict[tuple[Shape, int], Needs] = {}
        for workload in workloads:
            if queue := self._queues.get(usage.find_cluster_queue(view, workload)):
                self._add(workload, queue)
        self.waiting.sort(key=lambda run: run.rank)

    def build(self, workload: Workload, queue: Member, demands: tuple[Demand, ...]) -> Run:
        key = queue, workload.spec.priority, demands
        cluster_queue = self.view.cluster_queues[queue.name]
        if not (shape := self._shapes.get(key)):
            needs = list_needs(self.view, cluster_queue, demands)
            shape = Shape(queue, cluster_queue.spec, key[1], demands, needs, cluster_queue.is_active)
            self._shapes[key] = shape
        seconds = usage.read_time_allowed(workload)
        # Its time runs only once the checks have passed, and nothing says when they will.
        is_open = seconds is None or cluster_queue.spec.check_names
        return Run(workload, shape, rank(workload), math.inf if is_open else seconds or 0)

    def list_smaller_needs(self, shape: Shape, cut: int) -> Needs:
        """Return what it needs if a partial admission leaves out this many pods."""
        if (shape, cut) not in self._smaller:
            queue = self.view.cluster_queues[shape.queue.name]
            self._smaller[shape, cut] = list_needs(self.view, queue, shrink(shape.demands, cut))
        return self._smaller[shape, cut]

    def is_admitting(self, queue: Member, workload: Workload) -> bool:
        """Whether Kueue would try this Workload in this queue at all."""
        cluster_queue = self.view.cluster_queues[queue.name]
        selector = cluster_queue.spec.namespace_selector
        if not cluster_queue.is_active or selector is None:
            return False
        if (told := find_told_cause(workload)) and told.reason == "Inadmissible":
            return False
        namespace = self.view.namespaces.get(workload.metadata.namespace)
        return namespace is None or selector.matches(namespace.metadata.labels)

    def find_return(self, workload: Workload) -> float:
        """Return when it is in line, after any backoff."""
        state = workload.status.requeue_state
        return max(self.now, state.requeue_at.timestamp()) if state and state.requeue_at else self.now

    def _add(self, workload: Workload, queue: Member) -> None:
        is_holder = usage.holds_quota(workload)
        if not is_holder and not (find_line(self.view, workload) and self.is_admitting(queue, workload)):
            return
        run = self.build(workload, queue, usage.list_demands(workload))
        if is_holder and workload.spec.active and not workload.find_condition("Evicted"):
            reserved, end = workload.find_condition("QuotaReserved"), usage.find_end(workload)
            since = reserved.last_transition_time if reserved else None
            until = max(self.now, end.timestamp()) if end else math.inf
            hold = Hold(run, usage.read_held(workload), since.timestamp() if since else self.now, until)
            self.holds.append(hold)
            self.books.add(hold)
        elif not is_holder or (returns_to_line(workload) and self.is_admitting(queue, workload)):
            # One that is being evicted is taken to have gone.
            if (time := self.find_return(workload)) > self.now:
                self.backing_off.append((time, run))
            else:
                self.waiting.append(run)


def returns_to_line(workload: Workload) -> bool:
    """Whether it waits again after an eviction. Plain pods are deleted instead."""
    return workload.spec.active and all(owner.kind != "Pod" for owner in workload.metadata.owner_references)
