"""How replicas agree on a pod group's terms before any of its pods is stored.

A pod that we have answered may take half a minute more to be stored, and no sibling can copy it until then.
So before a replica answers a pod that sees no sibling, it notes the pod's terms in an annotation of a Lease,
one for each namespace. The API server applies patches one after another and returns the result, so of two
replicas that disagree, the later one sees the earlier one's note. A note grants nothing: it can only make a
pod wait for its sibling.

A user may delete a group and submit it again under its name. So the note of such a group also names its pods,
and the resource version at which their history begins. It is spent once they have been stored and deleted.
"""

import asyncio
import logging
import re
import secrets
import time
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import Json, Model, Object, drop_nulls
from kueue_usher.jobs.groups import Founding
from kueue_usher.kube.api import (
    MERGE_PATCH,
    NAMESPACES,
    PODS,
    TIMEOUT,
    Api,
    ApiError,
    Resource,
    ignore_status,
    read_answer,
)
from kueue_usher.kube.throttle import Batches, call_each, call_until

log = logging.getLogger(__name__)

LEASES = Resource("coordination.k8s.io/v1", "leases")
# The API server gives a create 34 seconds. The rest is for reuse, and for clocks that differ.
NOTE_SECONDS = 45
REUSE_SECONDS = 5
WRITES_PER_SECOND = 10  # For one namespace.
MAX_NOTES = 5000  # For one namespace. They take a third of what an object's annotations may.
MAX_WATCHES = 8  # For one namespace.
_PREFIX = keys.PREFIX + "until-"

_Notes = dict[str, str]  # By annotation. Each is words of two digests: `group=terms`, and `pod=group`.


class _Rival(NamedTuple):
    """A note that has other terms for a group."""

    key: str = ""
    group: str = ""
    pods: frozenset[str] = frozenset()


class _PodEvent(Model, frozen=True):
    type: str
    object: Object


class GroupLeases:
    def __init__(self, api: Api, home: str, release: str, namespaces: Mapping[str, Object]) -> None:
        """The Leases are in the namespace `home`, and their names start with `release`."""
        self._api = api
        self._home, self._release = home, release
        self._namespaces = namespaces
        self._batches = Batches(self._note, 1 / WRITES_PER_SECOND)
        self._histories = Batches(self._read_histories, 0)
        self._spent: set[_Rival] = set()
        self._agreed: dict[Founding, float] = {}  # Until when, oldest first.
        self._seen: dict[str, dict[str, int]] = {}  # By namespace: how many notes each annotation had.
        self._is_forbidden = False

    async def agree(self, founding: Founding, deadline: float) -> bool | None:
        """Return whether no pod of the group is on its way on other terms, or None if that is unknown."""
        now = time.monotonic()
        while self._agreed and self._agreed[oldest := next(iter(self._agreed))] < now:
            del self._agreed[oldest]
        if self._agreed.get(founding, 0) > now:
            return True
        if (rivals := await self._batches.ask(founding.namespace, founding, deadline)) is None:
            return None
        if not rivals and not founding.pod:
            self._agreed[founding] = now + REUSE_SECONDS
        # For the next try, which looks for a sibling first.
        await asyncio.gather(
            *(self._histories.ask(founding.namespace, it, deadline) for it in rivals if it.pods)
        )
        return not rivals

    async def _note(
        self, namespace: str, foundings: list[Founding], deadline: float
    ) -> dict[Founding, list[_Rival]]:
        try:
            return await call_until(deadline, lambda: self._compare(namespace, foundings))
        except (ApiError, TimeoutError) as error:
            if not isinstance(error, ApiError) or error.status != 403:
                log.warning("cannot note the new pod groups of namespace %s: %s", namespace, error)
                return {}
            # As during a rollback to a chart that does not allow it. Refusing every launch would be worse.
            if not self._is_forbidden:
                log.warning("a change of settings can split a pod group, until this is allowed: %s", error)
            self._is_forbidden = True
            return {each: [] for each in foundings}

    async def _compare(self, namespace: str, foundings: list[Founding]) -> dict[Founding, list[_Rival]]:
        now, seen = time.time(), self._seen.get(namespace, {})
        expired = [key for key in seen if _read_expiry(key) < now]
        if sum(seen.values()) - sum(seen[key] for key in expired) >= MAX_NOTES:
            return {each: [_Rival()] for each in foundings}
        self._spent = {each for each in self._spent if _read_expiry(each.key) >= now}
        binding = [each for each in foundings if each.is_binding]
        first = {each.group: each.terms for each in reversed(binding)}
        ours = [each for each in binding if each.terms == first[each.group]]
        own_key = f"{_PREFIX}{int(now) + NOTE_SECONDS}-{secrets.token_hex(4)}"
        if any(each.pod for each in ours):
            listing = await self._api.list(PODS.path(namespace), Object, fieldSelector="metadata.name=-")
            own_key += f".{listing.metadata.resource_version}"
        written = await self._write(namespace, dict.fromkeys(expired) | {own_key: _spell(ours)})

        others = {key: notes for key, notes in written.items() if key != own_key and _read_expiry(key) >= now}
        rivals = {each: self._list_rivals(each, others) for each in foundings}
        kept = [each for each in ours if not rivals[each]]
        if kept != ours:  # Or the pods that did come first would have to wait for these.
            await self._write(namespace, {own_key: _spell(kept)})
        given = {each.group: each.terms for each in kept}
        return {
            it: rivals[it] if given.get(it.group, it.terms) == it.terms else [_Rival()] for it in foundings
        }

    def _list_rivals(self, founding: Founding, written: _Notes) -> list[_Rival]:
        group, terms = _digest(founding.group), _digest(founding.terms)
        rivals = (
            _Rival(key, founding.group, frozenset(re.findall(rf"(\w+)={group}", notes)))
            for key, notes in written.items()
            if f"{group}=" in notes and f"{group}={terms}" not in notes
        )
        return [each for each in rivals if each not in self._spent]

    async def _read_histories(
        self, namespace: str, rivals: list[_Rival], deadline: float
    ) -> dict[_Rival, None]:
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                await call_each(lambda each: self._read_history(namespace, each), rivals, MAX_WATCHES)
        except (ApiError, TimeoutError) as error:
            log.warning("cannot tell whether a pod group in namespace %s was deleted: %s", namespace, error)
        return {}

    async def _read_history(self, namespace: str, rival: _Rival) -> None:
        """Note it as spent if none of its pods is still on its way, and the group has no pod left."""
        awaited, live = set(rival.pods), set()
        async for line in self._api.stream(
            PODS.path(namespace),
            metadata_only=True,
            timeout=TIMEOUT,
            labelSelector=f"{keys.GROUP_LABEL}={rival.group}",
            resourceVersion=rival.key.rpartition(".")[2],
            timeoutSeconds="1",  # A watch does not say when it has caught up.
        ):
            event = read_answer(line, _PodEvent)
            pod = event.object.metadata
            if event.type == "ADDED":
                awaited -= {_digest(f"{rival.group}/{name}") for name in (pod.name, pod.generate_name)}
                live.add(pod.uid)
            elif event.type == "DELETED" or pod.deletion_timestamp:
                live.discard(pod.uid)
        if not awaited and not live:
            self._spent.add(rival)

    async def _write(self, namespace: str, annotations: Mapping[str, str | None]) -> _Notes:
        """Merge these into the namespace's Lease, and return all the notes that it then has."""
        if namespace not in self._seen:
            self._seen = {key: seen for key, seen in self._seen.items() if key in self._namespaces}
        name = f"{self._release}.{namespace}"
        answer = await annotate_lease(self._api, self._home, name, namespace, annotations)
        stored = read_answer(answer, Object).metadata.annotations
        written = {key: notes for key, notes in stored.items() if key.startswith(_PREFIX)}
        self._seen[namespace] = {key: notes.count("=") for key, notes in written.items()}
        return written


async def annotate_lease(
    api: Api,
    home: str,
    name: str,
    owner: str,
    annotations: Mapping[str, str | None],
    labels: Mapping[str, str] = {},
) -> bytes:
    """Merge these into a Lease, and return it. A new one goes when the Namespace `owner` does."""

    async def patch() -> bytes:
        body = {"metadata": {"annotations": annotations}}
        return await api.request("PATCH", LEASES.path(home, name), body, content_type=MERGE_PATCH)

    with ignore_status(404):
        return await patch()
    metadata: Json = {
        "name": name,
        "labels": {keys.MANAGED_BY_LABEL: "kueue-usher", **labels},
        "annotations": drop_nulls(annotations),
    }
    # Not from the cache, which may lack a new one. The Lease would then stay for ever.
    if namespace := await api.find(NAMESPACES.path(name=owner), Object):
        metadata["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Namespace", "name": owner, "uid": namespace.metadata.uid}
        ]
    with ignore_status(409):
        return await api.request("POST", LEASES.path(home), {"metadata": metadata})
    return await patch()


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _spell(foundings: list[Founding]) -> str | None:
    notes = {each.group: each.terms for each in foundings}
    notes |= {f"{each.group}/{each.pod}": each.group for each in foundings if each.pod}
    return " ".join(f"{_digest(key)}={_digest(value)}" for key, value in notes.items()) or None


def _read_expiry(key: str) -> int:
    seconds = key.removeprefix(_PREFIX).partition("-")[0]
    return int(seconds) if seconds.isdecimal() else 0
