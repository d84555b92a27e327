"""Whether any choice of a queue's flavors leads to nodes that could hold a run."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.api.kueue import ClusterQueue, FlavorSpec
from kueue_usher.api.view import View
from kueue_usher.nodefit.nodes import Assigned, Fit, assess, has_nodes
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.demand import Demand, Finding, Reason
from kueue_usher.scheduler.needs import group_pod_sets, list_needs, shrink_fully
from kueue_usher.scheduler.quota import map_queues
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import quote

MAX_CHOICES = 64  # Of flavors for several pod sets together. With more, nothing is proved.

# The nearest miss says most about how to mend a run.
_NEAREST_FIRST = (
    Reason.TOPOLOGY_TOO_SMALL,
    Reason.GANG_TOO_LARGE,
    Reason.POD_TOO_LARGE,
    Reason.NO_MATCHING_NODE,
    Reason.FLAVORS_CONTRADICT,
)
_DOUBTS: dict[Reason | None, str] = {
    Reason.FLAVORS_CONTRADICT: "Kueue keeps one of two values",
    Reason.NO_MATCHING_NODE: "nodes may be on their way",
}


class Gang(NamedTuple):
    demands: Sequence[Demand]
    has_fixed_nodes: bool = False
    may_take_turns: bool = False  # Some pods can finish, and leave their nodes to the rest.


class _Assignment(NamedTuple):
    """Some pod sets, with a flavor from each resource group that they use."""

    flavors: tuple[str, ...]
    assigned: tuple[Assigned, ...]
    autoscales: bool  # The policy says so of an accelerator of theirs, which outweighs `fixedNodes`.


def check_placement(view: View, catalog: Catalog, queue: ClusterQueue, run: Gang) -> Finding | None:
    """Say why no node would take these pods once Kueue admits them. What quota rules out is not repeated."""
    run = run._replace(demands=shrink_fully(view, run.demands))
    viable, findings, wording = [], [], Wording(view, catalog)
    groups = group_pod_sets(run.demands)
    for members in groups:
        judged = []
        for option in _list_options(view, catalog, queue, members):
            judged.append((option, fit := _judge(view, queue, run, option)))
            if len(groups) == 1 and not fit.reason:
                return None
        findings.append(_conclude(run, judged, wording))
        viable.append([each for each, fit in judged if fit.holds is not False])
    if len(viable) > 1 and 0 < math.prod(map(len, viable)) <= MAX_CHOICES:
        joined = [_join(choice) for choice in product(*viable)]
        findings.append(_conclude(run, [(each, _assess(view, run, each)) for each in joined], wording))
    return max(filter(None, findings), key=lambda each: each.certain, default=None)


def _list_options(
    view: View, catalog: Catalog, queue: ClusterQueue, members: list[Demand]
) -> Iterator[_Assignment]:
    """Yield none where the choices are not all known."""
    member = map_queues(view)[queue.metadata.name]
    is_open = "Cohort" in view.unknown

    def has_quota(name: str, amounts: dict[str, int]) -> bool:
        return all(member.can_ever_take((name, each), n, open_top=is_open) for each, n in amounts.items())

    needs = list_needs(view, queue, members).parts
    choices = [[name for name in need.flavors if has_quota(name, need.amounts)] for need in needs]
    if math.prod(map(len, choices)) > MAX_CHOICES or any(n not in view.flavors for c in choices for n in c):
        return
    for names in product(*choices):
        flavor = _merge(view, names)
        assigned, autoscales = [], False
        for pods in members:
            labels, requests = dict(pods.node_selector) | flavor.node_labels, dict(pods.requests)
            pool = catalog.find_pool(labels, requests)
            entry = catalog.entries[pool.accelerator] if pool else None
            # A DeviceClass can also serve a plain request, for a resource that no node then lists.
            demand = replace(pods, exact=False) if entry and entry.device_class else pods
            assigned.append(Assigned(demand, flavor, catalog.find_node(labels, requests)))
            autoscales |= bool(entry and entry.autoscales)
        yield _Assignment(names, tuple(assigned), autoscales)


def _merge(view: View, names: Sequence[str]) -> FlavorSpec:
    """Kueue gives a pod the labels and tolerations of all its flavors."""
    specs = [view.flavors[name].spec for name in names]
    topologies = [each.topology_name for each in specs if view.config.allows("TopologyAwareScheduling")]
    return FlavorSpec(
        node_labels={key: value for each in specs for key, value in each.node_labels.items()},
        tolerations=tuple(toleration for each in specs for toleration in each.tolerations),
        topology_name=max(topologies, default=""),
    )


def _join(options: Sequence[_Assignment]) -> _Assignment:
    names = dict.fromkeys(name for each in options for name in each.flavors)
    assigned = tuple(pods for each in options for pods in each.assigned)
    return _Assignment(tuple(names), assigned, any(each.autoscales for each in options))


def _judge(view: View, queue: ClusterQueue, run: Gang, option: _Assignment) -> Fit:
    if len(option.flavors) > 1:
        specs, merged = [view.flavors[name].spec for name in option.flavors], option.assigned[0].flavor
        cause = "no node has the labels of all of them; ask an admin to cover these resources in one group"
        # Of two values for one label Kueue keeps either, so the pods may yet run, on the wrong nodes.
        if not all(each.node_labels.items() <= merged.node_labels.items() for each in specs):
            return Fit(None, Reason.FLAVORS_CONTRADICT, cause)
        if all(has_nodes(view, each) for each in specs) and not has_nodes(view, merged):
            return Fit(False, Reason.FLAVORS_CONTRADICT, cause)
    fit, flavor = _assess(view, run, option), option.assigned[0].flavor
    # An admission check may be one that provisions nodes.
    awaits_nodes = flavor.topology_name and not queue.spec.check_names
    if awaits_nodes and not fit.reason and not has_nodes(view, flavor) and has_nodes(view, FlavorSpec()):
        cause = (
            "no node has its labels and levels, and work that waits for a topology triggers no autoscaler; "
            "ask an admin to add nodes, or to set autoscales: true on its accelerator"
        )
        return Fit(None, Reason.NO_MATCHING_NODE, cause)
    return fit


def _assess(view: View, run: Gang, option: _Assignment) -> Fit:
    fit = assess(view, option.assigned)
    if run.has_fixed_nodes and not option.autoscales and fit.holds is None:
        # No larger node will come, whatever is declared.
        return assess(view, [each._replace(declared=None) for each in option.assigned])
    return fit


def _conclude(run: Gang, judged: Sequence[tuple[_Assignment, Fit]], wording: Wording) -> Finding | None:
    if not judged or not all(fit.reason for _, fit in judged):
        return None
    option, fit = min(
        judged, key=lambda each: (_NEAREST_FIRST.index(each[1].reason), [-n for _, n in each[1].largest])
    )
    names = " with ".join(quote(wording.name_pool(each)) for each in option.flavors)
    where = f"on {names}" if names else "in this cluster"
    if len(judged) > 1:
        where = f"no pool's nodes could hold this run: {where}"
    doubt = next(filter(None, (_name_doubt(run, *each) for each in judged)), "")
    message = f"{where}, {fit.cause}" + (f" (not certain: {doubt})" if doubt else "")
    return Finding(fit.reason or "", message, certain=not doubt)


def _name_doubt(run: Gang, option: _Assignment, fit: Fit) -> str:
    if fit.is_declared:
        return ""
    if fit.holds is None:
        return _DOUBTS.get(fit.reason, "it may be starting")
    if not run.has_fixed_nodes or option.autoscales:
        return "an autoscaler may add other nodes"
    # On a topology, Kueue admits nothing until every pod has a node.
    is_whole = all(each.flavor.topology_name for each in option.assigned)
    if fit.reason is Reason.GANG_TOO_LARGE and run.may_take_turns and not is_whole:
        return "its pods may run in turns"
    return ""
