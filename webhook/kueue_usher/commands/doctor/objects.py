"""The parts of Kubernetes' objects that only `doctor` reads."""

from msgspec import field

from kueue_usher.api.meta import Condition, Json, Model, Object
from kueue_usher.api.pods import PodSpec
from kueue_usher_certs.secret import TLS_CERT


class PodStatus(Model, frozen=True):
    phase: str = ""


class Pod(Object, frozen=True):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class ObjectReference(Model, frozen=True):
    kind: str = ""
    name: str = ""


class Event(Object, frozen=True):
    involved_object: ObjectReference = field(default_factory=ObjectReference)
    reason: str = ""
    message: str = ""


class Service(Object, frozen=True, kw_only=True):
    spec: Json


class DeploymentStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Deployment(Object, frozen=True, kw_only=True):
    spec: Json
    status: DeploymentStatus = field(default_factory=DeploymentStatus)

    def read_flag(self, flag: str) -> str:
        containers = self.spec["template"]["spec"]["containers"]
        args = (arg.partition("=") for each in containers for arg in each.get("args", ()))
        return next((value for name, _, value in args if name == flag), "")


class PublicData(Model, frozen=True):
    certificate: bytes = field(default=b"", name=TLS_CERT)


class PublicSecret(Object, frozen=True):
    """A TLS Secret, whose keys are never decoded."""

    data: PublicData = field(default_factory=PublicData)
