"""Reading the Services, pods and Workloads of any number of a namespace's pod groups, in a few requests."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from kueue_usher import keys
from kueue_usher.cluster.kueue import locate_workloads
from kueue_usher.kube.api import PODS, SERVICES, Api, Resource
from kueue_usher.objects.meta import Meta, Object
from kueue_usher.objects.workloads import Workload
from kueue_usher.workloads.groups import (
    GroupFacts,
    GroupKey,
    has_members,
    measure_age,
    name_group,
    place_services,
)

MAX_NAMED = 32  # In a selector. For more groups than this, all that have the label are listed.
MAX_MET = 4096
NEW_SECONDS = 10  # A launch makes its pods within a second of its Services.
_LIVE = "status.phase!=Failed,status.phase!=Succeeded"
_COUNTED = "status.phase!=Failed,spec.nodeName!="  # Metadata has no phase, so ask which pods Kueue counts.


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

    pods = await _list_pods(api, search, unread, fieldSelector=_LIVE)
    for key in unread:
        facts[key] = facts[key]._replace(
            pods=tuple(each for each in pods[key] if not each.deletion_timestamp)
        )
    counting = [key for key in unread if facts[key].pods and not key.launch]
    for key, counted in (await _list_pods(api, search, counting, fieldSelector=_COUNTED)).items():
        live = {each.uid for each in facts[key].pods}
        facts[key] = facts[key]._replace(lingering=tuple(each for each in counted if each.uid not in live))

    empty = [key for key in unread if not has_members(facts[key].pods) and len(facts[key].services) != 1]
    names = {key: name for key in empty if (name := name_group(key, facts[key].services))}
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
