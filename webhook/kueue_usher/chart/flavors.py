"""The ResourceFlavors that the chart makes, and which accelerator and pool any flavor stands for."""

import json
import re
from collections.abc import Container, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Json, Meta
from kueue_usher.api.quantity import Quantity
from kueue_usher.documents import FieldPath
from kueue_usher.policy.accelerators import ACCELERATOR_KEYS, RESOURCES, Catalog, Entry, find_models
from kueue_usher.policy.model import Pool, Values

NAME = "usher"
TAS_KEY = "tas"  # Stands for the one flavor of `tas` in `kueue.flavorNames`.
COVERED = (
    *("cpu", "memory", "ephemeral-storage", "hugepages-1Gi", "hugepages-2Mi"),
    *("rdma/ib", "rdma/hca_shared_devices_a", "rdma/rdma_shared_device_a", "vpc.amazonaws.com/efa"),
)


class ChartFlavor(NamedTuple):
    name: str
    spec: Json
    resource: str = ""  # The accelerator resource that it alone gives.
    key: str = ""  # Its name in a queue's `quota`, and in `kueue.flavorNames`.
    total: Quantity | None = None
    path: FieldPath = ()  # Where the values describe it.
    autoscales: bool = False


def list_covered(values: Values) -> list[str]:
    own = [entry.resource for _, entry in sorted(values.policy.accelerators.items())]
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
                "nodeTaints": _list_taints(name) if values.kueue.flavor_taints else [],
            }
            called = values.kueue.flavor_names.get(key) or name_flavor(key)
            flavors.append(ChartFlavor(called, spec, entry.resource, key, pool.quota, path, entry.autoscales))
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


def build_tas_flavor(values: Values) -> ChartFlavor:
    tas = values.tas
    key, _, value = tas.accelerator.partition("=")
    tolerations = [
        *({"key": resource, "operator": "Exists"} for resource in RESOURCES),
        {"key": "sku", "operator": "Equal", "value": "gpu"},
        *msgspec.to_builtins(tas.tolerations),
    ]
    spec = {"nodeLabels": {key: value}, "tolerations": tolerations, "topologyName": NAME}
    name = values.kueue.flavor_names.get(TAS_KEY, f"{NAME}-tas")
    return ChartFlavor(name, spec, key=TAS_KEY, path=("tas",))


def list_node_flavors(values: Values) -> list[ChartFlavor]:
    """Return those that the chart makes for this cluster's own nodes."""
    if values.tas.levels:
        return [build_tas_flavor(values)]
    return list_local_flavors(values) if values.kueue.cluster_queues else []


def name_flavor(key: str) -> str:
    return f"{NAME}-{re.sub('[^a-z0-9]+', '-', key.lower())}"


def spell_fullname(values: Values, release: str) -> str:
    """As the chart's `usher.fullname`, which names its cohort."""
    stem = release if "kueue-usher" in release else f"{release}-kueue-usher"
    return (values.fullname_override or stem).replace(".", "-")[:50].removesuffix("-")


def spell_labels(release: str) -> dict[str, str]:
    """As the chart's `usher.selectorLabels`, which all its objects have."""
    return {keys.APP_NAME_LABEL: "kueue-usher", keys.RELEASE_LABEL: release}


def is_of_release(meta: Meta, release: str) -> bool:
    return spell_labels(release).items() <= meta.labels.items()


def spell_topology_name(values: Values) -> str:
    levels = values.tas.levels or values.kueue.topology_levels
    return _add_hash(NAME, levels) if levels else ""


def spell_flavor_name(values: Values, flavor: ChartFlavor) -> str:
    """Return the name that it has in the cluster."""
    if not flavor.spec.get("topologyName") or flavor.key in values.kueue.flavor_names:
        return flavor.name
    spec = {field: each for field, each in flavor.spec.items() if each}
    spec["topologyName"] = spell_topology_name(values)
    if flavor.resource:  # The first release's taint is still hashed, so that the name stays.
        spec["nodeTaints"] = _list_taints(flavor.key.partition("/")[0])
    return _add_hash(flavor.name, spec)


def _list_taints(accelerator: str) -> list[Json]:
    return [{"key": keys.ACCELERATOR_TAINT, "value": accelerator, "effect": "NoSchedule"}]


def _add_hash(name: str, content: object) -> str:
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return f"{name}-{sha256(text.encode()).hexdigest()[:8]}"


class FlavorIdentity(NamedTuple):
    accelerators: tuple[str, ...] = ()  # Entries, or else a type that the policy lacks. None: not known.
    pool: str = ""
    is_stated: bool = False  # Whether the flavor says so itself, rather than the nodes that it has today.


def identify_flavor(
    catalog: Catalog,
    name: str,
    labels: Mapping[str, str],
    resources: Container[str],
    nodes: Sequence[Mapping[str, str]],
) -> FlavorIdentity:
    entries = [each for each in catalog.entries.values() if each.resource in resources]
    for entry in entries:
        for pool in entry.node_pools:
            # Its name is all that tells the chart's flavor for a pool with no labels.
            if not labels and name == name_flavor(pool.key):
                return FlavorIdentity((entry.name,), pool.name, is_stated=True)
    if (stated := _read_labels(entries, labels)).accelerators:
        return stated
    return FlavorIdentity(
        tuple(sorted({it for each in nodes for it in _read_labels(entries, each).accelerators}))
    )


def _read_labels(entries: Sequence[Entry], labels: Mapping[str, str]) -> FlavorIdentity:
    places = [(entry.name, pool.name, pool.labels) for entry in entries for pool in entry.node_pools]
    places += [(entry.name, "", entry.node_labels) for entry in entries]
    places += [(entry.name, "", {keys.ACCELERATOR_LABEL: entry.name}) for entry in entries]
    if around := [each for each in places if each[2] and each[2].items() <= labels.items()]:
        most = max(len(each[2]) for each in around)
        narrowest = [each for each in around if len(each[2]) == most]
        pools = {pool for _, pool, _ in narrowest if pool}
        names = tuple(dict.fromkeys(name for name, _, _ in narrowest))
        return FlavorIdentity(names, pools.pop() if len(pools) == 1 else "", is_stated=True)
    for key in ACCELERATOR_KEYS:
        if value := labels.get(key):
            names = tuple(entry.name for entry in entries if entry.answers_to(value, key))
            return FlavorIdentity(names or (value,), is_stated=bool(names or find_models(value, key)))
    return FlavorIdentity()
