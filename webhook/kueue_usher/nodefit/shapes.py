"""The shapes of the live nodes, and the scheduler's tests of a pod against one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.api.meta import Requirement
from kueue_usher.api.nodes import NAME_KEY, CensusQuery, Domain, Machine
from kueue_usher.api.pods import Taint, Term, Toleration, sum_requests
from kueue_usher.api.view import View
from kueue_usher.scheduler.demand import ONE, Demand
from kueue_usher.scheduler.needs import may_tolerate
from kueue_usher.text import quote

# Every kubelet reports these, so a node without one has yet to say how much it has.
_ALWAYS_REPORTED = ("cpu", "memory", "ephemeral-storage", "pods")
UNLIMITED = 2**80


class NodeShape(NamedTuple):
    """Nodes that are alike in all that was asked about."""

    labels: dict[str, str]
    taints: frozenset[Taint]
    allocatable: dict[str, int]  # In thousandths.
    free: dict[str, int]  # What the DaemonSets leave of that.
    domains: dict[Domain, int]  # How many nodes there are in each.

    def measure(self, resource: str) -> int:
        return self.free.get(resource, 0)

    def admits(self, pods: Demand, tolerations: tuple[Toleration, ...] = ()) -> bool:
        """Whether the pods select these nodes, and tolerate them with the help of `tolerations`."""
        is_selected = not find_unmet(pods, self.labels)
        return is_selected and not find_untolerated(pods.tolerations + tolerations, self.taints)

    def holds(self, requests: Iterable[tuple[str, int]]) -> bool:
        return not [name for name, amount in requests if amount > self.free.get(name, 0)]


def count_shapes(view: View, asked: Iterable[Requirement], levels: tuple[str, ...] = ()) -> list[NodeShape]:
    """Return shapes whose labels answer these requirements as their nodes' would."""
    daemons = view.derive("capacity.daemons", lambda: _list_daemons(view))
    # A new question is a pass over all the nodes, so those about other flavors or values are made the same.
    wanted: dict[str, frozenset[str] | None] = dict.fromkeys(
        key for each in view.flavors.values() for key in each.spec.node_labels
    )
    shared = {*view.inventory.census.list_shared_keys()}
    for each in (*asked, *(rule for daemon in daemons for rule in list_requirements(daemon))):
        values = wanted.get(each.key, frozenset())
        wanted[each.key] = (
            None
            if values is None or each.key in shared or each.operator in ("Gt", "Lt")
            else values | {*each.values}
        )
    counts = view.inventory.census.count(CensusQuery(tuple(sorted(wanted.items())), levels))
    # In order, so that every replica words a message alike.
    ordered = sorted(counts, key=lambda each: (each.labels, each.allocatable, sorted(map(repr, each.taints))))
    return [_describe(machine, counts[machine], daemons) for machine in ordered]


def require_labels(labels: dict[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items())


def list_requirements(demand: Demand) -> Iterator[Requirement]:
    yield from require_labels(dict(demand.node_selector))
    for term in demand.terms:
        yield from _read_term(term)


def find_unmet(demand: Demand, labels: Mapping[str, str]) -> str:
    """Name what the pods select and these labels lack, or return nothing."""
    for key, value in demand.node_selector:
        if labels.get(key) != value:
            return f"the node selector {quote(f'{key}={value}')}"
    unmet = [[rule for rule in _read_term(term) if not rule.matches(labels)] for term in demand.terms]
    # The scheduler lets an empty term match no node.
    if not unmet or any(
        not rules and term != Term() for term, rules in zip(demand.terms, unmet, strict=True)
    ):
        return ""
    if not unmet[0]:
        return "the node affinity, which has an empty term"
    rule = unmet[0][0]
    return f"the node affinity {quote(' '.join((rule.key.lstrip(':'), rule.operator, *rule.values)))}"


def find_untolerated(tolerations: Sequence[Toleration], taints: Iterable[Taint]) -> Taint | None:
    barriers = (taint for taint in taints if not any(may_tolerate(each, taint) for each in tolerations))
    return min(barriers, key=repr, default=None)


def _read_term(term: Term) -> list[Requirement]:
    named = (Requirement(NAME_KEY, each.operator, each.values) for each in term.match_fields)
    return [*term.match_expressions, *named]


def _list_daemons(view: View) -> list[Demand]:
    specs = (spec for _, spec in view.inventory.list_all("DaemonSet"))
    pinned = (
        replace(it, node_selector=it.node_selector | {NAME_KEY: it.node_name}) if it.node_name else it
        for it in specs
    )
    return [Demand.of(each, (sum_requests(each) | {"pods": ONE}).items()) for each in pinned]


def _describe(machine: Machine, domains: Mapping[Domain, int], daemons: Sequence[Demand]) -> NodeShape:
    amounts = dict(machine.allocatable)
    free = dict.fromkeys(_ALWAYS_REPORTED, UNLIMITED) | amounts
    shape = NodeShape(dict(machine.labels), machine.taints, amounts, free, dict(domains))
    for daemon in daemons:
        if shape.admits(daemon) and shape.holds(daemon.requests):
            free.update({name: free[name] - n for name, n in daemon.requests if name in amounts})
    return shape
