"""The two objects in the cluster: the Secret and the webhook configuration, watched and written."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import msgspec

from kueue_usher_certs.paths import SignedPath
from kueue_usher_certs.secret import CertificateSettings, Data

T_co = TypeVar("T_co", covariant=True)

PATH_KEY_ANNOTATION = "kueue-usher.io/path-key"

_CONFIGURATIONS_PATH = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
# What Helm knows its objects by. A label that changes with the version would make an upgrade conflict.
_RELEASE_LABELS = ("app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/managed-by")
_RELEASE_ANNOTATIONS = ("meta.helm.sh/release-name", "meta.helm.sh/release-namespace")


@runtime_checkable
class Refusal(Protocol):
    """The exception of a request that failed."""

    status: int


class Cache(Protocol[T_co]):
    """Follows one object while `run` runs. `error` is set for as long as that fails."""

    synced: asyncio.Event
    error: Any

    @property
    def item(self) -> T_co | None: ...

    async def run(self) -> None: ...


class Client(NamedTuple):
    """What this library needs of Kubernetes."""

    watch: Callable[..., Cache[Any]]  # (path of a collection, model, *, name, on_change)
    request: Callable[..., Awaitable[object]]  # (method, path, body, *, query, content_type), or a `Refusal`.


class ObjectMeta(msgspec.Struct, rename="camel", frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Named(msgspec.Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()

    @property
    def key(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}".removeprefix("/")


class Secret(_Named, frozen=True):
    data: dict[str, bytes] = {}


class ServiceReference(msgspec.Struct, frozen=True):
    path: str = ""


class ClientConfig(msgspec.Struct, rename="camel", frozen=True):
    ca_bundle: bytes = b""
    service: ServiceReference = ServiceReference()


class Webhook(msgspec.Struct, rename="camel", frozen=True):
    client_config: ClientConfig = ClientConfig()


class WebhookConfiguration(_Named, frozen=True):
    webhooks: tuple[Webhook, ...] = ()


class Store:
    """Each write names the version that it was planned from, so the loser of a race gets a 409."""

    def __init__(self, api: Client, settings: CertificateSettings, on_change: Callable[..., None]) -> None:
        secrets_path = f"/api/v1/namespaces/{settings.namespace}/secrets"
        self._api, self._settings = api, settings
        self._secret_path = f"{secrets_path}/{settings.secret}"
        watch = partial(api.watch, on_change=on_change)
        self.caches: tuple[Cache[Secret], Cache[WebhookConfiguration]] = (
            watch(secrets_path, Secret, name=settings.secret),
            watch(_CONFIGURATIONS_PATH, WebhookConfiguration, name=settings.webhook_configuration),
        )

    @property
    def secret(self) -> Secret | None:
        return self.caches[0].item

    @property
    def configuration(self) -> WebhookConfiguration | None:
        return self.caches[1].item

    @property
    def is_current(self) -> bool:
        """False while a watch is failing, when what it last saw may be long out of date."""
        return not any(each.error for each in self.caches)

    async def recreate_secret(self, sibling: _Named) -> None:
        """Make the Secret again, in the Helm release of `sibling`.

        RBAC cannot limit a POST to a name, but it can limit an apply. An apply has no "only if absent",
        so it carries no data: every replica may send it, and they then race to fill it as usual.
        """
        labels, annotations = sibling.metadata.labels, sibling.metadata.annotations
        metadata = {
            "name": self._settings.secret,
            "labels": {key: labels[key] for key in _RELEASE_LABELS if key in labels},
            "annotations": {key: annotations[key] for key in _RELEASE_ANNOTATIONS if key in annotations},
        }
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        await self._patch(self._secret_path, "apply-patch+yaml", body)

    async def write_secret(self, secret: Secret, data: Data) -> None:
        patch = {"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data}
        await self._patch(self._secret_path, "merge-patch+json", patch)

    async def publish(
        self, configuration: WebhookConfiguration, bundle: bytes, signed: SignedPath | None
    ) -> None:
        """Write whichever is given. Never an apply: owning part of an entry would stop Helm removing it."""
        meta = configuration.metadata
        fields: dict[str, object] = {"/metadata/resourceVersion": meta.resource_version}
        if signed:
            fields["/metadata/annotations"] = meta.annotations | {PATH_KEY_ANNOTATION: signed.key}
        for index in range(len(configuration.webhooks)):
            if bundle:
                fields[f"/webhooks/{index}/clientConfig/caBundle"] = bundle
            if signed:
                fields[f"/webhooks/{index}/clientConfig/service/path"] = signed.path
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        await self._patch(f"{_CONFIGURATIONS_PATH}/{configuration.metadata.name}", "json-patch+json", patch)

    async def _patch(self, path: str, style: str, body: object) -> None:
        body = msgspec.to_builtins(body)  # Bytes become base64.
        query = {"fieldManager": "kueue-usher"}
        await self._api.request("PATCH", path, body, query=query, content_type=f"application/{style}")
