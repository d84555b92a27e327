"""A release of the chart, and the objects of its own that tell whether it works."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import field

from kueue_usher import keys
from kueue_usher.api.meta import Condition, Json, Meta, Model, Object
from kueue_usher.api.webhooks import MutatingWebhook, MutatingWebhookConfiguration
from kueue_usher.chart.flavors import is_of_release

USUAL_NAMESPACE = "usher-system"
WEBHOOK_DOMAIN = keys.PREFIX.rstrip("/")  # The end of our entries' names.


class Release(NamedTuple):
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"release {self.name} in namespace {self.namespace}"

    @property
    def selector(self) -> str:
        return f"{keys.RELEASE_LABEL}={self.name}"

    def owns(self, meta: Meta) -> bool:
        """Helm goes by its annotations. Argo CD writes none, and then the chart's labels tell."""
        if name := meta.annotations.get(keys.HELM_RELEASE_ANNOTATION):
            return (name, meta.annotations.get("meta.helm.sh/release-namespace")) == self
        return is_of_release(meta, self.name)


def read_release(meta: Meta) -> Release:
    """Of one of its objects in its namespace."""
    return Release(meta.labels.get(keys.RELEASE_LABEL, ""), meta.namespace)


def list_releases(webhooks: Iterable[MutatingWebhookConfiguration]) -> dict[Release, MutatingWebhook]:
    """Return an entry of each release, in the order in which they are called."""
    return {
        Release(read_release(it.metadata).name, entry.client_config.service.namespace): entry
        for it in sorted(webhooks, key=lambda each: each.metadata.name)
        for entry in it.webhooks
        if entry.name == f"create.{WEBHOOK_DOMAIN}"
    }


class Service(Object, frozen=True, kw_only=True):
    spec: Json


class DeploymentStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    updated_replicas: int = 0


class Deployment(Object, frozen=True, kw_only=True):
    spec: Json
    status: DeploymentStatus = field(default_factory=DeploymentStatus)

    def read_flag(self, flag: str) -> str:
        containers = self.spec["template"]["spec"]["containers"]
        args = (arg.partition("=") for each in containers for arg in each.get("args", ()))
        return next((value for name, _, value in args if name == flag), "")


class PublicData(Model, frozen=True):
    certificate: bytes = field(default=b"", name="tls.crt")


class PublicSecret(Object, frozen=True):
    """A TLS Secret, whose keys are never decoded."""

    data: PublicData = field(default_factory=PublicData)


class ServingCertificate(NamedTuple):
    secret: str
    source: str  # As in `certificates.source`.
    pem: bytes
