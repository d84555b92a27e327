"""A `Source` for a command: the cluster as it was when it was read, once."""

from collections.abc import Sequence

from kueue_usher.api.meta import ConfigMap
from kueue_usher.api.view import TABLES, Ref, View
from kueue_usher.cluster.kueue import KUEUE_KINDS, discover_kueue, locate, read_kueue_config
from kueue_usher.cluster.lookups import Lookups
from kueue_usher.jobs.groups import GroupFacts, GroupKey
from kueue_usher.kube.api import CONFIG_MAPS, Api, ApiError
from kueue_usher.policy.compiled import CompiledPolicy


class Snapshot:
    def __init__(self, api: Api, policy: CompiledPolicy, view: View) -> None:
        self.policy = policy
        self.view = view
        self._lookups = Lookups(api)

    async def recall_group(self, key: GroupKey, pod: str, deadline: float) -> GroupFacts | None:
        return None

    async def read_group(self, key: GroupKey, deadline: float) -> GroupFacts | None:
        return await self._lookups.read_group(key, self.view.kueue_version, deadline)

    async def confirm(
        self, view: View, refs: Sequence[Ref], deadline: float, namespace: str = ""
    ) -> tuple[View, list[Ref]]:
        return await self._lookups.confirm(view, refs, deadline, namespace)


async def read_snapshot(api: Api, policy: CompiledPolicy, namespaces: Sequence[str] = ("",)) -> Snapshot:
    """Read these namespaces, by default all. A kind that the user may not list is left unknown."""
    view = View()
    view.kueue_version, view.kueue_versions = await discover_kueue(api)
    for kind in ("Namespace", *(KUEUE_KINDS if view.kueue_version else ())):
        resource, model = locate(kind, view.kueue_version), TABLES[kind].model
        try:
            for namespace in namespaces if kind in ("Namespace", "LocalQueue") else ("",):
                if kind == "Namespace" and namespace:
                    found = [await api.find(resource.path(name=namespace), model)]
                else:
                    found = [*(await api.list(resource.path(namespace), model)).items]
                view.table(kind).update({each.key: each for each in found if each})
        except ApiError as error:
            if error.status == 403 and kind != "Namespace":
                view.unknown |= {kind}
            elif error.status != 404:
                raise
    kueue = policy.values.kueue
    try:
        view.kueue_config = read_kueue_config(
            await api.find(CONFIG_MAPS.path(kueue.namespace, kueue.config_map), ConfigMap)
        )
    except ApiError as error:
        if error.status != 403:
            raise
    return Snapshot(api, policy, view)
