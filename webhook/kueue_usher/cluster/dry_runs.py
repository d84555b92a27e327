"""Writes that the API server checks and does not store."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import field

from kueue_usher.api.meta import Json, Model
from kueue_usher.api.view import TABLES
from kueue_usher.cluster.lists import Loader
from kueue_usher.jobs.kinds import Kind
from kueue_usher.kube.api import ApiError, DeniedError, Resource

CREATE_TIMEOUT = 40.0  # The API server gives all webhooks together 34 seconds.


class DryRunReply(NamedTuple):
    status: int = 200
    refusal: str = ""
    stored: Json = {}  # The object as it would be.
    warnings: Collection[str] = ()
    cause: str = ""  # The refusal, less the object's name.


class _FieldManager(Model, frozen=True):
    manager: str = ""
    operation: str = ""


class _ManagedMeta(Model, frozen=True):
    managed_fields: tuple[_FieldManager, ...] = ()


class _Managed(Model, frozen=True):
    metadata: _ManagedMeta = field(default_factory=_ManagedMeta)
    spec: Json = {}


async def try_create(loader: Loader, kind: Kind, namespace: str, obj: Json) -> DryRunReply:
    path = Resource(kind.api_version, kind.resource).path(namespace)
    try:
        return DryRunReply(200, "", *await loader.api.try_create(path, obj, timeout=CREATE_TIMEOUT))
    except ApiError as error:
        return DryRunReply(error.status, str(error), cause=error.cause)


async def try_apply(loader: Loader, made: Json) -> DryRunReply:
    """Write one of Kueue's objects as Helm would. As in a need, the lack of a permission rises."""
    path = Resource(made["apiVersion"], TABLES[made["kind"]].plural).path(name=made["metadata"]["name"])
    try:
        stored = await loader.api.find(path, _Managed) or _Managed()
        if stored.spec.get("topologyName") and (taints := stored.spec.get("nodeTaints")):
            made["spec"]["nodeTaints"] = taints  # Helm keeps them where Kueue lets nothing change.
        # Helm 4 gives way to whoever has changed a field since. Helm 3 and Argo CD overwrite it.
        gives_way = _FieldManager("helm", "Apply") in stored.metadata.managed_fields
        query = {"dryRun": "All", "fieldManager": "helm", "force": str(not gives_way).lower()}
        await loader.api.request(
            "PATCH", path, made, query=query, content_type="application/apply-patch+yaml"
        )
    except ApiError as error:
        if isinstance(error, DeniedError) or error.status in (0, 401, 429):
            raise
        return DryRunReply(error.status, str(error))
    return DryRunReply()
