"""Sharing one look-up among the pods of a group that arrive together."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from kueue_usher import keys
from kueue_usher.objects.meta import Object
from kueue_usher.workloads.groups import GroupFacts, GroupKey, find_place

# A launch is read at most once in this time, and an answer is shared for as long.
SHARE_SECONDS = 1.0
READ_SECONDS = 21.0  # The most that any review waits.


@dataclass(slots=True)
class _Group:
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
        self._groups: dict[GroupKey, _Group] = {}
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
        group = self._groups.setdefault(key, _Group())
        if group.next_read is None:
            group.next_read = asyncio.create_task(self._take_turn(key, group))
        task = group.next_read
        await asyncio.wait([task], timeout=deadline - time.monotonic())
        return task.result() if task.done() else None

    def _is_current(self, key: GroupKey, group: _Group, pod: str) -> bool:
        return (
            time.monotonic() <= group.good_until
            and pod not in group.pod_names  # It is being made again, so it has gone since.
            and group.basis == self._find_basis(key.namespace)
            and bool(key.name or group.service_uids == self._watched_uids.get((key.namespace, key.launch)))
        )

    async def _take_turn(self, key: GroupKey, group: _Group) -> GroupFacts | None:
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

    def _forget(self, key: GroupKey, group: _Group, started_at: float) -> None:
        if group.started_at == started_at and not group.next_read:
            del self._groups[key]
