"""Whether queues that the chart does not make give out the same devices as its own."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from kueue_usher.api.kueue import ClusterQueue, Cohort
from kueue_usher.api.nodes import Node, NodeStatus
from kueue_usher.api.view import View
from kueue_usher.commands.supplies import list_supplies
from kueue_usher.diagnosis.pools import read_quotas
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.compiled import CompiledPolicy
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
    view: View, policy: CompiledPolicy, ours: Collection[str], nodes: Sequence[Node]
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
    given = {subject: _read_given(policy.catalog, view, owner) for subject, owner in owners.items()}
    totals = sum(given.values(), Counter[FlavorResource]())
    charted = {pool for name in ours for pool in given.get(f"clusterqueue/{name}", ())}
    # The values outlast a node's outage.
    up = [Node(each.metadata, status=NodeStatus(allocatable=each.status.allocatable)) for each in nodes]
    supplies = list_supplies(view, policy, totals, up)
    for subject in sorted(owners.keys() - {f"clusterqueue/{name}" for name in ours}):
        for resource in sorted({resource for _, resource in given[subject]}):
            theirs = {pool for pool in given[subject] if pool[1] == resource}
            if shared := [it for it in supplies if it.pools & theirs and it.pools & charted]:
                pools = {pool for each in shared for pool in each.pools}
                flavors, devices = (
                    sorted(it for it, _ in pools & charted),
                    sum(it.allocatable for it in shared),
                )
                yield Overlap(subject, resource, flavors, sum(totals[it] for it in pools), devices or None)


def _read_given(catalog: Catalog, view: View, owner: ClusterQueue | Cohort) -> Counter[FlavorResource]:
    """A queue whose quota was lowered still holds what its work runs on. In a cohort, that is borrowed."""
    given = Counter(read_quotas(catalog, owner))
    if isinstance(owner, ClusterQueue) and not (owner.spec.cohort_name or owner.spec.cohort):
        reserved = owner.read_reserved().items()
        held = Counter({pool: n // 1000 for pool, n in reserved if catalog.is_accelerator(pool[1])})
        given = held if owner.spec.is_stopped else given | held
    return Counter({pool: amount for pool, amount in given.items() if amount and pool[0] in view.flavors})
