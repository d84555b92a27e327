"""Whether a workload fits now: by Kueue's status, and by what we have sent to Kueue since."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from kueue_usher.api.kueue import ClusterQueue
from kueue_usher.api.view import View
from kueue_usher.scheduler.demand import Demand, count_spare, shrink
from kueue_usher.scheduler.needs import Taken, assign_in_order, list_needs
from kueue_usher.scheduler.quota import FlavorResource, Member, map_queues

# A claim that the status never shows, because the create failed after us, is dropped after this long.
CLAIM_SECONDS = 10
AWAIT_SECONDS = 3600  # For a user's queue. If its review cannot make it, that waits for a Workload.


class Claim(NamedTuple):
    queue: ClusterQueue  # With its status at the time.
    taken: Taken


@dataclass(slots=True)
class _Unreported:
    """Claims on one pair of one queue that its status does not show yet."""

    reserved: int  # The status when we last looked.
    amounts: dict[int, int] = field(default_factory=dict)  # By the second in which they lapse, oldest first.

    def settle(self, reserved: int) -> int:
        """Take a rise in the status for the oldest claims' arrival, and return what is still to come."""
        arrived, self.reserved = max(0, reserved - self.reserved), reserved
        for second, amount in self.amounts.items():
            self.amounts[second] = max(0, amount - arrived)
            arrived = max(0, arrived - amount)
        return sum(self.amounts.values())


class Ledger:
    """Kueue reports usage a second or more late, so without this a whole burst would seem to fit."""

    def __init__(self) -> None:
        self._unreported: dict[str, dict[FlavorResource, _Unreported]] = {}  # By ClusterQueue.
        self._second = 0
        # Running totals, so that a review pays only for the queues of its cohort that have changed.
        self._queues: dict[str, Member] = {}
        self._used: dict[Member, dict[FlavorResource, dict[Member, int]]] = {}  # By the root of each tree.
        self._counted: dict[str, ClusterQueue] = {}
        self._awaited: dict[str, float] = {}

    def await_queue(self, key: str, now: float) -> None:
        self._awaited[key] = now + AWAIT_SECONDS

    def list_awaited(self, now: float) -> list[str]:
        """Return the LocalQueues that we gave to runs before they existed."""
        self._awaited = {key: until for key, until in self._awaited.items() if until > now}
        return [*self._awaited]

    def find_room(
        self, view: View, cluster_queue: ClusterQueue, demands: tuple[Demand, ...], now: float
    ) -> Claim | None:
        """Return what the workload would take if Kueue could admit it now, without preempting."""
        spec, status = cluster_queue.spec, cluster_queue.status
        is_blocked = spec.queueing_strategy == "StrictFIFO" and status.pending_workloads > 0
        if is_blocked or not view.is_active(cluster_queue):
            return None
        self._expire(now)
        member = self._catch_up(view, cluster_queue.metadata.name)
        used, queues = self._used[member.root], view.cluster_queues

        def fits(pair: FlavorResource, amount: int) -> bool:
            if pair not in used:
                used[pair] = member.root.tally(pair, lambda name: self._measure_usage(queues[name], pair))
            return amount <= member.measure_room(pair, used[pair])

        def assign(cut: int) -> Taken | None:
            needs = list_needs(view, cluster_queue, shrink(demands, cut) if cut else demands)
            return None if needs.uncovered else assign_in_order(needs.parts, fits)

        taken = assign(0)
        if taken is None and view.config.allows("PartialAdmission"):
            spare = count_spare(demands)
            if spare > 0 and assign(spare) is not None:  # Kueue then admits as many pods as fit.
                taken = assign(bisect_left(range(spare), True, key=lambda cut: assign(cut) is not None))
        return None if taken is None else Claim(cluster_queue, taken)

    def hold(self, claim: Claim, now: float) -> None:
        """Count the claim as used until the status shows it. Await nothing between finding and holding."""
        self._expire(now)
        name = claim.queue.metadata.name
        pairs = self._unreported.setdefault(name, {})
        lapses = self._second + 1 + CLAIM_SECONDS
        for pair, amount in claim.taken.items():
            if pair not in pairs:
                pairs[pair] = _Unreported(claim.queue.read_reserved(pair[0]).get(pair, 0))
            pairs[pair].amounts[lapses] = pairs[pair].amounts.get(lapses, 0) + amount
        self._counted.pop(name, None)

    def _expire(self, now: float) -> None:
        if math.floor(now) == self._second:
            return
        self._second = math.floor(now)
        for name, pairs in list(self._unreported.items()):
            for pair, claims in list(pairs.items()):
                claims.amounts = {
                    second: left for second, left in claims.amounts.items() if left and second > now
                }
                if not claims.amounts:
                    del pairs[pair]
            if not pairs:
                del self._unreported[name]
            self._counted.pop(name, None)

    def _catch_up(self, view: View, name: str) -> Member:
        """Bring the totals of the queue's tree up to date, and return its place there."""
        if map_queues(view) is not self._queues:
            self._queues, self._used, self._counted = map_queues(view), {}, {}
        member = self._queues[name]
        totals = self._used.setdefault(member.root, {})
        for each in member.root.queues:
            queue = view.cluster_queues[each.name]
            if self._counted.get(each.name) is not queue:
                self._counted[each.name] = queue
                for pair, used in totals.items():
                    each.set_usage(pair, self._measure_usage(queue, pair), used)
        return member

    def _measure_usage(self, queue: ClusterQueue, pair: FlavorResource) -> int:
        reserved = queue.read_reserved(pair[0]).get(pair, 0)
        claims = self._unreported.get(queue.metadata.name, {}).get(pair)
        return reserved + claims.settle(reserved) if claims else reserved
