"""What decides whether admitted pods can be created and scheduled. We can do without any of it."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from kueue_usher.api.meta import Meta, Model, Object
from kueue_usher.api.nodes import Census, Node, reduce_node
from kueue_usher.api.pods import PodSpec, PodTemplate, Toleration, sum_requests
from kueue_usher.api.quantity import Counted, Quantity

RESOURCE_GROUP = "resource.k8s.io"
CLAIM_TEMPLATE = "ResourceClaimTemplate"
KUEUE_READS = f"{RESOURCE_GROUP}/v1"


class ExactRequest(Model, frozen=True):
    device_class_name: str = ""
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    selectors: tuple[Model, ...] = ()


class DeviceRequest(ExactRequest, frozen=True):
    """Up to v1beta1, the fields of `exactly` are the request's own."""

    exactly: ExactRequest | None = None
    first_available: tuple[Model, ...] = ()


class DeviceClaim(Model, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()


class ClaimSpec(Model, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class ClaimTemplateSpec(Model, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: ClaimTemplateSpec = ClaimTemplateSpec()


class DeviceFacts(NamedTuple):
    """Nothing here is watched. It is read for the one review whose workload has claims."""

    # By `Object.key`. None: it does not exist. One that is left out has not been read, or could not be.
    templates: Mapping[str, ResourceClaimTemplate | None] = {}
    api_version: str = KUEUE_READS  # The latest that the cluster serves. Empty: it serves none.
    is_kueue_recent: bool | None = None  # Whether it is 0.18 or later. None: that is not known.
    is_config_assumed: bool = False  # Offline, without Kueue's ConfigMap.


class DaemonSetSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()

    def __post_init__(self) -> None:
        sum_requests(self.template.spec or PodSpec())


class DaemonSet(Object, frozen=True):
    spec: DaemonSetSpec = DaemonSetSpec()


class ScopeRequirement(Model, frozen=True):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Counted, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuota(Object, frozen=True):
    spec: ResourceQuotaSpec = ResourceQuotaSpec()


class Limit(Counted, frozen=True):
    type: str = ""
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Model, frozen=True):
    limits: tuple[Limit, ...] = ()


class LimitRange(Object, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class Overhead(Counted, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class Scheduling(Model, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class Stock(NamedTuple):
    """One kind of the inventory."""

    api_version: str
    plural: str
    model: type[Object]
    # Keeps what matters of an object, so that a change of its status is no change. None: nothing does.
    reduce: Callable[[Any], Any]


def _reduce_daemon_set(daemon_set: DaemonSet) -> PodSpec | None:
    return None if daemon_set.metadata.deletion_timestamp else daemon_set.spec.template.spec


_drop_meta = partial(replace, metadata=Meta())

STOCKS = {
    "Node": Stock("v1", "nodes", Node, reduce_node),
    "DaemonSet": Stock("apps/v1", "daemonsets", DaemonSet, _reduce_daemon_set),
    "ResourceQuota": Stock("v1", "resourcequotas", ResourceQuota, attrgetter("spec")),
    "LimitRange": Stock("v1", "limitranges", LimitRange, attrgetter("spec")),
    "RuntimeClass": Stock("node.k8s.io/v1", "runtimeclasses", RuntimeClass, _drop_meta),
}


class Inventory:
    def __init__(self) -> None:
        self.census = Census()
        # By kind, namespace and name.
        self._objects: dict[str, dict[str, dict[str, Any]]] = {kind: {} for kind in STOCKS}

    def put(self, kind: str, key: str, reduced: Any) -> bool:
        """Keep an object, or with None drop it. Return whether the nodes' shapes have changed."""
        namespace, _, name = key.rpartition("/")
        named = self._objects[kind].setdefault(namespace, {})
        old = named.pop(name, None)
        if reduced is not None:
            named[name] = reduced
        elif not named:
            del self._objects[kind][namespace]
        if old == reduced:
            return False
        return self.census.replace(old, reduced) if kind == "Node" else kind == "DaemonSet"

    def find(self, kind: str, namespace: str = "") -> dict[str, Any]:
        """Return the reduced objects of one namespace, by name."""
        return self._objects[kind].get(namespace) or {}

    def list_all(self, kind: str) -> list[tuple[str, Any]]:
        """Return each reduced object with its key, in the order of the keys."""
        spaces = self._objects[kind].items()
        return sorted(
            (f"{space}/{name}".lstrip("/"), each) for space, named in spaces for name, each in named.items()
        )
