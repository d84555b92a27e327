"""What a workload needs of a ClusterQueue, and which flavors could supply it, before any quota is counted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.capacity.demand import Demand, list_groups
from kueue_usher.capacity.flavors import check_nodes, check_topology
from kueue_usher.capacity.quota import map_queues
from kueue_usher.capacity.requests import ONE, charge_pod
from kueue_usher.objects.kueue import ClusterQueue, ResourceFlavor, ResourceGroup
from kueue_usher.objects.kueue_config import KueueConfig
from kueue_usher.objects.view import View

_DEFAULT_CONFIG = KueueConfig()


class Need(NamedTuple):
    """What a pod set, or a group of them, takes from one resource group. One flavor must supply it all."""

    group: int
    amounts: dict[str, int]
    per_pod: tuple[tuple[int, dict[str, int]], ...]  # Each pod set's count and charges, for messages.
    flavors: tuple[str, ...]  # Those that match, in Kueue's order.
    mismatches: dict[str, str]  # The others, and why.


class Needs(NamedTuple):
    parts: tuple[Need, ...]
    uncovered: tuple[str, ...]
    # For the pod sets that go on a topology, how many flavors would bring one. Kueue wants exactly one.
    topology_flavors: tuple[int, ...]


def read_config(view: View) -> KueueConfig:
    return view.kueue_config or _DEFAULT_CONFIG


def list_needs(view: View, queue: ClusterQueue, demands: Sequence[Demand], *, topology: bool = True) -> Needs:
    config = read_config(view)
    topology = topology and config.allows("TopologyAwareScheduling")
    groups = queue.resource_groups
    covered = {name for group in groups for name in group.covered_resources}
    for_any_pod = {"pods": ONE} if "pods" in covered else {}
    implied = topology and _has_only_topologies(view, groups)
    parts: list[Need] = []
    uncovered: set[str] = set()
    topology_flavors: list[int] = []
    for members in group_pod_sets(demands):
        if implied:
            members = [replace(demand, topology=demand.topology or "") for demand in members]
        charges = [charge_pod(it.requests, config.resources, it.devices) | for_any_pod for it in members]
        per_pod = tuple(zip((demand.count for demand in members), charges, strict=True))
        totals: Counter[str] = Counter()
        for count, charge in per_pod:
            for name, amount in charge.items():
                totals[name] += count * amount
        uncovered |= totals.keys() - covered
        theirs = []
        for index, group in enumerate(groups):
            if amounts := {name: totals[name] for name in group.covered_resources if name in totals}:
                mismatches = dict(_find_mismatches(view, group, members, topology))
                flavors = tuple(flavor.name for flavor in group.flavors if flavor.name not in mismatches)
                theirs.append(Need(index, amounts, per_pod, flavors, mismatches))
        parts += theirs
        if topology and members[0].topology is not None:
            topology_flavors += _count_topology_flavors(view, theirs, charges)
    if config.resources.quota_check_strategy == "IgnoreUndeclared" and config.allows("QuotaCheckStrategy"):
        uncovered.clear()
    return Needs(tuple(parts), tuple(sorted(uncovered)), tuple(topology_flavors))


def list_flavors(view: View, cluster_queue: ClusterQueue, demand: Demand) -> tuple[ResourceFlavor, ...]:
    """Return the flavors whose nodes suit the demand and that have some of what it asks, topology aside."""

    def compute() -> tuple[ResourceFlavor, ...]:
        member = map_queues(view)[cluster_queue.metadata.name]
        needs = list_needs(view, cluster_queue, [replace(demand, count=1)], topology=False)
        return tuple(
            view.flavors[name]
            for need in needs.parts
            for name in need.flavors
            if name in view.flavors and all(member.can_ever_take((name, each), 1) for each in need.amounts)
        )

    return view.derive(("capacity.flavors", cluster_queue.metadata.name, demand), compute)


def shrink_fully(view: View, demands: Sequence[Demand]) -> tuple[Demand, ...]:
    """Return the least with which Kueue would admit them."""
    if not read_config(view).allows("PartialAdmission"):
        return tuple(demands)
    return tuple([replace(it, count=min(it.count, it.min_count)) if it.min_count else it for it in demands])


def group_pod_sets(demands: Sequence[Demand]) -> list[list[Demand]]:
    """Those with no pods need no flavor."""
    present = [each for each in demands if each.count > 0]
    return [[present[i] for i in members] for members in list_groups(present)]


def _find_mismatches(
    view: View, group: ResourceGroup, members: list[Demand], topology: bool
) -> Iterator[tuple[str, str]]:
    for entry in group.flavors:
        flavor = view.flavors.get(entry.name)
        if flavor is None:  # Once made, it could be anything.
            continue
        for demand in members:
            why = dict(demand.ruled_out).get(entry.name) or check_nodes(flavor.spec, demand)
            # A plain flavor may still keep the books for what no node supplies, such as credits.
            is_on_nodes = any(name in group.covered_resources for name, _ in demand.requests)
            if topology and not why and (flavor.spec.topology_name or is_on_nodes):
                why = check_topology(flavor.spec, demand.topology, view.topologies)
            if why:
                yield entry.name, why
                break


def _count_topology_flavors(view: View, needs: list[Need], charges: list[dict[str, int]]) -> list[int]:
    if not any(charges):
        return [0]
    sure = [need for need in needs if all(_has_topology(view, name) for name in need.flavors)]
    counts = (sum(not charge.keys().isdisjoint(need.amounts) for need in sure) for charge in charges)
    return [count for count in counts if count]


def _has_topology(view: View, name: str) -> bool:
    return name in view.flavors and bool(view.flavors[name].spec.topology_name)


def _has_only_topologies(view: View, groups: tuple[ResourceGroup, ...]) -> bool:
    """Such a queue places every pod set on a topology, whether it asks or not."""
    names = [flavor.name for group in groups for flavor in group.flavors if flavor.name in view.flavors]
    return bool(names) and all(_has_topology(view, name) for name in names)
