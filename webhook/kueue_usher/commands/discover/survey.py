"""All the nodes: their accelerators in pools, and the network that they share."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from kueue_usher import keys
from kueue_usher.api.nodes import Node, select_nodes
from kueue_usher.api.pods import Taint
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.chart.flavors import COVERED
from kueue_usher.commands.discover.nodes import (
    EXPECTED_TAINTS,
    INSTANCE_TYPE_KEY,
    NETWORKS,
    NODE_GROUP_KEYS,
    TIER_BY_LABEL,
    TIERS,
    ZONE_KEY,
    Device,
    awaits_devices,
    find_autoscaler_sign,
    identify,
)
from kueue_usher.policy.accelerators import Catalog, is_accelerator, normalize

NodeLabels = dict[str, str]
MAX_NAME = 40  # Of an accelerator in the policy.


@dataclass
class FoundPool:
    """Nodes that one set of labels selects."""

    labels: NodeLabels
    tier: str
    nodes: list[Node] = field(default_factory=list)
    name: str = ""


@dataclass
class Fleet:
    """The nodes that have one accelerator."""

    name: str
    resource: str
    aliases: list[str]
    pools: list[FoundPool]
    tolerated: frozenset[Taint]

    @property
    def labels(self) -> NodeLabels:
        """What all of its pools have in common."""
        first = self.pools[0].labels
        return {key: first[key] for key in first if all(p.labels.get(key) == first[key] for p in self.pools)}

    @property
    def nodes(self) -> list[Node]:
        return [node for pool in self.pools for node in pool.nodes]

    @property
    def autoscaler_sign(self) -> str:
        return next(filter(None, map(find_autoscaler_sign, self.nodes)), "")

    def can_use(self, node: Node) -> bool:
        return node.is_up and node.taints <= self.tolerated

    def count(self, nodes: Iterable[Node]) -> int:
        return sum(node.count(self.resource) for node in nodes) // 1000

    def count_usable(self) -> int:
        return self.count(filter(self.can_use, self.nodes))


def find_fleets(nodes: Iterable[Node]) -> list[Fleet]:
    found: dict[tuple[str, str], list[tuple[Node, Device]]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.key):
        for resource in filter(is_accelerator, node.resources):
            device = identify(node, resource)
            found[device.name, resource].append((node, device))
    # No spelling may mean two accelerators, nor give a flavor the name of the chart's plain one.
    taken = {"cpu"}
    names = {key: claim_name(key[0], taken) for key in sorted(found)}
    fleets = []
    for key, name in names.items():
        others = {slug(each): each for _, device in found[key] for each in device.spellings}
        aliases = sorted(each for plain, each in others.items() if plain not in taken)
        taken.update(others)
        pools = _split_pools(found[key])
        fleets.append(Fleet(name, key[1], aliases, pools, _choose_taints(pools)))
    return fleets


def find_levels(nodes: Sequence[Node]) -> list[str]:
    """Return the levels of the network that most of the nodes are on, as far as all of those have them."""
    network = max(NETWORKS, key=lambda levels: sum(bool(node.pick(*levels)) for node in nodes))
    members = [node for node in nodes if node.pick(*network)]
    shared = [level for level in network if members and all(node.pick(level) for node in members)]
    if not shared:
        return []
    zones = {node.pick(ZONE_KEY).get(ZONE_KEY) for node in members}
    return [*([ZONE_KEY] if len(zones) > 1 and all(zones) else []), *shared, keys.HOSTNAME_LABEL]


def measure_largest(pool: FoundPool, resource: str, nodes: Sequence[Node]) -> dict[str, int]:
    """Return the most of each resource on any node that the pool's labels select, in thousandths."""
    selected = select_nodes(nodes, pool.labels, resource)
    largest = {name: max(node.count(name) for node in selected) for name in (resource, "cpu", "memory")}
    # A device that is unhealthy now leaves allocatable, and stays in capacity.
    installed = (parse_quantity(node.status.capacity.get(resource, 0)) for node in selected)
    largest[resource] = max(largest[resource], *installed)
    return {name: amount for name, amount in largest.items() if amount > 0}


def find_unmeasured(pool: FoundPool, nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that may join the pool once they offer devices, and may then be its largest."""
    measured = [node.pick(INSTANCE_TYPE_KEY) for node in pool.nodes]
    return [
        node
        for node in nodes
        if awaits_devices(node)
        and all(node.metadata.labels.get(key, value) == value for key, value in pool.labels.items())
        and not ((instance := node.pick(INSTANCE_TYPE_KEY)) and instance in measured)
    ]


def list_extra_resources(nodes: Iterable[Node]) -> list[str]:
    offered = {name for node in nodes for name in node.resources if "/" in name and not is_accelerator(name)}
    return sorted(offered.difference(COVERED))


def keep_names(fleets: list[Fleet], installed: Catalog) -> None:
    """Give back their names to the pools that are installed: Kueue counts running work by those."""
    for fleet in fleets:
        entry = installed.entries.get(fleet.name)
        kept = {frozenset(each.labels.items()): each.name for each in entry.node_pools} if entry else {}
        taken = {slug(name) for name in kept.values()}
        for pool in fleet.pools:
            pool.name = kept.get(frozenset(pool.labels.items())) or claim_name(pool.name, taken)


def slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", normalize(text)).strip("-")


def claim_name(wanted: str, taken: set[str]) -> str:
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    names = (wanted.lstrip("-_.")[: MAX_NAME - len(suffix)].rstrip("-_.") + suffix for suffix in suffixes)
    name = next(name for name in names if slug(name) not in taken)
    taken.add(slug(name))
    return name


def find_tier(node: Node) -> tuple[str, NodeLabels]:
    for (key, value), tier in TIER_BY_LABEL.items():
        if (label := node.pick(key)) and value in (None, label[key]):
            return tier, label
    return "on-demand", {}


def _split_pools(members: list[tuple[Node, Device]]) -> list[FoundPool]:
    """Split by tier where labels can tell the tiers apart: a flavor cannot select on an absent label."""

    def split(pick: Callable[[Node], NodeLabels], tiered: bool = True) -> list[FoundPool]:
        pools: dict[frozenset[tuple[str, str]], FoundPool] = {}
        for node, device in members:
            labels = device.labels | pick(node)
            tier = find_tier(node)[0] if tiered else ""
            pools.setdefault(frozenset(labels.items()), FoundPool(labels, tier)).nodes.append(node)
        return _name_pools(list(pools.values()))

    nodes = [node for node, _ in members]
    if len({find_tier(node)[0] for node in nodes}) > 1:
        for pools in (
            split(lambda node: find_tier(node)[1] or node.pick_first(*NODE_GROUP_KEYS)),
            split(lambda node: find_tier(node)[1] | node.pick_first(*NODE_GROUP_KEYS)),
        ):
            selected = [node for pool in pools for node in select_nodes(nodes, pool.labels)]
            if len(selected) == len(nodes):  # Each is in its own pool, and so in no other.
                return pools
    return split(lambda node: {}, tiered=False)


def _name_pools(pools: list[FoundPool]) -> list[FoundPool]:
    pools.sort(key=lambda pool: (("", *TIERS).index(pool.tier), sorted(pool.labels.items())))
    taken: set[str] = set()
    for pool in pools:
        peers = [peer for peer in pools if peer.tier == pool.tier]
        own = [value for key, value in pool.labels.items() if any(p.labels.get(key) != value for p in peers)]
        pool.name = claim_name("-".join(filter(None, map(slug, [pool.tier, *own]))) or "other", taken)
    return pools


def _choose_taints(pools: list[FoundPool]) -> frozenset[Taint]:
    """Tolerate what marks a node's accelerator or tier. Any other taint may keep it for one team."""
    taints = {taint for pool in pools for node in pool.nodes for taint in node.taints}
    marks = {it for it in taints if re.search("gpu|tpu|accelerator", f"{it.key}={it.value}", re.IGNORECASE)}
    # A taint on only some nodes of a pool was put there to keep work off.
    members = [[node for node in pool.nodes if node.is_up] or pool.nodes for pool in pools]
    whole = {each for each in marks for nodes in members if all(each in node.taints for node in nodes)}
    return frozenset({each for each in taints if each.key in EXPECTED_TAINTS} | whole)
