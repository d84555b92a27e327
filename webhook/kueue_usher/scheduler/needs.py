"""What a workload needs of a ClusterQueue, which flavors could supply it, and the choice among them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import (
    ClusterQueue,
    FlavorSpec,
    ResourceFlavor,
    ResourceGroup,
    Topology,
    list_flavor_names,
)
from kueue_usher.api.pods import Taint, Toleration
from kueue_usher.api.view import View
from kueue_usher.scheduler.demand import ONE, Demand, charge_pod, list_groups
from kueue_usher.scheduler.quota import FlavorResource, Member, map_queues

Fits = Callable[[FlavorResource, int], bool]
Taken = dict[FlavorResource, int]

# This is bin packing, so a search may be long. One that is cut short has proved nothing.
MAX_SEARCH_STEPS = 300


class Need(NamedTuple):
    """What a pod set, or a group of them, takes from one resource group. One flavor must supply it all."""

    group: int
    amounts: dict[str, int]
    per_pod: tuple[tuple[int, dict[str, int]], ...]  # Each pod set's count and charges, for messages.
    flavors: tuple[str, ...]  # Those that match, in Kueue's order.
    mismatches: dict[str, str]  # The others, and why.

    def list_stocked(self, queue: Member) -> tuple[str, ...]:
        """Return the flavors that match and have some of all that it asks."""
        return tuple(it for it in self.flavors if all(queue.can_ever_take((it, r), 1) for r in self.amounts))


class Needs(NamedTuple):
    parts: tuple[Need, ...]
    uncovered: tuple[str, ...]
    # For the pod sets that go on a topology, how many flavors would bring one. Kueue wants exactly one.
    topology_flavors: tuple[int, ...]


def list_needs(view: View, queue: ClusterQueue, demands: Sequence[Demand], *, topology: bool = True) -> Needs:
    """`queue` is one of the view's."""
    key = ("scheduler.needs", queue.metadata.name, demands, topology)
    return view.derive(key, lambda: _list_needs(view, queue, demands, topology))


def _list_needs(view: View, queue: ClusterQueue, demands: Sequence[Demand], topology: bool) -> Needs:
    config = view.config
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
        per_pod = tuple(zip([demand.count for demand in members], charges, strict=True))
        totals: dict[str, int] = {}
        for count, charge in per_pod:
            for name, amount in charge.items():
                totals[name] = totals.get(name, 0) + count * amount
        uncovered |= totals.keys() - covered
        theirs = []
        for index, group in enumerate(groups):
            if amounts := {name: totals[name] for name in group.covered_resources if name in totals}:
                theirs.append(Need(index, amounts, per_pod, *_match_flavors(view, group, members, topology)))
        parts += theirs
        if topology and members[0].topology is not None:
            topology_flavors += _count_topology_flavors(view, theirs, charges)
    if config.resources.quota_check_strategy == "IgnoreUndeclared" and config.allows("QuotaCheckStrategy"):
        uncovered.clear()
    return Needs(tuple(parts), tuple(sorted(uncovered)), tuple(topology_flavors))


def list_flavors(view: View, cluster_queue: ClusterQueue, demand: Demand) -> tuple[ResourceFlavor, ...]:
    """Return the flavors whose nodes suit the demand and that have some of what it asks, topology aside."""
    member = map_queues(view)[cluster_queue.metadata.name]
    needs = list_needs(view, cluster_queue, [replace(demand, count=1)], topology=False)
    names = (name for need in needs.parts for name in need.list_stocked(member))
    return tuple(view.flavors[name] for name in names if name in view.flavors)


def shrink_fully(view: View, demands: Sequence[Demand]) -> tuple[Demand, ...]:
    """Return the least with which Kueue would admit them."""
    if not view.config.allows("PartialAdmission"):
        return tuple(demands)
    return tuple([replace(it, count=min(it.count, it.min_count)) if it.min_count else it for it in demands])


def group_pod_sets(demands: Sequence[Demand]) -> list[list[Demand]]:
    """Those with no pods need no flavor."""
    present = [each for each in demands if each.count > 0]
    return [[present[i] for i in members] for members in list_groups(present)]


def _match_flavors(
    view: View, group: ResourceGroup, members: list[Demand], topology: bool
) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return the flavors that match, and why the others do not."""
    names = list_flavor_names([group])
    # A plain flavor may still keep the books for what no node supplies, such as credits.
    covered = {*group.covered_resources}
    pods = [(each.drop_amounts(), not covered.isdisjoint(dict(each.requests))) for each in members]

    def find_mismatch(name: str) -> str | None:
        flavor = view.flavors[name].spec
        for demand, is_on_nodes in pods:
            why = dict(demand.ruled_out).get(name) or check_nodes(flavor, demand)
            if topology and not why and (flavor.topology_name or is_on_nodes):
                why = _check_topology(flavor, demand.topology, view.topologies)
            if why:
                return why
        return None

    def match() -> tuple[tuple[str, ...], dict[str, str]]:
        # One that is missing could be anything, once it is made.
        mismatches = {name: why for name in names if name in view.flavors and (why := find_mismatch(name))}
        return tuple(name for name in names if name not in mismatches), mismatches

    return view.derive(("scheduler.matches", names, pods, topology), match)


def _count_topology_flavors(view: View, needs: list[Need], charges: list[dict[str, int]]) -> list[int]:
    if not any(charges):
        return [0]
    on_topology = {name for name, flavor in view.flavors.items() if flavor.spec.topology_name}
    sure = [need for need in needs if on_topology.issuperset(need.flavors)]
    counts = (sum(not charge.keys().isdisjoint(need.amounts) for need in sure) for charge in charges)
    return [count for count in counts if count]


def _has_only_topologies(view: View, groups: tuple[ResourceGroup, ...]) -> bool:
    """Such a queue places every pod set on a topology, whether it asks or not."""
    known = [view.flavors[name] for name in list_flavor_names(groups) if name in view.flavors]
    return bool(known) and all(each.spec.topology_name for each in known)


def check_nodes(flavor: FlavorSpec, demand: Demand) -> str | None:
    labels = flavor.node_labels
    # Kueue tests only the keys that the flavor has, so a term with none of them matches.
    for key, value in demand.node_selector:
        if labels.get(key, value) != value:
            return f"has {key}={labels[key]}, against the node selector"
    failed = [
        next(
            (rule.key for rule in term.match_expressions if rule.key in labels and not rule.matches(labels)),
            "",
        )
        for term in demand.terms
    ]
    if failed and all(failed):
        return f"has {failed[0]}={labels[failed[0]]}, against the node affinity"
    tolerations = demand.tolerations + flavor.tolerations
    for taint in flavor.node_taints:
        if taint.repels and not any(may_tolerate(each, taint) for each in tolerations):
            if taint.key == keys.ACCELERATOR_TAINT:  # Ours to tolerate. By hand it would only mislead Kueue.
                return f"is only for accelerator {taint.value}"
            return f"needs a toleration for {taint}"
    return None


def _check_topology(flavor: FlavorSpec, level: str | None, topologies: Mapping[str, Topology]) -> str | None:
    if level is None:
        return "takes only pods that ask for a topology" if flavor.topology_name else None
    if not flavor.topology_name:
        return "has no topology"
    topology = topologies.get(flavor.topology_name)
    if level and topology and all(each.node_label != level for each in topology.spec.levels):
        return "lacks the topology level that the pods ask for"
    return None


def may_tolerate(toleration: Toleration, taint: Taint) -> bool:
    # Only recent releases compare numbers, so such a toleration gets the benefit of the doubt.
    return toleration.tolerates(taint) or (
        toleration.operator in ("Gt", "Lt") and toleration.key == taint.key
    )


def assign_in_order(needs: Sequence[Need], fits: Fits) -> Taken | None:
    """Give each need the first flavor with room, as Kueue does, and return what they take."""
    taken: Taken = {}
    for need in needs:
        after = next(_try_flavors(need, taken, fits), None)
        if after is None:
            return None
        taken = after
    return taken


def may_be_assigned(needs: Sequence[Need], fits: Fits) -> bool:
    """Whether any choice of flavors could do. Kueue's own depends on what else is running at the time."""
    # Largest first, so that a dead end shows early.
    ordered = sorted(needs, key=lambda need: sorted(need.amounts.items()), reverse=True)
    steps = 0

    def search(index: int, taken: Taken) -> bool:
        nonlocal steps
        steps += 1
        if index == len(ordered) or steps > MAX_SEARCH_STEPS:
            return True
        return any(search(index + 1, after) for after in _try_flavors(ordered[index], taken, fits))

    return search(0, {})


def sum_amounts(needs: Sequence[Need]) -> Counter[str]:
    return sum((Counter(need.amounts) for need in needs), Counter())


def _try_flavors(need: Need, taken: Taken, fits: Fits) -> Iterator[Taken]:
    for flavor in need.flavors:
        after = {}
        for resource, amount in need.amounts.items():
            pair = flavor, resource
            after[pair] = taken.get(pair, 0) + amount
            if not fits(pair, after[pair]):
                break
        else:
            yield taken | after
