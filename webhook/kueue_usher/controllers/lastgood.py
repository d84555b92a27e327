"""A copy of the last good policy, for a replica that starts while the policy is broken or missing.

The copy is a ConfigMap that the replicas make. It lacks the chart's labels, by which commands find the
policy. The release's Service owns it, so it goes with the release, and a later release does not trust it.
"""

import asyncio
import logging

from kueue_usher import keys
from kueue_usher.api.meta import ConfigMap, Json, Object
from kueue_usher.cluster.live import LiveCluster, ObjectName, watch_config_map
from kueue_usher.kube.api import APPLY_PATCH, CONFIG_MAPS, JSON_PATCH, SERVICES, Api, ApiError

log = logging.getLogger(__name__)

SUFFIX = "-last-good"
RETRY_SECONDS = 5.0
MIN_PAUSE = 0.05


class LastGoodPolicyKeeper:
    def __init__(self, api: Api, cluster: LiveCluster, service: str) -> None:
        self._api = api
        self._holder = holder = cluster.holder
        self._policy_watch = cluster.watches["policy"]
        self._service = service
        self._name = holder.name + SUFFIX
        self._path = CONFIG_MAPS.path(holder.namespace, self._name)
        which = ObjectName(holder.namespace, self._name)
        self._watch = watch_config_map(api, which, lambda old, new: holder.changed.set())

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            # Under an earlier chart's permissions this waits for ever, and the replica does without a copy.
            await self._watch.synced.wait()
            await self._policy_watch.synced.wait()
            complaint = ""
            while True:
                self._holder.changed.clear()
                try:
                    await self._reconcile()
                except ApiError as error:
                    if error.status != 409 and str(error) != complaint:  # 409: another replica was first.
                        log.warning("cannot keep a copy of the last good policy: %s", complaint := str(error))
                    await asyncio.sleep(MIN_PAUSE * 10 if error.status == 409 else RETRY_SECONDS)
                else:
                    await self._holder.changed.wait()
                    await asyncio.sleep(MIN_PAUSE)

    async def _reconcile(self) -> None:
        holder, owner = self._holder, await self._find_owner()
        if not (copy := self._watch.item):
            if holder.current:
                await self._create(owner)
            return
        is_ours = any(each.uid == owner["uid"] for each in copy.metadata.owner_references)
        kept = copy.metadata.annotations.get(keys.POLICY_VERSION_ANNOTATION, "") if is_ours else ""
        if not holder.is_valid and _is_later(kept, holder.resource_version):
            holder.fall_back(copy.data, kept)
        data, version = holder.data, holder.resource_version
        if not holder.current or (kept, copy.data) == (version, data):
            return
        if not _is_later(kept, version) or await self._is_live(version):
            await self._write(copy, owner, data, version)

    async def _find_owner(self) -> Json:
        if found := await self._api.find_listed(SERVICES.path(self._holder.namespace), self._service, Object):
            return {"apiVersion": "v1", "kind": "Service", "name": self._service, "uid": found.metadata.uid}
        raise ApiError(404, f"there is no Service {self._service} to own it")

    async def _is_live(self, version: str) -> bool:
        """Versions start again when a cluster is restored from a backup, so a lower one may be the newest."""
        live = await self._api.find(CONFIG_MAPS.path(self._holder.namespace, self._holder.name), Object)
        return live is not None and live.metadata.resource_version == version

    async def _create(self, owner: Json) -> None:
        """RBAC can limit only an apply to one name. It cannot insist on being first, so it has no data."""
        labels = {keys.MANAGED_BY_LABEL: "kueue-usher"}
        metadata = {"name": self._name, "labels": labels, "ownerReferences": [owner]}
        await self._patch(APPLY_PATCH, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    async def _write(self, copy: ConfigMap, owner: Json, data: dict[str, str], version: str) -> None:
        """This fails if the copy is no longer the one that was judged."""
        fields = {
            "/metadata/resourceVersion": copy.metadata.resource_version,
            "/metadata/ownerReferences": [owner],
            "/metadata/annotations": copy.metadata.annotations | {keys.POLICY_VERSION_ANNOTATION: version},
            "/data": data,
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        await self._patch(JSON_PATCH, patch)

    async def _patch(self, content_type: str, body: object) -> None:
        query = {"fieldManager": "kueue-usher"}
        await self._api.request("PATCH", self._path, body, query=query, content_type=content_type)


def _is_later(version: str, other: str) -> bool:
    """Compare resourceVersions, which are decimal numbers. An empty one comes first."""
    return (len(version), version) > (len(other), other)
