"""What the controller knows of the cluster, reduced so that a change that does not matter is no news."""

import asyncio
import logging
import sys
from collections.abc import Collection
from functools import lru_cache, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Condition, ConfigMap, Meta, decode
from kueue_usher.api.nodes import Node, NodeStatus
from kueue_usher.api.pods import Pod, PodSpec, PodStatus, PodTemplate, sum_requests
from kueue_usher.api.workloads import Work, Workload
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.cluster.live import ObjectName, WatchedCluster, watch_config_map
from kueue_usher.cluster.lookups import Lookups
from kueue_usher.cluster.snapshot import UNCOUNTABLE, Snapshot
from kueue_usher.controllers.events import MAX_MESSAGE
from kueue_usher.controllers.lastgood import SUFFIX
from kueue_usher.diagnosis.failures import is_telling
from kueue_usher.diagnosis.owners import read_submitter
from kueue_usher.diagnosis.pods import read_group
from kueue_usher.diagnosis.pools import UNSUCCEEDED_PODS
from kueue_usher.diagnosis.stalls import SUSPENDABLE
from kueue_usher.kube.api import EVENTS, PODS, Api, Resource
from kueue_usher.kube.watch import Watch
from kueue_usher.scheduler.usage import is_countable

log = logging.getLogger(__name__)

PAGE_SIZE = 100  # A page is held whole, and SkyPilot's script is in each of its pods and pod sets.
_KEPT_KEYS = (keys.KUEUE_PREFIX, keys.LWS_NAME_LABEL)
_NO_STATUS = PodStatus()
_EVENT_SELECTORS = {"warnings": "type=Warning", "stops": "reason=Stopped,involvedObject.kind=Pod"}


class Caches:
    def __init__(self, api: Api, policy: ObjectName, kueue_config: ObjectName) -> None:
        def watch_workloads(version: str) -> Watch[Workload]:
            path = locate_workloads(version).path()
            return Watch(api, path, Workload, reduce=reduce_workload, page_size=PAGE_SIZE)

        self.cluster = WatchedCluster(
            api, policy, kueue_config, keep_node=reduce_node, watch_workloads=watch_workloads
        )
        self.watches, self._lookups = self.cluster.watches, Lookups(api)
        self.watches["pods"] = Watch(
            api, PODS.path(), Pod, reduce=reduce_pod, page_size=PAGE_SIZE, fields=UNSUCCEEDED_PODS
        )
        # The rest only adds to a diagnosis, so the controller does not wait for it.
        optional = partial(Watch, api, on_access=lambda is_allowed: None, page_size=PAGE_SIZE)
        for name, selector in _EVENT_SELECTORS.items():
            self.watches[name] = optional(EVENTS.path(), Event, reduce=reduce_event, fields=selector)
        for kind in SUSPENDABLE:
            path = Resource(kind.api_version, kind.resource).path()
            self.watches[kind.resource] = optional(path, Work, reduce=reduce_work, labels=keys.QUEUE_LABEL)
        copy = ObjectName(policy.namespace, policy.name + SUFFIX)
        self._last_good = watch_config_map(api, copy, self._take_copy)

    @property
    def workloads(self) -> Collection[Workload]:
        """Those that have not finished."""
        return self.watches["workloads"].items.values() if "workloads" in self.watches else ()

    @property
    def pods(self) -> Collection[Pod]:
        return self.watches["pods"].items.values()

    @property
    def events(self) -> list[Event]:
        return [each for name in _EVENT_SELECTORS for each in self.watches[name].items.values()]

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
        return Snapshot(
            view=self.cluster.view.copy(),
            policy=self.cluster.policy,
            workloads=[*self.workloads],
            queued_pods=[each for each in self.pods if each.was_admitted or each.spec.scheduling_gates],
            device_pods=[*self.pods],
            parents={kind: [*self.watches[kind.resource].items.values()] for kind in SUSPENDABLE},
            nodes=self.cluster.nodes,
            lookups=self._lookups,
        )

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cluster.run())
            tasks.create_task(self._fall_back())

    async def _fall_back(self) -> None:
        """If the policy is broken or missing at the start, use the webhook's copy of the last good one."""
        await self.cluster.watches["policy"].synced.wait()
        if not self.cluster.holder.current:
            await self._last_good.run()

    def _take_copy(self, old: object, copy: ConfigMap | None) -> None:
        if copy and copy.data and not self.cluster.holder.current:
            version = copy.metadata.annotations.get(keys.POLICY_VERSION_ANNOTATION, "")
            self.cluster.holder.fall_back(copy.data, version)


def reduce_workload(workload: Workload) -> Workload | None:
    if workload.find_condition("Finished"):
        return None
    if not is_countable(workload):
        log.warning("ignoring %s in workloads: %s", workload.key, UNCOUNTABLE)
        return None
    pod_sets = (replace(it, template=PodTemplate(spec=it.template.spec)) for it in workload.spec.pod_sets)
    spec = replace(workload.spec, pod_sets=tuple(pod_sets))
    return replace(workload, metadata=_reduce_meta(workload.metadata), spec=spec)


def reduce_pod(pod: Pod) -> Pod | None:
    """Keep those that Kueue queues, and others if they hold some kind of device.

    Of the failed, which can be many, keep only those of a group. They keep its quota in use.
    """
    spec, is_queued = pod.spec, pod.was_admitted or pod.spec.scheduling_gates
    if pod.has_ended and not (is_queued and read_group(pod)):
        return None
    if not (is_queued or (spec.node_name and any("/" in each for each in sum_requests(spec)))):
        return None
    if spec.node_name:
        spec = PodSpec(spec.containers, spec.init_containers, spec.resources, spec.overhead)
    status = _share(msgspec.json.encode(pod.status), PodStatus) if is_queued else _NO_STATUS
    spec = replace(_share(msgspec.json.encode(spec), PodSpec), node_name=pod.spec.node_name)
    return Pod(_reduce_meta(pod.metadata), spec, status)


@lru_cache(maxsize=256)
def _share(encoded: bytes, model: type[Any]) -> Any:
    """Return one copy of what the pods of a run have alike."""
    return decode(encoded, model)


def reduce_node(node: Node) -> Node:
    """Leave out what a heartbeat changes. Nodes have most of their labels alike."""
    labels = {sys.intern(key): sys.intern(value) for key, value in node.metadata.labels.items()}
    ready = tuple(Condition(it.type, it.status) for it in node.status.conditions if it.type == "Ready")
    status = msgspec.json.encode(NodeStatus(allocatable=node.status.allocatable, conditions=ready))
    return Node(Meta(node.metadata.name, labels=labels), node.spec, _share(status, NodeStatus))


def reduce_event(event: Event) -> Event | None:
    if event.reason != "Stopped" and not is_telling(event):
        return None
    meta = Meta(namespace=event.metadata.namespace)
    return replace(event, metadata=meta, message=event.message[:MAX_MESSAGE], count=1)


def reduce_work(work: Work) -> Work | None:
    """One that runs is kept for its user's name, which its pods and its Workload lack."""
    return None if work.has_ended else Work(_reduce_meta(work.metadata), work.spec)


def _reduce_meta(meta: Meta) -> Meta:
    labels, annotations = (
        {key: value for key, value in each.items() if key.startswith(_KEPT_KEYS)}
        for each in (meta.labels, meta.annotations)
    )
    if user := read_submitter([meta]).name:
        annotations[keys.USER_KEY] = sys.intern(user)
    return replace(meta, resource_version="", labels=labels, annotations=annotations)
