"""What the controller knows of the cluster, reduced so that a change that does not matter is no news."""

import asyncio
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import ConfigMap, Meta
from kueue_usher.api.nodes import Node, NodeStatus
from kueue_usher.api.pods import Pod, PodSpec, PodTemplate, sum_requests
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.cluster.live import LiveCluster, ObjectName
from kueue_usher.cluster.workloads import is_live
from kueue_usher.controllers.lastgood import SUFFIX
from kueue_usher.diagnosis.pools import LIVE_PODS
from kueue_usher.kube.api import CONFIG_MAPS, NODES, PODS, SERVICES, Api
from kueue_usher.kube.watch import OptionalWatch, ReducedWatch, Watch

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


def reduce_workload(workload: Workload) -> Workload | None:
    if not is_live(workload):
        return None
    pod_sets = tuple(
        replace(it, template=PodTemplate(spec=it.template.spec)) for it in workload.spec.pod_sets
    )
    return replace(
        workload, metadata=_reduce_meta(workload.metadata), spec=replace(workload.spec, pod_sets=pod_sets)
    )


def reduce_pod(pod: Pod) -> Pod | None:
    """Keep those that Kueue queues, and others if they hold some kind of device."""
    meta, spec = _reduce_meta(pod.metadata), pod.spec
    if keys.PODSET_LABEL in meta.labels or keys.KUEUE_MANAGED_LABEL in meta.labels or spec.scheduling_gates:
        status = replace(pod.status, conditions=tuple(filter(None, [pod.unschedulable])))
        return Pod(meta, PodSpec(scheduling_gates=spec.scheduling_gates), status)
    if spec.node_name and any("/" in each for each in sum_requests(spec)):
        return Pod(meta, PodSpec(spec.containers, spec.init_containers, node_name=spec.node_name))
    return None


def reduce_node(node: Node) -> Node | None:
    """Keep those that are up and have some kind of device."""
    devices = {name: node.status.allocatable[name] for name in node.resources if "/" in name}
    meta = Meta(node.metadata.name, labels=node.metadata.labels)
    return Node(meta, status=NodeStatus(allocatable=devices)) if devices and node.is_up else None


def _reduce_meta(meta: Meta) -> Meta:
    labels, annotations = (
        {key: value for key, value in each.items() if key.startswith(keys.KUEUE_PREFIX)}
        for each in (meta.labels, meta.annotations)
    )
    return replace(meta, resource_version="", labels=labels, annotations=annotations)
