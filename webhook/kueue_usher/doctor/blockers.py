"""Asks the cluster what keeps each LocalQueue from moving, as the replicas do."""

from kueue_usher.cluster.kueue import locate
from kueue_usher.controllers.occupants import find_occupant
from kueue_usher.doctor.facts import Facts, need
from kueue_usher.kube.api import Api


async def find_blockers(api: Api, facts: Facts) -> dict[str, str]:
    """Return a clause such as `Job "train" names it`, by the key of the queue."""
    policy, view = need(facts.policy), facts.need_view("Namespace", "LocalQueue")
    version, external = locate("LocalQueue", view.kueue_version).api_version, policy.external_kinds.values()
    blockers = {}
    for scope in facts.list_opted_in():
        for name, target in policy.list_local_queues(scope).items():
            queue = view.local_queues.get(f"{scope.namespace.key}/{name}")
            if not queue or queue.spec.cluster_queue == target or not queue.is_ours:
                continue
            if occupant := await find_occupant(api, queue, version, policy.kinds, external=external):
                blockers[queue.key] = str(occupant)
    return blockers
