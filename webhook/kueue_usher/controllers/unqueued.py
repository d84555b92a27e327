"""Tells the owners of pods that hold accelerators outside quota."""

import logging
import time
from collections.abc import Iterable

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Object, Owner
from kueue_usher.controllers.announcer import ROUND_SECONDS, News
from kueue_usher.jobs.kinds import KINDS, UNQUEUEABLE
from kueue_usher.kube.api import Api, ApiError, Resource

log = logging.getLogger(__name__)

# People know these by their own owner: a Deployment, a JobSet or a CronJob.
_GO_BETWEENS = {
    ("apps", "ReplicaSet"): Resource("apps/v1", "replicasets"),
    ("batch", "Job"): Resource("batch/v1", "jobs"),
}


class UnqueuedOwners:
    def __init__(self, api: Api) -> None:
        self.is_complete = True  # Whether the last list had every owner.
        self._api = api
        self._topmost: dict[tuple[str, Owner], Owner] = {}  # By namespace and a pod's owner.

    async def list_news(self, pods: Iterable[Meta]) -> list[News]:
        wanted = {(it.namespace, _find_owner(it) or Owner("v1", "Pod", it.name, uid=it.uid)) for it in pods}
        known = self._topmost = {key: self._topmost[key] for key in wanted & self._topmost.keys()}
        deadline = time.monotonic() + ROUND_SECONDS
        for key in wanted - known.keys():
            if time.monotonic() < deadline and (topmost := await self._read_topmost(*key)):
                known[key] = topmost
        self.is_complete = len(known) == len(wanted)
        return [_word_news(namespace, topmost) for (namespace, _), topmost in known.items()]

    async def _read_topmost(self, namespace: str, owner: Owner) -> Owner | None:
        if not (resource := _GO_BETWEENS.get(owner.group_kind)):
            return owner
        try:
            found = await self._api.get(resource.path(namespace, owner.name), Object)
        except ApiError as error:
            log.debug("cannot read the owner of a pod in %s: %s", namespace, error)
            return None if error.is_passing else owner
        return _find_owner(found.metadata) or owner


def _find_owner(meta: Meta) -> Owner | None:
    return next((each for each in meta.owner_references if each.controller), None)


def _word_news(namespace: str, subject: Owner) -> News:
    if subject.group_kind in UNQUEUEABLE:
        fix = f"Kueue cannot queue a {subject.kind}: use a Deployment, or ask an admin to lower the quota."
    else:
        where = "" if subject.group_kind in KINDS else " on its pods"
        fix = f'To queue it, create it again with the label {keys.PREFIX}enabled: "true"{where}'
        fix += ", and with no nodeName." if subject.kind == "Pod" else "."
    text = f"It holds accelerators that no quota counts, so runs that Kueue admits may find no room. {fix}"
    return News(namespace, subject, "Warning", "NotQueued", text)
