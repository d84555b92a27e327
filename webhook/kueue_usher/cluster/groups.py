"""Reading pod groups' Services, pods and Workloads in a few requests, shared by pods that come together."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Object
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.diagnosis.pools import LIVE_PODS
from kueue_usher.jobs.groups import (
    GroupFacts,
    GroupKey,
    find_place,
    has_members,
    measure_age,
    name_group,
    place_services,
)
from kueue_usher.kube.api import PODS, SERVICES, Api, Resource

MAX_NAMED = 32  # In a selector. For more groups than this, all that have the label are listed.
MAX_MET = 4096
NEW_SECONDS = 10  # A launch makes its pods within a second of its Services.
_COUNTED = "status.phase!=Failed,spec.nodeName!="  # Metadata has no phase, so ask which pods Kueue counts.

# A launch is read at most once in this time, and an answer is shared for as long.
SHARE_SECONDS = 1.0
READ_SECONDS = 21.0  # The most that any review waits.


class Search(NamedTuple):
    """What the groups that are read together have in common."""

    namespace: str
    label: str  # The one that finds their pods.
    kueue_version: str | None


async def read_groups(
    api: Api, search: Search, groups: Sequence[GroupKey], met: set[str]
) -> dict[GroupKey, GroupFacts]:
    """`met` remembers the launches that have been read before, and so are not new."""
    facts = dict.fromkeys(groups, GroupFacts())
    unread = list(groups)
    if search.label == keys.SKYPILOT_CLUSTER_LABEL:
        facts = await _read_services(api, search, groups)
        unread = await _drop_new_launches(api, search, facts, met)

    pods = await _list_pods(api, search, unread, fieldSelector=LIVE_PODS)
    for key in unread:
        facts[key] = facts[key]._replace(
            pods=tuple(each for each in pods[key] if not each.deletion_timestamp)
        )
    counting = [key for key in unread if facts[key].pods and not key.launch]
    for key, counted in (await _list_pods(api, search, counting, fieldSelector=_COUNTED)).items():
        live = {each.uid for each in facts[key].pods}
        facts[key] = facts[key]._replace(lingering=tuple(each for each in counted if each.uid not in live))

    # A launch's pods are all alike, so its members say all that its Workload would.
    wanted = [key for key in unread if not (key.launch and has_members(facts[key].pods))]
    wanted = [key for key in wanted if len(facts[key].services) != 1]
    names = {key: name for key in wanted if (name := name_group(key, facts[key].services))}
    workloads = await _find_workloads(api, search, set(names.values()))
    return facts | {key: facts[key]._replace(workload=workloads.get(name)) for key, name in names.items()}


async def _read_services(api: Api, search: Search, groups: Sequence[GroupKey]) -> dict[GroupKey, GroupFacts]:
    by_launch = defaultdict(list)
    for each in await _list(api, SERVICES, search, groups):
        by_launch[each.name.rpartition("-")[0]].append(each)
    return {key: GroupFacts(place_services(key.launch, by_launch[key.launch])) for key in groups}


async def _drop_new_launches(
    api: Api, search: Search, facts: dict[GroupKey, GroupFacts], met: set[str]
) -> list[GroupKey]:
    """Leave out those that were just begun, and have no pod in any phase. Most launches need no more.

    The API server's cache answers that, where etcd may have to read every pod of the namespace. A pod that
    the cache lacks is no worse than one that is not stored yet: its founding is still on record.
    """
    now = time.time()
    young = {
        key: name_group(key, each.services)
        for key, each in facts.items()
        if 0 in each.services and measure_age(each.services, now) < NEW_SECONDS
    }
    new = [key for key, name in young.items() if name not in met]
    if len(met) > MAX_MET:
        met.clear()
    met.update(young.values())
    pods = await _list_pods(api, search, new, resourceVersion="0")
    return [key for key in facts if pods.get(key, True)]


async def _find_workloads(api: Api, search: Search, names: set[str]) -> dict[str, Workload | None]:
    if not search.kueue_version:
        return {}
    resource = locate_workloads(search.kueue_version)
    if len(names) > 2:  # Few of them exist.
        names = names.intersection(
            each.name for each in await _list_metadata(api, resource.path(search.namespace))
        )
    return {name: await api.find(resource.path(search.namespace, name), Workload) for name in names}


async def _list_pods(
    api: Api, search: Search, groups: Collection[GroupKey], **query: Any
) -> dict[GroupKey, list[Meta]]:
    by_label = defaultdict(list)
    for each in await _list(api, PODS, search, groups, **query) if groups else ():
        by_label[each.labels.get(search.label)].append(each)
    return {key: by_label[key.selector[1]] for key in groups}


async def _list(
    api: Api, resource: Resource, search: Search, groups: Collection[GroupKey], **query: Any
) -> list[Meta]:
    values = f" in ({','.join({key.selector[1] for key in groups})})" if len(groups) <= MAX_NAMED else ""
    return await _list_metadata(
        api, resource.path(search.namespace), labelSelector=search.label + values, **query
    )


async def _list_metadata(api: Api, path: str, **query: Any) -> list[Meta]:
    """In one page: when the API server is busiest, each further request may wait for seconds."""
    return [
        each.metadata for each in (await api.list(path, Object, metadata_only=True, limit="0", **query)).items
    ]


@dataclass(slots=True)
class _SharedRead:
    facts: GroupFacts | None = None
    started_at: float = -SHARE_SECONDS  # When the last read began.
    good_until: float = 0
    basis: object = None
    service_uids: set[str] = field(default_factory=set)
    pod_names: set[str] = field(default_factory=set)
    next_read: asyncio.Task[GroupFacts | None] | None = None  # One that has not begun.
    reading: asyncio.Task[GroupFacts | None] | None = None  # One that has not ended.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class SharedGroups:
    def __init__(
        self,
        read: Callable[[GroupKey, float], Awaitable[GroupFacts | None]],
        find_basis: Callable[[str], object],
    ) -> None:
        """`find_basis(namespace)` changes with the settings there; pods must then see their siblings anew."""
        self._read = read
        self._find_basis = find_basis
        self._groups: dict[GroupKey, _SharedRead] = {}
        self._watched_uids: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def note_service(self, old: Object | None, new: Object | None) -> None:
        """Follow SkyPilot's Services. A watch may lag, so it only tells when a shared answer is stale."""
        for service, is_there in ((old, False), (new, True)):
            launch = service.metadata.labels.get(keys.SKYPILOT_CLUSTER_LABEL, "") if service else ""
            if service and find_place(launch, service.metadata.name) is not None:
                index = (service.metadata.namespace, launch)
                uids = self._watched_uids[index]
                (uids.add if is_there else uids.discard)(service.metadata.uid)
                if not uids:
                    del self._watched_uids[index]

    async def recall(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        """Only for a launch. A user's pods may differ and are counted, so each must see all before it."""
        group = self._groups.get(key) if key.launch else None
        if not group:
            return None
        if group.reading and not self._is_current(key, group, pod):
            await asyncio.wait([group.reading], timeout=deadline - time.monotonic())
        return group.facts if self._is_current(key, group, pod) else None

    async def read(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        """Return facts from a read that begins after this call."""
        group = self._groups.setdefault(key, _SharedRead())
        if group.next_read is None:
            group.next_read = asyncio.create_task(self._take_turn(key, group))
        task = group.next_read
        await asyncio.wait([task], timeout=deadline - time.monotonic())
        return task.result() if task.done() else None

    def _is_current(self, key: GroupKey, group: _SharedRead, pod: str) -> bool:
        return (
            time.monotonic() <= group.good_until
            and pod not in group.pod_names  # It is being made again, so it has gone since.
            and group.basis == self._find_basis(key.namespace)
            and bool(key.name or group.service_uids == self._watched_uids.get((key.namespace, key.launch)))
        )

    async def _take_turn(self, key: GroupKey, group: _SharedRead) -> GroupFacts | None:
        async with group.turn:
            if key.launch:
                await asyncio.sleep(group.started_at + SHARE_SECONDS - time.monotonic())
            group.reading, group.next_read, group.started_at = group.next_read, None, time.monotonic()
            basis = self._find_basis(key.namespace)
            try:
                facts = await self._read(key, group.started_at + READ_SECONDS)
            finally:
                group.reading = None
                loop = asyncio.get_running_loop()
                loop.call_later(SHARE_SECONDS, self._forget, key, group, group.started_at)
            group.facts, group.basis = facts, basis
            group.good_until = time.monotonic() + SHARE_SECONDS
            group.service_uids = {each.uid for each in facts.services.values()} if facts else set()
            group.pod_names = {each.name for each in facts.pods} if facts else set()
        return facts

    def _forget(self, key: GroupKey, group: _SharedRead, started_at: float) -> None:
        if group.started_at == started_at and not group.next_read:
            del self._groups[key]
