"""What the quota arithmetic says of pod sets that wait in a ClusterQueue."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from itertools import chain

from kueue_usher.api.kueue import ClusterQueue
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.scheduler.books import Books
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import Need, Taken, assign_in_order, list_needs, shrink_fully, sum_amounts
from kueue_usher.scheduler.quota import FlavorResource, Member, map_queues
from kueue_usher.scheduler.usage import find_cluster_queue, number_turns, read_held, read_since, sum_usage

Measure = Callable[[str, FlavorResource], int]  # The room in a ClusterQueue.


class QuotaState:
    """The quota of every ClusterQueue at one moment."""

    def __init__(self, view: View, workloads: Iterable[Workload] | None) -> None:
        """With None for all the cluster's Workloads, usage is taken from the queues' status."""
        self._view, self._members, self._books = view, map_queues(view), Books()
        reserved = {name: queue.read_reserved() for name, queue in view.cluster_queues.items()}
        usage = reserved if workloads is None else sum_usage(workloads)
        for name, member in self._members.items():
            self._books.charge(member, usage.get(name, {}))

    def list_needs(self, queue: ClusterQueue, demands: tuple[Demand, ...]) -> tuple[Need, ...]:
        """Return the least with which Kueue would admit it."""
        return list_needs(self._view, queue, shrink_fully(self._view, demands)).parts

    def measure_most(self, queue: str, pair: FlavorResource) -> int:
        """With nothing else running, and all that it may borrow."""
        return self._members[queue].measure_room(pair, {})

    def measure_free(self, queue: str, pair: FlavorResource) -> int:
        return max(0, self._members[queue].measure_room(pair, self._books.used[pair]))

    def measure_own(self, queue: str, pair: FlavorResource) -> int:
        """What would be free if no neighbour had borrowed the queue's own quota."""
        return max(self._books.measure_own_room(self._members[queue], pair), self.measure_free(queue, pair))

    def list_borrowers(self, workloads: Collection[Workload]) -> Iterator[Workload]:
        """Yield those that Kueue would stop to give other queues their quota back, in its order."""
        view, books, turns = self._view, self._books.copy(), number_turns(self._view, workloads)

        @cache
        def can_be_reclaimed(root: Member, pair: FlavorResource) -> bool:
            lenders = (it.name for it in root.queues if self._books.measure_own_room(it, pair) > 0)
            specs = (view.cluster_queues[it].spec for it in lenders)
            return any(each.preemption.reclaim_within_cohort != "Never" for each in specs)

        def order(each: Workload) -> tuple[float, int, float, str]:
            since = read_since(each, "QuotaReserved")
            return -turns.get(each.key, 0), each.spec.priority, -since, each.metadata.uid

        for each in sorted(filter(read_held, workloads), key=order):
            queue = self._members.get(find_cluster_queue(view, each))
            if queue and view.is_active(view.cluster_queues[queue.name]):  # Kueue preempts in no other.
                over = (it for it in read_held(each) if books.measure_own_room(queue, it) < 0)
                if any(can_be_reclaimed(queue.root, pair) for pair in over):
                    books.charge(queue, read_held(each), -1)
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
