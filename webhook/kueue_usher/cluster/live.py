"""The loader for a process: watches keep its view of the cluster."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kueue_usher import keys
from kueue_usher.api.inventory import STOCKS
from kueue_usher.api.kueue import ManagerPod
from kueue_usher.api.meta import ConfigMap, Meta, Object
from kueue_usher.api.nodes import Node
from kueue_usher.api.view import TABLES, Ref, UnknownError, View
from kueue_usher.api.webhooks import MutatingWebhookConfiguration
from kueue_usher.cluster.groups import SharedGroups
from kueue_usher.cluster.kueue import (
    KUEUE_KINDS,
    MANAGER_SELECTOR,
    Served,
    discover_kueue,
    locate,
    read_kueue_config,
)
from kueue_usher.cluster.lookups import CONFIRM_SECONDS, Lookups
from kueue_usher.cluster.policy import CHART_SELECTOR, PolicyHolder
from kueue_usher.cluster.snapshot import ForbiddenError
from kueue_usher.kube.api import (
    CONFIG_MAPS,
    PODS,
    SERVICES,
    WEBHOOK_CONFIGURATIONS,
    Api,
    ApiError,
    DeniedError,
)
from kueue_usher.kube.watch import Watch
from kueue_usher.policy.compiled import CompiledPolicy

log = logging.getLogger(__name__)

DISCOVERY_SECONDS = 10
MIN_DISCOVERY_SECONDS = 0.5


class ObjectName(NamedTuple):
    namespace: str
    name: str


def watch_config_map(api: Api, which: ObjectName, on_change: Callable[[Any, Any], None]) -> Watch[ConfigMap]:
    return Watch(api, CONFIG_MAPS.path(which.namespace), ConfigMap, name=which.name, on_change=on_change)


class WatchedCluster:
    """What both processes follow. Each adds its own `watches` before it calls `run`."""

    def __init__(
        self,
        api: Api,
        policy: ObjectName,
        kueue_config: ObjectName,
        *,
        keep_node: Callable[[Node], Node | None] = lambda node: None,
        watch_workloads: Callable[[str], Watch[Any]] | None = None,
    ) -> None:
        """`keep_node` says what `nodes` has of one. `watch_workloads` is given Kueue's API version."""
        self.view = View(kueue_version=None, kueue_versions=())
        self.holder = PolicyHolder(*policy, on_change=lambda: self.on_change(None))
        # Called with a namespace whose LocalQueues may need work, or with None for all of them.
        self.on_change: Callable[[str | None], None] = lambda namespace: None
        self._api = api
        self._keep_node, self._watch_workloads = keep_node, watch_workloads
        self._served: Served | None = None
        self._rediscover = asyncio.Event()
        self._installed = asyncio.Event()
        pods, reload = PODS.path(kueue_config.namespace), self._load_kueue_config
        self.watches: dict[str, Watch[Any]] = {
            **{stock.plural: self._watch_stock(kind) for kind, stock in STOCKS.items()},
            "policy": watch_config_map(api, policy, self.holder.load),
            "kueue-config": watch_config_map(api, kueue_config, reload),
            "kueue-pods": Watch(api, pods, ManagerPod, labels=MANAGER_SELECTOR, on_change=reload),
            "namespaces": self._watch_table("Namespace", None),
        }

    @property
    def nodes(self) -> list[Node] | UnknownError:
        """As they are now, where the view has them as they would be when up."""
        kept = (node for _, _, node in self.watches["nodes"].items.values() if node)
        return self.view.unknown.get("Node") or [*kept]

    @property
    def policy(self) -> CompiledPolicy:
        if self.holder.current is None:
            raise LookupError("no valid policy has been read yet")
        return self.holder.current

    @property
    def is_ready(self) -> bool:
        """Whether the caches have been filled. They then stay usable, even while the API server is away."""
        config = self.watches["kueue-config"]  # We can do without it, if we may not read it.
        optional = [self.watches["kueue-pods"], *(self.watches[each.plural] for each in STOCKS.values())]
        return bool(
            self.holder.current
            and self._served
            and all(each.synced.is_set() or each.error for each in optional)
            and self.watches["namespaces"].synced.is_set()
            and (config.synced.is_set() or isinstance(config.error, DeniedError))
        )

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for watch in self.watches.values():
                tasks.create_task(watch.run())
            served, follower = None, None
            while True:
                try:
                    if (found := await discover_kueue(self._api)) != served:
                        if follower:
                            follower.cancel()
                        served, follower = found, tasks.create_task(self._follow_kueue(found))
                except ApiError as error:
                    log.debug("cannot discover Kueue's API: %s", error)
                self._rediscover.clear()
                await asyncio.sleep(MIN_DISCOVERY_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(DISCOVERY_SECONDS if served else 0):
                        await self._rediscover.wait()

    async def _follow_kueue(self, served: Served) -> None:
        """Watch Kueue's objects in one API version. Reviews learn of it only once the caches are full."""
        async with asyncio.TaskGroup() as tasks:
            if served.version:
                watches = {TABLES[it].plural: self._watch_table(it, served.version) for it in KUEUE_KINDS}
                if self._watch_workloads:
                    watches["workloads"] = self._watch_workloads(served.version)
                self.watches |= watches
                for watch in watches.values():
                    tasks.create_task(watch.run())
                for watch in watches.values():
                    await watch.synced.wait()
                log.info("reading Kueue's objects in %s", served.version)
                self._installed.set()
            else:
                self.watches.pop("workloads", None)
                for kind in KUEUE_KINDS:
                    self.watches.pop(TABLES[kind].plural, None)
                    self.view.table(kind).clear()
                log.warning("Kueue is not installed; it will be picked up when it comes")
                self._installed.clear()
            self._served = served
            self.view.kueue_version, self.view.kueue_versions = served
            self.view.derived.clear()
            self.on_change(None)

    def _watch_table(self, kind: str, version: str | None) -> Watch[Any]:
        def note(old: Any, new: Any) -> None:
            meta = (new or old).metadata
            if kind in ("Namespace", "LocalQueue"):
                self.on_change(meta.namespace or meta.name)
            elif not (old and new) or any(
                getattr(old, part, None) != getattr(new, part, None) for part in ("spec", "resource_groups")
            ):
                self.view.derived.clear()

        path, table = locate(kind, version).path(), TABLES[kind]
        return Watch(self._api, path, table.model, on_change=note, items=self.view.table(kind))

    def _watch_stock(self, kind: str) -> Watch[Any]:
        inventory, stock = self.view.inventory, STOCKS[kind]

        def reduce(obj: Any) -> tuple[str, Any, Node | None]:
            return obj.key, stock.reduce(obj), self._keep_node(obj) if kind == "Node" else None

        def put(old: Any, new: Any) -> None:
            key, reduced, _ = new or (old[0], None, None)
            if inventory.put(kind, key, reduced):
                self.view.derived.clear()

        def note_access(is_allowed: bool) -> None:
            unknown = self.view.unknown
            if is_allowed:
                unknown.pop(kind, None)
                return
            if not any(isinstance(each, ForbiddenError) for each in unknown.values()):
                log.info("may not read %s, and perhaps more, so runs are checked without them", stock.plural)
            unknown[kind] = ForbiddenError(f"we may not read {stock.plural}")

        path = locate(kind, None).path()
        return Watch(self._api, path, stock.model, reduce=reduce, on_change=put, on_access=note_access)

    def _load_kueue_config(self, old: object, new: object) -> None:
        managers = self.watches["kueue-pods"].items.values()
        self.view.kueue_config = read_kueue_config(self.watches["kueue-config"].item, managers)
        self.view.derived.clear()


class LiveCluster(WatchedCluster):
    """The webhook's `Source`: look-ups fill the gaps of its view."""

    def __init__(self, api: Api, policy: ObjectName, kueue_config: ObjectName, webhook: str) -> None:
        """`webhook` is the name of this release's MutatingWebhookConfiguration."""
        super().__init__(api, policy, kueue_config)
        self.lookups = Lookups(api)
        groups = SharedGroups(
            lambda key, deadline: self.lookups.read_group(key, self.view.kueue_version, deadline),
            lambda namespace: (self.holder.current, self.view.namespaces.get(namespace)),
        )
        self.recall_group, self.read_group = groups.recall, groups.read
        self.watches["releases"] = Watch(
            api,
            WEBHOOK_CONFIGURATIONS.path(),
            MutatingWebhookConfiguration,
            labels=CHART_SELECTOR,
            reduce=lambda each: each if each.key < webhook else None,  # They are called in order of name.
            items=self.view.earlier_releases,
        )
        self.watches["services"] = Watch(
            api,
            SERVICES.path(),
            Object,
            labels=keys.SKYPILOT_CLUSTER_LABEL,
            metadata_only=True,
            on_change=groups.note_service,
        )

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        if view.kueue_version is None and any(ref.kind in KUEUE_KINDS for ref in refs):
            self._rediscover.set()  # It may have come a moment ago.
            with suppress(TimeoutError):
                async with asyncio.timeout(min(deadline - time.monotonic(), CONFIRM_SECONDS / 2)):
                    await self._installed.wait()
            view.kueue_version, view.kueue_versions = self.view.kueue_version, self.view.kueue_versions
        return await self.lookups.confirm(view, refs, deadline, namespace)

    async def count_pods(self, job: Meta, deadline: float) -> int:
        version = self.view.kueue_version
        return await self.lookups.count_pods(job, version, deadline) if version else 0
