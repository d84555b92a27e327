"""Why an admitted pod finds no node in the pool that Kueue chose for it.

The scheduler's report covers the whole cluster, where most nodes are simply of another pool. So it is
quoted only for what the nodes and their pods do not show. No node or pod is named: they may be others'.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import list_flavor_names
from kueue_usher.api.nodes import NAME_KEY, Node, select_nodes
from kueue_usher.api.pods import Pod, PodSpec, drop_selectors
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.cause import pass_on
from kueue_usher.diagnosis.holders import Holder
from kueue_usher.diagnosis.pools import UNBOUNDED
from kueue_usher.diagnosis.quota import QuotaState
from kueue_usher.nodefit.shapes import find_unmet, find_untolerated
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.usage import read_held, read_requests
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import count_noun, list_names

_COUNT = re.compile(r"\b\d+ (?:node\(s\) )?")
_OF_ANY_POOL = re.compile(r"node affinity/selector|\[NodeAffinity|untolerated taint|were unschedulable")
_RULED_OUT = "that its node selector or affinity rules out"
_HOLDERS = {
    "Admitted": "admitted runs",
    "NotQueued": "pods that are in no queue",
    "Orphaned": "pods that outlived their Workload",
    "OverQuota": "pods beyond their run's quota",
    "Stopping": "pods that are still stopping",
}


class NodeState:
    """The nodes and what is held on them, at one moment. `nodes` is None if they cannot be read."""

    def __init__(
        self,
        view: View,
        wording: Wording,
        quota: QuotaState,
        nodes: Sequence[Node] | None,
        holders: Iterable[Holder],
    ) -> None:
        self._view, self._wording, self._quota = view, wording, quota
        self._nodes, self._holders = nodes, holders
        self._by_shape: dict[object, str] = {}

    @cached_property
    def _by_node(self) -> dict[str, list[Holder]]:
        found = defaultdict(list)
        for each in self._holders:
            found[each.pod.spec.node_name].append(each)
        return found

    def explain(self, workload: Workload | None, pod: Pod) -> str:
        """Return what follows "No node can take its pods"."""
        admission, reasons = workload and workload.status.admission, _list_reasons(pod)
        assignments = admission.pod_set_assignments if admission else ()
        own = (each for each in assignments if each.name == pod.metadata.labels.get(keys.PODSET_LABEL))
        flavors = next(own, assignments[0]).flavors if assignments else {}
        if not (workload and admission and flavors):
            return f": {pass_on('; '.join(reasons))}."
        resource = self._wording.pick_resource(flavors)
        flavor = flavors[resource]
        lead = f" in pool {self._wording.name_pool(flavor, resource)}"
        if self._nodes is None or flavor not in self._view.flavors:
            telling = [each for each in reasons if "node affinity/selector" not in each] or reasons
            return f"{lead}. Of the nodes of all pools, the scheduler says: {pass_on('; '.join(telling))}."
        amount = read_held(workload).get((flavor, resource), 0)
        late = tuple(each for each in reasons if not _OF_ANY_POOL.search(each))
        shape = admission.cluster_queue, flavor, resource, amount, late
        if (key := (shape, msgspec.json.encode(pod.spec))) not in self._by_shape:
            self._by_shape[key] = self._explain_pool(pod.spec, *shape)
        return lead + self._by_shape[key]

    def list_in_the_way(self, specs: Iterable[PodSpec]) -> list[Holder]:
        """Return those that hold the kind of device that these ask for, on a node that suits them."""
        found = {
            each.pod.key: each
            for spec in specs
            for node in self._nodes or ()
            if not self._find_obstacle(node, spec)
            for each in self._by_node[node.key]
            if each.devices.keys() & dict(read_requests(spec))
        }
        return [*found.values()]

    def _explain_pool(
        self, spec: PodSpec, queue: str, flavor: str, resource: str, amount: int, late: Sequence[str]
    ) -> str:
        """`late` are the scheduler's reasons that only a node of this pool can have given."""
        if not (nodes := select_nodes(self._nodes or (), self._view.flavors[flavor].spec.node_labels)):
            text = ", which has no nodes. Unless an autoscaler adds some, ask an admin."
            return text + self._find_idle(spec, queue, flavor, resource, amount)
        obstacles = [self._find_obstacle(node, spec) for node in nodes]
        if {*obstacles} == {_RULED_OUT}:
            return f": {self._blame_selector(nodes, spec, resource)}. Submit it again without that."
        suited = [node for node, obstacle in zip(nodes, obstacles, strict=True) if not obstacle]
        found, wanted = Counter(filter(None, obstacles)), dict(read_requests(spec)).get(resource, 0)
        device = self._wording.name_resource(resource, [flavor])
        if full := [node for node in suited if self._measure_free(node, resource) < wanted]:
            holders = (it for node in full for it in self._by_node[node.key] if resource in it.devices)
            who = {_HOLDERS["Stopping" if it.pod.is_stopping else it.standing] for it in holders}
            found[f"whose {device} are held by {' and by '.join(sorted(who))}"] = len(full)
        if roomy := len(suited) - len(full):
            late = [each for each in late if not (full and each == f"Insufficient {resource}")]
            found["on which no obstacle is to be seen, so the cause is not known"] = 0 if late else roomy
        else:
            late = [each for each in late if not each.startswith("Insufficient")]
        parts = "; ".join(f"{count_noun(count, 'node')} {what}" for what, count in sorted((+found).items()))
        text = f". It has {parts}." if parts else "."
        if late or roomy:
            return text + f" The scheduler says: {pass_on('; '.join(late))}." * bool(late)
        has_quota = full and queue in self._view.cluster_queues
        quota = self._quota.measure_most(queue, (flavor, resource)) if has_quota else 0
        if full and sum(self._measure_free(node, resource) for node in full) >= wanted:
            text += f" The free {device} are scattered: no node has the {wanted // 1000} that one pod needs."
        elif UNBOUNDED * 1000 > quota > sum(node.count(resource) for node in nodes):
            text += " The pool's quota is larger than what its nodes have."
        return text + self._find_idle(spec, queue, flavor, resource, amount)

    def _find_idle(self, spec: PodSpec, queue: str, flavor: str, resource: str, amount: int) -> str:
        """Name another pool of its accelerator that has both the quota and the room for it now."""
        view, wording, each = self._view, self._wording, dict(read_requests(spec)).get(resource)
        groups = view.cluster_queues[queue].resource_groups if queue in view.cluster_queues else ()
        for other in (it for it in list_flavor_names(groups) if it != flavor and it in view.flavors):
            accelerators, pool, _ = wording.identify(other, resource)
            if not (pool and each) or accelerators != wording.identify(flavor, resource).accelerators:
                continue
            there = view.flavors[other].spec
            moved = drop_selectors(spec, view.flavors[flavor].spec.node_labels | there.node_labels)
            moved = replace(moved, tolerations=spec.tolerations + there.tolerations)
            nodes = select_nodes(self._nodes or (), there.node_labels)
            rooms = (self._measure_free(it, resource) for it in nodes if not self._find_obstacle(it, moved))
            room = sum(it // each * each for it in rooms)
            if min(room, self._quota.measure_free(queue, (other, resource))) >= amount:
                name = wording.name_pool(other, resource)
                return f" Pool {name} has room for it now: submit it again with {keys.PREFIX}pool={pool}."
        return ""

    def _measure_free(self, node: Node, resource: str) -> int:
        held = sum(each.devices.get(resource, 0) for each in self._by_node[node.key])
        return max(0, node.count(resource) - held * 1000)

    def _find_obstacle(self, node: Node, spec: PodSpec) -> str:
        """Say what would keep the pod off this node even if it were empty."""
        if find_unmet(Demand.of(spec), node.metadata.labels | {NAME_KEY: node.key}):
            return _RULED_OUT
        if not node.is_up:
            return "cordoned" if node.spec.unschedulable else "not ready"
        if taint := find_untolerated(spec.tolerations, node.taints):
            return f"with the taint {pass_on(taint.key)}, which its pods do not tolerate"
        for resource, amount in read_requests(spec):
            if "/" in resource and not node.count(resource):
                return f"with no {pass_on(resource)}, as when the device plugin is down"
            if node.count(resource) < amount:
                return f"with too little {pass_on(resource)} for one pod"
        return ""

    def _blame_selector(self, nodes: Sequence[Node], spec: PodSpec, resource: str) -> str:
        for key, value in spec.node_selector.items():
            if not (nodes := select_nodes(nodes, {key: value})):
                wording, flavors = self._wording, self._view.flavors.values()
                homes = [each.key for each in flavors if each.spec.node_labels.get(key) == value]
                homes = [each for each in homes if wording.identify(each, resource).pool]
                pool = wording.name_pool(homes[0], resource) if len(homes) == 1 else ""
                text = f"its node selector {pass_on(f'{key}={value}')} matches none of the pool's nodes"
                return f"{text}, and belongs to pool {pool}" if pool else text
        rules = [it for term in spec.terms for it in term.match_expressions]
        unmet = [it for it in rules if not any(it.matches(node.metadata.labels) for node in nodes)]
        named = pass_on(list_names({each.key for each in unmet or rules} or ["metadata.name"]))
        return f"its node affinity on {named} matches none of the pool's nodes"


def _list_reasons(pod: Pod) -> list[str]:
    """Keep the scheduler's reasons without its counts of nodes, which change as other pods come and go."""
    report = pod.unschedulable.message if pod.unschedulable else ""
    listed = report.split(". ")[0].split("are available: ")[-1]
    return sorted({_COUNT.sub("", each, 1).rstrip(". ") for each in re.split(r", (?=\d+ )", listed)} - {""})
