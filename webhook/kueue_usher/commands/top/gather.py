"""Reads what `top` needs. Kueue's objects are required, and the rest only fills in more."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Object
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.cluster.installed import NotInstalledError, read_policy
from kueue_usher.cluster.snapshot import read_snapshot
from kueue_usher.cluster.workloads import is_live, list_all_workloads
from kueue_usher.commands.top.usage import UsageReport, sum_by_queue, sum_by_user
from kueue_usher.diagnosis.owners import find_topmost
from kueue_usher.diagnosis.pools import LIVE_PODS, PoolShare, list_shares, measure_pools, read_unqueued
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.kube.api import LIST_TIMEOUT, NODES, PODS, Api, ApiError, Resource
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.values import Values
from kueue_usher.text import list_names, quote, suggest

T = TypeVar("T")
Warn = Callable[[str], None]

UNQUEUED_PODS = f"!{keys.PODSET_LABEL},!{keys.KUEUE_MANAGED_LABEL}"


async def gather_usage(api: Api, release_namespace: str, namespace: str, warn: Warn) -> UsageReport:
    """`namespace` narrows the queues to those that it can use, and the users to its own."""
    policy = await _read_policy(api, release_namespace, warn)
    view, catalog = (await read_snapshot(api, policy)).view, policy.catalog
    if not view.kueue_version:
        raise InputError("the cluster", "Kueue is not installed; install it, or check --context")
    if hidden := view.unknown & {"ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor"}:
        raise ApiError(403, f"you may not list {list_names(hidden)} objects")
    if namespace and namespace not in view.namespaces:
        raise InputError("-n", f"no namespace {quote(namespace)}{suggest(namespace, view.namespaces)}")

    workloads = await list_all_workloads(api, view.kueue_version, view.local_queues.values())
    shares = list(list_shares(view, catalog, filter(is_live, workloads)))
    nodes = await _try_list(api, NODES, Node, warn)
    pods = await _try_list(api, PODS, Pod, warn, fieldSelector=LIVE_PODS, labelSelector=UNQUEUED_PODS)
    unqueued = filter(None, (read_unqueued(catalog, each.metadata, each.spec) for each in pods or ()))
    pools = measure_pools(view, catalog, shares, nodes, None if pods is None else unqueued)

    queues = sum_by_queue(view, catalog, pools, shares)
    if namespace:
        used = {
            it.spec.cluster_queue for it in view.local_queues.values() if it.metadata.namespace == namespace
        }
        queues = [each for each in queues if each.name in used]
        shares = [each for each in shares if each.workload.metadata.namespace == namespace]
    return UsageReport(
        pools, queues, sum_by_user(pools, shares, await _read_owners(api, policy, shares, warn))
    )


async def _read_policy(api: Api, namespace: str, warn: Warn) -> CompiledPolicy:
    try:
        return await read_policy(api, namespace)
    except NotInstalledError:
        if namespace:
            raise
    except ApiError as error:
        if error.status != 403:
            raise
    warn("kueue-usher's policy is missing or hidden from you, so pools have the names of their flavors")
    return CompiledPolicy(Values())


async def _read_owners(
    api: Api, policy: CompiledPolicy, shares: Iterable[PoolShare], warn: Warn
) -> dict[str, Meta]:
    """The user is recorded on the object that was submitted, and Kueue does not copy that."""
    kinds = {**KINDS, **policy.external_kinds}
    owners: dict[str, Meta] = {}
    for wanted in sorted({find_topmost(each.workload).group_kind for each in shares} & kinds.keys()):
        resource = Resource(kinds[wanted].api_version, kinds[wanted].resource)
        found = await _try_list(api, resource, Object, warn, labelSelector=keys.QUEUE_LABEL)
        owners |= {each.metadata.uid: each.metadata for each in found or ()}
    return owners


async def _try_list(api: Api, resource: Resource, model: type[T], warn: Warn, **query: str) -> list[T] | None:
    try:
        path, is_bare = resource.path(), model is Object
        return (await api.list(path, model, metadata_only=is_bare, timeout=LIST_TIMEOUT, **query)).items
    except ApiError as error:
        if error.status not in (403, 404):
            raise
    warn(f"cannot list {resource.plural}, so what only they show is left out")
    return None
