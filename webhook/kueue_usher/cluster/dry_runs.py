"""Writes that the API server checks and does not store."""

from kueue_usher.api.meta import Json
from kueue_usher.api.view import TABLES
from kueue_usher.cluster.lists import Loader
from kueue_usher.jobs.kinds import Kind
from kueue_usher.kube.api import APPLY_PATCH, ApiError, DeniedError, Resource

CREATE_TIMEOUT = 40.0  # The API server gives all webhooks together 34 seconds.
_HELM_4 = ("helm", "Apply")  # As it signs the fields that it writes.


async def try_create(
    loader: Loader, kind: Kind, namespace: str, obj: Json
) -> tuple[Json, set[str], ApiError | None]:
    """Return the object as it would be and the warnings, or else the refusal."""
    path = Resource(kind.api_version, kind.resource).path(namespace)
    try:
        return *await loader.api.try_create(path, obj, timeout=CREATE_TIMEOUT), None
    except ApiError as error:
        return {}, set(), error


async def try_apply(loader: Loader, made: Json) -> ApiError | None:
    """Write one of Kueue's objects as Helm would, and return the refusal. The lack of a permission rises."""
    path = Resource(made["apiVersion"], TABLES[made["kind"]].plural).path(name=made["metadata"]["name"])
    try:
        stored: Json = {"metadata": {}, "spec": {}} | (await loader.api.find(path, Json) or {})
        if stored["spec"].get("topologyName") and (taints := stored["spec"].get("nodeTaints")):
            # Helm keeps them where Kueue lets nothing change.
            made = made | {"spec": made["spec"] | {"nodeTaints": taints}}
        # Helm 4 gives way to whoever has changed a field since. Helm 3 and Argo CD overwrite it.
        writers = {(it.get("manager"), it["operation"]) for it in stored["metadata"].get("managedFields", ())}
        query = {"dryRun": "All", "fieldManager": "helm", "force": str(_HELM_4 not in writers).lower()}
        await loader.api.request("PATCH", path, made, query=query, content_type=APPLY_PATCH)
    except ApiError as error:
        if isinstance(error, DeniedError) or error.status in (0, 401, 429):
            raise
        return error
    return None
