"""The parts of Kubernetes' objects that only `doctor` reads."""

from msgspec import field

from kueue_usher.certs.secret import TLS_CERT
from kueue_usher.objects.meta import LabelSelector, Model, Object
from kueue_usher.objects.quantity import Quantity


class ServiceRef(Model, frozen=True):
    namespace: str = ""
    name: str = ""


class ClientConfig(Model, frozen=True):
    service: ServiceRef = field(default_factory=ServiceRef)
    ca_bundle: bytes = b""


class Webhook(Model, frozen=True):
    name: str
    client_config: ClientConfig = field(default_factory=ClientConfig)
    failure_policy: str = "Fail"
    namespace_selector: LabelSelector = field(default_factory=LabelSelector)


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Webhook, ...] = ()

    @property
    def is_kueue(self) -> bool:
        # Helm puts a release's name in front, and JobSet and LWS use some of the same entry names.
        return self.metadata.name.endswith("kueue-mutating-webhook-configuration") or any(
            each.name == "mworkload.kb.io" for each in self.webhooks
        )


class Container(Model, frozen=True):
    args: tuple[str, ...] = ()


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    scheduling_gates: tuple[dict[str, str], ...] = ()


class PodStatus(Model, frozen=True):
    phase: str = ""


class Pod(Object, frozen=True):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class DeploymentSpec(Model, frozen=True):
    template: Pod


class Deployment(Object, frozen=True, kw_only=True):
    spec: DeploymentSpec

    def read_flag(self, flag: str) -> str:
        args = (arg.partition("=") for each in self.spec.template.spec.containers for arg in each.args)
        return next((value for name, _, value in args if name == flag), "")


class PublicData(Model, frozen=True):
    """The Secret's keys are never decoded."""

    certificate: bytes = field(default=b"", name=TLS_CERT)


class Secret(Object, frozen=True):
    data: PublicData = field(default_factory=PublicData)


class NodeStatus(Model, frozen=True):
    allocatable: dict[str, Quantity] = {}


class Node(Object, frozen=True):
    status: NodeStatus = field(default_factory=NodeStatus)


class ApiResource(Model, frozen=True):
    kind: str


class ApiResources(Model, frozen=True):
    resources: tuple[ApiResource, ...] = ()
