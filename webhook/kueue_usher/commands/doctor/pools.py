"""Compares the quota of each pool with the devices on its nodes.

Kueue admits by quota alone, unless a flavor has a topology. Where quota exceeds the free devices, it starts a
gang of which only some pods find a node.
"""

from collections import Counter
from functools import partial

from kueue_usher.api.nodes import select_nodes
from kueue_usher.cluster.snapshot import known, need
from kueue_usher.commands.doctor.facts import Checkup, Findings, fault, spell_owner, warning
from kueue_usher.commands.supplies import Grant, NodeSupply, list_grants, list_supplies
from kueue_usher.diagnosis.pools import PoolUsage, list_shares, measure_pools, read_quotas
from kueue_usher.scheduler.usage import read_held
from kueue_usher.text import list_names

_DISCOVER = "`kueue-usher discover --values` shows what the nodes have"


def check_pools(facts: Checkup) -> Findings:
    view, policy = facts.need_view("ClusterQueue", "ResourceFlavor", "Cohort"), need(facts.policy)
    catalog, nodes = policy.catalog, need(facts.nodes)
    shares = list_shares(view, catalog, filter(read_held, known(facts.workloads, ())))
    pools = {
        (each.flavor, each.resource): each
        for each in measure_pools(view, catalog, shares, nodes, None)
        if each.nodes is not None and each.resource not in catalog.device_classes.values()
    }
    quotas = list_grants(view, partial(read_quotas, catalog))
    grants = [each for each in quotas if each.pool in pools and pools[each.pool].quota]
    supplies = list_supplies(view, policy, grants, nodes, idle=pools)
    yield from _check_coverage(facts, supplies)
    bounded = []
    for supply in supplies:
        usage = [pools[each] for each in sorted(supply.pools)]
        if all(it.quota is not None for it in usage):  # Else a topology or an autoscaler says what fits.
            title = f"pool {list_names({it.key for it in supply.declared} or {it.name for it in usage})}"
            bounded.append((title, supply))
            yield from [*_check_twice(title, supply, usage)] or _check_backing(facts, title, supply)
    for title, supply in bounded:  # Last, since the pods may be hidden.
        yield from _check_unqueued(facts, title, supply)


def _check_coverage(facts: Checkup, supplies: list[NodeSupply]) -> Findings:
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


def _check_twice(title: str, supply: NodeSupply, usage: list[PoolUsage]) -> Findings:
    # Work in a flavor that has lost all its quota counts against no other.
    uncounted = (each for each in usage if each.admitted and not each.quota)
    running = [Grant("running work", (it.flavor, it.resource), it.admitted) for it in uncounted]
    grants, devices = [*supply.grants, *running], max(supply.allocatable, supply.size or 0)
    given = sum(each.amount for each in grants)
    # With no size in the policy, taints may part the flavors, or an autoscaler add nodes.
    is_certain = supply.size is not None and len(grants) > 1
    if given > devices and (is_certain or len({each.pool for each in grants}) > 1):
        shares = list_names(f"{each.owner} ({each.amount} in flavor {each.pool[0]})" for each in grants)
        yield (fault if is_certain else warning)(
            f"{title} is given out twice: it has {devices} {supply.resource}, but {given} go to {shares}",
            "Kueue no longer counts that work: lower the quota by as much until it has ended"
            if running
            else "take the quota away from a ClusterQueue that is left over; one on hold still lends it",
        )


def _check_backing(facts: Checkup, title: str, supply: NodeSupply) -> Findings:
    quota, devices = supply.given, supply.allocatable
    nodes = (select_nodes(need(facts.nodes), it.spec["nodeLabels"], it.resource) for it in supply.declared)
    if supply.autoscales or (supply.declared and not any(nodes)):  # `accelerator-nodes` reports the latter.
        return
    text = f"{title} has quota for {quota} {supply.resource}, but its ready nodes have {devices}"
    if quota > devices:
        effect = "work that needs the rest waits" if supply.has_topology else "admitted pods may stay Pending"
        yield (fault if need(facts.policy).defaults["fixed_nodes"].value else warning)(
            f"{text}, so {effect}",
            "bring the nodes back, or lower the quota; "
            "if an autoscaler adds nodes, set autoscales: true on the accelerator",
        )
    elif quota < devices and quota + _count_unqueued(facts, supply).total() < devices:
        yield warning(f"{text}, so the rest stay idle", f"raise the quota, unless that is meant: {_DISCOVER}")


def _check_unqueued(facts: Checkup, title: str, supply: NodeSupply) -> Findings:
    owners = _count_unqueued(facts, supply)
    devices = max(supply.allocatable, supply.size or 0) if supply.autoscales else supply.allocatable
    if (held := owners.total()) and held + supply.given > devices:
        effect = (
            "work may wait although there is quota for it"
            if supply.has_topology
            else "Kueue may start a gang of which only some pods find a node"
        )
        yield warning(
            f"pods outside Kueue hold {held} of the {devices} {supply.resource} of {title}, "
            f"but its quota is {supply.given}, so {effect}",
            f"submit them again through a queue, or lower the quota to {max(devices - held, 0)}",
            *owners,
        )


def _count_unqueued(facts: Checkup, supply: NodeSupply) -> Counter[str]:
    """Return their devices by owner. `stuck-runs` reports those that Kueue started."""
    owners: Counter[str] = Counter()
    for each in facts.holders:
        if each.standing == "NotQueued" and each.pod.spec.node_name in supply.nodes:
            owners[spell_owner(each)] += each.devices.get(supply.resource, 0)
    return +owners
