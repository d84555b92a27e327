"""Live reads, for what a cache may lack or cannot hold."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from kueue_usher import keys
from kueue_usher.cluster.kueue import locate
from kueue_usher.kube.api import PODS, SERVICES, Api, ApiError, Resource
from kueue_usher.kube.throttle import Throttle
from kueue_usher.objects.kueue import Workload
from kueue_usher.objects.meta import Meta, Object
from kueue_usher.objects.view import TABLES, Ref, View
from kueue_usher.workloads.groups import GroupFacts, GroupKey, has_members, name_group, place_services

T = TypeVar("T")

# A cache miss is confirmed quickly or not at all: the cache is most likely right.
CONFIRM_SECONDS = 2.0
MAX_QUEUEING = 1.0
# A namespace, a slash and a name. Nothing longer can exist, so it is not asked for.
MAX_KEY = 63 + 1 + 253


class UnavailableError(Exception):
    """A look-up failed, took too long or was throttled."""


class Lookups:
    def __init__(self, api: Api) -> None:
        self.outcomes: Counter[str] = Counter(ok=0, failed=0, throttled=0)
        self._api = api
        # Apart, so that a flood of mistyped queues cannot hold up a launch.
        self._confirms = Throttle(per_second=20, burst=50)
        self._groups = Throttle(per_second=20, burst=100)

    async def confirm(self, view: View, refs: Sequence[Ref], deadline: float) -> tuple[View, list[Ref]]:
        """As `Source.confirm`. What is found goes into no cache: the watch may already have seen it go."""
        deadline = min(deadline, time.monotonic() + CONFIRM_SECONDS)
        found: list[tuple[str, Object]] = []
        failed: list[Ref] = []

        async def read(ref: Ref) -> None:
            namespace, _, name = ref.key.rpartition("/")
            path = locate(ref.kind, view.kueue_version).path(namespace, name)
            try:
                obj = await self._attempt(
                    self._confirms, lambda: self._api.find(path, TABLES[ref.kind].model), deadline
                )
            except UnavailableError:
                failed.append(ref)
                return
            if obj and obj.key == ref.key and obj != view.table(ref.kind).get(ref.key):
                found.append((ref.kind, obj))

        served = (ref for ref in refs if view.kueue_version or ref.kind == "Namespace")
        await asyncio.gather(*(read(ref) for ref in served if len(ref.key) <= MAX_KEY))
        return view.overlay(found) if found else view, failed

    async def read_group(
        self, key: GroupKey, kueue_version: str | None, deadline: float
    ) -> GroupFacts | None:
        try:
            return await self._attempt(self._groups, lambda: self._read_group(key, kueue_version), deadline)
        except UnavailableError:
            return None

    async def _attempt(self, throttle: Throttle, call: Callable[[], Awaitable[T]], deadline: float) -> T:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                result = await self._call_in_turn(throttle, call, deadline)
        except (ApiError, TimeoutError) as error:
            self.outcomes["failed"] += 1
            raise UnavailableError from error
        self.outcomes["ok"] += 1
        return result

    async def _call_in_turn(self, throttle: Throttle, call: Callable[[], Awaitable[T]], deadline: float) -> T:
        """Try again when told to. Each try takes a turn, or a busy API server would get more of them."""
        while (wait := throttle.reserve(min(MAX_QUEUEING, deadline - time.monotonic()))) is not None:
            await asyncio.sleep(wait)
            try:
                return await call()
            except ApiError as error:
                pause = error.retry_after or 1
                if error.status != 429 or time.monotonic() + pause > deadline:
                    raise
                await asyncio.sleep(pause)
        self.outcomes["throttled"] += 1
        raise UnavailableError

    async def _read_group(self, key: GroupKey, kueue_version: str | None) -> GroupFacts:
        selector = "=".join(key.selector)
        services = {} if key.name else place_services(key.launch, await self._list(SERVICES, key, selector))
        pods = await self._list(PODS, key, selector, "status.phase!=Failed,status.phase!=Succeeded")
        live = tuple(each for each in pods if not each.deletion_timestamp)
        name = name_group(key, services)
        if live and not key.launch:
            # Metadata has no phase, so ask which pods Kueue still counts.
            counted = "status.phase!=Failed,spec.nodeName!="
            bound = await self._list(PODS, key, selector, counted)
            uids = {each.uid for each in live}
            return GroupFacts(services, live, lingering=tuple(each for each in bound if each.uid not in uids))
        if has_members(live) or not name or not kueue_version or len(services) == 1:
            return GroupFacts(services, live)
        path = Resource(f"{keys.KUEUE_GROUP}/{kueue_version}", "workloads").path(key.namespace, name)
        return GroupFacts(services, live, await self._api.find(path, Workload))

    async def _list(self, resource: Resource, key: GroupKey, selector: str, fields: str = "") -> list[Meta]:
        path = resource.path(key.namespace)
        listing = await self._api.list(
            path, Object, metadata_only=True, labelSelector=selector, fieldSelector=fields
        )
        return [each.metadata for each in listing.items]
