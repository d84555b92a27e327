"""Which quotas move between a cluster's ClusterQueues and new values, and whether a pool is given out twice.

Kueue counts running work by its flavor's name and its ClusterQueue, so a change must lose neither count.
The chart refuses the same changes, in `kueue-guard.yaml` and `_check-change.tpl`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, FlavorSpec, list_flavor_names
from kueue_usher.api.meta import Json, convert
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.flavors import (
    NAME,
    ChartFlavor,
    is_of_release,
    list_node_flavors,
    spell_flavor_name,
    spell_topology_name,
)
from kueue_usher.chart.objects import list_charted, spell_cohort_field, spell_unbounded
from kueue_usher.policy.model import Team, Values
from kueue_usher.text import list_names

UNLIMITED = parse_quantity(spell_unbounded(""))

QuotaKey = tuple[str, str, str]  # ClusterQueue, flavor and resource.
Flavors = dict[str, ChartFlavor]  # By the name that each will have in the cluster.


class Hazard(Struct, frozen=True):
    """An entry of `problems` in `plan -o json`."""

    reason: str
    subject: str  # As kubectl writes it, such as `clusterqueue/vision`. It may be empty.
    message: str
    fix: str
    unsafe: bool = True  # Whether Helm would fail, or a pool could be given out twice.


class Move(NamedTuple):
    """A ClusterQueue's nominal quota that changes. Amounts are in thousandths, and None is no limit."""

    queue: str
    flavor: str
    resource: str
    before: int | None
    after: int | None
    in_use: int


class _Pool(NamedTuple):
    """A flavor's devices, before or after the change."""

    labels: dict[str, str] | None  # None: there is no such flavor.
    shares: dict[str, int]  # By ClusterQueue.

    @property
    def size(self) -> int:
        return min(sum(self.shares.values()), UNLIMITED)


class _PoolChange(NamedTuple):
    name: str
    flavor: ChartFlavor
    was: _Pool
    now: _Pool
    held: dict[str, int]  # By ClusterQueue.

    @property
    def borrowers(self) -> list[str]:
        return [queue for queue, amount in self.held.items() if amount > self.now.shares.get(queue, 0)]


def list_made(view: View, values: Values, release: str = NAME) -> Iterator[Json]:
    """Return the chart's objects, with what Helm looks up. A queue that the values drop is retired."""
    version = values.kueue.api_version or ("v1beta1" if view.kueue_versions == ("v1beta1",) else "v1beta2")
    values = replace(values, kueue=replace(values.kueue, api_version=version))
    teams, field = dict(values.kueue.cluster_queues), spell_cohort_field(values)
    is_one_cohort = len({each.spec.get(field) for each in values.kueue.active_queues.values()}) == 1
    for queue in _list_live(view, release) if teams else ():
        team = teams.get(queue.key, Team(retired=True))
        stays = not is_one_cohort if _is_helms(queue) else queue.key not in teams
        if team.retired and stays:
            team = replace(team, spec={field: queue.spec.parent} | team.spec)
        teams[queue.key] = team
    return list_charted(replace(values, kueue=replace(values.kueue, cluster_queues=teams)), release)


def list_moves(view: View, values: Values, release: str = NAME) -> list[Move]:
    made = _list_future(view, values, release)
    live = [view.cluster_queues[each.key] for each in made if each.key in view.cluster_queues]
    before, after, in_use = _read_quotas(live), _read_quotas(made), _read_usage(live)
    return [
        Move(*key, before.get(key, 0), after.get(key, 0), in_use.get(key, 0))
        for key in sorted(before.keys() | after.keys())
        # A new or dropped flavor has many resources with no limit, which say nothing.
        if before.get(key, 0) != after.get(key, 0)
        and (before.get(key) or after.get(key) or key in before.keys() & after.keys())
    ]


def _list_future(view: View, values: Values, release: str) -> list[ClusterQueue]:
    made = list_made(view, values, release)
    return [convert(each, ClusterQueue) for each in made if each["kind"] == "ClusterQueue"]


def _read_quotas(queues: Iterable[ClusterQueue]) -> dict[QuotaKey, int | None]:
    return {
        (queue.key, flavor.name, each.name): (
            None if each.nominal_quota == spell_unbounded(each.name) else parse_quantity(each.nominal_quota)
        )
        for queue in queues
        for group in queue.spec.resource_groups
        for flavor in group.flavors
        for each in flavor.resources
    }


def _read_usage(queues: Iterable[ClusterQueue]) -> dict[QuotaKey, int]:
    return {(queue.key, *pair): n for queue in queues for pair, n in queue.read_reserved().items() if n}


def check_transition(view: View, values: Values, release: str = NAME) -> list[Hazard]:
    """Reads the view's ClusterQueues, with their status, and its flavors."""
    flavors = {spell_flavor_name(values, each): each for each in list_node_flavors(values)}
    if not flavors:  # The chart gives no quota any more, so whatever it made is left as it is.
        return []
    queues, made = _list_live(view, release), _list_future(view, values, release)
    hazards = [*_check_queues(values, queues), *_check_immutable(view, values, flavors)]
    hazards += _check_waiting(view, values, flavors, queues)
    pools = _compare_pools(view, flavors, queues, made)
    hazards += _check_trades(view, pools, queues, made)
    cohorts = [{it.key: it.spec.parent for it in each} for each in (queues, queues + made)]
    for name in sorted({name for _, name, _ in _read_usage(queues) if name.startswith(f"{NAME}-")}):
        if name not in flavors:
            hazards.append(_report_dropped(view, name, flavors))
        elif name in view.flavors:
            hazards += _check_moved(pools[name], pools.values(), queues)
            hazards += _check_cohorts(pools[name], *cohorts)
            hazards += _check_resource(name, flavors[name], queues)
    return hazards


def _list_live(view: View, release: str) -> list[ClusterQueue]:
    """MultiKueue's is left out, since the workers keep count of their own pools."""
    return [
        queue
        for _, queue in sorted(view.cluster_queues.items())
        if is_of_release(queue.metadata, release)
        and f"{NAME}-remote" not in list_flavor_names(queue.spec.resource_groups)
    ]


def _is_helms(queue: ClusterQueue) -> bool:
    return keys.HELM_RELEASE_ANNOTATION in queue.metadata.annotations


def _check_queues(values: Values, queues: list[ClusterQueue]) -> Iterator[Hazard]:
    for queue in queues if values.kueue.cluster_queues else ():
        name, subject = queue.key, f"clusterqueue/{queue.key}"
        if queue.is_retired or name in values.kueue.active_queues:
            continue
        if queue.metadata.deletion_timestamp:
            text = f"ClusterQueue {name} is being deleted, and lends its quota until its work has ended"
            yield Hazard("QueueDeleted", subject, text, "keep it in kueue.clusterQueues until it is gone")
        elif name in values.kueue.cluster_queues:
            continue
        elif _is_helms(queue):
            text = f"these values drop ClusterQueue {name}, so Helm retires it and it starts nothing more"
            fix = "send its namespaces to another queue; its running work finishes, and then it is deleted"
            yield Hazard("QueueDropped", subject, text, fix, unsafe=False)
        else:
            text = f"these values drop ClusterQueue {name}, which would go on lending its quota"
            fix = f"retire it first, with kueue.clusterQueues: {{{name}: {{retired: true}}}}"
            yield Hazard("QueueDropped", subject, text, fix)


def _check_waiting(
    view: View, values: Values, flavors: Flavors, queues: list[ClusterQueue]
) -> Iterator[Hazard]:
    """Work gets its topology annotation when it is created, and Kueue admits it only where that suits."""
    after = {spell_topology_name(values) for each in flavors.values() if each.spec.get("topologyName")}
    for queue in queues:
        names = list_flavor_names(queue.spec.resource_groups)
        before = {view.flavors[name].spec.topology_name for name in view.flavors.keys() & names} - {""}
        if queue.status.pending_workloads and before != after:
            text = f"these values change the topology while work waits in ClusterQueue {queue.key}"
            fix = "create its waiting GPU work again afterwards, or it may never start"
            yield Hazard("TopologyChanged", f"clusterqueue/{queue.key}", text, fix, unsafe=False)


def _report_dropped(view: View, name: str, flavors: Flavors) -> Hazard:
    was = view.flavors[name].spec.node_labels.items() if name in view.flavors else {}.items()
    new = [flavor for each, flavor in flavors.items() if each not in view.flavors and flavor.key]
    alike = [each for each in new if each.spec["nodeLabels"].items() >= was]
    pool = likely[0].key if len(likely := alike or new) == 1 else "POOL"
    return Hazard(
        "FlavorDropped",
        f"resourceflavor/{name}",
        f"these values drop flavor {name}, so the work that runs on it would no longer count",
        f"if the pool stays, keep its flavor with kueue.flavorNames: {{{pool}: {name}}}; "
        "if it goes, set its quota to 0 and remove it once that work has ended",
    )


def _compare_pools(
    view: View, flavors: Flavors, queues: list[ClusterQueue], made: list[ClusterQueue]
) -> dict[str, _PoolChange]:
    tables = _read_quotas(queues), _read_quotas(made), _read_usage(queues)
    pools = {}
    for name, flavor in flavors.items():
        own = name, flavor.resource
        had, has, held = (
            {key[0]: UNLIMITED if n is None else n for key, n in each.items() if key[1:] == own}
            for each in tables
        )
        was = _Pool(view.flavors[name].spec.node_labels if name in view.flavors else None, had)
        pools[name] = _PoolChange(name, flavor, was, _Pool(flavor.spec.get("nodeLabels", {}), has), held)
    return pools


def _check_moved(
    pool: _PoolChange, pools: Iterable[_PoolChange], queues: list[ClusterQueue]
) -> Iterator[Hazard]:
    name, flavor, was, now, held = pool
    takers = [  # They gain quota on its nodes.
        each
        for each in pools
        if each.name != name
        and each.flavor.resource == flavor.resource
        and (each.now.labels != each.was.labels or each.now.size > each.was.size)
        and (each.now.labels or {}).items() >= (was.labels or {}).items()
    ]
    if not held or not (takers or now.labels != was.labels):
        return
    # Without Helm, only the guard judges. It sees one queue at a time, and so cannot add up what they hold.
    applied = {each.key for each in queues if not _is_helms(each)}
    if heirs := [each.flavor.key for each in takers if each.now.labels == was.labels != now.labels]:
        fix = f"keep the flavor with those nodes, with kueue.flavorNames: {{{heirs[0]}: {name}}}"
    elif now.size < max(was.size, sum(held.values())):
        fix = "lower the pool's quota first, and split it or change its labels once its work fits in that"
    elif takers and applied.intersection(pool.borrowers):
        fix = (
            "split the pool once its work fits, and no queue holds more than its share; "
            "if the other nodes are new, first give this pool nodeLabels that leave them out"
        )
    else:
        return
    text = f"these values take nodes away from flavor {name} while work runs on it"
    yield Hazard("FlavorMoved", f"resourceflavor/{name}", f"{text}, so they could be given out twice", fix)


def _check_trades(
    view: View, pools: dict[str, _PoolChange], queues: list[ClusterQueue], made: list[ClusterQueue]
) -> Iterator[Hazard]:
    """A queue gains quota only once the others have lost it, so no two can each go after the other."""
    labels = {name: each.spec.node_labels.items() for name, each in view.flavors.items()}
    labels |= {name: (each.now.labels or {}).items() for name, each in pools.items()}
    devices = {each.flavor.resource for each in pools.values()}
    gains: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for sign, each in ((-1, queues), (1, made)):
        for (queue, flavor, resource), amount in _read_quotas(each).items():
            if resource in devices and flavor in labels:
                gains[queue][flavor, resource] += sign * (UNLIMITED if amount is None else amount)

    def takes(taker: Counter[tuple[str, str]], giver: Counter[tuple[str, str]]) -> bool:
        for name, resource in -giver:
            own = labels[name]
            nested = [(each, resource) for each, it in labels.items() if it and (it <= own or it >= own)]
            given, taken = (sum(each[pool] for pool in nested) for each in (giver, taker))
            if taker[name, resource] > 0 or given < 0 < taken:
                return True
        return False

    givers = {name: [it for it in gains if it != name and takes(gains[name], gains[it])] for name in gains}
    # Helm writes those that only give first, and those that only gain last. Other tools have no order.
    turns = {name: (bool(+each) - bool(-each), name) for name, each in gains.items()}
    is_ordered = all(map(_is_helms, queues))
    early = {name for name in gains for giver in givers[name] if turns[name] < turns[giver] or not is_ordered}
    try:
        TopologicalSorter(givers).prepare()
    except CycleError as error:
        names = sorted({*error.args[1]})
        text = f"ClusterQueues {list_names(names)} trade quota, and none may gain before the others lose it"
        fix = "lower their shares first, and raise them in a second change"
        yield Hazard("QuotaTraded", f"clusterqueue/{names[0]}", text, fix)
    else:
        for name in sorted(early):
            text = f"ClusterQueue {name} is refused if it is written before the queues that give it quota"
            fix = "if that happens, apply the values again"
            yield Hazard("QuotaHeldBack", f"clusterqueue/{name}", text, fix, unsafe=False)


def _check_cohorts(pool: _PoolChange, was: dict[str, str], now: dict[str, str]) -> Iterator[Hazard]:
    """What a queue holds beyond its share counts only in its own cohort."""
    for name in pool.borrowers if pool.now.size < UNLIMITED else ():
        is_lost = _sum_outside(pool.now, now, name) > _sum_outside(pool.was, was, name)
        # Even if all move, Kueue sees them move one at a time.
        if is_lost or (pool.now.shares.get(name) and was[name] != now[name]):
            yield Hazard(
                "CohortChanged",
                f"clusterqueue/{name}",
                f"ClusterQueue {name} holds more than its share of flavor {pool.name}, "
                "and these values put that quota in another cohort, where its work does not count",
                "set the shares first, and change cohorts or give another cohort more "
                "once it holds no more than its share",
            )


def _sum_outside(pool: _Pool, cohorts: dict[str, str], queue: str) -> int:
    own = cohorts[queue] or None  # A queue with no cohort is alone.
    return sum(n for other, n in pool.shares.items() if other != queue and cohorts.get(other, "") != own)


def _check_resource(name: str, flavor: ChartFlavor, queues: list[ClusterQueue]) -> Iterator[Hazard]:
    limited = {key for key, amount in _read_quotas(queues).items() if amount is not None}
    held = {key[2] for key in limited & _read_usage(queues).keys() if key[1] == name and "/" in key[2]}
    if flavor.resource and held and flavor.resource not in held:
        yield Hazard(
            "ResourceChanged",
            f"resourceflavor/{name}",
            f"these values change the resource of flavor {name}, so its running work would no longer count",
            "set its quota to 0, and change its resource once that work has ended",
        )


def _check_immutable(view: View, values: Values, flavors: Flavors) -> Iterator[Hazard]:
    for name in sorted(flavors.keys() & view.flavors.keys()):
        was, spec = view.flavors[name].spec, convert(flavors[name].spec, FlavorSpec)
        topology = spec.topology_name and spell_topology_name(values)
        before, after = ((each.node_labels, each.tolerations) for each in (was, spec))
        if was.topology_name and (was.topology_name != topology or before != after):
            yield Hazard(
                "FlavorImmutable",
                f"resourceflavor/{name}",
                f"flavor {name} has a topology, so Kueue lets nothing in it change",
                "delete it just before the upgrade, which stops no running work: "
                f"kubectl delete resourceflavor {name} --wait=false; kubectl patch resourceflavor {name} "
                """--type=merge -p '{"metadata":{"finalizers":null}}'""",
            )
