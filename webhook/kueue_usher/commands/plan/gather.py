"""Reads all that a plan needs. Nothing is changed: the only writes are dry runs."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Json, Object, convert
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import PodSpec
from kueue_usher.api.workloads import PriorityClass, Workload
from kueue_usher.cluster.installed import USUAL_NAMESPACE, NotInstalledError, find_policy
from kueue_usher.cluster.inventory import read_inventory
from kueue_usher.cluster.snapshot import read_snapshot
from kueue_usher.commands.plan.dry_run import try_writes
from kueue_usher.commands.plan.present import Present, Release
from kueue_usher.diagnosis.pools import LIVE_PODS, read_unqueued
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import KINDS, POD
from kueue_usher.kube.api import LIST_TIMEOUT, NODES, SERVICES, Api, ApiError, Resource
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import parse_config_map
from kueue_usher.policy.values import Values
from kueue_usher.scheduler.usage import is_countable
from kueue_usher.text import list_names, quote, suggest

_CRON_JOBS = Resource("batch/v1", "cronjobs")


async def read_present(api: Api, values: Values, release: Release, namespace: str) -> Present:
    """With a `namespace`, only its work is read. An installed release outranks the one that is named."""
    installed, flaw = None, ""
    try:
        config_map = await find_policy(api, release.namespace)
    except NotInstalledError:
        release = release._replace(namespace=release.namespace or USUAL_NAMESPACE)
    else:
        meta = config_map.metadata
        release = Release(meta.labels.get(keys.RELEASE_LABEL, release.name), meta.namespace)
        try:
            installed = CompiledPolicy(parse_config_map(config_map.data), release.namespace)
        except InputError as error:
            flaw = str(error)
    policy = CompiledPolicy(values, release.namespace)
    present = Present(release, installed, await read_snapshot(api, policy), flaw=flaw)
    view = present.view
    if view.unknown:
        raise ApiError(403, f"you may not list {list_names(view.unknown)} objects")
    if namespace and namespace not in view.namespaces:
        hint = suggest(namespace, view.namespaces)
        raise InputError("--namespace", f"there is no namespace {quote(namespace)}{hint}")
    view.inventory = await read_inventory(api, [namespace])
    if "Node" in view.inventory.known:
        present.nodes = [each async for each in _list(api, NODES, Node)]
    if view.kueue_version:
        await _read_kueue(api, present, values)
        present.failed_writes = await try_writes(api, present.view, values, release.name)
    await _read_work(api, present, policy, namespace)
    return present


async def _read_kueue(api: Api, present: Present, values: Values) -> None:
    def list_all(plural: str, model: type[Object]) -> AsyncIterator[Any]:
        return _list(api, Resource(f"{keys.KUEUE_GROUP}/{present.view.kueue_version}", plural), model)

    present.workloads = [each async for each in list_all("workloads", Workload) if is_countable(each)]
    present.priority_classes = [each async for each in list_all("workloadpriorityclasses", PriorityClass)]
    if values.kueue.remote.workers:
        present.workers = [each async for each in list_all("multikueueclusters", Object)]


async def _read_work(api: Api, present: Present, policy: CompiledPolicy, namespace: str) -> None:
    policies = [each for each in (present.installed, policy) if each]
    kinds = KINDS | {key: kind for each in policies for key, kind in each.external_kinds.items()}
    reviewed = {POD.name}.union(*(each.kinds for each in policies))
    resources = {
        it.name: Resource(it.api_version, it.resource) for it in kinds.values() if it.name in reviewed
    }
    for kind, resource in (resources | {"CronJob": _CRON_JOBS}).items():
        query = {"fieldSelector": LIVE_PODS} if kind == POD.name else {}
        async for raw in _list(api, resource, msgspec.Raw, namespace, **query):
            obj: Json = msgspec.json.decode(raw) | {"apiVersion": resource.api_version, "kind": kind}
            if kind == POD.name:
                meta, spec = convert(obj, Object).metadata, convert(obj["spec"], PodSpec)
                if unqueued := read_unqueued(policy.catalog, meta, spec):
                    present.unqueued.append(unqueued)
            present.objects.append(obj)
    launches = _list(api, SERVICES, Object, namespace, labelSelector=keys.SKYPILOT_CLUSTER_LABEL)
    present.services = [each.metadata async for each in launches]


async def _list(
    api: Api, resource: Resource, model: type[Any], namespace: str = "", **query: Any
) -> AsyncIterator[Any]:
    """A kind that is not installed has no objects."""
    try:
        async for page in api.list_pages(resource.path(namespace), model, timeout=LIST_TIMEOUT, **query):
            for each in page.items:
                yield each
    except ApiError as error:
        if error.status != 404:
            raise
