"""Whether the flavors that Kueue could give a Workload suit what its run asked for.

Kueue tests pods only against the label keys that a flavor has, so nothing written at submission can rule out
a flavor that is added later. The run is therefore placed again, among today's flavors.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, FlavorSpec, ResourceFlavor
from kueue_usher.api.pods import PodSpec, Term, narrow_terms, unfold_note
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Workload, WorkloadStatus
from kueue_usher.decision.edit import NO_POD_EDIT
from kueue_usher.decision.placement.accelerators import UNTYPED, steer
from kueue_usher.decision.placement.exclusions import choose_exclusions
from kueue_usher.decision.placement.placing import Wish, list_options
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.demand import ONE, Demand
from kueue_usher.scheduler.needs import check_nodes
from kueue_usher.scheduler.usage import list_demands


def correct_flavors(
    view: View, catalog: Catalog, queue: ClusterQueue, workload: Workload, given: Sequence[Mapping[str, str]]
) -> list[tuple[Term, ...]]:
    """`given` has each pod set's flavors, by resource. If one is wrong, return affinities without it."""
    demands = list_demands(replace(workload, status=WorkloadStatus()))
    pods = [
        _recall(catalog, unfold_note(each.template.spec or PodSpec()), demand, names)
        for each, demand, names in zip(workload.spec.pod_sets, demands, given, strict=True)
    ]
    if not _was_steered(view, pods):
        return []
    flavors = [[view.flavors[name] for name in each.values() if name in view.flavors] for each in given]
    if any(_has_marker(each.demand, keys.POOL_TAINT) and not each.pools for each in pods):
        # Its pool has gone, and no other stands in for it.
        labels = [it.spec.node_labels for each in flavors for it in each]
        exclusions = [[choose_exclusions(labels, [], [each]) for each in demands]]
    else:
        # The nodes of an older flavor were judged at submission. What ails them now may pass.
        since = workload.metadata.creation_timestamp or ""
        is_new = any((it.metadata.creation_timestamp or "") >= since for each in flavors for it in each)
        options = list_options(view, catalog, queue, Wish(pods, None, "", has_leader=False), infers=is_new)
        exclusions = [[each.edit.excluded for each in option.pods] for option in options]
    choices = [[*map(narrow_terms, (it.terms for it in demands), each)] for each in exclusions]
    return [] if any(all(map(_allows, each, flavors)) for each in choices) else choices[0]


def _allows(terms: tuple[Term, ...], flavors: Sequence[ResourceFlavor]) -> bool:
    demand = Demand(1, (), terms=terms)
    return not any(check_nodes(FlavorSpec(each.spec.node_labels), demand) for each in flavors)


def _has_marker(demand: Demand, key: str) -> bool:
    return any(each.key == key for each in demand.tolerations)


def _was_steered(view: View, pods: Sequence[Placed]) -> bool:
    if any(each.uses_accelerator for each in pods):
        return any(_has_marker(each.demand, keys.ACCELERATOR_TAINT) for each in pods)
    # Other work has no toleration of ours, only what rules a flavor out.
    rules = [rule for each in pods for term in each.demand.terms for rule in term.match_expressions]
    labels = [each.spec.node_labels for each in view.flavors.values()]
    return any(rule.operator == "NotIn" and not all(map(rule.matches, labels)) for rule in rules)


def _recall(catalog: Catalog, spec: PodSpec, demand: Demand, flavors: Mapping[str, str]) -> Placed:
    """Our tolerations say which accelerators and pools the pods were steered to."""
    if spec.resource_claims:
        claimed = [
            each for each in flavors if catalog.is_accelerator(each) and each not in dict(demand.requests)
        ]
        demand = replace(demand, has_claims=True, devices=tuple((each, ONE) for each in claimed))
    names = steer(catalog, spec, flavors, None).names
    if names == UNTYPED:  # Or its accelerator has left the policy.
        marked = (each.value for each in spec.tolerations if each.key == keys.ACCELERATOR_TAINT)
        names = tuple(filter(None, marked)) or names
    markers = [each for each in spec.tolerations if each.key == keys.POOL_TAINT]
    entries = [
        it
        for it in catalog.entries.values()
        if it.name in names or (names == UNTYPED and it.resource in flavors)
    ]
    pools = [pool for each in entries for pool in each.node_pools if any(map(pool.answers_to, markers))]
    return Placed(demand, NO_POD_EDIT, names, tuple(pools))
