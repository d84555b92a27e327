"""Keeps each namespace's board, with bounded writes. Times are in seconds since the epoch.

A board is written only when it changes. One Lease tells the readers of all that the controller is still up.
"""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.answers.answer import Prospect
from kueue_usher.answers.board import KEY, Board
from kueue_usher.api.meta import ConfigMap, Json, Object
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.boards import BOARD_NAME, LEASE_SECONDS, is_lease_held
from kueue_usher.cluster.live import ObjectName
from kueue_usher.controllers.announcer import ROUND_SECONDS
from kueue_usher.kube.api import CONFIG_MAPS, LEASES, Api, ApiError, Resource
from kueue_usher.kube.throttle import Throttle
from kueue_usher.kube.watch import Watch

log = logging.getLogger(__name__)

CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles")
# A namespace's board is written once in this long, and a second more for so many bytes.
PAUSE_SECONDS, BYTES_PER_SECOND = 5, 50_000
REFUSED_SECONDS = 60
RENEW_SECONDS = LEASE_SECONDS // 3
PER_SECOND, CLUSTER_BURST = 20, 100
MAX_KEY = 320


class _Stored(NamedTuple):
    """No more is kept of what a tenant may have written."""

    digest: int
    lease: str


@dataclass(slots=True)
class _Written:
    board: Board | None = None
    digest: int = 0
    next_at: float = 0


def _reduce(stored: ConfigMap) -> _Stored:
    lease = stored.metadata.annotations.get(keys.LEASE_ANNOTATION, "")
    return _Stored(hash(stored.data.get(KEY)), lease[:MAX_KEY])


class Publisher:
    def __init__(self, api: Api, lease: ObjectName) -> None:
        """The controller's ClusterRole has the Lease's name. It owns all that is written here."""
        self.outcomes = Counter(written=0, refused=0, failed=0)
        self.watch: Watch[Any] = Watch(
            api,
            CONFIG_MAPS.path(),
            ConfigMap,
            reduce=_reduce,
            on_access=lambda is_allowed: None,
            page_size=20,
            name=BOARD_NAME,
        )
        self._api, self._lease, self._key = api, lease, f"{lease.namespace}/{lease.name}"
        self._throttle = Throttle(PER_SECOND, CLUSTER_BURST)
        self._wanted: dict[str, Board] = {}
        self._written: dict[str, _Written] = defaultdict(_Written)
        self._renewed_at = -math.inf
        self._owner: Object | None = None

    def post(self, found: Iterable[tuple[Workload, Prospect]], now: float) -> None:
        """Replace what is true."""
        spaces = defaultdict(list)
        for workload, prospect in found:
            spaces[workload.metadata.namespace].append((workload.metadata.uid, prospect))
        self._wanted = {}
        for name, own in spaces.items():
            new, old = Board.build(own, now), self._written[name].board
            self._wanted[name] = old if old and new.is_like(old) else new

    async def publish(self, now: float) -> None:
        """Write as many as the rate allows, the longest unwritten first. The others stay due."""
        stored: dict[str, _Stored] = {key.partition("/")[0]: it for key, it in self.watch.items.items()}
        for name in self._written.keys() - self._wanted.keys() - stored.keys():
            del self._written[name]
        due = [it for it in self._wanted.keys() | stored.keys() if self._is_due(it, stored.get(it), now)]
        deadline, self._owner = time.monotonic() + ROUND_SECONDS, None
        try:
            for name in sorted(due, key=lambda it: self._written[it].next_at):
                if time.monotonic() > deadline or self._throttle.reserve() is None:
                    break
                await self._keep(name, stored.get(name), now)
        except ApiError as error:
            log.debug("cannot publish: %s", error)
            self.outcomes["failed"] += 1
        if self._wanted and now >= self._renewed_at + RENEW_SECONDS:
            await self._renew(now)

    def _is_due(self, name: str, stored: _Stored | None, now: float) -> bool:
        board, written = self._wanted.get(name), self._written[name]
        if now < written.next_at:
            return False
        if not board:
            return bool(stored and stored.lease == self._key)
        return board is not written.board or stored != (written.digest, self._key)

    async def _keep(self, name: str, stored: _Stored | None, now: float) -> None:
        """Raise only what another namespace would meet too."""
        written, path = self._written[name], CONFIG_MAPS.path(name, BOARD_NAME)
        is_foreign = stored and stored.lease not in ("", self._key)
        written.next_at = now + (REFUSED_SECONDS if is_foreign else PAUSE_SECONDS)
        try:
            if not (board := self._wanted.get(name)):
                await self._api.request("DELETE", path)
            elif stored and is_foreign and await is_lease_held(self._api, stored.lease):
                return  # Another release keeps it, or else will delete it.
            else:
                text = msgspec.json.encode(board).decode()
                body = {"apiVersion": "v1", "kind": "ConfigMap", "data": {KEY: text}}
                await self._apply(path, body, name=BOARD_NAME, annotations={keys.LEASE_ANNOTATION: self._key})
                written.board, written.digest = board, hash(text)
                written.next_at += len(text) / BYTES_PER_SECOND
            self.outcomes["written"] += 1
        except ApiError as error:
            if error.is_passing:
                raise
            log.debug("cannot publish in %s: %s", name, error)
            self.outcomes["refused"] += 1
            written.next_at = now + REFUSED_SECONDS
            if self._owner and stored:  # A tenant has made it immutable, or has added to it.
                with suppress(ApiError):
                    await self._api.request("DELETE", path)

    async def _renew(self, now: float) -> None:
        self._renewed_at, stamp = now, f"{datetime.fromtimestamp(now, UTC):%FT%T.%fZ}"
        spec = {"holderIdentity": self._lease.name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": stamp}
        body = {"apiVersion": LEASES.api_version, "kind": "Lease", "spec": spec}
        try:
            await self._apply(LEASES.path(*self._lease), body, name=self._lease.name)
        except ApiError as error:
            log.warning("cannot renew Lease %s, so users get no place: %s", self._key, error)

    async def _apply(self, path: str, body: Json, **meta: object) -> None:
        """Only a create that is made this way can be confined to one name by RBAC."""
        name = self._lease.name
        self._owner = self._owner or await self._api.get(CLUSTER_ROLES.path(name=name), Object)
        owner = {"apiVersion": CLUSTER_ROLES.api_version, "kind": "ClusterRole", "name": name}
        meta["ownerReferences"] = [owner | {"uid": self._owner.metadata.uid}]
        meta["labels"] = {keys.MANAGED_BY_LABEL: "kueue-usher"}
        await self._api.request(
            "PATCH",
            path,
            body | {"metadata": meta},
            query={"fieldManager": "kueue-usher", "force": "true"},
            content_type="application/apply-patch+yaml",
        )
