"""The use of each pool: in all, by ClusterQueue, and by person. Amounts are whole devices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher.api.meta import Meta
from kueue_usher.api.nodes import Node
from kueue_usher.api.view import UnknownError, View
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.snapshot import ForbiddenError, NotInstalledError, known, need
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.owners import find_pod_owner, find_submitter, find_topmost, read_submitter
from kueue_usher.diagnosis.pools import (
    UNBOUNDED,
    PoolShare,
    PoolUsage,
    list_shares,
    measure_pools,
    place_nodes,
    read_quotas,
)
from kueue_usher.documents import InputError
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.values import Values
from kueue_usher.scheduler.quota import FlavorResource
from kueue_usher.text import quote, suggest


class QueueUsage(Struct, frozen=True):
    name: str
    pool: str
    flavor: str
    resource: str
    quota: int | None  # Nominal, so a queue that borrows has more admitted. None: it has no limit.
    admitted: int
    waiting: int


class UserUsage(Struct, frozen=True, rename="camel"):
    user: str | None
    self_declared: bool
    namespace: str
    pool: str
    flavor: str
    resource: str
    admitted: int
    waiting: int
    runs: int


class UnqueuedUsage(Struct, frozen=True):
    kind: str  # Of the pods' controller, or else of the pod.
    name: str
    namespace: str
    user: str | None
    reason: str
    pool: str | None  # None: its node is in no pool, or cannot be read.
    resource: str
    devices: int


class UsageReport(Struct, frozen=True):
    pools: list[PoolUsage]
    queues: list[QueueUsage]
    users: list[UserUsage]
    unqueued: list[UnqueuedUsage] = []


async def measure_usage(loader: Loader, namespace: str) -> tuple[UsageReport, list[str]]:
    """`namespace` narrows the queues to those that it can use, and the users to its own.

    Kueue's objects are required. Also return a warning for each of the rest that is hidden.
    """
    found = await loader.read(needs.policy, needs.view, needs.workloads, needs.nodes, needs.device_pods)
    warnings = []
    is_absent = isinstance(found.policy, NotInstalledError) and not loader.release_namespace
    if is_absent or isinstance(found.policy, ForbiddenError):
        warnings.append(
            "kueue-usher's policy is missing or hidden from you, so pools have the names of their flavors"
        )
    catalog = Catalog(Values().policy) if warnings else need(found.policy).catalog
    view = found.need_view("Namespace", "ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor")
    if namespace and namespace not in view.namespaces:
        raise InputError("-n", f"no namespace {quote(namespace)}{suggest(namespace, view.namespaces)}")

    shares = list(list_shares(view, catalog, need(found.workloads)))
    unqueued = None if isinstance(found.device_pods, UnknownError) else found.list_unqueued(catalog)
    pools = measure_pools(view, catalog, shares, known(found.nodes, None), unqueued)
    queues = sum_by_queue(view, catalog, pools, shares)
    if namespace:
        own = (each for each in view.local_queues.values() if each.metadata.namespace == namespace)
        used = {each.spec.cluster_queue for each in own}
        queues = [each for each in queues if each.name in used]
        shares = [each for each in shares if each.workload.metadata.namespace == namespace]

    # The user is recorded on the object that was submitted, and Kueue does not copy that.
    submitted = {find_topmost(each.workload).group_kind for each in shares}
    kinds = [kind for key, kind in found.kinds.items() if key in submitted]
    listed = need((await loader.read(needs.owners, query=Query([namespace], kinds=kinds))).owners)
    owners = {it.metadata.uid: it.metadata for each in listed.values() for it in known(each, ())}
    optional = {"nodes": found.nodes, "pods": found.device_pods} | {it.resource: listed[it] for it in listed}
    hidden = (name for name, fact in optional.items() if isinstance(fact, UnknownError))
    warnings += [f"cannot list {name}, so what only they show is left out" for name in hidden]
    outside = (each for each in unqueued or () if namespace in ("", each.pod.metadata.namespace))
    by_owner = sum_by_owner(view, pools, known(found.nodes, ()), outside)
    return UsageReport(pools, queues, sum_by_user(pools, shares, owners), by_owner), warnings


def sum_by_owner(
    view: View, pools: Sequence[PoolUsage], nodes: Iterable[Node], unqueued: Iterable[Holder]
) -> list[UnqueuedUsage]:
    """Whoever holds most comes first."""
    names = _name(pools)
    placed = place_nodes(view, names, nodes, is_any=True)
    homes = {(node.key, pool[1]): names[pool] for pool, own in placed.items() for node in own}
    totals: Counter[UnqueuedUsage] = Counter()
    for each in unqueued:
        meta, node = each.pod.metadata, each.pod.spec.node_name
        owner, user = find_pod_owner(meta), read_submitter([meta]).name or None
        for resource, count in each.devices.items():
            whose = owner.kind, owner.name, meta.namespace, user
            totals[UnqueuedUsage(*whose, each.standing, homes.get((node, resource)), resource, 0)] += count
    return [replace(row, devices=count) for row, count in totals.most_common()]


def sum_by_queue(
    view: View, catalog: Catalog, pools: Sequence[PoolUsage], shares: Iterable[PoolShare]
) -> list[QueueUsage]:
    """Each queue has a row for the pools in which it has quota or runs."""
    names = _name(pools)
    quotas: dict[tuple[str, FlavorResource], int] = {}
    grouped: dict[tuple[str, FlavorResource], list[PoolShare]] = defaultdict(list)
    for name, queue in view.cluster_queues.items():
        quotas |= {(name, it): n for it, n in read_quotas(catalog, queue).items() if n and it in names}
    for share in shares:
        grouped[share.cluster_queue, share.pool].append(share)
    return [
        QueueUsage(
            name,
            names.get(pool, pool[0]),
            pool[0],
            pool[1],
            None if (quota := quotas.get((name, pool), 0)) >= UNBOUNDED else quota,
            *_add_up(grouped[name, pool]),
        )
        for name, pool in sorted(quotas.keys() | grouped.keys())
    ]


def sum_by_user(
    pools: Sequence[PoolUsage], shares: Iterable[PoolShare], owners: Mapping[str, Meta]
) -> list[UserUsage]:
    """`owners` are the topmost objects that could be read, by UID. Whoever holds most comes first."""
    names, grouped = _name(pools), defaultdict(list)
    is_declared: defaultdict[str, bool] = defaultdict(bool)  # One row for a name, however we learnt it.
    for share in shares:
        owner = owners.get(find_topmost(share.workload).uid)
        submitter = find_submitter(share.workload, *filter(None, [owner]))
        is_declared[submitter.name] |= submitter.is_self_declared
        grouped[submitter.name, share.workload.metadata.namespace, share.pool].append(share)
    rows = [
        UserUsage(
            user or None,
            is_declared[user],
            namespace,
            names.get(pool, pool[0]),
            *pool,
            *_add_up(own),
            len({each.workload.key for each in own}),
        )
        for (user, namespace, pool), own in sorted(grouped.items())
    ]
    return sorted(rows, key=lambda it: (-it.admitted, -it.waiting))


def _name(pools: Iterable[PoolUsage]) -> dict[FlavorResource, str]:
    return {(each.flavor, each.resource): each.name for each in pools}


def _add_up(shares: Sequence[PoolShare]) -> tuple[int, int]:
    return sum(each.admitted for each in shares), sum(each.waiting for each in shares)
