"""The trees of cohorts and ClusterQueues, and how much each member can draw from its own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kueue_usher.api.kueue import Quota, ResourceGroup
from kueue_usher.api.quantity import Quantity, parse_quantity
from kueue_usher.api.view import View
from kueue_usher.scheduler.demand import round_up

FlavorResource = tuple[str, str]  # Quota is kept for each pair of a flavor and a resource.
UNLIMITED = 1 << 200


class _Share(NamedTuple):
    total: int  # A member's nominal quota, plus what its children lend.
    kept: int  # The part of that which it never lends.
    borrowing_limit: int


@dataclass(slots=True, eq=False)
class Member:
    """A ClusterQueue or a cohort. Quotas are read on first use: most workloads touch few of them."""

    name: str
    groups: tuple[ResourceGroup, ...] = ()
    parent: "Member | None" = None
    children: list["Member"] = field(default_factory=list)
    queues: list["Member"] = field(default_factory=list)  # On a root: every ClusterQueue of its tree.
    shares: dict[FlavorResource, _Share] = field(default_factory=dict)
    height: int = 0  # The levels below it: none for a ClusterQueue.

    def climb(self) -> Iterator["Member"]:
        member: Member | None = self
        while member:
            yield member
            member = member.parent

    @property
    def root(self) -> "Member":
        return self.parent.root if self.parent else self

    def read_share(self, pair: FlavorResource) -> _Share:
        if pair not in self.shares:
            quota = self._find_quota(pair)
            lent = (share.total - share.kept for share in (child.read_share(pair) for child in self.children))
            total = _read(quota.name, quota.nominal_quota) + sum(lent)
            kept = max(0, total - _read(quota.name, quota.lending_limit))
            self.shares[pair] = _Share(total, kept, _read(quota.name, quota.borrowing_limit))
        return self.shares[pair]

    def measure_room(
        self, pair: FlavorResource, used: Mapping["Member", int], *, open_top: bool = False
    ) -> int:
        """Return how much more this member can take. With nothing used, that is the most it ever can.

        With `open_top`, the root may have any amount: we have no facts on cohorts.
        """
        total, kept, borrowing_limit = self.read_share(pair)
        taken = used.get(self, 0)
        if self.parent is None:
            return UNLIMITED if open_top and self.children else total - taken
        from_parent = self.parent.measure_room(pair, used, open_top=open_top)
        return min(max(0, kept - taken) + from_parent, total + borrowing_limit - taken)

    def can_ever_take(self, pair: FlavorResource, amount: int, *, open_top: bool = False) -> bool:
        # What fits in a queue's own quota needs no look at the hundreds that may share its cohort.
        return amount <= self.read_share(pair).total or amount <= self.measure_room(
            pair, {}, open_top=open_top
        )

    def set_usage(self, pair: FlavorResource, amount: int, used: dict["Member", int]) -> None:
        """Record this member's usage. What exceeds the part that it keeps counts against its parent."""
        before, used[self] = used.get(self, 0), amount
        if self.parent and amount != before:
            kept = self.read_share(pair).kept
            change = max(0, amount - kept) - max(0, before - kept)
            self.parent.set_usage(pair, used.get(self.parent, 0) + change, used)

    def tally(self, pair: FlavorResource, read_usage: Callable[[str], int]) -> dict["Member", int]:
        """On a root: return the usage of its whole tree, given that of each ClusterQueue by name."""
        used: dict[Member, int] = {}
        for each in self.queues:
            each.set_usage(pair, read_usage(each.name), used)
        return used

    def _find_quota(self, pair: FlavorResource) -> Quota:
        for group in self.groups:
            for flavor in group.flavors:
                if flavor.name == pair[0]:
                    for quota in flavor.resources:
                        if quota.name == pair[1]:
                            return quota
        return Quota(pair[1])


def map_queues(view: View) -> dict[str, Member]:
    """Return each ClusterQueue, by name, in its place in its tree."""
    return view.derive("scheduler.queues", lambda: _build_trees(view))


def _build_trees(view: View) -> dict[str, Member]:
    cohorts = {name: Member(name, cohort.resource_groups) for name, cohort in view.cohorts.items()}

    def attach(member: Member, parent_name: str) -> None:
        if not parent_name:
            return
        if parent_name not in cohorts:  # A cohort needs no object.
            cohorts[parent_name] = Member(parent_name)
        parent = cohorts[parent_name]
        if member not in parent.climb():  # Kueue admits nothing in a cycle. We must only not loop.
            member.parent = parent
            parent.children.append(member)
            for distance, above in enumerate(member.climb()):
                above.height = max(above.height, member.height + distance)

    for name, cohort in view.cohorts.items():
        attach(cohorts[name], cohort.spec.parent_name)
    queues = {}
    for name, queue in view.cluster_queues.items():
        member = queues[name] = Member(name, queue.resource_groups)
        attach(member, queue.spec.parent)
        member.root.queues.append(member)
    return queues


def _read(resource: str, quantity: Quantity | None) -> int:
    return UNLIMITED if quantity is None else round_up(resource, parse_quantity(quantity))
