"""Keeps each namespace's board, with bounded writes. Times are in seconds since the epoch."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.answers.answer import Prospect
from kueue_usher.answers.board import KEY, RENEW_SECONDS, STALE_SECONDS, Board
from kueue_usher.api.meta import ConfigMap, Object
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import BOARD_NAME
from kueue_usher.controllers.announcer import ROUND_SECONDS, WRITERS
from kueue_usher.kube.api import APPLY_PATCH, CONFIG_MAPS, Api, ApiError, Resource
from kueue_usher.kube.throttle import Throttle, call_each
from kueue_usher.kube.watch import Watch

log = logging.getLogger(__name__)

CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")
# A namespace's board is written once in this long, and a second more for so many bytes.
PAUSE_SECONDS, BYTES_PER_SECOND = 5, 50_000
REFUSED_SECONDS = 60
PER_SECOND, CLUSTER_BURST = 20, 100


class _Stored(NamedTuple):
    """No more is kept of what a tenant may have written."""

    digest: int
    owner: str
    written: int


class _Written(NamedTuple):
    board: Board
    digest: int
    next_at: float


def _reduce(stored: ConfigMap) -> _Stored:
    owners = (each.name for each in stored.metadata.owner_references if each.kind == "ClusterRole")
    return _Stored(hash(stored.data.get(KEY)), next(owners, ""), Board.read(stored).written)


class Publisher:
    def __init__(self, api: Api, name: str) -> None:
        """`name` is the controller's ClusterRole's. That owns the boards, so they go when it does."""
        self.outcomes = {"written": 0, "refused": 0, "failed": 0}
        self.watch: Watch[Any] = Watch(
            api,
            CONFIG_MAPS.path(),
            ConfigMap,
            reduce=_reduce,
            on_access=lambda is_allowed: None,
            page_size=20,
            name=BOARD_NAME,
        )
        self._api, self._name = api, name
        self._throttle = Throttle(PER_SECOND, CLUSTER_BURST)
        self._wanted: dict[str, Board] = {}
        self._written: dict[str, _Written] = defaultdict(lambda: _Written(Board(), 0, 0))

    def post(self, found: Iterable[tuple[Workload, Prospect]], now: float) -> None:
        """Replace what is true."""
        spaces = defaultdict(list)
        for workload, prospect in found:
            spaces[workload.metadata.namespace].append((workload.metadata.uid, prospect))
        self._wanted = {name: Board.build(each, now) for name, each in spaces.items()}
        for name, board in self._wanted.items():
            if board.is_like(self._written[name].board):
                self._wanted[name] = self._written[name].board

    async def publish(self, now: float) -> None:
        """Write as many as the rate allows, the longest unwritten first. The others stay due."""
        stored: dict[str, _Stored] = {key.partition("/")[0]: it for key, it in self.watch.items.items()}
        for name in self._written.keys() - self._wanted.keys() - stored.keys():
            del self._written[name]
        due = [it for it in self._wanted.keys() | stored.keys() if self._is_due(it, stored.get(it), now)]
        deadline = time.monotonic() + ROUND_SECONDS
        owner: Object | None = None
        for name in sorted(due, key=lambda it: self._written[it].next_at):
            if time.monotonic() > deadline or self._throttle.reserve() is None:
                return
            self._written[name] = self._written[name]._replace(next_at=now + PAUSE_SECONDS)
            try:
                owner = owner or await self._api.get(CLUSTER_ROLES.path(name=self._name), Object)
                await self._write(name, owner, now)
                self.outcomes["written"] += 1
            except ApiError as error:
                log.debug("cannot publish in %s: %s", name, error)
                self.outcomes["failed" if error.is_passing else "refused"] += 1
                if error.is_passing:
                    return
                self._written[name] = self._written[name]._replace(next_at=now + REFUSED_SECONDS)
                if owner and name in stored:  # A tenant has made it immutable, or has added to it.
                    await self._delete(name)

    async def withdraw(self) -> None:
        """As the controller stops, so that no reader takes what it last wrote for what is still so."""
        ours = [key.partition("/")[0] for key, each in self.watch.items.items() if each.owner == self._name]
        with suppress(TimeoutError):
            async with asyncio.timeout(ROUND_SECONDS):
                await call_each(self._delete, ours, WRITERS)

    async def _delete(self, name: str) -> None:
        with suppress(ApiError):
            await self._api.request("DELETE", CONFIG_MAPS.path(name, BOARD_NAME))

    def _is_due(self, name: str, stored: _Stored | None, now: float) -> bool:
        board, written = self._wanted.get(name), self._written[name]
        if now < written.next_at:
            return False
        if not board:
            return bool(stored and stored.owner == self._name)
        is_foreign = stored and stored.owner not in ("", self._name)
        if stored and is_foreign and abs(now - stored.written) < STALE_SECONDS:
            return False  # Another release keeps it.
        is_intact = stored and stored[:2] == (written.digest, self._name)
        return board is not written.board or not is_intact or now - board.written > RENEW_SECONDS

    async def _write(self, name: str, owner: Object, now: float) -> None:
        path = CONFIG_MAPS.path(name, BOARD_NAME)
        if name not in self._wanted:
            await self._api.request("DELETE", path)
            return
        board = replace(self._wanted[name], written=int(now))
        text = msgspec.json.encode(board).decode()
        reference = {"apiVersion": CLUSTER_ROLES.api_version, "kind": "ClusterRole", "name": self._name}
        meta = {
            "name": BOARD_NAME,
            "labels": {keys.MANAGED_BY_LABEL: "kueue-usher"},
            "ownerReferences": [reference | {"uid": owner.metadata.uid}],
        }
        # Only a create that is made this way can be confined to one name by RBAC.
        await self._api.request(
            "PATCH",
            path,
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": {KEY: text}},
            query={"fieldManager": "kueue-usher", "force": "true"},
            content_type=APPLY_PATCH,
        )
        self._wanted[name] = board
        self._written[name] = _Written(board, hash(text), now + PAUSE_SECONDS + len(text) / BYTES_PER_SECOND)
