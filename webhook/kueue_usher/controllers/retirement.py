"""Deletes the ClusterQueues, flavors and Topologies that the values have dropped, once nothing needs them.

Helm and Argo CD are told to keep these, since they cannot know when that is.
"""

import asyncio
import logging
from collections.abc import Collection, Iterator
from typing import NoReturn

from kueue_usher import keys
from kueue_usher.api.kueue import list_flavor_names
from kueue_usher.api.view import Ref, View
from kueue_usher.api.workloads import Workload
from kueue_usher.chart.flavors import (
    is_of_release,
    list_node_flavors,
    list_remote_flavors,
    spell_flavor_name,
    spell_topology_name,
)
from kueue_usher.cluster.kueue import locate
from kueue_usher.cluster.release import Deployment
from kueue_usher.controllers.caches import Caches
from kueue_usher.kube.api import DEPLOYMENTS, Api, ApiError
from kueue_usher.policy.model import Values
from kueue_usher.scheduler.usage import find_cluster_queue, read_held

log = logging.getLogger(__name__)

SWEEP_SECONDS = 5.0


def list_unneeded(view: View, workloads: Collection[Workload], values: Values, release: str) -> Iterator[Ref]:
    """Takes the unfinished Workloads. A flavor goes after its queues, and a Topology after its flavors."""
    if not (flavors := list_node_flavors(values)):  # The chart's objects may have been taken over by hand.
        return
    needed = {
        "ClusterQueue": {
            *values.kueue.cluster_queues,
            *(name for name, queue in view.cluster_queues.items() if not queue.is_retired),
            *(find_cluster_queue(view, each) for each in workloads),
        },
        "ResourceFlavor": {
            *(spell_flavor_name(values, each) for each in (*flavors, *list_remote_flavors(values))),
            *(name for each in view.list_owners() for name in list_flavor_names(each.spec.resource_groups)),
            *(flavor for each in workloads for flavor, _ in read_held(each)),
        },
        "Topology": {
            spell_topology_name(values),
            *(each.spec.topology_name for each in view.flavors.values()),
        },
    }
    for kind, names in needed.items():
        for name, each in view.table(kind).items():
            meta = each.metadata
            if name not in names and is_of_release(meta, release) and not meta.deletion_timestamp:
                yield Ref(kind, name)


class Retirement:
    def __init__(self, api: Api, caches: Caches) -> None:
        self._api, self._caches = api, caches
        self._seen: set[tuple[Ref, str]] = set()  # With their UIDs.

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            try:
                await self._sweep()
            except ApiError as error:
                log.warning("cannot delete what the values have dropped, and will try again: %s", error)

    async def _sweep(self) -> None:
        """An upgrade writes one object at a time, so an object goes only if two sweeps agree."""
        cluster, earlier, self._seen = self._caches.cluster, self._seen, set()
        if not (self._caches.is_current and cluster.holder.is_valid):
            return
        (config_map,) = cluster.watches["policy"].items.values()
        release, view = config_map.metadata.labels.get(keys.RELEASE_LABEL, ""), cluster.view
        found = {
            (ref, view.table(ref.kind)[ref.key].metadata.uid)
            for ref in list_unneeded(view, self._caches.workloads, cluster.policy.values, release)
        }
        if any(ref.kind == "ClusterQueue" for ref, _ in found) and await self._is_rolling(release):
            return
        self._seen = found
        for ref, uid in found & earlier:
            path = locate(ref.kind, view.kueue_version).path(name=ref.key)
            await self._api.request("DELETE", path, {"preconditions": {"uid": uid}})
            log.info("deleted %s %s, which the values have dropped and no work needs", *ref)

    async def _is_rolling(self, release: str) -> bool:
        """A retired queue is part of the release, and `helm upgrade --wait` fails if one goes meanwhile."""
        path = DEPLOYMENTS.path(self._caches.cluster.holder.namespace)
        listing = await self._api.list(path, Deployment, labelSelector=f"{keys.RELEASE_LABEL}={release}")
        return any(each.status.replicas > each.status.updated_replicas for each in listing.items)
