"""Who holds what in one tree of cohorts, and who waits: the state of a replay."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from kueue_usher.api.kueue import ClusterQueueSpec
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.scheduler import usage
from kueue_usher.scheduler.demand import Demand, shrink
from kueue_usher.scheduler.needs import Needs, Taken, list_needs
from kueue_usher.scheduler.quota import FlavorResource, Member
from kueue_usher.scheduler.usage import Rank, find_line, rank


@dataclass(slots=True, eq=False)
class Shape:
    """What Kueue sees of a waiting Workload. Where one of a shape does not fit, it tries no other."""

    queue: Member
    spec: ClusterQueueSpec
    priority: int
    demands: tuple[Demand, ...]
    needs: Needs
    is_active: bool  # Kueue preempts nothing in a queue that is not, yet counts its usage and what it lends.

    @property
    def is_strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    @property
    def pairs(self) -> set[FlavorResource]:
        """All the quota that could serve it."""
        parts = self.needs.parts
        return {(flavor, name) for need in parts for flavor in need.flavors for name in need.amounts}


@dataclass(slots=True, eq=False)
class Contender:
    """A Workload in a replay. Times are in seconds since the epoch, and infinite where there is no limit."""

    workload: Workload
    shape: Shape
    rank: Rank
    time_allowed: float
    turn: float = math.inf  # Where LocalQueues take turns, the least is admitted first, and preempted last.

    def __lt__(self, other: "Contender") -> bool:
        return self.rank < other.rank if self.turn == other.turn else self.turn < other.turn


@dataclass(slots=True, eq=False)
class Hold:
    run: Contender
    taken: Taken
    since: float
    until: float


@dataclass(slots=True)
class Books:
    used: dict[FlavorResource, dict[Member, int]] = field(default_factory=lambda: defaultdict(dict))
    # By ClusterQueue and priority, since preemption passes over whole priorities. The last level is a set.
    holds: dict[Member, dict[int, dict[Hold, None]]] = field(default_factory=lambda: defaultdict(dict))
    steps: int = 0  # The work done on these books, by which a replay is bounded.

    def copy(self) -> "Books":
        books = Books()
        books.used.update((pair, used.copy()) for pair, used in self.used.items())
        for queue, holds in self.holds.items():
            books.holds[queue] = {priority: alike.copy() for priority, alike in holds.items()}
        return books

    def add(self, hold: Hold) -> None:
        shape = hold.run.shape
        self.holds[shape.queue].setdefault(shape.priority, {})[hold] = None
        self.charge(shape.queue, hold.taken)

    def remove(self, hold: Hold) -> None:
        shape = hold.run.shape
        del self.holds[shape.queue][shape.priority][hold]
        self.charge(shape.queue, hold.taken, -1)

    def has(self, hold: Hold) -> bool:
        return hold in self.holds[hold.run.shape.queue].get(hold.run.shape.priority, ())

    def charge(self, queue: Member, taken: Taken, sign: int = 1) -> None:
        self.steps += len(taken)
        for pair, amount in taken.items():
            used = self.used[pair]
            queue.set_usage(pair, used.get(queue, 0) + sign * amount, used)

    def charge_holds(self, holds: Iterable[Hold], sign: int = 1) -> None:
        for hold in holds:
            self.charge(hold.run.shape.queue, hold.taken, sign)

    def has_room(self, queue: Member, pair: FlavorResource, amount: int) -> bool:
        self.steps += 1
        return amount <= queue.measure_room(pair, self.used[pair])

    def fits(self, queue: Member, taken: Taken) -> bool:
        return all(self.has_room(queue, pair, amount) for pair, amount in taken.items())

    def measure_own_room(self, member: Member, pair: FlavorResource) -> int:
        """Return what it can still take without borrowing. Below zero, it borrows already."""
        return member.read_share(pair).total - self.used[pair].get(member, 0)

    def measure_overflow(self, member: Member, pair: FlavorResource, amount: int) -> int:
        """Return how much of a further amount would count against its parent."""
        return max(0, amount - max(0, member.read_share(pair).kept - self.used[pair].get(member, 0)))

    def find_lender(self, queue: Member, pair: FlavorResource, amount: int) -> Member:
        """Return the lowest member above or at the queue whose own quota holds the amount, else the root."""
        member = queue
        while member.parent and amount > self.measure_own_room(member, pair):
            amount, member = self.measure_overflow(member, pair, amount), member.parent
        return member


class Contenders:
    def __init__(self, view: View, root: Member, workloads: Collection[Workload], now: float) -> None:
        self.view, self.now = view, now
        self.books = Books()
        self.holds: list[Hold] = []
        self.waiting: list[Contender] = []  # By rank.
        self.backing_off: list[tuple[float, Contender]] = []  # With the time at which each joins its line.
        self.by_key: dict[str, Contender] = {}
        self._queues = {queue.name: queue for queue in root.queues}
        self._shapes: dict[tuple[Member, int, tuple[Demand, ...]], Shape] = {}
        self._smaller: dict[tuple[Shape, int], Needs] = {}
        self.turns = usage.number_turns(view, workloads)
        for workload in workloads:
            if queue := self._queues.get(usage.find_cluster_queue(view, workload)):
                self._add(workload, queue)
        self.waiting.sort(key=lambda run: (run.turn, run.rank))

    def build(self, workload: Workload, queue: Member) -> Contender:
        key = queue, workload.spec.priority, (demands := usage.list_demands(workload))
        cluster_queue = self.view.cluster_queues[queue.name]
        if not (shape := self._shapes.get(key)):
            needs = list_needs(self.view, cluster_queue, demands)
            is_active = self.view.is_active(cluster_queue)
            shape = self._shapes[key] = Shape(queue, cluster_queue.spec, key[1], demands, needs, is_active)
        seconds = usage.read_time_allowed(workload)
        # Its time runs only once the checks have passed, and nothing says when they will.
        is_open = seconds is None or cluster_queue.spec.check_names
        # A run that is imagined in another queue keeps its key, but not its turn.
        turns = self.turns if usage.takes_turns(self.view, cluster_queue) else {}
        turn = turns.get(workload.key, math.inf)
        return Contender(workload, shape, rank(workload), math.inf if is_open else seconds or 0, turn)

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
        if not self.view.is_active(cluster_queue) or selector is None or usage.is_inadmissible(workload):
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
        run = self.by_key[workload.key] = self.build(workload, queue)
        if is_holder and workload.spec.active and not workload.find_condition("Evicted"):
            since, end = usage.read_since(workload, "QuotaReserved") or self.now, usage.find_end(workload)
            until = max(self.now, end.timestamp()) if end else math.inf
            hold = Hold(run, usage.read_held(workload), since, until)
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
