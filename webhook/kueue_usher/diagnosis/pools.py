"""Each pool's devices: on its nodes, in its quota, admitted, held outside the queues, and waited for.

A pool here is a ResourceFlavor's supply of one accelerator resource. Amounts are whole devices.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from kueue_usher.api.kueue import ClusterQueue, Cohort
from kueue_usher.api.nodes import Node
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_needs
from kueue_usher.scheduler.quota import FlavorResource, map_queues
from kueue_usher.scheduler.usage import find_cluster_queue, is_waiting, list_demands, read_held

LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # A field selector. The others hold nothing.
# Failed ones too: a group keeps its quota until they are replaced.
UNSUCCEEDED_PODS = "status.phase!=Succeeded"
UNBOUNDED = 10**9  # The chart's quota for what has no limit.


class PoolUsage(Struct, frozen=True):
    """A figure is None where it cannot be known, as for nodes that we may not read or that are a worker's."""

    flavor: str
    resource: str
    nodes: int | None  # Those that are up.
    allocatable: int | None
    quota: int | None  # Of all queues and Cohorts. None: it has no limit.
    admitted: int
    unqueued: int | None
    waiting: int
    name: str  # As users know it, such as `H100/reserved`, or else the flavor's.


class PoolShare(NamedTuple):
    """What one Workload holds of a pool, or waits for."""

    workload: Workload
    cluster_queue: str
    pool: FlavorResource
    admitted: int
    waiting: int


def read_quotas(catalog: Catalog, owner: ClusterQueue | Cohort) -> dict[FlavorResource, int]:
    """Return its nominal quota of each accelerator that it covers."""
    return {
        (flavor.name, quota.name): _count(parse_quantity(quota.nominal_quota))
        for group in owner.resource_groups
        for flavor in group.flavors
        for quota in flavor.resources
        if catalog.is_accelerator(quota.name)
    }


def list_shares(view: View, catalog: Catalog, workloads: Iterable[Workload]) -> Iterator[PoolShare]:
    """A Workload that could use several pools waits for the first, so that it is counted once."""
    for workload in workloads:
        name = find_cluster_queue(view, workload)
        for pool, amount in read_held(workload).items():
            if catalog.is_accelerator(pool[1]):
                yield PoolShare(workload, name, pool, _count(amount), 0)
        if is_waiting(workload) and name in view.cluster_queues:
            demands = list_demands(workload)
            wanted = view.derived.recall(("pools.wanted", name, demands), _choose_pools, view, name, demands)
            for pool, amount in wanted:
                if catalog.is_accelerator(pool[1]):
                    yield PoolShare(workload, name, pool, 0, _count(amount))


def measure_pools(
    view: View,
    catalog: Catalog,
    shares: Iterable[PoolShare],
    nodes: Iterable[Node] | None,
    unqueued: Iterable[Holder] | None,
) -> list[PoolUsage]:
    """`nodes` or `unqueued` is None if it could not be read."""
    admitted: Counter[FlavorResource] = Counter()
    waiting: Counter[FlavorResource] = Counter()
    for share in shares:
        admitted[share.pool] += share.admitted
        waiting[share.pool] += share.waiting
    quotas: Counter[FlavorResource] = Counter()
    for owner in view.list_owners():
        quotas.update(read_quotas(catalog, owner))
    # A queue also covers, with no quota, the resources that a flavor does not have.
    pools = {pool for pool in quotas if quotas[pool] or _find_name(view, catalog, pool)} | admitted.keys()
    local = pools - _list_remote(view, catalog)
    placed = {} if nodes is None else place_nodes(view, local, nodes, is_any=True)
    outside: Counter[tuple[str, str]] = Counter()
    for each in unqueued or ():
        outside.update({(each.pod.spec.node_name, name): count for name, count in each.devices.items()})

    measured = []
    for pool in sorted(pools):
        flavor, resource = pool
        up = [each for each in placed[pool] if each.is_up] if pool in placed else None
        name, is_unbounded = _find_name(view, catalog, pool), quotas[pool] >= UNBOUNDED
        if is_unbounded and not (up or pool in admitted or name):
            continue
        # The claims of DRA are in no node's allocatable, and in no pod's requests.
        counted = None if resource in catalog.device_classes.values() and not up else up
        stray = sum(outside[each.key, resource] for each in placed.get(pool, ()))
        measured.append(
            PoolUsage(
                flavor,
                resource,
                nodes=None if counted is None else len(counted),
                allocatable=None if counted is None else _count(sum(it.count(resource) for it in counted)),
                quota=None if is_unbounded else quotas[pool],
                admitted=admitted[pool],
                unqueued=None if counted is None or unqueued is None else stray,
                waiting=waiting[pool],
                name=name or flavor,
            )
        )
    return measured


def find_homes(
    view: View, names: Mapping[FlavorResource, str], nodes: Iterable[Node]
) -> dict[tuple[str, str], str]:
    """Return, by node and resource, the name of the pool that has those devices."""
    placed = place_nodes(view, names, nodes, is_any=True)
    return {(node.key, pool[1]): names[pool] for pool, own in placed.items() for node in own}


def place_nodes(
    view: View, pools: Collection[FlavorResource], nodes: Iterable[Node], *, is_any: bool = False
) -> dict[FlavorResource, list[Node]]:
    """Return each pool's nodes that are up, or all. One counts only in the narrowest pools that have it."""
    labels = {it: view.flavors[it[0]].spec.node_labels.items() for it in pools if it[0] in view.flavors}
    placed: dict[FlavorResource, list[Node]] = {pool: [] for pool in labels}
    for node in (each for each in nodes if is_any or each.is_up):
        own = node.metadata.labels.items()
        around = [
            pool
            for pool in labels
            if labels[pool] <= own
            and (node.count(pool[1]) or (not node.is_up and pool[1] in node.status.allocatable))
        ]
        for pool in around:
            if not any(other[1] == pool[1] and labels[pool] < labels[other] for other in around):
                placed[pool].append(node)
    return placed


def _choose_pools(view: View, name: str, demands: tuple[Demand, ...]) -> list[tuple[FlavorResource, int]]:
    member, chosen = map_queues(view)[name], []
    for need in list_needs(view, view.cluster_queues[name], demands, topology=False).parts:

        def count_shortfalls(flavor: str, amounts: dict[str, int] = need.amounts) -> tuple[int, int]:
            lacks = sum(not member.can_ever_take((flavor, each), 1) for each in amounts)
            return lacks, sum(not member.can_ever_take((flavor, each), it) for each, it in amounts.items())

        if flavor := min(need.flavors, key=count_shortfalls, default=""):
            chosen += [((flavor, resource), amount) for resource, amount in need.amounts.items()]
    return chosen


def _list_remote(view: View, catalog: Catalog) -> set[FlavorResource]:
    """Those that only MultiKueue's queues have. Their nodes are in other clusters."""
    remote: set[FlavorResource] = set()
    local: set[FlavorResource] = set()
    for queue in view.cluster_queues.values():
        (remote if is_multikueue(view, queue) else local).update(read_quotas(catalog, queue))
    return remote - local


def _find_name(view: View, catalog: Catalog, pool: FlavorResource) -> str:
    flavor = view.flavors.get(pool[0])
    labels = flavor.spec.node_labels if flavor else {}
    for entry in catalog.entries.values():
        for each in (*entry.node_pools, entry.whole):
            if labels and each.labels == labels and entry.resource == pool[1]:
                return each.key
    return ""


def _count(thousandths: int) -> int:
    return thousandths // 1000
