"""Which flavors draw on the same nodes. That is how `doctor` and `plan` find devices given out twice."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from kueue_usher.api.kueue import ClusterQueue, Cohort
from kueue_usher.api.nodes import Node, NodeStatus
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.flavors import ChartFlavor, list_local_flavors
from kueue_usher.diagnosis.pools import place_nodes, read_quotas
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.quota import FlavorResource


class Grant(NamedTuple):
    """Whole devices that are given out of one pool."""

    owner: str  # Such as `ClusterQueue vision`.
    pool: FlavorResource
    amount: int


def list_grants(
    view: View, read: Callable[[ClusterQueue | Cohort], Mapping[FlavorResource, int]]
) -> list[Grant]:
    """`read` says what each that can have quota gives out."""
    return [
        Grant(f"{type(owner).__name__} {owner.key}", pool, amount)
        for owner in view.list_owners()
        for pool, amount in read(owner).items()
        if amount and pool[0] in view.flavors
    ]


@dataclass
class NodeSupply:
    """The flavors that draw on the same nodes for one resource."""

    resource: str
    pools: set[FlavorResource]
    nodes: dict[str, Node]  # Those that are up.
    declared: Sequence[ChartFlavor] = ()  # The policy's pools among them.
    grants: Sequence[Grant] = ()
    has_topology: bool = False  # Kueue then looks for room on the nodes, and counts every pod that is there.

    @property
    def autoscales(self) -> bool:
        return any(each.autoscales for each in self.declared)

    @property
    def given(self) -> int:
        return sum(each.amount for each in self.grants)

    @property
    def allocatable(self) -> int:
        return sum(node.count(self.resource) for node in self.nodes.values()) // 1000

    @property
    def size(self) -> int | None:
        """What the policy says that the pools have, if it says."""
        totals = [parse_quantity(each.total) for each in self.declared if each.total is not None]
        return sum(totals) // 1000 if totals else None


def list_supplies(
    view: View,
    policy: CompiledPolicy,
    grants: Sequence[Grant],
    nodes: Sequence[Node],
    idle: Iterable[FlavorResource] = (),
) -> list[NodeSupply]:
    """Join the pools that overlap. `idle` ones count although nothing may be given out of them."""
    given = Counter(dict.fromkeys(idle, 0))
    for grant in grants:
        given[grant.pool] += grant.amount
    charted, placed = list_local_flavors(policy.values), place_nodes(view, given, nodes)
    labels = {pool: view.flavors[pool[0]].spec.node_labels for pool in given}
    declared = {
        pool: [it for it in charted if (it.resource, it.spec.get("nodeLabels")) == (pool[1], labels[pool])]
        for pool in given
    }

    def spills(broad: FlavorResource, narrow: FlavorResource) -> bool:
        """A flavor that lacks nodes of its own takes a narrower one's, unless the policy parts the two."""
        own = sum(node.count(broad[1]) for node in placed[broad]) // 1000
        is_declared = bool(declared[broad]), bool(declared[narrow])
        return (
            labels[broad].items() <= labels[narrow].items()
            and (not own or given[broad] > own)
            and (not all(is_declared) or labels[broad] == labels[narrow])
            and (any(is_declared) or bool(placed[narrow]))
        )

    supplies: list[NodeSupply] = []
    for pool in given:
        joined = NodeSupply(pool[1], {pool}, {node.key: node for node in placed[pool]})
        for other in [each for each in supplies if each.resource == joined.resource]:
            is_nested = any(spills(pool, it) or spills(it, pool) for it in other.pools)
            if is_nested or other.nodes.keys() & joined.nodes:
                supplies.remove(other)
                joined.pools |= other.pools
                joined.nodes |= other.nodes
        joined.declared = [each for each in charted if any(each in declared[it] for it in joined.pools)]
        joined.grants = [each for each in grants if each.pool in joined.pools]
        joined.has_topology = all(view.flavors[flavor].spec.topology_name for flavor, _ in joined.pools)
        supplies.append(joined)
    return supplies


def find_overlaps(
    view: View, policy: CompiledPolicy, ours: Collection[str], nodes: Sequence[Node]
) -> dict[tuple[str, str], NodeSupply]:
    """Return what others give out together with `ours`, the chart's ClusterQueues.

    It is by the other queue or Cohort, as kubectl writes it, and by resource. Its pools are the chart's.
    """
    grants = list_grants(view, partial(_read_given, view, policy.catalog))
    own = {f"ClusterQueue {name}" for name in ours}
    charted = {each.pool for each in grants if each.owner in own}
    # The values outlast a node's outage.
    up = [Node(each.metadata, status=NodeStatus(allocatable=each.status.allocatable)) for each in nodes]
    shared: dict[tuple[str, str], NodeSupply] = {}
    for supply in (each for each in list_supplies(view, policy, grants, up) if each.pools & charted):
        for owner in {each.owner for each in supply.grants} - own:
            key = owner.lower().replace(" ", "/"), supply.resource
            total = shared.setdefault(key, NodeSupply(supply.resource, set(), {}))
            total.pools |= supply.pools & charted
            total.nodes |= supply.nodes
            total.grants = [*total.grants, *supply.grants]
    return shared


def _read_given(view: View, catalog: Catalog, owner: ClusterQueue | Cohort) -> Counter[FlavorResource]:
    """A queue whose quota was lowered still holds what its work runs on. In a cohort, that is borrowed."""
    if isinstance(owner, ClusterQueue) and is_multikueue(view, owner):
        return Counter()
    given = Counter(read_quotas(catalog, owner))
    if isinstance(owner, Cohort) or owner.spec.parent:
        return given
    reserved = owner.read_reserved().items()
    held = Counter({pool: n // 1000 for pool, n in reserved if catalog.is_accelerator(pool[1])})
    return held if owner.spec.is_stopped else given | held
