"""What the controller knows of the cluster: the webhook's view of it, and its Workloads, pods and nodes."""

import asyncio
from collections.abc import Collection
from typing import Any

from kueue_usher import keys
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.cluster.live import LiveCluster, ObjectName
from kueue_usher.controllers.lastgood import SUFFIX
from kueue_usher.kube.api import CONFIG_MAPS, NODES, PODS, SERVICES, Api
from kueue_usher.kube.watch import OptionalWatch, ReducedWatch, Watch
from kueue_usher.manager.reducing import reduce_node, reduce_pod, reduce_workload
from kueue_usher.objects.meta import ConfigMap
from kueue_usher.objects.nodes import Node
from kueue_usher.objects.pod_status import Pod
from kueue_usher.objects.workloads import Workload
from kueue_usher.waiting.pools import LIVE_PODS

PAGE_SIZE = 100  # A page is held whole, and SkyPilot's script is in each of its pods and pod sets.


class Caches:
    def __init__(self, api: Api, policy: ObjectName, kueue_config: ObjectName) -> None:
        self.cluster = LiveCluster(api, policy, kueue_config, webhook="")
        for only_for_reviews in ("releases", SERVICES.plural):
            del self.cluster.watches[only_for_reviews]
        self.cluster.on_change = lambda namespace: self._reconsider.set()
        self._api = api
        self._reconsider = asyncio.Event()
        self._kueue_version: str | None = None
        self._own: dict[str, Watch[Any]] = {
            "pods": ReducedWatch(
                api, PODS.path(), Pod, reduce=reduce_pod, page_size=PAGE_SIZE, fieldSelector=LIVE_PODS
            ),
            # The view's nodes are as they would be when up.
            "pool-nodes": OptionalWatch(
                api, NODES.path(), Node, reduce=reduce_node, on_put=_ignore, on_access=_ignore
            ),
        }
        self._last_good = Watch(
            api,
            CONFIG_MAPS.path(policy.namespace),
            ConfigMap,
            fieldSelector=f"metadata.name={policy.name}{SUFFIX}",
        )

    @property
    def workloads(self) -> Collection[Workload]:
        """Those that have not finished."""
        return self._own["workloads"].items.values() if self._kueue_version else ()

    @property
    def pods(self) -> Collection[Pod]:
        return self._own["pods"].items.values()

    @property
    def nodes(self) -> Collection[Node] | None:
        """None if we may not read them."""
        return self._own["pool-nodes"].items.values() if "Node" in self.cluster.view.inventory.known else None

    @property
    def watches(self) -> dict[str, Watch[Any]]:
        return self.cluster.watches | self._own

    @property
    def revision(self) -> object:
        """It differs whenever what is in the caches does."""
        return self._kueue_version, self.nodes is None, [each.changes for each in self.watches.values()]

    @property
    def is_current(self) -> bool:
        """Whether the caches are full, and the API server is not known to be away."""
        needed = (each for each in self.watches.values() if not isinstance(each, OptionalWatch))
        return (
            self.cluster.is_ready
            and self._kueue_version == self.cluster.view.kueue_version
            and all(each.synced.is_set() for each in self._own.values())
            and not any(each.error and each.error.is_passing for each in needed)
        )

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cluster.run())
            for watch in self._own.values():
                tasks.create_task(watch.run())
            tasks.create_task(self._follow_workloads())
            tasks.create_task(self._fall_back())

    async def _follow_workloads(self) -> None:
        """Watch them in the API version in which Kueue's other objects are read."""
        async with asyncio.TaskGroup() as tasks:
            follower = None
            while True:
                await self._reconsider.wait()
                self._reconsider.clear()
                if (version := self.cluster.view.kueue_version) == self._kueue_version:
                    continue
                if follower:
                    follower.cancel()
                self._kueue_version = version
                self._own.pop("workloads", None)
                if version:
                    path = locate_workloads(version).path()
                    watch = ReducedWatch(
                        self._api, path, Workload, reduce=reduce_workload, page_size=PAGE_SIZE
                    )
                    self._own["workloads"], follower = watch, tasks.create_task(watch.run())

    async def _fall_back(self) -> None:
        """If the policy is broken or missing at the start, use the webhook's copy of the last good one."""
        holder = self.cluster.holder
        await self.cluster.watches["policy"].synced.wait()
        if holder.current:
            return
        following = asyncio.create_task(self._last_good.run())
        try:
            await self._last_good.synced.wait()
        finally:
            following.cancel()
        for copy in self._last_good.items.values():
            if not holder.current:
                holder.fall_back(copy.data, copy.metadata.annotations.get(keys.POLICY_VERSION_ANNOTATION, ""))


def _ignore(*_: object) -> None:
    pass
