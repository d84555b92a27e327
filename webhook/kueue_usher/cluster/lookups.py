"""Live reads, for what a cache may lack or cannot hold. Each namespace has its own limit on them."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import TypeVar

from kueue_usher import keys
from kueue_usher.api.inventory import CLAIM_TEMPLATE, RESOURCE_GROUP, DeviceFacts, ResourceClaimTemplate
from kueue_usher.api.meta import Json, Meta, Object
from kueue_usher.api.view import OWNING_POD, TABLES, Ref, View
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.groups import Search, read_groups
from kueue_usher.cluster.kueue import locate, locate_workloads
from kueue_usher.jobs.groups import GroupFacts, GroupKey
from kueue_usher.jobs.kinds import Kind
from kueue_usher.kube.api import PODS, Api, ApiError, DeniedError, Resource
from kueue_usher.kube.throttle import MAX_UNDER_WAY, Batches, Throttle, call_until

T = TypeVar("T")

PER_SECOND = 20  # For one namespace: reads that confirm, and batches of groups.
AT_ONCE = 4  # Of its reads that confirm, so that a slow API server leaves room for the other namespaces'.
# A cache miss is confirmed quickly or not at all: the cache is most likely right.
CONFIRM_SECONDS = 2.0
MAX_QUEUEING = 1.0
# A namespace, a slash and a name. Nothing longer can exist, so it is not asked for.
MAX_KEY = 63 + 1 + 253

VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")  # Those of Kubernetes 1.34, and back to 1.31.
WORKLOAD_CRD = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions").path(
    name=f"workloads.{keys.KUEUE_GROUP}"
)
RELEASE_SECONDS = 60
POD_SETS_BEFORE_0_18 = 8
_MAX_POD_SETS = "schema.openAPIV3Schema.properties.spec.properties.podSets.maxItems"


class ThrottledError(TimeoutError):
    """A look-up's turn would come too late."""


class Lookups:
    def __init__(self, api: Api) -> None:
        self.outcomes: Counter[str] = Counter(ok=0, failed=0, throttled=0)
        self._api = api
        self._find_limits = lru_cache(4096)(
            lambda namespace: (Throttle(PER_SECOND, burst=50), asyncio.Semaphore(AT_ONCE))
        )
        self._confirming = asyncio.Semaphore(MAX_UNDER_WAY)
        self._met: set[str] = set()  # The launches that have been read.
        self._groups = Batches(self._read_groups, 1 / PER_SECOND)
        self._device_reader = DeviceReader(api)
        self._devices = Batches(self._read_devices, 1 / PER_SECOND)

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        """As `Source.confirm`. What is found goes into no cache: the watch may already have seen it go."""
        if templates := [ref.key for ref in refs if ref.kind == CLAIM_TEMPLATE]:
            view = await self._add_devices(view, namespace, templates, deadline)
            refs = [ref for ref in refs if ref.kind != CLAIM_TEMPLATE]
        deadline = min(deadline, time.monotonic() + CONFIRM_SECONDS)
        # A forged review can name any namespace, so those that we do not know share one limit.
        throttle, turn = self._find_limits(namespace if namespace in view.namespaces else "")
        read: dict[Ref, Object | None] = {}

        async def find(ref: Ref) -> None:
            if (wait := throttle.reserve(min(MAX_QUEUEING, deadline - time.monotonic()))) is None:
                raise ThrottledError
            await asyncio.sleep(wait)
            home, _, name = ref.key.rpartition("/")
            async with turn, self._confirming:
                if ref.kind == OWNING_POD:
                    read[ref] = await self._api.find_listed(PODS.path(home), name, Object, metadata_only=True)
                else:
                    path = locate(ref.kind, view.kueue_version).path(home, name)
                    read[ref] = await self._api.find(path, TABLES[ref.kind].model)

        served = (ref for ref in refs if view.kueue_version or ref.kind == "Namespace")
        refs = [ref for ref in served if len(ref.key) <= MAX_KEY]
        await asyncio.gather(*(self._attempt(partial(find, ref), deadline) for ref in refs))
        found = [
            (kind, obj)
            for (kind, key), obj in read.items()
            if obj and obj.key == key and (kind == OWNING_POD or obj != view.table(kind).get(key))
        ]
        return view.overlay(found) if found else view, [ref for ref in refs if ref not in read]

    async def read_group(
        self, key: GroupKey, kueue_version: str | None, deadline: float
    ) -> GroupFacts | None:
        """One read serves all the groups of a namespace that wait for it, so none is turned away."""
        return await self._groups.ask(Search(key.namespace, key.selector[0], kueue_version), key, deadline)

    async def read_job(self, kind: Kind, namespace: str, name: str, deadline: float) -> Json | None:
        """None if it does not exist or cannot be read."""
        path = Resource(kind.api_version, kind.resource).path(namespace)
        return await self._read_in_turn(namespace, lambda: self._api.find_listed(path, name, Json), deadline)

    async def count_pods(self, job: Meta, kueue_version: str, deadline: float) -> int:
        """Return how many its Workload counts: 0 if it has none, or that cannot be read."""
        path = locate_workloads(kueue_version).path(job.namespace)
        read = partial(self._api.list, path, Workload, labelSelector=f"{keys.JOB_UID_LABEL}={job.uid}")
        listed = await self._read_in_turn(job.namespace, read, deadline)
        return listed.items[0].pod_count if listed and listed.items else 0

    async def _read_in_turn(
        self, namespace: str, read: Callable[[], Awaitable[T]], deadline: float
    ) -> T | None:
        async def take_turn() -> T:
            async with self._find_limits(namespace)[1], self._confirming:
                return await read()

        return await self._attempt(take_turn, min(deadline, time.monotonic() + CONFIRM_SECONDS))

    async def _read_groups(
        self, search: Search, groups: list[GroupKey], deadline: float
    ) -> dict[GroupKey, GroupFacts]:
        return await self._attempt(lambda: read_groups(self._api, search, groups, self._met), deadline) or {}

    async def _add_devices(self, view: View, namespace: str, keys: list[str], deadline: float) -> View:
        """As with groups, one read serves all that wait in a namespace, so a large run is never throttled."""
        deadline = min(deadline, time.monotonic() + CONFIRM_SECONDS)
        names = tuple(key.partition("/")[2] for key in keys if len(key) <= MAX_KEY)
        if not (read := await self._devices.ask(namespace, names, deadline)):
            return view
        return replace(view, devices=read._replace(templates={**read.templates, **view.devices.templates}))

    async def _read_devices(
        self, namespace: str, asked: list[tuple[str, ...]], deadline: float
    ) -> dict[tuple[str, ...], DeviceFacts]:
        names = list({name for each in asked for name in each})
        facts = await self._attempt(lambda: self._device_reader.read(namespace, names), deadline)
        return dict.fromkeys(asked, facts) if facts else {}

    async def _attempt(self, call: Callable[[], Awaitable[T]], deadline: float) -> T | None:
        """Return None if it fails or takes too long."""
        try:
            result = await call_until(deadline, call)
        except (ApiError, TimeoutError) as error:
            self.outcomes["throttled" if isinstance(error, ThrottledError) else "failed"] += 1
            return None
        self.outcomes["ok"] += 1
        return result


async def is_kueue_recent(api: Api) -> bool:
    """Kueue publishes no version. But 0.18, which began to count claims, also allowed more pod sets."""
    versions = (await api.get(WORKLOAD_CRD, Json))["spec"]["versions"]
    limits = (reduce(lambda part, key: part.get(key, {}), _MAX_POD_SETS.split("."), it) for it in versions)
    return any(each != POD_SETS_BEFORE_0_18 for each in limits)


class DeviceReader:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._is_recent: bool | None = None
        self._due = 0.0

    async def read(self, namespace: str, names: list[str]) -> DeviceFacts:
        """One list serves all the names. What we may not read is left unknown."""
        if time.monotonic() >= self._due:  # The definition is large, and changes only with Kueue's release.
            with suppress(ApiError):
                self._is_recent = await is_kueue_recent(self._api)
                self._due = time.monotonic() + RELEASE_SECONDS
        facts = DeviceFacts(is_kueue_recent=self._is_recent)
        if not (wanted := [name for name in names if name]):
            return facts
        # A name comes from a review, and the selector has a syntax of its own.
        is_plain = len(wanted) == 1 and not any(each in wanted[0] for each in ",=\\")
        query = {"fieldSelector": f"metadata.name={wanted[0]}"} if is_plain else {}
        for version in VERSIONS:
            resource = Resource(f"{RESOURCE_GROUP}/{version}", "resourceclaimtemplates")
            try:
                listed = await self._api.list(
                    resource.path(namespace), ResourceClaimTemplate, metadata_only=False, timeout=10, **query
                )
            except DeniedError:
                return facts
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                found = {each.metadata.name: each for each in listed.items}
                readable = (it for it in wanted if f"{CLAIM_TEMPLATE} {namespace}/{it}" not in listed.odd)
                templates = {f"{namespace}/{name}": found.get(name) for name in readable}
                return facts._replace(templates=templates, api_version=resource.api_version)
        return facts._replace(api_version="")
