"""Whether the flavors that Kueue is about to give a Workload suit what its run asked for.

Kueue tests pods only against the label keys that a flavor has, so nothing written at submission can rule out
a flavor that is added later. The run is therefore placed again, among today's flavors.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import FlavorSpec
from kueue_usher.api.pods import PodSpec, Term
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Admission, Workload
from kueue_usher.decision.edit import NO_POD_EDIT, narrow_terms
from kueue_usher.decision.placement.accelerators import UNTYPED, steer
from kueue_usher.decision.placement.placing import Wish, list_options
from kueue_usher.decision.placement.pods import Placed
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.demand import ONE, Demand
from kueue_usher.scheduler.needs import check_nodes


def correct_admission(
    view: View, catalog: Catalog, workload: Workload, demands: Sequence[Demand], admission: Admission
) -> list[tuple[Term, ...]]:
    """If it was given a wrong flavor, return for each pod set an affinity that rules the wrong ones out."""
    assigned = {each.name: each.flavors for each in admission.pod_set_assignments}
    given = [assigned.get(each.name, {}) for each in workload.spec.pod_sets]
    pods = [
        _recall(catalog, each.template.spec or PodSpec(), demand, flavors)
        for each, demand, flavors in zip(workload.spec.pod_sets, demands, given, strict=True)
    ]
    if not any(map(_was_steered, demands)) or not (queue := view.cluster_queues.get(admission.cluster_queue)):
        return []

    def is_right(terms: tuple[Term, ...], flavors: dict[str, str]) -> bool:
        labels = (view.flavors[name].spec.node_labels for name in flavors.values() if name in view.flavors)
        return not any(check_nodes(FlavorSpec(each), Demand(1, (), terms=terms)) for each in labels)

    choices = [
        [narrow_terms(was.terms, now.edit.excluded) for was, now in zip(demands, option.pods, strict=True)]
        for option in list_options(view, catalog, queue, Wish(pods, None, "", has_leader=False))
    ]
    return [] if any(all(map(is_right, each, given)) for each in choices) else choices[0]


def _was_steered(demand: Demand) -> bool:
    """Work with no accelerator has no toleration of ours, only what rules flavors out."""
    rules = (rule for term in demand.terms for rule in term.match_expressions)
    is_marked = any(each.key == keys.ACCELERATOR_TAINT for each in demand.tolerations)
    return is_marked or any(each.operator == "NotIn" for each in rules)


def _recall(catalog: Catalog, spec: PodSpec, demand: Demand, flavors: dict[str, str]) -> Placed:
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
    if markers and not pools:  # Its pool has gone, and no other stands in for it.
        pools = [each.whole._replace(name="?") for each in entries]
    return Placed(demand, NO_POD_EDIT, names, tuple(pools))
