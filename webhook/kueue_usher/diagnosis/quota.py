"""What the quota arithmetic says of pod sets that wait in a ClusterQueue."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain

from kueue_usher.api.kueue import ClusterQueue
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import Need, Taken, assign_in_order, list_needs, shrink_fully, sum_amounts
from kueue_usher.scheduler.quota import FlavorResource, Member, map_queues
from kueue_usher.scheduler.usage import find_cluster_queue, read_held, sum_usage

Measure = Callable[[str, FlavorResource], int]  # The room in a ClusterQueue.


def read_reserved_at(workload: Workload) -> float:
    reserved = workload.find_condition("QuotaReserved")
    return reserved.last_transition_time.timestamp() if reserved and reserved.last_transition_time else 0


class QuotaState:
    """The quota of every ClusterQueue at one moment."""

    def __init__(self, view: View, workloads: Iterable[Workload] | None) -> None:
        """With None for all the cluster's Workloads, usage is taken from the queues' status."""
        self._view = view
        self._usage: Mapping[str, Taken] = (
            {name: queue.read_reserved() for name, queue in view.cluster_queues.items()}
            if workloads is None
            else sum_usage(workloads)
        )
        self._members = map_queues(view)
        self._used: dict[tuple[Member, FlavorResource], dict[Member, int]] = {}

    def list_needs(self, queue: ClusterQueue, demands: tuple[Demand, ...]) -> tuple[Need, ...]:
        """Return the least with which Kueue would admit it."""
        return list_needs(self._view, queue, shrink_fully(self._view, demands)).parts

    def measure_most(self, queue: str, pair: FlavorResource) -> int:
        """With nothing else running, and all that it may borrow."""
        return self._members[queue].measure_room(pair, {})

    def measure_free(self, queue: str, pair: FlavorResource) -> int:
        member = self._members[queue]
        if (member.root, pair) not in self._used:
            used = member.root.tally(pair, lambda name: self._usage.get(name, {}).get(pair, 0))
            self._used[member.root, pair] = used
        return max(0, member.measure_room(pair, self._used[member.root, pair]))

    def measure_own(self, queue: str, pair: FlavorResource) -> int:
        """What would be free if no neighbour had borrowed the queue's own quota."""
        unused = self._members[queue].read_share(pair).total - self._usage.get(queue, {}).get(pair, 0)
        return max(unused, self.measure_free(queue, pair))

    def list_borrowers(self, holders: Iterable[Workload]) -> Iterator[Workload]:
        """Yield those that Kueue would stop to give other queues their quota back, in its order."""

        def measure_unused(queue: Member, pair: FlavorResource) -> int:
            return queue.read_share(pair).total - self._usage.get(queue.name, {}).get(pair, 0)

        @cache
        def can_be_reclaimed(root: Member, pair: FlavorResource) -> bool:
            lenders = (
                self._view.cluster_queues[it.name] for it in root.queues if measure_unused(it, pair) > 0
            )
            return any(each.spec.preemption.reclaim_within_cohort != "Never" for each in lenders)

        freed: dict[str, Counter[FlavorResource]] = defaultdict(Counter)
        for each in sorted(
            holders, key=lambda it: (it.spec.priority, -read_reserved_at(it), it.metadata.uid)
        ):
            if queue := self._members.get(find_cluster_queue(self._view, each)):
                held = read_held(each)
                over = (it for it in held if measure_unused(queue, it) + freed[queue.name][it] < 0)
                if any(can_be_reclaimed(queue.root, pair) for pair in over):
                    freed[queue.name].update(held)
                    yield each

    def assign(self, queue: str, needs: tuple[Need, ...], measure: Measure) -> Taken | None:
        return assign_in_order(needs, lambda pair, amount: amount <= measure(queue, pair))

    def list_flavors(self, queue: str, needs: tuple[Need, ...], resource: str) -> tuple[str, ...]:
        found = (need.list_stocked(self._members[queue]) for need in needs if resource in need.amounts)
        return tuple(dict.fromkeys(chain(*found)))

    def list_lacking(self, queue: str, needs: tuple[Need, ...], measure: Measure) -> list[str]:
        """Return the resources of which there is too little, each taken alone, or else all that it needs."""

        def is_short(resource: str) -> bool:
            alone = tuple(
                need._replace(amounts={resource: need.amounts[resource]}, flavors=need.list_stocked(member))
                for need in needs
                if resource in need.amounts
            )
            return self.assign(queue, alone, measure) is None

        member, resources = self._members[queue], list(sum_amounts(needs))
        return [each for each in resources if is_short(each)] or resources
