"""What Kubernetes itself adds to a pod, or holds it to, and the pods that it puts on every node."""

from msgspec import field

from kueue_usher.objects.meta import Model, Object
from kueue_usher.objects.pods import PodTemplate, Toleration
from kueue_usher.objects.quantity import Quantity


class DaemonSetSpec(Model, frozen=True):
    template: PodTemplate = field(default_factory=PodTemplate)


class DaemonSet(Object, frozen=True):
    spec: DaemonSetSpec = field(default_factory=DaemonSetSpec)


class ScopeRequirement(Model, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)


class ResourceQuota(Object, frozen=True):
    spec: ResourceQuotaSpec = field(default_factory=ResourceQuotaSpec)


class Limit(Model, frozen=True):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Model, frozen=True):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class Overhead(Model, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class Scheduling(Model, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: Scheduling = field(default_factory=Scheduling)
