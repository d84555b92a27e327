"""What the controller knows of the cluster, reduced so that a change that does not matter is no news."""

import asyncio
import logging
from collections.abc import Collection

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import ConfigMap, Meta
from kueue_usher.api.nodes import Node, NodeStatus
from kueue_usher.api.pods import Pod, PodSpec, PodTemplate, sum_requests
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.cluster.live import ObjectName, WatchedCluster
from kueue_usher.cluster.snapshot import UNCOUNTABLE, Snapshot
from kueue_usher.controllers.lastgood import SUFFIX
from kueue_usher.diagnosis.pools import LIVE_PODS
from kueue_usher.kube.api import CONFIG_MAPS, PODS, Api
from kueue_usher.kube.watch import Watch
from kueue_usher.scheduler.usage import is_countable

log = logging.getLogger(__name__)

PAGE_SIZE = 100  # A page is held whole, and SkyPilot's script is in each of its pods and pod sets.


class Caches:
    def __init__(self, api: Api, policy: ObjectName, kueue_config: ObjectName) -> None:
        def watch_workloads(version: str) -> Watch[Workload]:
            path = locate_workloads(version).path()
            return Watch(api, path, Workload, reduce=reduce_workload, page_size=PAGE_SIZE)

        self.cluster = WatchedCluster(
            api, policy, kueue_config, keep_node=reduce_node, watch_workloads=watch_workloads
        )
        self.watches = self.cluster.watches
        self.watches["pods"] = Watch(
            api, PODS.path(), Pod, reduce=reduce_pod, page_size=PAGE_SIZE, fieldSelector=LIVE_PODS
        )
        self._last_good = Watch(
            api,
            CONFIG_MAPS.path(policy.namespace),
            ConfigMap,
            fieldSelector=f"metadata.name={policy.name}{SUFFIX}",
        )

    @property
    def workloads(self) -> Collection[Workload]:
        """Those that have not finished."""
        return self.watches["workloads"].items.values() if "workloads" in self.watches else ()

    @property
    def pods(self) -> Collection[Pod]:
        return self.watches["pods"].items.values()

    @property
    def revision(self) -> object:
        """It differs whenever what is in the caches does."""
        view = self.cluster.view
        return view.kueue_version, {*view.unknown}, [each.changes for each in self.watches.values()]

    @property
    def is_current(self) -> bool:
        """Whether the caches are full, and the API server is not known to be away."""
        watches = self.watches
        return (
            self.cluster.is_ready
            and all(watches[it].synced.is_set() for it in watches.keys() & {"nodes", "pods", "workloads"})
            and not any(it.error and it.error.is_passing for it in watches.values() if not it.on_access)
        )

    def take_snapshot(self) -> Snapshot:
        """The view in it goes on changing, so use it before the next `await`."""
        return Snapshot(
            view=self.cluster.view,
            policy=self.cluster.policy,
            workloads=[*self.workloads],
            queued_pods=[each for each in self.pods if not each.spec.node_name],
            unqueued_pods=[each for each in self.pods if each.spec.node_name],
            nodes=self.cluster.nodes,
        )

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cluster.run())
            tasks.create_task(self._fall_back())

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


def reduce_workload(workload: Workload) -> Workload | None:
    if workload.find_condition("Finished"):
        return None
    if not is_countable(workload):
        log.warning("ignoring %s in workloads: %s", workload.key, UNCOUNTABLE)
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
