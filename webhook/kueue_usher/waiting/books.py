"""Who holds what in one tree of cohorts, at one moment of a replay."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kueue_usher.capacity.assignment import Taken
from kueue_usher.capacity.demand import Demand
from kueue_usher.capacity.needs import Needs
from kueue_usher.capacity.quota import FlavorResource, Member
from kueue_usher.objects.kueue import ClusterQueueSpec
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.line import Rank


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
    def pairs(self) -> set[FlavorResource]:
        """All the quota that could serve it."""
        parts = self.needs.parts
        return {(flavor, name) for need in parts for flavor in need.flavors for name in need.amounts}


@dataclass(slots=True, eq=False)
class Run:
    """A Workload in a replay. Times are in seconds since the epoch, and infinite where there is no limit."""

    workload: Workload
    shape: Shape
    rank: Rank
    time_allowed: float

    def __lt__(self, other: "Run") -> bool:
        return self.rank < other.rank


@dataclass(slots=True, eq=False)
class Hold:
    run: Run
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
