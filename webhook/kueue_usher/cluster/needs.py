"""What a command can ask the `Loader` for. Each need fills the `Snapshot` field of its name.

So a new kind is a field there and a function here. A need lets a refusal rise, and the loader records it.
Those that lie in a namespace are read in the query's.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

import msgspec

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.inventory import STOCKS, DeviceFacts, Inventory
from kueue_usher.api.kueue import KueueConfig, LocalQueue, ManagerPod
from kueue_usher.api.meta import ConfigMap, Json, Meta, Object, convert
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod, sum_requests
from kueue_usher.api.quantity import QuantityError
from kueue_usher.api.view import TABLES, UnknownError, View, elsewhere
from kueue_usher.api.webhooks import MutatingWebhookConfiguration
from kueue_usher.api.workloads import PriorityClass, Work, Workload
from kueue_usher.cluster.kueue import (
    KUEUE_KINDS,
    MANAGER_SELECTOR,
    discover_kueue,
    locate,
    locate_workloads,
    read_kueue_config,
)
from kueue_usher.cluster.lists import EVERYWHERE, Loader
from kueue_usher.cluster.lookups import DeviceReader
from kueue_usher.cluster.occupants import find_occupant
from kueue_usher.cluster.policy import CHART_SELECTOR
from kueue_usher.cluster.release import (
    USUAL_NAMESPACE,
    Deployment,
    PublicSecret,
    Release,
    Service,
    ServingCertificate,
    list_releases,
    read_release,
)
from kueue_usher.cluster.snapshot import (
    BOARD_NAME,
    UNCOUNTABLE,
    Backend,
    ForbiddenError,
    InvalidPolicyError,
    NotInstalledError,
    SeveralReleasesError,
    known,
    need,
)
from kueue_usher.decision.case import User
from kueue_usher.diagnosis.failures import is_telling
from kueue_usher.diagnosis.pools import LIVE_PODS, UNSUCCEEDED_PODS
from kueue_usher.jobs.kinds import KINDS, POD, Kind
from kueue_usher.kube.api import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    EVENTS,
    NAMESPACES,
    NODES,
    PODS,
    SECRETS,
    SERVICES,
    TIMEOUT,
    WEBHOOK_CONFIGURATIONS,
    ApiError,
    Resource,
    list_resources,
)
from kueue_usher.kube.throttle import call_each
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.model import Values
from kueue_usher.policy.parse import POLICY_KEY, parse_config_map
from kueue_usher.scheduler.usage import is_countable
from kueue_usher.text import list_names

T = TypeVar("T")

CROWDED = 100  # Workloads in a namespace.
MAX_CROWDED = 64  # Namespaces. Their names go into one URL.
LISTS_AT_ONCE = 4  # Of crowded namespaces.
READS_AT_ONCE = 8  # Each takes a connection, and a handshake costs more than a read.


# The policy and the queues.


async def config_map(loader: Loader) -> ConfigMap:
    """The one release's policy. With no release namespace, look in all."""
    namespace = loader.release_namespace
    found = await loader.attempt(_list_policies(loader, namespace))
    if isinstance(found, ForbiddenError) and not namespace:  # Few users may look in all.
        found = await _list_policies(loader, namespace := USUAL_NAMESPACE)
    place = f"namespace {namespace}" if namespace else "the cluster"
    if not (found := need(found)):
        raise NotInstalledError(place)
    if len(found) > 1:
        policies = list_names(each.key for each in found)
        is_apart = len({each.metadata.namespace for each in found}) > 1
        fix = "choose with --release-namespace" if is_apart else "give each release a namespace of its own"
        raise SeveralReleasesError(f"{place}: there are several policies ({policies}); {fix}")
    return found[0]


async def _list_policies(loader: Loader, namespace: str, selector: str = CHART_SELECTOR) -> list[ConfigMap]:
    """It is a command's first request, so a silent cluster is soon given up."""
    found = await loader.list(CONFIG_MAPS, ConfigMap, [namespace], labelSelector=selector, timeout=TIMEOUT)
    return [each for each in found if POLICY_KEY in each.data]


async def policy(loader: Loader) -> CompiledPolicy:
    found = need(await loader.fetch(config_map))
    try:
        return CompiledPolicy(parse_config_map(found.data), found.metadata.namespace)
    except ValueError as error:
        raise InvalidPolicyError(found.key, str(error)) from None


async def caller(loader: Loader) -> User:
    """A user with no name if the cluster will not say."""
    resource = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
    try:
        body = {"apiVersion": resource.api_version, "kind": "SelfSubjectReview"}
        return convert((await loader.api.create(resource.path(), body))["status"]["userInfo"], User)
    except (ApiError, KeyError, msgspec.ValidationError):
        return User()


async def view(loader: Loader) -> View:
    """The namespaces, and Kueue's objects and configuration."""
    found = View()
    found.kueue_version, found.kueue_versions = await discover_kueue(loader.api)

    async def fill(kind: str) -> None:
        read = partial(_list_table, loader, kind, found.kueue_version)
        is_local = kind in ("Namespace", "LocalQueue")
        listed = await loader.attempt(_widen(loader, kind, read) if is_local else read(EVERYWHERE))
        if isinstance(listed, UnknownError):
            loader.unknown[kind] = listed
        else:
            found.table(kind).update({each.key: each for each in listed})

    tables = map(fill, ("Namespace", *(KUEUE_KINDS if found.kueue_version else ())))
    config, _ = await asyncio.gather(loader.attempt(_read_config(loader)), asyncio.gather(*tables))
    found.kueue_config = known(config, None)
    return found


async def _widen(loader: Loader, kind: str, read: Callable[[Sequence[str]], Awaitable[T]]) -> T:
    """Read all namespaces if the query is wide and the caller may, and else its own."""
    if loader.query.is_wide and all(loader.query.namespaces):
        if not isinstance(found := await loader.attempt(read(EVERYWHERE)), UnknownError):
            return found
        loader.unknown[elsewhere(kind)] = found
    return await read(loader.query.namespaces)


async def _list_table(loader: Loader, kind: str, version: str | None, namespaces: Sequence[str]) -> list[Any]:
    if kind == "Namespace" and all(namespaces):
        return [
            it for each in namespaces if (it := await loader.api.find(NAMESPACES.path(name=each), Object))
        ]
    return await loader.list(locate(kind, version), TABLES[kind].model, namespaces)


async def _read_config(loader: Loader) -> KueueConfig | None:
    installed = known(await loader.fetch(policy), None)
    kueue = (loader.query.values or (installed.values if installed else Values())).kueue
    config_map = await loader.api.find(CONFIG_MAPS.path(kueue.namespace, kueue.config_map), ConfigMap)
    managers = loader.list(PODS, ManagerPod, [kueue.namespace], labelSelector=MANAGER_SELECTOR)
    return read_kueue_config(config_map, known(await loader.attempt(managers), ()))


async def inventory(loader: Loader) -> Inventory:
    """The view's."""
    found = Inventory()
    for kind, stock in STOCKS.items():
        namespaces = loader.query.namespaces if kind in ("ResourceQuota", "LimitRange") else EVERYWHERE
        listed: Sequence[Object] | UnknownError
        if kind == "Node":
            listed = await loader.fetch(nodes)
        else:
            listed = await loader.attempt(loader.list(locate(kind, None), stock.model, namespaces))
        if isinstance(listed, UnknownError):
            loader.unknown[kind] = listed
        else:
            loader.unknown.pop(kind, None)
            for each in listed:
                found.put(kind, each.key, stock.reduce(each))
    return found


async def devices(loader: Loader) -> DeviceFacts:
    """The view's, with no templates."""
    return await DeviceReader(loader.api).read("", [])


async def nodes(loader: Loader) -> list[Node]:
    """Those that the query's selector matches."""
    return await loader.list(NODES, Node, labelSelector=loader.query.node_selector)


async def has_autoscaler(loader: Loader) -> bool:
    """Whether Cluster Autoscaler runs here. Most of its nodes look like fixed ones."""
    return bool(await loader.api.find(CONFIG_MAPS.path("kube-system", "cluster-autoscaler-status"), Object))


async def pod_priorities(loader: Loader) -> list[PriorityClass]:
    return await loader.list(Resource("scheduling.k8s.io/v1", "priorityclasses"), PriorityClass)


async def workers(loader: Loader) -> list[Object]:
    """MultiKueueClusters."""
    version = need(await loader.fetch(view)).kueue_version
    resource = Resource(f"{keys.KUEUE_GROUP}/{version}", "multikueueclusters")
    return await loader.list(resource, Object) if version else []


# The work.


async def workloads(loader: Loader) -> list[Workload]:
    """Finished ones too."""
    found = need(await loader.fetch(view))
    if not found.kueue_version:
        return []
    read = partial(list_workloads, loader, found.kueue_version, found.local_queues.values())
    return await _widen(loader, "Workload", read)


async def list_workloads(
    loader: Loader, version: str, queues: Iterable[LocalQueue], namespaces: Sequence[str]
) -> list[Workload]:
    """From the API server's cache. Decoding them from etcd costs it six times as much.

    It encodes a list on one core, so each crowded namespace gets a list of its own. The queues' counts only
    decide how to split the work. Nothing is missed if they are stale.
    """

    def keep(workload: Workload) -> bool:
        if not (is_kept := is_countable(workload)):
            loader.left_out[f"Workload {workload.key}"] = UNCOUNTABLE
        return is_kept

    read = partial(loader.list, locate_workloads(version), Workload, keep=keep, resourceVersion="0")
    if all(namespaces):
        return await read(namespaces)
    counts: Counter[str] = Counter()
    for queue in queues:
        counts[queue.metadata.namespace] += queue.status.workloads
    crowded = [name for name, count in counts.most_common(MAX_CROWDED) if count >= CROWDED]
    try:
        rest = await read(fieldSelector=",".join(f"metadata.namespace!={each}" for each in crowded))
    except ApiError as error:
        if error.status != 429:  # While its cache fills, the API server takes no selector.
            raise
        return await read()
    parts = await call_each(lambda each: read([each]), crowded, LISTS_AT_ONCE)
    return rest + [each for part in parts for each in part]


async def timed_jobs(loader: Loader) -> list[Work]:
    """Of all namespaces, the queued Jobs with a deadline of their own. A Workload knows nothing of that."""
    jobs, query = Resource("batch/v1", "jobs"), {"labelSelector": keys.QUEUE_LABEL, "resourceVersion": "0"}
    return await loader.list(jobs, Work, keep=lambda it: it.spec.active_deadline_seconds, **query)


async def boards(loader: Loader) -> list[ConfigMap]:
    """What the controller has published, and can still write over."""
    selector = f"metadata.name={BOARD_NAME}"
    found = await loader.list(CONFIG_MAPS, ConfigMap, loader.query.namespaces, fieldSelector=selector)
    return [each for each in found if not each.metadata.deletion_timestamp]


async def pods(loader: Loader) -> list[Pod]:
    return await loader.list(PODS, Pod, loader.query.namespaces)


async def grouped_pods(loader: Loader) -> list[Pod]:
    return await loader.list(PODS, Pod, loader.query.namespaces, labelSelector=keys.GROUP_LABEL)


async def queued_pods(loader: Loader) -> list[Pod]:
    """Those that Kueue has admitted or holds back, and that have not succeeded."""
    read = partial(loader.list, PODS, Pod, loader.query.namespaces, fieldSelector=UNSUCCEEDED_PODS)
    gated = f"{keys.KUEUE_MANAGED_LABEL},!{keys.PODSET_LABEL}"
    return await read(labelSelector=keys.PODSET_LABEL) + await read(labelSelector=gated)


async def device_pods(loader: Loader) -> list[Pod]:
    """Those that may hold some kind of device."""

    def keep(pod: Pod) -> object:
        try:
            return pod.spec.node_name and sum_requests(pod.spec).keys() - {"cpu", "memory"}
        except QuantityError:
            loader.left_out[f"Pod {pod.key}"] = UNCOUNTABLE
            return False

    return await loader.list(PODS, Pod, loader.query.namespaces, keep, fieldSelector=LIVE_PODS)


async def parents(loader: Loader) -> dict[Kind, list[Work] | UnknownError]:
    """The objects of the query's kinds."""
    return await _list_kinds(loader, Work)


async def owners(loader: Loader) -> dict[Kind, list[Object] | UnknownError]:
    """The metadata of those that are queued."""
    return await _list_kinds(loader, Object, labelSelector=keys.QUEUE_LABEL)


async def objects(loader: Loader) -> list[Json]:
    """All of them whole, less the pods that have ended."""
    return [
        each | {"apiVersion": kind.api_version, "kind": kind.name}
        for kind, listed in (await _list_kinds(loader, Json)).items()
        for each in need(listed)
    ]


async def _list_kinds(loader: Loader, model: type[T], **query: Any) -> dict[Kind, list[T] | UnknownError]:
    async def read(kind: Kind) -> list[T] | UnknownError:
        resource, live = Resource(kind.api_version, kind.resource), kind is POD and model is Json
        options: dict[str, Any] = query | ({"fieldSelector": LIVE_PODS} if live else {})
        found = await loader.attempt(loader.list(resource, model, loader.query.namespaces, **options))
        if isinstance(found, UnknownError):  # The API server refuses before it looks for such a kind.
            served = await list_resources(loader.api, kind.api_version)
            return found if any(each.name == kind.resource for each in served) else []
        return found

    kinds = loader.query.kinds
    return dict(zip(kinds, await call_each(read, kinds, READS_AT_ONCE), strict=True))


async def services(loader: Loader) -> list[Meta]:
    """SkyPilot's."""
    found = await loader.list(
        SERVICES, Object, loader.query.namespaces, labelSelector=keys.SKYPILOT_CLUSTER_LABEL
    )
    return [each.metadata for each in found]


async def events(loader: Loader) -> list[Event]:
    """Those that can say why a pod was not created or started, or a run not admitted."""

    def keep(event: Event) -> bool:
        return event.reason == "Overdue" or is_telling(event)

    return await loader.list(EVENTS, Event, loader.query.namespaces, keep, fieldSelector="type=Warning")


async def audit_events(loader: Loader) -> list[Event]:
    """Would-be denials."""
    return await loader.list(EVENTS, Event, loader.query.namespaces, labelSelector=f"{keys.MODE_KEY}=audit")


async def blockers(loader: Loader) -> dict[str, str]:
    """For each LocalQueue that cannot move, by its key, a clause such as `Job "train" names it`."""
    installed, seen = need(await loader.fetch(policy)), need(await loader.fetch(view))
    version, found = locate("LocalQueue", seen.kueue_version).api_version, {}
    for name, namespace in seen.namespaces.items():
        for each, target in installed.list_local_queues(installed.scope(namespace)).items():
            queue = seen.local_queues.get(f"{name}/{each}")
            if queue and queue.is_ours and queue.spec.cluster_queue != target:
                external = installed.external_kinds.values()
                try:
                    work = await find_occupant(loader.api, queue, version, installed.kinds, external=external)
                except ApiError as error:
                    raise UnknownError(str(error)) from None
                found[queue.key] = str(work or "")
    return found


# The installation.


async def served_kinds(loader: Loader) -> frozenset[str]:
    """Of the kinds that the webhook knows, and of their neighbours."""
    installed = known(await loader.fetch(policy), None)
    kinds = KINDS | (installed.external_kinds if installed else {})
    versions = {kind.api_version for kind in kinds.values()}
    return frozenset([it.kind for version in versions for it in await list_resources(loader.api, version)])


async def webhooks(loader: Loader) -> list[MutatingWebhookConfiguration]:
    return await loader.list(WEBHOOK_CONFIGURATIONS, MutatingWebhookConfiguration)


async def certificate(loader: Loader) -> ServingCertificate:
    """Only the server's flags name the Secret, which may be the admin's own."""
    release = read_release(need(await loader.fetch(config_map)).metadata)
    found = await loader.list(DEPLOYMENTS, Deployment, [release.namespace], labelSelector=release.selector)
    for each in found:
        if name := each.read_flag("--cert-secret"):
            secret = await loader.api.find(SECRETS.path(release.namespace, name), PublicSecret)
            pem = secret.data.certificate if secret else b""
            return ServingCertificate(name, each.read_flag("--cert-source"), pem)
    raise UnknownError(f"no Deployment in namespace {release.namespace} names the certificate's Secret")


async def bare_releases(loader: Loader) -> list[Release]:
    """Those whose policy ConfigMap is gone."""
    return [
        it
        for it in list_releases(need(await loader.fetch(webhooks)))
        if await loader.attempt(_list_policies(loader, it.namespace, f"{CHART_SELECTOR},{it.selector}")) == []
    ]


async def backends(loader: Loader) -> dict[Release, Backend]:
    """Of those, and of the chosen one."""
    chosen = known(await loader.fetch(config_map), None)
    wanted = [*need(await loader.fetch(bare_releases)), chosen and read_release(chosen.metadata)]
    return {
        release: await _read_backend(loader, release, entry.client_config.service.name)
        for release, entry in list_releases(need(await loader.fetch(webhooks))).items()
        if release in wanted
    }


async def _read_backend(loader: Loader, release: Release, name: str) -> Backend:
    """The Service and the Deployment have the same name."""
    where, attempt = release.namespace, loader.attempt
    return Backend(
        await attempt(loader.api.find(NAMESPACES.path(name=where), Object)),
        await attempt(loader.api.find(SERVICES.path(where, name), Service)),
        await attempt(loader.list(DEPLOYMENTS, Deployment, [where], fieldSelector=f"metadata.name={name}")),
        await attempt(loader.list(PODS, Pod, [where], labelSelector=f"{CHART_SELECTOR},{release.selector}")),
        await attempt(loader.list(EVENTS, Event, [where], fieldSelector="reason=Preempted")),
    )


# Look-ups of what only an answer names. They go into no snapshot, and return nothing that is hidden.


async def find_objects(
    loader: Loader, model: type[T], named: Iterable[tuple[Kind, str, str]]
) -> list[T | None]:
    """Each is named by its kind, namespace and name."""

    async def find(name: tuple[Kind, str, str]) -> T | None:
        path = Resource(name[0].api_version, name[0].resource).path(*name[1:])
        return known(await loader.attempt(loader.api.find(path, model)), None)

    return await call_each(find, named, READS_AT_ONCE)


async def find_events(loader: Loader, namespace: str, selector: str) -> list[Event]:
    found = await loader.attempt(loader.list(EVENTS, Event, [namespace], fieldSelector=selector))
    return [*known(found, ())]
