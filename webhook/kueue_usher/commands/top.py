"""`top`: the use of each pool in all, by ClusterQueue and by person. Amounts are whole devices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from kueue_usher.api.meta import Meta
from kueue_usher.api.nodes import Node
from kueue_usher.api.view import UnknownError, View
from kueue_usher.cluster import needs
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.snapshot import ForbiddenError, NotInstalledError, known, need
from kueue_usher.commands.printing import align_columns
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.owners import find_pod_owner, find_submitter, find_topmost, read_submitter
from kueue_usher.diagnosis.pools import (
    UNBOUNDED,
    PoolShare,
    PoolUsage,
    find_homes,
    list_shares,
    measure_pools,
    read_quotas,
)
from kueue_usher.documents import InputError
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import Values
from kueue_usher.scheduler.quota import FlavorResource
from kueue_usher.text import quote, suggest

MIN_BAR, MAX_BAR = 10, 40
# Each has a character of its own, for a terminal without colour and one without Unicode.
_PARTS = {
    "admitted": ("█#", "green"),
    "unqueued": ("▒x", "red"),
    "free": ("·.", "dim"),
    "waiting": ("░+", "yellow"),
}


class PoolPart(Struct, frozen=True):
    pool: str
    flavor: str
    resource: str
    admitted: int
    waiting: int


class QueueUsage(PoolPart, frozen=True):
    name: str
    quota: int | None  # Nominal, so a queue that borrows has more admitted. None: it has no limit.


class UserUsage(PoolPart, frozen=True, rename="camel"):
    user: str | None
    self_declared: bool
    namespace: str
    runs: int


class UnqueuedUsage(Struct, frozen=True, rename="camel"):
    kind: str  # Of the pods' controller, or else of the pod.
    name: str
    namespace: str
    user: str | None
    self_declared: bool
    reason: str
    pool: str | None  # None: its node is in no pool, or cannot be read.
    resource: str
    devices: int = 0

    @property
    def title(self) -> str:
        return f"{self.kind.lower()}/{self.name}"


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
        unqueued = [each for each in unqueued or () if each.pod.metadata.namespace == namespace]

    # The user is recorded on the object that was submitted, and Kueue does not copy that.
    submitted = {find_topmost(each.workload).group_kind for each in shares}
    kinds = [kind for key, kind in found.kinds.items() if key in submitted]
    listed = need((await loader.read(needs.owners, query=Query([namespace], kinds=kinds))).owners)
    owners = {it.metadata.uid: it.metadata for each in listed.values() for it in known(each, ())}
    optional = {"nodes": found.nodes, "pods": found.device_pods} | {it.resource: listed[it] for it in listed}
    hidden = (name for name, fact in optional.items() if isinstance(fact, UnknownError))
    warnings += [f"cannot list {name}, so what only they show is left out" for name in hidden]
    by_owner = sum_by_owner(view, pools, known(found.nodes, ()), unqueued or ())
    return UsageReport(pools, queues, sum_by_user(pools, shares, owners), by_owner), warnings


def sum_by_queue(
    view: View, catalog: Catalog, pools: Sequence[PoolUsage], shares: Iterable[PoolShare]
) -> list[QueueUsage]:
    """Each queue has a row for the pools in which it has quota or runs."""
    names, grouped = _name(pools), defaultdict(list)
    quotas: dict[tuple[str, FlavorResource], int | None] = {}
    for name, queue in view.cluster_queues.items():
        for pool, amount in read_quotas(catalog, queue).items():
            if amount and pool in names:
                quotas[name, pool] = amount if amount < UNBOUNDED else None
    for share in shares:
        grouped[share.cluster_queue, share.pool].append(share)
    return [
        QueueUsage(*_add_up(names, pool, grouped[name, pool]), name, quotas.get((name, pool), 0))
        for name, pool in sorted(quotas.keys() | grouped.keys())
    ]


def sum_by_user(
    pools: Sequence[PoolUsage], shares: Iterable[PoolShare], owners: Mapping[str, Meta]
) -> list[UserUsage]:
    """`owners` are the topmost objects that could be read, by UID. Whoever holds most comes first."""
    names, grouped, rows = _name(pools), defaultdict(list), []
    is_declared: defaultdict[str, bool] = defaultdict(bool)  # One row for a name, however we learnt it.
    for share in shares:
        owner = owners.get(find_topmost(share.workload).uid)
        submitter = find_submitter(share.workload, *filter(None, [owner]))
        is_declared[submitter.name] |= submitter.is_self_declared
        grouped[submitter.name, share.workload.metadata.namespace, share.pool].append(share)
    for (user, namespace, pool), own in sorted(grouped.items()):
        runs = len({each.workload.key for each in own})
        rows.append(UserUsage(*_add_up(names, pool, own), user or None, is_declared[user], namespace, runs))
    return sorted(rows, key=lambda it: (-it.admitted, -it.waiting))


def sum_by_owner(
    view: View, pools: Sequence[PoolUsage], nodes: Iterable[Node], unqueued: Iterable[Holder]
) -> list[UnqueuedUsage]:
    """Whoever holds most comes first."""
    homes = find_homes(view, _name(pools), nodes)
    totals: Counter[UnqueuedUsage] = Counter()
    for each in unqueued:
        meta, node = each.pod.metadata, each.pod.spec.node_name
        owner, (user, is_declared) = find_pod_owner(meta), read_submitter([meta])
        whose = owner.kind, owner.name, meta.namespace, user or None, is_declared
        for resource, count in each.devices.items():
            totals[UnqueuedUsage(*whose, each.standing, homes.get((node, resource)), resource)] += count
    return [replace(row, devices=count) for row, count in totals.most_common()]


def _name(pools: Iterable[PoolUsage]) -> dict[FlavorResource, str]:
    return {(each.flavor, each.resource): each.name for each in pools}


def _add_up(
    names: Mapping[FlavorResource, str], pool: FlavorResource, shares: Sequence[PoolShare]
) -> tuple[str, str, str, int, int]:
    """Return the fields of a `PoolPart`."""
    admitted, waiting = sum(it.admitted for it in shares), sum(it.waiting for it in shares)
    return names.get(pool, pool[0]), *pool, admitted, waiting


def print_table(console: Console, usage: UsageReport) -> None:
    counts = Counter(each.name for each in usage.pools)

    def name(pool: str, resource: str) -> str:
        return f"{pool} ({resource})" if counts[pool] > 1 else pool

    pools = [
        (name(it.name, it.resource), it.nodes, it.allocatable, _cap(it), it.admitted, it.unqueued, it.waiting)
        for it in usage.pools
    ]
    queues = [(it.name, name(it.pool, it.resource), _cap(it), it.admitted, it.waiting) for it in usage.queues]
    users = [
        (_name_user(it), it.namespace, name(it.pool, it.resource), it.runs, it.admitted, it.waiting)
        for it in usage.users
    ]
    unqueued = [
        (it.title, it.namespace, _name_user(it), it.pool or it.resource, it.reason, it.devices)
        for it in usage.unqueued
    ]
    headings = "POOL", "NODES", "DEVICES", "QUOTA", "ADMITTED", "UNQUEUED", "WAITING"
    _print_pools(console, usage.pools, *align_columns(headings, pools, figures=6))
    for header, *lines in (
        align_columns(("QUEUE", "POOL", "QUOTA", "ADMITTED", "WAITING"), queues, figures=3),
        align_columns(("USER", "NAMESPACE", "POOL", "RUNS", "ADMITTED", "WAITING"), users, figures=3),
        align_columns(("OWNER", "NAMESPACE", "USER", "POOL", "REASON", "UNQUEUED"), unqueued, figures=1),
    ):
        if lines:
            console.print(Text(f"\n{header}", "bold"), *lines, sep="\n", soft_wrap=True)


def _print_pools(console: Console, pools: Sequence[PoolUsage], header: str, *lines: str) -> None:
    width, is_plain = min(console.width - len(header) - 3, MAX_BAR), console.options.ascii_only
    has_bars = pools and console.is_terminal and width >= MIN_BAR
    console.print(Text(header, "bold") if pools else "No ClusterQueue has quota for an accelerator.")
    for line, pool in zip(lines, pools, strict=True):
        console.print(Text(f"{line}  ") + draw_bar(pool, width, is_plain) if has_bars else line)
    if has_bars:
        legend = (Text.assemble((marks[is_plain], style), f" {it}") for it, (marks, style) in _PARTS.items())
        console.print(*legend, sep="  ")


def draw_bar(pool: PoolUsage, width: int, is_plain: bool) -> Text:
    """Show the pool's devices, or its quota where it has no nodes here, and then what is waited for."""
    used = pool.admitted + (pool.unqueued or 0)
    free = max((pool.allocatable or pool.quota or 0) - used, 0)
    # A long line would squeeze the rest out of sight.
    amounts = [pool.admitted, pool.unqueued or 0, free, min(pool.waiting, (used + free) or 1)]
    cells = [max(each * width // sum(amounts), 1) if each else 0 for each in amounts]
    if any(cells):
        cells[cells.index(max(cells))] += width - sum(cells)
    parts = zip(_PARTS.values(), cells, strict=True)
    return Text.assemble(*((marks[is_plain] * count, style) for (marks, style), count in parts))


def _cap(row: PoolUsage | QueueUsage) -> int | str:
    return "any" if row.quota is None else row.quota


def _name_user(row: UserUsage | UnqueuedUsage) -> str:
    return f"{row.user} (self-declared)" if row.self_declared else row.user or "(unknown)"
