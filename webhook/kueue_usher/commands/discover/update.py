"""An admin's values against the nodes: new pools are added, and any other difference is only told of.

A quota that differs from its nodes may be meant. And a pool's name, labels and tolerations decide its
flavor's name, by which Kueue counts the work that runs on it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from kueue_usher.api.meta import Json
from kueue_usher.api.nodes import Node, select_nodes
from kueue_usher.api.quantity import format_quantity, parse_quantity
from kueue_usher.chart.flavors import list_covered, list_local_flavors
from kueue_usher.commands.discover.nodes import NODE_GROUP_KEYS, TIERS, awaits_devices
from kueue_usher.commands.discover.proposal import write_fleet, write_pool
from kueue_usher.commands.discover.survey import (
    Fleet,
    FoundPool,
    NodeLabels,
    claim_name,
    find_fleets,
    find_tier,
    list_extra_resources,
    measure_largest,
    slug,
)
from kueue_usher.documents import Document, FieldPath, InputError, read_document, read_documents
from kueue_usher.policy.accelerators import Catalog, Entry
from kueue_usher.policy.model import Values
from kueue_usher.policy.parse import build_values, merge_values
from kueue_usher.text import list_names

_is_content = re.compile(r" *[^ #]").match

_ACCELERATORS = ("policy", "accelerators")


class Addition(NamedTuple):
    change: str  # In words.
    path: FieldPath = ()  # Of a map that gains keys, or of the place that an item takes in its list.
    lines: Sequence[str] = ()  # There are none if the admin has to write them.


def add_to_data(data: Json, addition: Addition) -> Json:
    result = deepcopy(data)
    parent: Any = result
    added = read_document("\n".join(addition.lines), "addition")
    for step in addition.path:
        if isinstance(step, int):
            parent[step:step] = added
            return result
        parent[step] = parent.get(step) or {}
        parent = parent[step]
    parent |= added
    return result


def add_to_text(text: str, addition: Addition) -> str:
    """Return nothing if more lines cannot do it, as within `{...}` or at an alias."""
    with suppress(InputError, ValueError):
        (document,) = read_documents(text, "values")
        spliced = _splice(text.splitlines(), document.read_lines(), addition)
        if read_document(spliced, "values") == add_to_data(document.value, addition):
            return spliced
    return ""


def _splice(lines: list[str], numbers: dict[FieldPath, int], addition: Addition) -> str:
    _, path, added = addition
    is_item = isinstance(path[-1], int)
    parent = path[:-1] if is_item else path
    while parent not in numbers:
        parent, added = parent[:-1], [f"{parent[-1]}:", *(f"  {line}" for line in added)]
    if children := [number - 1 for each, number in numbers.items() if each and each[:-1] == parent]:
        last, indent = max(children), _measure_indent(lines[min(children)])
    else:
        last = numbers[parent] - 1
        indent = _measure_indent(lines[last]) + 2
        lines[last] = lines[last].replace(" {}", "", 1)
    # The last child goes on while lines are indented further. A list under a key need not be.
    ends = re.compile(f" {{0,{indent}}}[^ #]").match
    item = " " * indent + "- "
    outside = (i for i in range(last + 1, len(lines)) if ends(lines[i]) and not lines[i].startswith(item))
    place = numbers[path] - 1 if is_item and path in numbers else next(outside, len(lines))
    # A comment belongs to what comes after it, unless it is indented further.
    while not _is_content(lines[place - 1]) and _measure_indent(lines[place - 1].rstrip()) <= indent:
        place -= 1
    lines[place:place] = (" " * indent + line for line in added)
    return "\n".join(lines) + "\n"


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


class Update(NamedTuple):
    data: Json
    text: str  # The admin's own file with the additions. Empty if it could not take them.
    changes: list[str]


def update_values(documents: Sequence[Document], nodes: Sequence[Node]) -> Update:
    values, first = build_values(documents), documents[0]
    data = reduce(merge_values, (each.value for each in documents))
    text = first.text if all(each.name == first.name for each in documents) else ""
    changes = [*_compare_pools(values, nodes)]
    for fleet in find_fleets(nodes):
        for pool in fleet.pools:
            # Each addition is made to the values that have the earlier ones.
            while addition := _add_pool(build_values([replace(first, value=data)]), fleet, pool, nodes):
                changes.append(addition.change)
                if not addition.lines:
                    break
                data, text = add_to_data(data, addition), add_to_text(text, addition)
    extra = [each for each in list_extra_resources(nodes) if each not in list_covered(values)]
    if extra and values.kueue.cluster_queues:
        changes.append(
            f"nodes offer {list_names(extra)}, which no run can get until it is in kueue.extraResources"
        )
    if bare := [node.key for node in nodes if awaits_devices(node)]:
        changes.append(f"accelerator nodes offer no device, so check the device plugin: {list_names(bare)}")
    return Update(data, text, changes)


def _build_fleet(entry: Entry, pool: FoundPool) -> Fleet:
    """Return the fleet as the admin's entry sees it, with that entry's tolerations."""
    taints = {taint for node in pool.nodes for taint in node.taints}
    tolerated = frozenset(it for it in taints if any(each.tolerates(it) for each in entry.tolerations))
    return Fleet(entry.name, entry.resource, [], [pool], tolerated)


def _compare_pools(values: Values, nodes: Sequence[Node]) -> Iterator[str]:
    catalog = Catalog(values.policy)
    quotas = {each.key: each.total for each in list_local_flavors(values)}
    for entry in (each for each in catalog.entries.values() if not each.device_class):
        levels = [] if entry.autoscales else values.kueue.topology_levels
        placed = [(it, catalog.find_pool(it.metadata.labels, [entry.resource])) for it in nodes]
        for written in entry.node_pools:
            name = written.key
            # A node belongs to the narrowest pool that has it.
            own = [node for node, found in placed if found and len(found.labels) == len(written.labels)]
            pool = FoundPool(written.labels, "", select_nodes(own, written.labels, entry.resource))
            if not pool.nodes:
                yield f"{name} has no nodes now"
                continue
            fleet, quota = _build_fleet(entry, pool), quotas[name]
            if quota is not None and parse_quantity(quota) != fleet.count_usable() * 1000:
                yield f"{name} has a quota of {quota}, and its nodes offer {_describe_offer(fleet)}"
            for resource, amount in measure_largest(pool, entry.resource, nodes).items():
                if amount > (declared := written.node.get(resource, amount)):
                    most, limit = (format_quantity(each, resource) for each in (amount, declared))
                    yield f"{name} has a node with {most} {resource}, and its `node` allows a pod {limit}"
            if lacking := [node.key for node in pool.nodes if len(node.pick(*levels)) < len(levels)]:
                cause = "lack a label of kueue.topologyLevels, so Kueue will not use them"
                yield f"{name} has nodes that {cause}: {list_names(lacking)}"


def _describe_offer(fleet: Fleet) -> str:
    down = [node.key for node in fleet.nodes if not node.is_up]
    taints = {taint.key for node in fleet.nodes for taint in node.taints - fleet.tolerated}
    causes = [f"the nodes that are cordoned or not ready ({list_names(down)})"] if down else []
    causes += [f"the nodes whose taint it does not tolerate ({list_names(taints)})"] if taints else []
    return str(fleet.count_usable()) + (f", without {' and '.join(causes)}" if causes else "")


def _add_pool(values: Values, fleet: Fleet, pool: FoundPool, nodes: Sequence[Node]) -> Addition | None:
    """Return what to do about the nodes of a discovered pool that the values leave out, if there are any."""
    catalog, resource = Catalog(values.policy), fleet.resource
    entries = [each for each in catalog.entries.values() if each.resource == resource]
    taken = {node.key for node in nodes if catalog.find_pool(node.metadata.labels, [resource])}
    if not (left := [node for node in pool.nodes if node.key not in taken]):
        return None

    def is_apart(labels: NodeLabels) -> bool:
        """Whether a flavor of these labels would leave the other pools their nodes, also absent ones."""
        is_wider = any(labels.items() <= each.items() for entry in entries for each in entry.pools)
        return not is_wider and taken.isdisjoint(node.key for node in select_nodes(nodes, labels, resource))

    def is_same_model(entry: Entry) -> bool:
        has_sibling = any(select_nodes(fleet.nodes, labels, resource) for labels in entry.pools)
        return has_sibling or entry in catalog.find(fleet.name)

    for entry in (each for each in entries if each.node_labels or is_same_model(each)):
        if members := select_nodes(left, entry.node_labels, resource):
            for labels in filter(is_apart, _propose_labels(entry, pool, members[0])):
                new = FoundPool(labels, find_tier(members[0])[0], select_nodes(nodes, labels, resource))
                return _write_new_pool(values, entry, new, nodes)
    if not any(map(is_same_model, entries)) and all(is_apart(each.labels) for each in fleet.pools):
        return _write_new_fleet(values, catalog, fleet, nodes)
    names = list_names(node.key for node in left)
    return Addition(f"these {fleet.name} nodes are in no pool, so label them or add one yourself: {names}")


def _propose_labels(entry: Entry, pool: FoundPool, node: Node) -> Iterator[NodeLabels]:
    """The cloud's labels come first, then the keys by which the admin tells pools apart."""
    own = node.pick(*sorted({key for labels in entry.pools for key in labels}))
    for labels in (pool.labels, own, pool.labels | node.pick_first(*NODE_GROUP_KEYS)):
        yield entry.node_labels | labels


def _write_new_pool(values: Values, entry: Entry, pool: FoundPool, nodes: Sequence[Node]) -> Addition:
    names = {slug(each.name) for each in entry.node_pools}
    own = [slug(it) for key, it in pool.labels.items() if all(each.get(key) != it for each in entry.pools)]
    tiers = [
        min((TIERS.index(find_tier(it)[0]) for it in select_nodes(nodes, labels, entry.resource)), default=0)
        for labels in entry.pools
    ]
    rank = TIERS.index(pool.tier)
    is_first = rank not in tiers and pool.tier not in names
    pool.name = claim_name(pool.tier if is_first else "-".join(filter(None, [pool.tier, *own])), names)
    place = max((index + 1 for index, each in enumerate(tiers) if each <= rank), default=0)
    fleet = _build_fleet(entry, pool)
    lines = [*write_pool(fleet, pool, entry.node_labels, nodes)]
    change = f"added {entry.name}/{pool.name}, with a quota of {_describe_offer(fleet)}"
    return Addition(change + _ask_for_share(values), (*_ACCELERATORS, entry.name, "pools", place), lines)


def _write_new_fleet(values: Values, catalog: Catalog, fleet: Fleet, nodes: Sequence[Node]) -> Addition:
    taken = {"cpu"} | {slug(name) for entry in catalog.entries.values() for name in entry.names}
    aliases = [each for each in fleet.aliases if slug(each) not in taken]
    fleet = replace(fleet, name=claim_name(fleet.name, taken), aliases=aliases)
    change = f"added {fleet.name}, with a quota of {fleet.count_usable()}"
    return Addition(change + _ask_for_share(values), _ACCELERATORS, [*write_fleet(fleet, nodes)])


def _ask_for_share(values: Values) -> str:
    queues = values.kueue.active_queues
    if heir := next((name for name, queue in queues.items() if not queue.quota), ""):
        return f"; it goes to ClusterQueue {heir}"
    return "; give a ClusterQueue a share of it, since none takes what is left" if queues else ""
