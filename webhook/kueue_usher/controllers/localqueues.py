"""The LocalQueues that the policy calls for: made when missing, moved, and removed once unwanted and empty.

Every replica does this. They agree because they read one policy, a lost race is no error, and a
replica deletes nothing on the word of a cache. A user's own queue is made by the review of their
first run, and made again if a stored Workload lacks it.
"""

import asyncio
import hashlib
import logging
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import NoReturn

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, LocalQueue
from kueue_usher.api.meta import Json, Meta, Object, Owner
from kueue_usher.api.view import View
from kueue_usher.api.workloads import Work, WorkSpec
from kueue_usher.cluster.kueue import locate, locate_workloads
from kueue_usher.cluster.live import LiveCluster
from kueue_usher.cluster.occupants import Occupant, find_occupant
from kueue_usher.controllers.events import EventRecorder, Notice
from kueue_usher.kube.api import CONFIG_MAPS, MERGE_PATCH, NAMESPACES, Api, ApiError, Resource, ignore_status
from kueue_usher.kube.watch import Watch
from kueue_usher.policy.compiled import CompiledPolicy, Scope
from kueue_usher.policy.personal import MAX_QUEUES, find_shared, is_personal
from kueue_usher.scheduler.usage import choose_weight, measure_use
from kueue_usher.text import quote

log = logging.getLogger(__name__)

# Work that was given the queue just before a change is stored a moment after it.
SETTLE_SECONDS = 3.0
RECHECK_SECONDS = 10.0
RETRY_SECONDS = 2.0
MIN_PAUSE = 0.05
# A user's queue holds the record of their use, so it stays until that has faded.
MIN_AGE, FADED = timedelta(days=7), 0.01
# Work that the webhook did not queue can name any. Twice its bound, since its replicas count apart.
MAX_MADE = 2 * MAX_QUEUES
_ONCE_EMPTY = "it moves once its work has finished or been deleted"


@dataclass
class _Removal:
    """Of a queue that is unwanted as it is."""

    due: float
    counted: int  # What its status said last time.
    occupant: Occupant | None = None  # What was in the way last time.


class LocalQueueController:
    def __init__(self, api: Api, cluster: LiveCluster, events: EventRecorder) -> None:
        self.blocked: dict[str, set[str]] = {}  # By namespace: ours that wait to get another target.
        self._api = api
        self._cluster = cluster
        self._events = events
        # Two installations in one cluster each keep their own queues.
        owner = f"{cluster.holder.namespace}/{cluster.holder.name}"
        self._labels = {
            keys.MANAGED_BY_LABEL: "kueue-usher",
            keys.OWNER_LABEL: hashlib.sha256(owner.encode()).hexdigest()[:12],
        }
        self._dirty: set[str] = set()
        self._woken = asyncio.Event()
        self._removals: dict[str, dict[str, _Removal]] = {}  # By namespace and UID.
        self._named: defaultdict[str, Counter[str]] = defaultdict(Counter)  # Users' queues that hold work.
        self._followed: tuple[str, asyncio.Task[NoReturn]] | None = None  # With Kueue's API version.
        self._tasks = asyncio.TaskGroup()
        cluster.on_change = self._mark

    def _mark(self, namespace: str | None) -> None:
        self._dirty.update([namespace] if namespace else self._cluster.view.namespaces)
        self._woken.set()

    async def run(self) -> None:
        async with self._tasks:
            await self._keep()

    async def make_personal(self, namespace: str, name: str, deadline: float) -> None:
        """Before its first run is stored, so that the run starts even if no replica outlives the review."""
        queues, prefix = self._cluster.view.local_queues, f"{namespace}/"
        made = sum(is_personal(key) for key in queues if key.startswith(prefix))
        if made < MAX_MADE and (shared := queues.get(prefix + find_shared(name))):
            spec = {"clusterQueue": shared.spec.cluster_queue} | self._copy_terms(shared, name)
            with suppress(ApiError, TimeoutError):  # The loop tries again, and logs why it cannot.
                async with asyncio.timeout(deadline - time.monotonic()):
                    await self._create(namespace, name, spec)

    def _copy_terms(self, shared: LocalQueue, name: str) -> Json:
        weight = choose_weight(self._cluster.view, name, self._cluster.policy.source.defaults.priority)
        return _write_terms(shared.spec.stop_policy, weight)

    def _follow_workloads(self, version: str) -> None:
        """Only a cluster that has had `perUser` pays for this watch."""
        if self._followed and self._followed[0] == version:
            return
        if self._followed:
            self._followed[1].cancel()
        self._named.clear()
        path = locate_workloads(version).path()
        watch = Watch(self._api, path, Work, reduce=_name_queue, on_change=self._count, page_size=100)
        self._followed = version, self._tasks.create_task(watch.run())

    def _count(self, old: Work | None, new: Work | None) -> None:
        for each, step in ((new, 1), (old, -1)):
            if each:
                named, name = self._named[each.metadata.namespace], each.spec.queue_name
                named[name] += step
                if named[name] <= 1:
                    self._mark(each.metadata.namespace)
                if not named[name]:
                    del named[name]

    async def _keep(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._woken.wait()
            await asyncio.sleep(MIN_PAUSE)
            self._woken.clear()
            if self._dirty and self._cluster.is_ready and self._cluster.view.kueue_version:
                await self._sweep()

    async def _sweep(self) -> None:
        dirty, self._dirty = self._dirty, set()
        ours: defaultdict[str, list[LocalQueue]] = defaultdict(list)
        for queue in self._cluster.view.local_queues.values():
            if queue.metadata.namespace in dirty and self._labels.items() <= queue.metadata.labels.items():
                ours[queue.metadata.namespace].append(queue)
        while dirty:
            namespace = dirty.pop()
            try:
                await self._reconcile(namespace, ours[namespace])
            except ApiError as error:
                log.warning("cannot keep the LocalQueues of namespace %s: %s", namespace, error)
                self._dirty.add(namespace)
                if error.status not in (400, 403, 422):  # The others would fare no better.
                    self._dirty |= dirty
                    await asyncio.sleep(RETRY_SECONDS)
                    return
            await asyncio.sleep(0)  # Reviews come first.

    async def _reconcile(self, name: str, ours: list[LocalQueue]) -> None:
        policy, view = self._cluster.policy, self._cluster.view
        earlier = self._removals.pop(name, {})
        self.blocked.pop(name, None)
        namespace = view.namespaces.get(name)
        if not namespace or namespace.metadata.deletion_timestamp:
            return
        scope = policy.scope(namespace)
        if policy.is_audited(scope):
            return
        wanted = policy.list_local_queues(scope)
        for queue_name, target in wanted.items():
            if f"{name}/{queue_name}" not in view.local_queues:
                await self._create(name, queue_name, {"clusterQueue": target})
        wanted |= await self._keep_personal(policy, scope, ours)
        leaving = []
        for queue in ours:
            meta, target = queue.metadata, wanted.get(queue.metadata.name, "")
            if target == queue.spec.cluster_queue or meta.deletion_timestamp:
                continue
            if queue.spec.is_stopped:
                self._report_blocked(queue, target, "it is stopped; it moves once its stopPolicy is cleared")
            elif target or not queue.status.workloads:
                settled, counted = time.monotonic() + SETTLE_SECONDS, queue.status.workloads
                removal = earlier.get(meta.uid) or _Removal(settled, counted)
                if removal.counted and not counted:
                    removal.due = min(removal.due, settled)
                removal.counted = counted
                self._removals.setdefault(name, {})[meta.uid] = removal
                leaving.append((queue, target, removal))
                if removal.occupant:
                    self._report_blocked(queue, target, f"{removal.occupant}; {_ONCE_EMPTY}")
        for queue, target, removal in leaving:
            self._dirty.add(name)
            if time.monotonic() >= removal.due:
                await self._remove_if_free(policy, namespace, queue, target, removal)

    async def _keep_personal(
        self, policy: CompiledPolicy, scope: Scope, ours: list[LocalQueue]
    ) -> dict[str, str]:
        """Make users' queues follow the one that they stand behind, and return those that are to stay."""
        view, namespace, per_user = self._cluster.view, scope.namespace.key, policy.list_per_user(scope)
        made = {each.metadata.name: each for each in ours if is_personal(each.metadata.name)}
        if view.kueue_version and (per_user or made):
            self._follow_workloads(view.kueue_version)
        named, wanted = set(self._named.get(namespace, ())), {}
        room = MAX_MADE - len(made)
        for name in sorted(named | made.keys()):
            shared, queue = view.local_queues.get(f"{namespace}/{find_shared(name)}"), made.get(name)
            if not shared or not (scope.selected or shared.is_ours):
                continue
            target, terms = shared.spec.cluster_queue, self._copy_terms(shared, name)
            if f"{namespace}/{name}" not in view.local_queues:
                if (room := room - 1) >= 0:
                    await self._create(namespace, name, {"clusterQueue": target} | terms)
            elif queue and terms != _write_terms(queue.spec.stop_policy, queue.spec.fair_sharing.weight):
                path = self._resource.path(namespace, name)
                await self._api.request("PATCH", path, {"spec": terms}, content_type=MERGE_PATCH)
            if name in named or (queue and shared.metadata.name in per_user and not _has_faded(view, queue)):
                wanted[name] = target
        return wanted

    async def _remove_if_free(
        self, policy: CompiledPolicy, namespace: Object, queue: LocalQueue, target: str, removal: _Removal
    ) -> None:
        """If anything cannot be read, the queue stays."""
        removal.due = time.monotonic() + RECHECK_SECONDS
        if target and await self._confirm_move(queue, target):
            removal.occupant = None
        else:
            removal.occupant = await find_occupant(
                self._api,
                queue,
                self._resource.api_version,
                policy.kinds,
                removal.occupant,
                policy.external_kinds.values(),
            )
        if not removal.occupant and await self._is_up_to_date(namespace) and policy is self._cluster.policy:
            await self._delete(queue)

    @property
    def _resource(self) -> Resource:
        return locate("LocalQueue", self._cluster.view.kueue_version)

    async def _create(self, namespace: str, name: str, spec: Json) -> None:
        queue = {
            "apiVersion": self._resource.api_version,
            "kind": "LocalQueue",
            "metadata": {"name": name, "labels": self._labels},
            "spec": spec,
        }
        with ignore_status(409):
            await self._api.create(self._resource.path(namespace), queue)
            log.info("made LocalQueue %s/%s for ClusterQueue %s", namespace, name, spec["clusterQueue"])

    async def _confirm_move(self, queue: LocalQueue, target: str) -> bool:
        view = self._cluster.view
        if not can_move_busy(view, queue, target):
            return False
        resource, names = locate("ClusterQueue", view.kueue_version), (queue.spec.cluster_queue, target)
        found = [await self._api.find(resource.path(name=each), ClusterQueue) for each in names if each]
        return can_move_busy(replace(view, cluster_queues={it.key: it for it in found if it}), queue, target)

    async def _is_up_to_date(self, namespace: Object) -> bool:
        holder = self._cluster.holder
        if not holder.is_valid:
            return False
        policy = await self._api.find(CONFIG_MAPS.path(holder.namespace, holder.name), Object)
        live = await self._api.find(NAMESPACES.path(name=namespace.metadata.name), Object)
        return (
            live == namespace
            and policy is not None
            and policy.metadata.resource_version == holder.resource_version
        )

    async def _delete(self, queue: LocalQueue) -> None:
        meta = queue.metadata
        unchanged = {"preconditions": {"uid": meta.uid, "resourceVersion": meta.resource_version}}
        with ignore_status(404, 409):
            await self._api.request("DELETE", self._resource.path(meta.namespace, meta.name), unchanged)
            log.info("removed LocalQueue %s, which the policy no longer calls for as it was", queue.key)

    def _report_blocked(self, queue: LocalQueue, target: str, cause: str) -> None:
        if not target:  # A queue that is merely unwanted harms nobody by staying.
            return
        meta = queue.metadata
        self.blocked.setdefault(meta.namespace, set()).add(meta.name)
        message = (
            f"kueue-usher: queue {quote(meta.name)} should lead to ClusterQueue {quote(target)}, but that "
            f"cannot change while {cause}"
        )
        subject = Owner(self._resource.api_version, "LocalQueue", meta.name)
        self._events.record(Notice(meta.namespace, subject, "Warning", "QueueBusy", message))


def _write_terms(stop_policy: str, weight: object) -> Json:
    return {"stopPolicy": stop_policy, "fairSharing": {"weight": weight}}


def _name_queue(workload: Work) -> Work | None:
    """Keep of a Workload only which user's queue it needs."""
    if workload.has_ended or not is_personal(name := workload.spec.queue_name):
        return None
    return Work(Meta(namespace=workload.metadata.namespace), WorkSpec(queue_name=name))


def _has_faded(view: View, queue: LocalQueue) -> bool:
    created = queue.metadata.creation_timestamp
    is_old = created and datetime.now(UTC) - datetime.fromisoformat(created) > MIN_AGE
    return bool(is_old) and measure_use(view, queue) < FADED


def can_move_busy(view: View, queue: LocalQueue, target: str) -> bool:
    """Whether it may be replaced by one that leads to `target`, even while it holds work.

    Kueue goes on counting admitted Workloads in the old ClusterQueue, and puts the others in the new one's
    line. But it gives all of them the new one's admission checks and stop policy.
    """
    old, new = view.cluster_queues.get(queue.spec.cluster_queue), view.cluster_queues.get(target)
    if not old or old.is_retired:
        return True  # It would never empty.
    namespace = view.namespaces.get(queue.metadata.namespace)
    if not (namespace and new and view.is_active(new) and (selector := new.spec.namespace_selector)):
        return False
    return selector.matches(namespace.metadata.labels) and _list_terms(old) == _list_terms(new)


def _list_terms(queue: ClusterQueue) -> tuple[set[tuple[str, str]], set[str]]:
    """Waiting work was steered for these flavors and resources, and may start wrongly or never on others."""
    flavors = (flavor for group in queue.resource_groups for flavor in group.flavors)
    pairs = {(flavor.name, it.name) for flavor in flavors for it in flavor.resources}
    return pairs, {*queue.spec.check_names}
