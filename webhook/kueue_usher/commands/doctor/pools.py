"""Compares the quota of each pool with the devices on its nodes.

Kueue admits by quota alone, unless a flavor has a topology. Where quota exceeds the free devices, it starts a
gang of which only some pods find a node.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from kueue_usher.api.nodes import select_nodes
from kueue_usher.cluster.snapshot import known, need
from kueue_usher.commands.doctor.facts import Checkup, Diagnosis, fault, spell_owner, warning
from kueue_usher.commands.supplies import Grant, NodeSupply, list_grants, list_supplies
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.pools import PoolUsage, list_shares, measure_pools, read_quotas
from kueue_usher.scheduler.usage import read_held
from kueue_usher.text import list_names

_DISCOVER = "`kueue-usher discover --values` shows what the nodes have"


@dataclass
class MeasuredSupply(NodeSupply):
    usage: list[PoolUsage]  # Of its pools.

    @property
    def title(self) -> str:
        names = {each.key for each in self.declared} or {each.name for each in self.usage}
        return f"pool {list_names(names)}"


def check_pools(facts: Checkup) -> Iterator[Diagnosis]:
    supplies = _list_supplies(facts)
    yield from _check_coverage(facts, supplies)
    # With no limit, it is for a topology or an autoscaler to say what fits.
    bounded = [each for each in supplies if all(pool.quota is not None for pool in each.usage)]
    for supply in bounded:
        yield from _check_twice(supply) or _check_backing(facts, supply)
    for supply in bounded:
        yield from _check_unqueued(facts, supply)


def _list_supplies(facts: Checkup) -> list[MeasuredSupply]:
    view, policy = facts.need_view("ClusterQueue", "ResourceFlavor", "Cohort"), need(facts.policy)
    nodes, workloads = need(facts.nodes), known(facts.workloads, ())
    shares = list_shares(view, policy.catalog, filter(read_held, workloads))
    pools = {
        (each.flavor, each.resource): each
        for each in measure_pools(view, policy.catalog, shares, nodes, None)
        if each.nodes is not None and each.resource not in policy.catalog.device_classes.values()
    }
    quotas = list_grants(view, partial(read_quotas, policy.catalog))
    grants = [each for each in quotas if each.pool in pools and pools[each.pool].quota]
    supplies = list_supplies(view, policy, grants, nodes, idle=pools)
    return [MeasuredSupply(**vars(each), usage=[pools[it] for it in sorted(each.pools)]) for each in supplies]


def _check_coverage(facts: Checkup, supplies: list[MeasuredSupply]) -> Iterator[Diagnosis]:
    catalog = need(facts.policy).catalog
    covered = {(name, supply.resource) for supply in supplies for name in supply.nodes}
    for node in (each for each in need(facts.nodes) if each.is_up):
        for resource in filter(catalog.is_accelerator, node.resources):
            if (node.key, resource) not in covered and resource not in catalog.device_classes.values():
                yield warning(
                    f"no pool covers the {resource} of some nodes, so no queued work can use them",
                    f"add a pool for them to policy.accelerators, unless that is meant: {_DISCOVER}",
                    f"node/{node.key}",
                )


def _check_twice(supply: MeasuredSupply) -> list[Diagnosis]:
    # Work in a flavor that has lost all its quota counts against no other.
    running = [
        Grant("running work", (it.flavor, it.resource), it.admitted)
        for it in supply.usage
        if it.admitted and not it.quota
    ]
    grants, devices = supply.grants + running, max(supply.allocatable, supply.size or 0)
    given = supply.given + sum(each.amount for each in running)
    if given <= devices:
        return []
    if supply.size is not None and len(grants) > 1:
        report = fault
    elif len({each.pool for each in grants}) > 1:  # Taints may part them, or an autoscaler add nodes.
        report = warning
    else:
        return []
    shares = list_names(f"{each.owner} ({each.amount} in flavor {each.pool[0]})" for each in grants)
    text = (
        f"{supply.title} is given out twice: it has {devices} {supply.resource}, but {given} go to {shares}"
    )
    if running:
        return [
            report(text, "Kueue no longer counts that work: lower the quota by as much until it has ended")
        ]
    return [
        report(text, "take the quota away from a ClusterQueue that is left over; one on hold still lends it")
    ]


def _check_backing(facts: Checkup, supply: MeasuredSupply) -> Iterator[Diagnosis]:
    quota, devices = supply.given, supply.allocatable
    if quota == devices or _autoscales(facts, supply) or (supply.declared and _has_no_node(facts, supply)):
        return
    text = f"{supply.title} has quota for {quota} {supply.resource}, but its ready nodes have {devices}"
    if quota > devices:
        effect = (
            "work that needs the rest waits"
            if _has_topology(facts, supply)
            else "admitted pods may stay Pending"
        )
        report = fault if need(facts.policy).defaults["fixed_nodes"].value else warning
        yield report(
            f"{text}, so {effect}",
            "bring the nodes back, or lower the quota; "
            "if an autoscaler adds nodes, set autoscales: true on the accelerator",
        )
    elif quota + sum(count for _, count in _list_unqueued(facts, supply)) < devices:
        yield warning(f"{text}, so the rest stay idle", f"raise the quota, unless that is meant: {_DISCOVER}")


def _check_unqueued(facts: Checkup, supply: MeasuredSupply) -> Iterator[Diagnosis]:
    pods = _list_unqueued(facts, supply)
    if not (held := sum(count for _, count in pods)):
        return
    devices = max(supply.allocatable, supply.size or 0) if _autoscales(facts, supply) else supply.allocatable
    if held + supply.given > devices:
        effect = (
            "work may wait although there is quota for it"
            if _has_topology(facts, supply)
            else "Kueue may start a gang of which only some pods find a node"
        )
        yield warning(
            f"pods outside Kueue hold {held} of the {devices} {supply.resource} of {supply.title}, "
            f"but its quota is {supply.given}, so {effect}",
            f"submit them again through a queue, or lower the quota to {max(devices - held, 0)}",
            *dict.fromkeys(spell_owner(each) for each, _ in pods),
        )


def _list_unqueued(facts: Checkup, supply: MeasuredSupply) -> list[tuple[Holder, int]]:
    """`stuck-runs` reports those that Kueue started."""
    found = (
        it for it in facts.holders if it.standing == "NotQueued" and it.pod.spec.node_name in supply.nodes
    )
    return [(each, each.devices[supply.resource]) for each in found if supply.resource in each.devices]


def _has_topology(facts: Checkup, supply: MeasuredSupply) -> bool:
    """Kueue then looks for room on the nodes, and counts every pod that is there."""
    return all(facts.view.flavors[each.flavor].spec.topology_name for each in supply.usage)


def _autoscales(facts: Checkup, supply: MeasuredSupply) -> bool:
    entries = need(facts.policy).catalog.entries
    return any(entries[each.key.partition("/")[0]].autoscales for each in supply.declared)


def _has_no_node(facts: Checkup, supply: MeasuredSupply) -> bool:
    """The check of the accelerators' nodes reports that."""
    nodes = need(facts.nodes)
    return not any(select_nodes(nodes, each.spec["nodeLabels"], each.resource) for each in supply.declared)
