"""A node, and a cluster's nodes counted by shape.

No list says which labels differ from node to node. So each question names the labels that it turns on, and
nodes are one shape if they agree on those. The counts for a question are then kept up to date, node by node.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import LABEL_KEY_PATTERN, Condition, Model, Object, is_label_value
from kueue_usher.api.pods import Taint
from kueue_usher.api.quantity import Counted, Quantity, parse_quantity

# Starts of the taints that say a node is starting, failing or leaving. No workload should tolerate one.
PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "karpenter.sh/disrupt",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/unregistered",
    "cloud.google.com/impending-node-termination",
    "ToBeDeletedByClusterAutoscaler",
)

NAME_KEY = ":metadata.name"  # A node's name among its labels. No label can have this key.
OTHER_VALUE = "*"  # Stands for the values that a question does not name. No label can have it.
MAX_SHARED_VALUES = 64  # A label with more tells single nodes or racks apart, rather than kinds of node.
MAX_QUESTIONS = 64
MAX_QUESTION_LENGTH = 16_384
MAX_COUNTS = 30_000


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Counted, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def is_up(self) -> bool:
        return not (
            self.spec.unschedulable
            or any(each.type == "Ready" and each.status != "True" for each in self.status.conditions)
            or any(it.repels and it.key.startswith(PASSING_TAINTS) for it in self.spec.taints)
        )

    @property
    def taints(self) -> frozenset[Taint]:
        """The taints that a pod must tolerate once the node is up."""
        return frozenset(it for it in self.spec.taints if it.repels and not it.key.startswith(PASSING_TAINTS))

    @property
    def resources(self) -> list[str]:
        """Those that it has some of, under a name that a pod can request."""
        names = self.status.allocatable
        return [name for name in names if self.count(name) > 0 and re.fullmatch(LABEL_KEY_PATTERN, name)]

    def count(self, resource: str) -> int:
        """In thousandths."""
        return parse_quantity(self.status.allocatable.get(resource, 0))

    def pick(self, *keys: str) -> dict[str, str]:
        """Return those of these labels that the node has, with a value on which a pod can select."""
        labels = self.metadata.labels
        return {key: labels[key] for key in keys if is_label_value(labels.get(key, ""))}

    def pick_first(self, *keys: str) -> dict[str, str]:
        return dict(list(self.pick(*keys).items())[:1])


def select_nodes(nodes: Iterable[Node], labels: Mapping[str, str], resource: str = "") -> list[Node]:
    """Return those that have these labels, and some of the resource if one is named."""
    selected = (each for each in nodes if labels.items() <= each.metadata.labels.items())
    return [each for each in selected if not resource or each.count(resource)]


class Machine(NamedTuple):
    """What a node offers when it is up and empty. A heartbeat or a cordon does not change it."""

    labels: tuple[tuple[str, str], ...]
    allocatable: tuple[tuple[str, int], ...]  # In thousandths.
    taints: frozenset[Taint]


class CensusQuery(NamedTuple):
    labels: tuple[tuple[str, frozenset[str] | None], ...]  # Each key with the values that matter. None: all.
    levels: tuple[str, ...] = ()  # The labels that make a topology domain.


Domain = tuple[str | None, ...]
Counts = dict[Machine, Counter[Domain]]


# Returns one copy of what many nodes have alike.
_share: Callable[[Any], Any] = lru_cache(maxsize=4096)(lambda value: value)


def reduce_node(node: Node) -> Machine:
    # Allocatable drops while a device is unhealthy or its plugin restarts, and capacity does not.
    devices = {name: amount for name, amount in node.status.capacity.items() if "/" in name}
    amounts = {name: parse_quantity(amount) for name, amount in node.status.allocatable.items()}
    amounts |= {name: max(parse_quantity(each), amounts.get(name, 0)) for name, each in devices.items()}
    return Machine(
        (*map(_share, sorted(node.metadata.labels.items())), (NAME_KEY, node.metadata.name)),
        _share(tuple(sorted(amounts.items()))),
        _share(node.taints),
    )


class Census:
    def __init__(self) -> None:
        self._machines: set[Machine] = set()
        self._values: dict[str, Counter[str]] = {}
        self._answers: dict[CensusQuery, Counts] = {}
        self._has_forgotten = False

    def __len__(self) -> int:
        return len(self._machines)

    def replace(self, old: Machine | None, new: Machine | None) -> bool:
        """Note a node that came, changed or went. Return whether an earlier answer is out of date."""
        known = len(self._values)
        for machine, step in ((new, 1), (old, -1)):
            if machine:
                (self._machines.add if step > 0 else self._machines.remove)(machine)
                for key, value in machine.labels:
                    _add(self._values, key, value, step)
        is_stale = self._has_forgotten or not (old and new) or len(self._values) != known
        self._has_forgotten = False
        for question, counts in self._answers.items():
            before, after = (each and _classify(each, question) for each in (old, new))
            if before != after:
                is_stale = True
                for place, step in ((after, 1), (before, -1)):
                    if place:
                        _add(counts, *place, step)
        return is_stale

    def count(self, question: CensusQuery) -> Mapping[Machine, Mapping[Domain, int]]:
        """Return the shapes, with only the labels that were asked about, and their nodes in each domain."""
        if (counts := self._answers.get(question)) is None:
            counts = {}
            for machine in self._machines:
                _add(counts, *_classify(machine, question), 1)
            self._keep(question, counts)
        return counts

    def _keep(self, question: CensusQuery, counts: Counts) -> None:
        """Users' selectors make the questions, so their number and their size are bounded."""
        size = sum(len(domains) for each in self._answers.values() for domains in each.values())
        if len(self._answers) >= MAX_QUESTIONS or size > MAX_COUNTS:
            self._answers.clear()
            self._has_forgotten = True
        if len(repr(question)) <= MAX_QUESTION_LENGTH:
            self._answers[question] = counts
        else:
            self._has_forgotten = True

    def list_shared_keys(self) -> list[str]:
        """Name the labels that tell kinds of node apart."""
        shared = (key for key, values in self._values.items() if len(values) <= MAX_SHARED_VALUES)
        return [key for key in shared if key not in (NAME_KEY, keys.HOSTNAME_LABEL)]


def _classify(machine: Machine, question: CensusQuery) -> tuple[Machine, Domain]:
    labels = dict(machine.labels)
    kept = [
        (key, labels[key] if values is None or labels[key] in values else OTHER_VALUE)
        for key, values in question.labels
        if key in labels
    ]
    return Machine(tuple(kept), machine.allocatable, machine.taints), tuple(map(labels.get, question.levels))


def _add(counts: dict[Any, Counter[Any]], outer: Hashable, inner: Hashable, step: int) -> None:
    if (counter := counts.get(outer)) is None:
        counter = counts[outer] = Counter()
    counter[inner] += step
    if not counter[inner]:
        del counter[inner]
        if not counter:
            del counts[outer]
