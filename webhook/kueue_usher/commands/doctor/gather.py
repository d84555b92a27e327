"""Asks the cluster for each fact. Nothing is changed: the one write is a dry run."""

from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from kueue_usher import keys
from kueue_usher.api import pods
from kueue_usher.api.meta import ConfigMap, Object
from kueue_usher.api.nodes import Node
from kueue_usher.api.view import View
from kueue_usher.api.webhooks import MutatingWebhookConfiguration
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.installed import CHART_SELECTOR, NotInstalledError, SeveralReleasesError, find_policy
from kueue_usher.cluster.kueue import locate
from kueue_usher.cluster.lookups import DeviceReader
from kueue_usher.cluster.snapshot import read_snapshot
from kueue_usher.cluster.workloads import list_live_workloads
from kueue_usher.commands.doctor.dry_run import submit_probe
from kueue_usher.commands.doctor.facts import (
    INSTANCE_LABEL,
    AbsentError,
    AmbiguousError,
    Backend,
    Checkup,
    InvalidPolicyError,
    Release,
    ServingCertificate,
    UnknownError,
    need,
)
from kueue_usher.commands.doctor.objects import Deployment, Event, Pod, PublicSecret, Service
from kueue_usher.controllers.occupants import find_occupant
from kueue_usher.diagnosis.pools import LIVE_PODS, UnqueuedPod, read_unqueued
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.kube.api import (
    CONFIG_MAPS,
    DEPLOYMENTS,
    EVENTS,
    LIST_TIMEOUT,
    NAMESPACES,
    NODES,
    PODS,
    SECRETS,
    SERVICES,
    WEBHOOK_CONFIGURATIONS,
    Api,
    ApiError,
    list_resources,
)
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.parse import POLICY_KEY, parse_config_map
from kueue_usher.policy.values import Values

T = TypeVar("T")

_AUDITED = f"{keys.MODE_KEY}=audit"


async def gather_facts(
    api: Api, release_namespace: str, namespace: str, patience: timedelta, *, probe: bool
) -> Checkup:
    config_map = await _attempt(_find_config_map(api, release_namespace))
    policy = _compile(config_map)
    if isinstance(config_map, ConfigMap) and namespace == config_map.metadata.namespace:
        namespace = ""  # It can never opt in, so the user means the installation there.
    facts = Checkup(
        patience=patience,
        namespace=namespace,
        config_map=config_map,
        policy=policy,
        view=await _attempt(_read_view(api, policy, namespace)),
        served_kinds=await _attempt(_discover_kinds(api, policy)),
        # A renewal writes the Secret and then the caBundle, so this order gives it the most time.
        certificate=await _attempt(_read_certificate(api, config_map)),
        webhooks=await _attempt(_list(api, WEBHOOK_CONFIGURATIONS.path(), MutatingWebhookConfiguration)),
        nodes=await _attempt(_list(api, NODES.path(), Node)),
        grouped_pods=await _attempt(_list(api, PODS.path(namespace), Pod, labelSelector=keys.GROUP_LABEL)),
        audit_events=await _attempt(_list(api, EVENTS.path(namespace), Event, labelSelector=_AUDITED)),
        unqueued_pods=await _attempt(_list_unqueued_pods(api, policy, namespace)),
        now=datetime.now(UTC),
        dry_run=UnknownError("it has not been sent"),
    )
    facts.blockers = await _attempt(find_blockers(api, facts))
    if isinstance(facts.view, View) and isinstance(policy, CompiledPolicy) and policy.catalog.device_classes:
        facts.view.devices = await DeviceReader(api).read("", [])
    facts.queued_pods = await _attempt(_list_queued_pods(api, namespace))
    facts.workloads = await _attempt(_list_workloads(api, facts.view, namespace))
    facts.bare_releases = [each for each in facts.list_releases() if await _has_lost_policy(api, each)]
    if probe:
        facts.dry_run = await _attempt(submit_probe(api, facts))
    for release, entry in facts.list_releases().items():
        if release in (facts.release, *facts.bare_releases):
            facts.backends[release] = await _read_backend(api, release, entry.client_config.service.name)
    return facts


async def _attempt(reading: Awaitable[T]) -> T | UnknownError:
    """One refusal hides no other fact. A cluster that cannot be reached at all is still an ApiError."""
    try:
        return await reading
    except UnknownError as error:
        return error
    except ApiError as error:
        if error.status != 403 and error.status < 500:
            raise
        return UnknownError(str(error).rpartition("is forbidden: ")[2])


async def _list(api: Api, path: str, model: type[T], **query: str) -> list[T]:
    return (await api.list(path, model, metadata_only=False, timeout=LIST_TIMEOUT, **query)).items


async def _list_queued_pods(api: Api, namespace: str) -> list[pods.Pod]:
    admitted, gated = keys.PODSET_LABEL, f"{keys.KUEUE_MANAGED_LABEL},!{keys.PODSET_LABEL}"
    path, model = PODS.path(namespace), pods.Pod
    return [
        pod
        for each in (admitted, gated)
        for pod in await _list(api, path, model, labelSelector=each, fieldSelector=LIVE_PODS)
    ]


async def _list_workloads(api: Api, view: View | UnknownError, namespace: str) -> list[Workload]:
    version = need(view).kueue_version
    return await list_live_workloads(api, version, namespace) if version else []


async def _list_unqueued_pods(
    api: Api, policy: CompiledPolicy | UnknownError, namespace: str
) -> list[UnqueuedPod]:
    """Few pods have devices, so only a page of the others is held at a time."""
    catalog = need(policy).catalog
    query = {"fieldSelector": LIVE_PODS, "labelSelector": f"!{keys.PODSET_LABEL}"}
    pages = api.list_pages(PODS.path(namespace), Pod, metadata_only=False, timeout=LIST_TIMEOUT, **query)
    return [
        it
        async for page in pages
        for pod in page.items
        if (it := read_unqueued(catalog, pod.metadata, pod.spec))
    ]


async def _find_config_map(api: Api, namespace: str) -> ConfigMap:
    try:
        return await find_policy(api, namespace)
    except NotInstalledError as error:
        raise AbsentError(error.name) from None
    except SeveralReleasesError as error:
        raise AmbiguousError(str(error)) from None


async def _has_lost_policy(api: Api, release: Release) -> bool:
    selector = f"{CHART_SELECTOR},{INSTANCE_LABEL}={release.name}"
    found = await _attempt(_list(api, CONFIG_MAPS.path(release.namespace), ConfigMap, labelSelector=selector))
    return isinstance(found, list) and not any(POLICY_KEY in each.data for each in found)


async def _read_backend(api: Api, release: Release, name: str) -> Backend:
    """The Service and the Deployment have the same name."""
    where, ours = release.namespace, f"{CHART_SELECTOR},{INSTANCE_LABEL}={release.name}"
    return Backend(
        await _attempt(api.find(NAMESPACES.path(name=where), Object)),
        await _attempt(api.find(SERVICES.path(where, name), Service)),
        await _attempt(
            _list(api, DEPLOYMENTS.path(where), Deployment, fieldSelector=f"metadata.name={name}")
        ),
        await _attempt(_list(api, PODS.path(where), pods.Pod, labelSelector=ours)),
        await _attempt(_list(api, EVENTS.path(where), Event, fieldSelector="reason=Preempted")),
    )


def _compile(config_map: ConfigMap | UnknownError) -> CompiledPolicy | UnknownError:
    if isinstance(config_map, UnknownError):
        return config_map
    try:
        return CompiledPolicy(parse_config_map(config_map.data), config_map.metadata.namespace)
    except ValueError as error:
        return InvalidPolicyError(str(error))


async def _read_view(api: Api, policy: CompiledPolicy | UnknownError, namespace: str) -> View:
    known = CompiledPolicy(Values()) if isinstance(policy, UnknownError) else policy
    try:
        return (await read_snapshot(api, known, [namespace])).view
    except ApiError as error:
        if error.status != 403:
            raise
    view = (await read_snapshot(api, known, [])).view
    view.unknown |= {"Namespace", "LocalQueue"}
    return view


async def _discover_kinds(api: Api, policy: CompiledPolicy | UnknownError) -> frozenset[str]:
    external = policy.external_kinds if isinstance(policy, CompiledPolicy) else {}
    versions = {kind.api_version for kind in (KINDS | external).values()}
    return frozenset([each.kind for version in versions for each in await list_resources(api, version)])


async def _read_certificate(api: Api, config_map: ConfigMap | UnknownError) -> ServingCertificate:
    """Only the server's flags name the Secret, which may be the admin's own."""
    release = need(config_map).metadata
    selector = f"{INSTANCE_LABEL}={release.labels.get(INSTANCE_LABEL, '')}"
    for each in await _list(api, DEPLOYMENTS.path(release.namespace), Deployment, labelSelector=selector):
        if name := each.read_flag("--cert-secret"):
            secret = await api.find(SECRETS.path(release.namespace, name), PublicSecret)
            pem = secret.data.certificate if secret else b""
            return ServingCertificate(name, each.read_flag("--cert-source"), pem)
    raise UnknownError(f"no Deployment in namespace {release.namespace} names the certificate's Secret")


async def find_blockers(api: Api, facts: Checkup) -> dict[str, str]:
    """Return a clause such as `Job "train" names it`, by the key of the queue."""
    policy, view = need(facts.policy), facts.need_view("Namespace", "LocalQueue")
    version, external = locate("LocalQueue", view.kueue_version).api_version, policy.external_kinds.values()
    blockers = {}
    for scope in facts.list_opted_in():
        for name, target in policy.list_local_queues(scope).items():
            queue = view.local_queues.get(f"{scope.namespace.key}/{name}")
            if not queue or queue.spec.cluster_queue == target or not queue.is_ours:
                continue
            if occupant := await find_occupant(api, queue, version, policy.kinds, external=external):
                blockers[queue.key] = str(occupant)
    return blockers
