"""The ResourceFlavors that the chart makes of its values. Names lack the chart's content hashes."""

import re
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.documents import FieldPath
from kueue_usher.objects.meta import Json
from kueue_usher.objects.quantity import Quantity
from kueue_usher.policy.model import Pool
from kueue_usher.policy.spellings import RESOURCES
from kueue_usher.policy.values import Tas, Values

NAME = "usher"
COVERED = (
    *("cpu", "memory", "ephemeral-storage", "hugepages-1Gi", "hugepages-2Mi"),
    *("rdma/ib", "rdma/hca_shared_devices_a", "rdma/rdma_shared_device_a", "vpc.amazonaws.com/efa"),
)


class ChartFlavor(NamedTuple):
    name: str
    spec: Json
    resource: str = ""  # The accelerator resource that it alone gives.
    key: str = ""  # Its name in a queue's `quota`.
    total: Quantity | None = None
    path: FieldPath = ()  # Where the values describe it.


def list_covered(values: Values) -> list[str]:
    own = [entry.resource for entry in values.policy.accelerators.values()]
    return list(dict.fromkeys([*COVERED, *own, *values.kueue.extra_resources]))


def list_local_flavors(values: Values) -> list[ChartFlavor]:
    """The plain flavor comes first."""
    flavors = [ChartFlavor(f"{NAME}-cpu", {})]
    for name, entry in sorted(values.policy.accelerators.items()):
        is_placeable = not (entry.autoscales or entry.device_class)
        for index, pool in enumerate(entry.pools or [Pool(name="", quota=entry.quota)]):
            key = f"{name}/{pool.name}" if pool.name else name
            path = ("policy", "accelerators", name, *(("pools", index) if pool.name else ()))
            spec = {
                "nodeLabels": entry.node_labels | pool.node_labels,
                "tolerations": msgspec.to_builtins(entry.tolerations),
                "topologyName": NAME if values.kueue.topology_levels and is_placeable else "",
            }
            flavors.append(ChartFlavor(name_flavor(key), spec, entry.resource, key, pool.quota, path))
    return flavors


def list_remote_flavors(values: Values) -> list[ChartFlavor]:
    """One is enough unless the quota is by accelerator."""
    entries = values.policy.accelerators
    flavors = [ChartFlavor(f"{NAME}-remote", {})]
    if not entries.keys().isdisjoint(values.kueue.remote.quota):
        for name, entry in sorted(entries.items()):
            spec = {"nodeLabels": entry.node_labels or {keys.ACCELERATOR_LABEL: name}}
            flavor = ChartFlavor(name_flavor(f"remote/{name}"), spec, entry.resource, name)
            flavors.append(flavor._replace(path=("policy", "accelerators", name)))
    return flavors


def build_tas_flavor(tas: Tas) -> ChartFlavor:
    key, _, value = tas.accelerator.partition("=")
    tolerations = [
        *({"key": resource, "operator": "Exists"} for resource in RESOURCES),
        {"key": "sku", "operator": "Equal", "value": "gpu"},
        *msgspec.to_builtins(tas.tolerations),
    ]
    spec = {"nodeLabels": {key: value}, "tolerations": tolerations, "topologyName": NAME}
    return ChartFlavor(f"{NAME}-tas", spec, path=("tas",))


def name_flavor(key: str) -> str:
    return f"{NAME}-{re.sub('[^a-z0-9]+', '-', key.lower())}"
