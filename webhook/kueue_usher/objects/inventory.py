"""What decides whether admitted pods can be created and scheduled. We can do without any of it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from kueue_usher.objects.census import Census, reduce_node
from kueue_usher.objects.limits import (
    DaemonSet,
    LimitRange,
    LimitRangeSpec,
    ResourceQuota,
    ResourceQuotaSpec,
    RuntimeClass,
)
from kueue_usher.objects.meta import Meta, Object
from kueue_usher.objects.nodes import Node
from kueue_usher.objects.pods import PodSpec, sum_requests
from kueue_usher.objects.quantity import parse_quantity


class Stock(NamedTuple):
    """One kind of the inventory."""

    api_version: str
    plural: str
    model: type[Object]
    # Keeps what matters of an object, so that a change of its status is no change. None: nothing does.
    # It raises ValueError for a quantity that cannot be read, so that no review has to.
    reduce: Callable[[Any], Any]
    is_namespaced: bool = True


def _reduce_daemon_set(daemon_set: DaemonSet) -> PodSpec | None:
    if spec := daemon_set.spec.template.spec:
        sum_requests(spec)
    return None if daemon_set.metadata.deletion_timestamp else spec


def _reduce_quota(quota: ResourceQuota) -> ResourceQuotaSpec:
    _check_amounts([quota.spec.hard])
    return quota.spec


def _reduce_limit_range(limit_range: LimitRange) -> LimitRangeSpec:
    for each in limit_range.spec.limits:
        _check_amounts([each.min, each.max, each.default, each.default_request, each.max_limit_request_ratio])
    return limit_range.spec


def _reduce_runtime_class(runtime_class: RuntimeClass) -> RuntimeClass:
    _check_amounts([runtime_class.overhead.pod_fixed])
    return replace(runtime_class, metadata=Meta())


def _check_amounts(maps: Iterable[dict[str, Any]]) -> None:
    for amounts in maps:
        for amount in amounts.values():
            parse_quantity(amount)


STOCKS = {
    "Node": Stock("v1", "nodes", Node, reduce_node, is_namespaced=False),
    "DaemonSet": Stock("apps/v1", "daemonsets", DaemonSet, _reduce_daemon_set),
    "ResourceQuota": Stock("v1", "resourcequotas", ResourceQuota, _reduce_quota),
    "LimitRange": Stock("v1", "limitranges", LimitRange, _reduce_limit_range),
    "RuntimeClass": Stock(
        "node.k8s.io/v1", "runtimeclasses", RuntimeClass, _reduce_runtime_class, is_namespaced=False
    ),
}


class Inventory:
    def __init__(self) -> None:
        self.census = Census()
        self.known: set[str] = set()  # The kinds that were read. Of the others, absence proves nothing.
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
