"""The values file that `discover` prints. It is written line by line, for the sake of its comments."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from kueue_usher import keys
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Taint
from kueue_usher.api.quantity import format_quantity
from kueue_usher.chart.checks import build_installable_values
from kueue_usher.commands.discover.nodes import (
    FLYTE_KEY,
    INSTANCE_TYPE_KEY,
    awaits_devices,
    find_autoscaler_sign,
)
from kueue_usher.commands.discover.survey import (
    Fleet,
    FoundPool,
    NodeLabels,
    find_fleets,
    find_levels,
    find_unmeasured,
    keep_names,
    list_extra_resources,
    measure_largest,
)
from kueue_usher.diagnosis.forecast import LIMIT_CAUTION, LIMIT_RULE
from kueue_usher.documents import InputError, read_documents, type_scalar
from kueue_usher.policy.accelerators import Catalog, is_accelerator
from kueue_usher.policy.model import Accelerator
from kueue_usher.text import count_noun, list_names, make_printable

QUEUE = "main"
_GIB = 1000 * 2**30
_ABOUT_TOPOLOGY = (
    "With a topology, Kueue admits a run only when the nodes have room for all of its pods, so a gang "
    "does not half-start beside unqueued pods. It has two costs.",
    "1. Waiting work brings up no node. Nodes do not always show that they have an autoscaler, so give "
    "`autoscales: true` to each accelerator that has one.",
    "2. Accelerator work that bypasses the webhook (in a namespace that is not opted in, in audit mode, "
    "after an uninstall) is not admitted unless its pod template has the annotation "
    f'{keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION}: "true".',
)


def propose_values(
    nodes: Sequence[Node], installed: Catalog | None = None, *, has_autoscaler: bool = False
) -> str:
    fleets = find_fleets(nodes)
    if installed:
        keep_names(fleets, installed)
    lines = [
        f"# Values for the kueue-usher chart, from {count_noun(len(nodes), 'node')}. Read them, and then:",
        "#   helm install usher charts/kueue-usher -n usher-system --create-namespace -f THIS-FILE \\",
        "#     --set image.repository=YOUR-IMAGE --wait",
        f"#   kubectl label namespace NAME {keys.MANAGED_LABEL}=true",
        "# Quotas are what the nodes have now. Where a pool scales up, write its maximum instead.",
        "policy:",
        "  defaults:",
        f"    queue: {QUEUE}",
        *_indent(_comment(f"Start times need a default time limit, as by this rule. {LIMIT_CAUTION}.")),
        f"  # rules: [{LIMIT_RULE}]",
        "  localQueues:  # Made in each namespace that is opted in.",
        f"    - {{name: {QUEUE}, clusterQueue: {QUEUE}}}",
        *_indent(_write_accelerators(fleets, nodes)),
        "kueue:",
        "  clusterQueues:",
        *_indent(_write_queue(fleets, nodes), 2),
        *_indent(_write_extra_resources(nodes)),
        *_indent(_write_topology(fleets, has_autoscaler)),
    ]
    if refusal := find_refusal("\n".join(lines)):
        lines[:0] = _comment(f"WARNING: {refusal}.")
    return "\n".join(lines) + "\n"


def find_refusal(values: str) -> str:
    """Say why the chart would refuse the values, if it would: nodes can be more varied than Kueue allows."""
    try:
        build_installable_values(read_documents(values, "values"))
    except InputError as error:
        return f"the chart refuses these values until you edit them: {error.reason}"
    return ""


def _write_accelerators(fleets: list[Fleet], nodes: Sequence[Node]) -> Iterator[str]:
    if bare := list(filter(awaits_devices, nodes)):
        yield from _comment(f"Accelerator nodes that offer none, so check the device plugin: {_name(bare)}.")
    if not fleets:
        yield "# No node offers an accelerator. A pool that is scaled to zero cannot be seen."
        return
    yield "# A pod larger than `node` is refused. Raise or remove it where larger nodes may come."
    yield "accelerators:"
    for fleet in fleets:
        yield from _indent(write_fleet(fleet, nodes))
    if not any(node.pick(FLYTE_KEY) for node in nodes):
        yield "# For Flyte's tasks, which select on a label that these nodes lack:"
        yield f"# replaceLabels: [{FLYTE_KEY}]"


def write_fleet(fleet: Fleet, nodes: Sequence[Node]) -> Iterator[str]:
    yield f"{_flow(fleet.name)}:"
    yield from _indent(_write_entry(fleet, nodes))


def write_pool(fleet: Fleet, pool: FoundPool, inherited: NodeLabels, nodes: Sequence[Node]) -> Iterator[str]:
    yield f"- name: {_flow(pool.name)}"
    if own := {key: value for key, value in pool.labels.items() if key not in inherited}:
        yield f"  nodeLabels: {_flow(own)}"
    yield from _indent(_write_quota(fleet, pool))
    yield from _indent(_write_node(fleet, pool, nodes))


def _write_entry(fleet: Fleet, nodes: Sequence[Node]) -> Iterator[str]:
    if fleet.aliases:
        yield f"aliases: {_flow(fleet.aliases)}"
    if fleet.resource != Accelerator().resource:
        yield f"resource: {_flow(fleet.resource)}"
    if fleet.labels:
        yield f"nodeLabels: {_flow(fleet.labels)}"
    if not all(pool.labels for pool in fleet.pools):
        yield "# No label says which model these nodes have. Add one, and name it in nodeLabels."
    if sign := fleet.autoscaler_sign:
        yield f"autoscales: true  # Its nodes have {sign}. It gets no topology."
    if fleet.tolerated:
        yield "tolerations:"
        yield from sorted({f"  - {_write_toleration(taint)}" for taint in fleet.tolerated})
    if len(fleet.pools) == 1:
        yield from _write_quota(fleet, fleet.pools[0])
        yield from _write_node(fleet, fleet.pools[0], nodes)
        return
    yield "pools:  # Tried in this order."
    for pool in fleet.pools:
        yield from _indent(write_pool(fleet, pool, fleet.labels, nodes))


def _write_toleration(taint: Taint) -> str:
    by_key = is_accelerator(taint.key) or not taint.value
    test = {"operator": "Exists"} if by_key else {"operator": "Equal", "value": taint.value}
    return _flow({"key": taint.key, **test, "effect": taint.effect})


def _write_quota(fleet: Fleet, pool: FoundPool) -> Iterator[str]:
    if down := [node for node in pool.nodes if not node.is_up]:
        yield from _comment(f"Not counted: {fleet.count(down)} on cordoned or unready nodes ({_name(down)}).")
    if barred := [node for node in pool.nodes if node.is_up and not fleet.can_use(node)]:
        taints = list_names({taint.key for node in barred for taint in node.taints - fleet.tolerated})
        text = f"Not counted: {fleet.count(barred)} on nodes tainted {taints} ({_name(barred)})."
        yield from _comment(f"{text} If everyone may use them, add the toleration and raise the quota.")
    usable = list(filter(fleet.can_use, pool.nodes))
    yield f"quota: {fleet.count(usable)}  # On {count_noun(len(usable), 'node')}."


def _write_node(fleet: Fleet, pool: FoundPool, nodes: Sequence[Node]) -> Iterator[str]:
    """A declared node makes refusals certain, so it is only suggested where a larger one may come."""
    largest = measure_largest(pool, fleet.resource, nodes)
    amounts = (f"{_flow(name)}: {format_quantity(amount, name)}" for name, amount in largest.items())
    line = f"node: {{{', '.join(amounts)}}}"
    if INSTANCE_TYPE_KEY not in pool.labels and any(map(find_autoscaler_sign, pool.nodes)):
        doubt = "its autoscaler may bring larger nodes"
    elif unmeasured := find_unmeasured(pool, nodes):
        doubt = f"nodes that offer no device yet may be larger ({_name(unmeasured)})"
    else:
        yield line
        return
    yield from _comment(f"Left out, because {doubt}:")
    yield f"# {line}"


def _write_queue(fleets: list[Fleet], nodes: Sequence[Node]) -> Iterator[str]:
    usable = [node for node in nodes if node.is_up and not node.taints]
    cpu, memory = (sum(node.count(resource) for node in usable) for resource in ("cpu", "memory"))
    if fleets:
        yield f"{QUEUE}: {{}}  # Gets all of every pool, and no limit on CPU or memory."
    elif cpu >= 1000 and memory >= _GIB:
        yield f"{QUEUE}:  # All of {count_noun(len(usable), 'node')}. Lower it by what runs outside Kueue."
        yield f"  quota: {{cpu: {cpu // 1000}, memory: {format_quantity(memory - memory % _GIB, 'memory')}}}"
    else:
        yield f"{QUEUE}: {{}}  # No node takes ordinary pods now, so nothing is limited."


def _write_extra_resources(nodes: Sequence[Node]) -> Iterator[str]:
    if extra := list_extra_resources(nodes):
        yield "# Nodes offer these too. Kueue admits no request for a resource that it is not told of."
        yield f"extraResources: {_flow(extra)}"


def _write_topology(fleets: list[Fleet], has_autoscaler: bool) -> Iterator[str]:
    fixed = [fleet for fleet in fleets if not fleet.autoscaler_sign]
    nodes = list({node.key: node for fleet in fixed for node in fleet.nodes}.values())
    if fixed and has_autoscaler:
        yield from _comment(
            "Topology is left off, because Cluster Autoscaler runs here and would see no waiting work. "
            "To turn it on, give `autoscales: true` to each accelerator that scales, and set topologyLevels."
        )
    elif not all(pool.labels for fleet in fixed for pool in fleet.pools):
        yield "# Topology is left off, because each accelerator first needs nodeLabels."
    elif bare := [node for node in nodes if keys.HOSTNAME_LABEL not in node.metadata.labels]:
        yield from _comment(f"Topology is left off, because {keys.HOSTNAME_LABEL} is not on {_name(bare)}.")
    elif fixed:
        yield from _write_levels(nodes)


def _write_levels(nodes: Sequence[Node]) -> Iterator[str]:
    for paragraph in _ABOUT_TOPOLOGY:
        yield from _comment(paragraph)
    levels = find_levels(nodes)
    if lacking := [node for node in nodes if len(node.pick(*levels[:-1])) < len(levels[:-1])]:
        yield from _comment(
            f"Kueue would not use the nodes that lack the network's labels ({_name(lacking)}), "
            f"so these levels are left out: {', '.join(levels[:-1])}."
        )
        levels = []
    yield "topologyLevels:  # Widest first."
    yield from (f"  - {level}" for level in levels or [keys.HOSTNAME_LABEL])


def _flow(value: str | list[str] | dict[str, str]) -> str:
    """Quote all but what YAML is sure to read as the same text: a label's value can be `on` or `1e3`."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    is_plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_./-]*", value) and type_scalar(value) == value
    # YAML has no surrogate pairs, which is how JSON would escape a character beyond U+FFFF.
    return value if is_plain else json.dumps(make_printable(value), ensure_ascii=False)


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(make_printable(text), 100, break_on_hyphens=False)]


def _indent(lines: Iterable[str], levels: int = 1) -> Iterator[str]:
    return ("  " * levels + line for line in lines)


def _name(nodes: Iterable[Node]) -> str:
    return list_names(node.key for node in nodes)
