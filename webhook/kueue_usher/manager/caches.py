"""What the controller knows of the cluster: the webhook's view of it, and also its Workloads."""

import asyncio

from kueue_usher import keys
from kueue_usher.cluster.live import LiveCluster, ObjectName
from kueue_usher.controllers.lastgood import SUFFIX
from kueue_usher.kube.api import CONFIG_MAPS, SERVICES, Api, Resource
from kueue_usher.kube.watch import Watch
from kueue_usher.objects.meta import ConfigMap
from kueue_usher.objects.workloads import Workload

WORKLOADS_PER_PAGE = 100  # A page is held whole, and SkyPilot's script is in each of its pod sets.


class Caches:
    """The loops read `cluster.view`, `cluster.policy` and `workloads`, but only while `is_ready`."""

    def __init__(self, api: Api, policy: ObjectName, kueue_config: ObjectName) -> None:
        self.cluster = LiveCluster(api, policy, kueue_config, webhook="")
        for only_for_reviews in ("releases", SERVICES.plural):
            del self.cluster.watches[only_for_reviews]
        self.cluster.on_change = lambda namespace: self._reconsider.set()
        self.workloads: dict[str, Workload] = {}
        self._api = api
        self._reconsider = asyncio.Event()
        self._kueue_version: str | None = None
        self._workload_watch: Watch[Workload] | None = None
        self._last_good = Watch(
            api,
            CONFIG_MAPS.path(policy.namespace),
            ConfigMap,
            fieldSelector=f"metadata.name={policy.name}{SUFFIX}",
        )

    @property
    def is_ready(self) -> bool:
        """Whether the caches have been filled. They then stay usable, even while the API server is away."""
        return (
            self.cluster.is_ready
            and self._kueue_version == self.cluster.view.kueue_version
            and (self._workload_watch is None or self._workload_watch.synced.is_set())
        )

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cluster.run())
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
                self._kueue_version, self._workload_watch = version, None
                self.workloads.clear()
                if version:
                    path = Resource(f"{keys.KUEUE_GROUP}/{version}", "workloads").path()
                    self._workload_watch = Watch(
                        self._api, path, Workload, items=self.workloads, page_size=WORKLOADS_PER_PAGE
                    )
                    follower = tasks.create_task(self._workload_watch.run())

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
