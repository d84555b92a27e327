"""Which flavors draw on the same nodes. That is how `doctor` and `plan` find devices given out twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kueue_usher.api.nodes import Node
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import View
from kueue_usher.chart.flavors import ChartFlavor, list_local_flavors
from kueue_usher.diagnosis.pools import place_nodes
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.quota import FlavorResource


@dataclass
class NodeSupply:
    """The flavors that draw on the same nodes for one resource."""

    resource: str
    pools: set[FlavorResource]
    nodes: dict[str, Node]  # Those that are up.
    declared: list[ChartFlavor]  # The policy's pools among them.

    @property
    def allocatable(self) -> int:
        return sum(node.count(self.resource) for node in self.nodes.values()) // 1000

    @property
    def size(self) -> int | None:
        """What the policy says that the pools have, if it says."""
        totals = [parse_quantity(each.total) for each in self.declared if each.total is not None]
        return sum(totals) // 1000 if totals else None


def list_supplies(
    view: View, policy: CompiledPolicy, given: Mapping[FlavorResource, int], nodes: Sequence[Node]
) -> list[NodeSupply]:
    """Join the pools that overlap. `given` is how many devices the queues give out of each."""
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
        joined = NodeSupply(pool[1], {pool}, {node.key: node for node in placed[pool]}, [*declared[pool]])
        for other in [each for each in supplies if each.resource == joined.resource]:
            if other.nodes.keys() & joined.nodes or any(
                spills(pool, it) or spills(it, pool) for it in other.pools
            ):
                supplies.remove(other)
                joined.pools |= other.pools
                joined.nodes |= other.nodes
                joined.declared += [each for each in other.declared if each not in joined.declared]
        supplies.append(joined)
    return supplies
