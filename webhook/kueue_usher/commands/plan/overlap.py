"""Whether queues that the chart does not make give out the same devices as its own."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kueue_usher.api.kueue import ClusterQueue, Cohort
from kueue_usher.api.nodes import Node
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.api.view import View
from kueue_usher.diagnosis.pools import read_quotas
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.quota import FlavorResource


class Overlap(NamedTuple):
    """Amounts are in whole devices."""

    subject: str  # The other queue or Cohort.
    resource: str
    flavors: list[str]  # The chart's.
    given: int  # By all queues, on the nodes that these flavors and the other's select.
    allocatable: int | None  # None: no such node can be seen, so only labels say that they overlap.

    @property
    def excess(self) -> int:
        return max(self.given - (self.allocatable or 0), 0)


def find_overlaps(
    view: View, catalog: Catalog, ours: Collection[str], nodes: Sequence[Node]
) -> Iterator[Overlap]:
    """`ours` names the chart's ClusterQueues."""
    owners: dict[str, ClusterQueue | Cohort] = {
        **{
            f"clusterqueue/{key}": it
            for key, it in view.cluster_queues.items()
            if not is_multikueue(view, it)
        },
        **{f"cohort/{key}": each for key, each in view.cohorts.items()},
    }
    given = {subject: _read_given(catalog, view, owner) for subject, owner in owners.items()}
    totals = sum(given.values(), Counter[FlavorResource]())
    charted = {pool for name in ours for pool in given.get(f"clusterqueue/{name}", ())}
    labels = {pool: view.flavors[pool[0]].spec.node_labels.items() for pool in totals}
    places = {
        pool: {it.key for it in nodes if it.count(pool[1]) and labels[pool] <= it.metadata.labels.items()}
        for pool in totals
    }

    def meet(one: FlavorResource, other: FlavorResource) -> bool:
        is_nested = labels[one] <= labels[other] or labels[other] <= labels[one]
        return one[1] == other[1] and (is_nested or not places[one].isdisjoint(places[other]))

    for subject in sorted(owners.keys() - {f"clusterqueue/{name}" for name in ours}):
        shared: dict[str, set[FlavorResource]] = defaultdict(set)
        for theirs in given[subject]:
            for pool in (each for each in charted if meet(each, theirs)):
                shared[pool[1]] |= {pool, theirs}
        for resource, pools in sorted(shared.items()):
            held = set().union(*(places[pool] for pool in pools))
            within = pools | {it for it in totals if it[1] == resource and places[it] and places[it] <= held}
            allocatable = sum(node.count(resource) for node in nodes if node.key in held) // 1000
            flavors = sorted(flavor for flavor, _ in pools & charted)
            yield Overlap(subject, resource, flavors, sum(totals[it] for it in within), allocatable or None)


def _read_given(catalog: Catalog, view: View, owner: ClusterQueue | Cohort) -> Counter[FlavorResource]:
    """A queue whose quota was lowered still holds what its work runs on. In a cohort, that is borrowed."""
    given = Counter(read_quotas(catalog, owner))
    if isinstance(owner, ClusterQueue) and not (owner.spec.cohort_name or owner.spec.cohort):
        held = Counter(
            {
                (flavor.name, each.name): parse_quantity(each.total) // 1000
                for flavor in owner.status.flavors_reservation
                for each in flavor.resources
                if catalog.is_accelerator(each.name)
            }
        )
        given = held if owner.spec.is_stopped else given | held
    return Counter({pool: amount for pool, amount in given.items() if amount and pool[0] in view.flavors})
