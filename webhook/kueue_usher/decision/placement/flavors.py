"""Which of a queue's flavors are wrong for some pods, although Kueue would give them.

Kueue tests pods only against the label keys that a flavor has, and knows nothing of its nodes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, ResourceFlavor
from kueue_usher.api.pods import Taint
from kueue_usher.api.view import View
from kueue_usher.chart.flavors import FlavorIdentity, identify_flavor
from kueue_usher.decision.placement.exclusions import Labels, list_alternatives, list_required
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.nodefit.nodes import assess_flavor, list_shapes
from kueue_usher.nodefit.shapes import NodeShape, list_requirements
from kueue_usher.policy.accelerators import SHARED_KEYS, Catalog
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.demand import ONE, Demand
from kueue_usher.scheduler.needs import Need, list_needs
from kueue_usher.scheduler.quota import Member, map_queues

AMPLE_PODS = 100_000  # Quota for so many pods is no limit.
_ACCELERATOR_TAINT = Taint(keys.ACCELERATOR_TAINT, effect="NoSchedule")


class Candidate(Struct, frozen=True, eq=False, gc=False):
    """A flavor that Kueue might give the pods."""

    flavor: ResourceFlavor
    name: str
    labels: Labels
    identity: FlavorIdentity
    has_accelerator: bool
    declared: Mapping[str, int]  # The most that the policy says one of its nodes has.
    open_shapes: Sequence[tuple[NodeShape, int]]  # Each with a pod set that selects and tolerates it.
    # The rest depends on the amounts.
    holds: bool | None = None  # Whether its nodes could hold the pods. None: that is not known.
    usable: Sequence[Labels] = ()  # Of its live nodes, those that could take one of the pods.


class Wrong(NamedTuple):
    candidate: Candidate
    why: str  # Follows the flavor's name.
    matters: bool  # Whether to warn if it cannot be ruled out.
    is_barred: bool  # Whether its nodes are wrong too, even where the pods could run on them.


class FlavorVerdict(NamedTuple):
    wanted: list[Candidate]
    wrong: list[Wrong]
    demands: Sequence[Demand]

    def drop(
        self, find_fault: Callable[[Candidate], str], *, matters: bool = True, bars: bool = False
    ) -> "FlavorVerdict":
        wrong = [Wrong(each, why, matters, bars) for each in self.wanted if (why := find_fault(each))]
        if not wrong:
            return self
        names = {each.candidate.name for each in wrong}
        wanted = [each for each in self.wanted if each.name not in names]
        return FlavorVerdict(wanted, self.wrong + wrong, self.demands)

    def list_nearest(self) -> list[Candidate]:
        """With none wanted, the news is why the others are wrong, and not that they need a topology."""
        return self.wanted or [each.candidate for each in self.wrong]

    def list_spared(self) -> Iterator[Labels]:
        """Yield the labels of the wanted flavors, and of the nodes that the pods may use through them."""
        barred = [each.candidate for each in self.wrong if each.is_barred]
        for each in self.wanted:
            yield each.labels
            narrower = [it for it in barred if not _is_of(each.labels, it)]
            yield from (node for node in each.usable if not any(_is_of(node, it) for it in narrower))


@dataclass(frozen=True, slots=True)
class Judge:
    view: View
    catalog: Catalog
    queue: ClusterQueue
    is_sole: bool  # Whether the run is one pod set, or several that Kueue treats alike.
    infers: bool = True  # False: go by the policy alone, and neither by nodes nor by a guess.
    only_type: tuple[str, ...] | None = None  # The one that was chosen for the whole run.

    @property
    def member(self) -> Member:
        return map_queues(self.view)[self.queue.metadata.name]

    def judge(self, pods: Sequence[Placed], *, topology: bool) -> Iterator[FlavorVerdict]:
        """Yield a verdict on each resource group, for pod sets that must share their flavors."""
        demands = [replace(each.demand, count=max(each.demand.count, 1)) for each in pods]
        steered = [each for each in pods if each.uses_accelerator]
        for need in list_needs(self.view, self.queue, demands, topology=topology).parts:
            verdict = FlavorVerdict(self._list_candidates(need, demands), [], demands)
            if not steered and not any(each.has_claims for each in demands):  # A claim may need any node.
                verdict = self._keep_plain(verdict, need)
                if topology and demands[0].topology is not None:
                    verdict = self._keep_off_topologies(verdict, pods)
            for each in steered if any(map(self.catalog.is_accelerator, need.amounts)) else ():
                verdict = self._keep_type(verdict, each)
            yield _keep_suitable(verdict) if self.infers else verdict

    def may_hold(self, verdicts: Sequence[FlavorVerdict]) -> bool:
        """Whether nothing shows that the wanted flavors' nodes are too few for all these pods at once."""
        wanted = {it.name: it for each in verdicts for it in each.wanted}
        if len(wanted) > 1 or is_multikueue(self.view, self.queue):
            return all(any(it.holds is not False for it in each.wanted) for each in verdicts)
        demands = [it for each in verdicts for it in each.demands]
        return any(
            each.holds is not False and assess_flavor(self.view, each.flavor, demands).holds is not False
            for each in wanted.values()
        )

    def _list_candidates(self, need: Need, demands: Sequence[Demand]) -> list[Candidate]:
        view, created = self.view, [each.as_created() for each in demands]
        has_nodes = self.infers and not is_multikueue(view, self.queue)  # A worker's nodes are not ours.
        selections = [each.drop_amounts() for each in created] if has_nodes else []
        facts = (need.flavors, need.group, [*need.amounts], selections)
        key = ("candidates", self.catalog.digest, self.queue.metadata.name, facts)
        candidates = view.derive(key, lambda: [*self._describe(*facts)])

        def measure(candidate: Candidate) -> Candidate:
            fit = assess_flavor(view, candidate.flavor, created, candidate.declared)
            usable = [it.labels for it, index in candidate.open_shapes if it.holds(created[index].requests)]
            return replace(candidate, holds=fit.holds, usable=usable)

        return [*map(measure, candidates)] if has_nodes else candidates

    def _describe(
        self, names: Sequence[str], group: int, resources: Sequence[str], selections: Sequence[Demand]
    ) -> Iterator[Candidate]:
        """Yield the flavors that have some of each resource. With no `selections`, leave nodes out of it."""
        view, member = self.view, self.member
        covered = self.queue.resource_groups[group].covered_resources
        accelerators = [each for each in covered if self.catalog.is_accelerator(each)]
        requested = [each for each in accelerators if each in resources]
        asked = [rule for each in selections for rule in list_requirements(each)]
        for name in names:
            flavor = view.flavors.get(name)
            if not flavor or not all(member.can_ever_take((name, each), 1) for each in resources):
                continue
            labels = flavor.spec.node_labels
            nodes = [each.labels for each in list_shapes(view, flavor)] if selections else []
            identity = identify_flavor(self.catalog, name, labels, requested or accelerators, nodes)
            yield Candidate(
                flavor,
                name,
                labels,
                identity,
                identity.is_stated or any(member.can_ever_take((name, each), 1) for each in accelerators),
                self.catalog.find_node(labels, requested),
                [
                    (shape, index)
                    for index, each in enumerate(selections)
                    for shape in list_shapes(view, flavor, asked)
                    if shape.admits(each, flavor.spec.tolerations)
                ],
            )

    def _is_ample(self, candidate: Candidate, need: Need) -> bool:
        pods = sum(count for count, _ in need.per_pod)
        return all(
            self.member.can_ever_take((candidate.name, resource), max(amount // pods, ONE) * AMPLE_PODS)
            for resource, amount in need.amounts.items()
        )

    def _keep_type(self, verdict: FlavorVerdict, pods: Placed) -> FlavorVerdict:
        pools = {(each.accelerator, each.name) for each in pods.pools}
        types = {each.accelerator for each in pods.pools} or set(pods.accelerators) - {""}
        is_unmapped = types.isdisjoint(self.catalog.entries)

        def find_fault(each: Candidate) -> str:
            theirs, pool, is_stated = each.identity
            owner = f"is only for accelerator {' or '.join(theirs)}"
            if self.only_type is not None and theirs != self.only_type:
                return "is not of the one accelerator that the whole run takes"
            if not is_stated or not types:
                return ""
            if types.isdisjoint(theirs):
                # A name that the policy lacks may yet be on these nodes.
                may_be_it = (is_unmapped and each.holds) or (
                    self.catalog.entries.keys().isdisjoint(theirs) and _is_selected(each, pods.demand)
                )
                return "" if may_be_it else owner
            is_outside = pools and pool and all((name, pool) not in pools for name in theirs)
            return f"is for pool {pool}" if is_outside else ""

        return verdict.drop(find_fault, bars=True)

    def _keep_plain(self, verdict: FlavorVerdict, need: Need) -> FlavorVerdict:
        """Keep work with no accelerator off their flavors, unless it needs their nodes."""
        everyone, demand = verdict.wanted, verdict.demands[0]
        plain = [each for each in everyone if not each.has_accelerator]
        plain = plain or [each for each in everyone if not each.labels]
        others = [each for each in everyone if each not in plain]
        is_ample = any(self._is_ample(each, need) for each in plain)
        # Kueue moves on from a flavor with room only when another pod set of the run has to wait.
        stays = is_ample and self.is_sole
        if not plain or (stays and is_multikueue(self.view, self.queue)):
            return verdict
        has_own_nodes = any(
            each.holds is not False and not any(it.labels and _is_of(node, it) for it in others)
            for each in plain
            for node in each.usable
        )

        def find_fault(each: Candidate) -> str:
            if each in plain or _is_selected(each, demand):
                return ""
            # With the pods' own tolerations, that is: the plain flavor does not bring this one's.
            is_open = any(_is_of(node, each) for it in plain for node in it.usable)
            is_needed = is_open and (stays or not has_own_nodes)
            is_needed = is_needed or (not has_own_nodes and _may_be_meant(each, demand))
            return "" if is_needed and each.labels else "is for work with an accelerator"

        return verdict.drop(find_fault, matters=not is_ample, bars=True)

    def _keep_off_topologies(self, verdict: FlavorVerdict, pods: Sequence[Placed]) -> FlavorVerdict:
        """That only accelerators' flavors have a topology is no reason to give plain work their nodes."""
        demand = pods[0].demand
        if any(each.tolerates(_ACCELERATOR_TAINT) for each in demand.tolerations):
            return verdict
        barred = {
            each.candidate.name: each.why
            for without in self.judge(pods, topology=False)
            for each in without.wrong
            if each.is_barred
        }
        return verdict.drop(lambda each: barred.get(each.name, ""), bars=True)


def _keep_suitable(verdict: FlavorVerdict) -> FlavorVerdict:
    """Neither nodes nor a guess may take the last flavor. If no node will do, the nodes check says so."""
    if any(each.holds is not False for each in verdict.wanted):
        # A flavor with no labels has every node, and any that may come.
        verdict = verdict.drop(
            lambda each: "has no nodes that can hold them" if each.holds is False and each.labels else ""
        )

    def find_lack(candidate: Candidate) -> str:
        if candidate.usable or not candidate.labels:
            return ""
        for alternatives in map(list_alternatives, verdict.demands):
            lacking = [
                {key for it in verdict.wanted for key in list_required(each, it.labels)} - {*candidate.labels}
                for each in alternatives
                if all(rule.matches(candidate.labels) for rule in each if rule.key in candidate.labels)
            ]
            if lacking and all(lacking):
                return f"lacks the label {min(lacking[0])}"
        return ""

    guessed = verdict.drop(find_lack, matters=False)
    return guessed if guessed.wanted else verdict


def _is_selected(candidate: Candidate, demand: Demand) -> bool:
    """Whether the pods ask for the flavor's nodes by a label that other nodes are unlikely to have."""
    required = (key for each in list_alternatives(demand) for key in list_required(each, candidate.labels))
    return any(key not in SHARED_KEYS for key in required)


def _may_be_meant(candidate: Candidate, demand: Demand) -> bool:
    """Whether the pods select particular nodes, and go out of their way to tolerate this flavor's."""
    rules = [rule for each in list_alternatives(demand) for rule in each]
    rules += [rule for term in demand.terms for rule in term.match_fields]
    taints = {each.key for each in candidate.flavor.spec.tolerations}
    is_particular = any(each.operator == "In" and each.key not in SHARED_KEYS for each in rules)
    return is_particular and not taints.isdisjoint(each.key for each in demand.tolerations)


def _is_of(node: Labels, candidate: Candidate) -> bool:
    return candidate.labels.items() <= node.items()
