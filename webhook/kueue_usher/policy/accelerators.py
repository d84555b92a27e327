"""How clouds and submitters spell accelerators, and which entry of the map a name or a node label means."""

import re
from collections.abc import Container, Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Requirement
from kueue_usher.api.pods import Toleration
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.policy.model import Accelerator, Policy, Pool
from kueue_usher.policy.settings import Level, build_layer

# The node labels whose value names an accelerator, the most specific first.
SKYPILOT_KEY = "skypilot.co/accelerator"
KARPENTER_KEYS = (
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",  # EKS Auto Mode.
    "karpenter.azure.com/sku-gpu-name",
)
ACCELERATOR_KEYS = (
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "gpu.nvidia.com/class",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    *KARPENTER_KEYS,
    "nebius.com/gpu-name",
    "k8s.amazonaws.com/accelerator",
    SKYPILOT_KEY,
)
# Karpenter has one name for both sizes of A100. On EKS these labels tell them apart.
GPU_MEMORY_KEY = "karpenter.k8s.aws/instance-gpu-memory"
GPU_MEMORY_KEYS = (GPU_MEMORY_KEY, "eks.amazonaws.com/instance-gpu-memory")
A100_BY_MEMORY = {"40960": "A100", "81920": "A100-80GB"}

# Labels that nodes of any kind share, so they say nothing of the accelerator.
PLATFORM_KEYS = ("kubernetes.io/os", "kubernetes.io/arch")
SHARED_KEYS = (
    *PLATFORM_KEYS,
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "cloud.google.com/gke-provisioning",
    "cloud.google.com/gke-spot",
    "eks.amazonaws.com/capacityType",
    "eks.amazonaws.com/compute-type",
    "karpenter.sh/capacity-type",
    "kubernetes.azure.com/priority",
    "kubernetes.azure.com/scalesetpriority",
    "nebius.com/preemptible",
)

RESOURCES = ("nvidia.com/gpu", "amd.com/gpu", "google.com/tpu")
MIG_PREFIX = "nvidia.com/mig-"

# Besides these, each model is known by its own name, with or without its vendor in front.
MODELS = {
    "K80": ("tesla-k80",),
    "M60": ("tesla-m60",),
    "P4": ("tesla-p4",),
    "P100": ("tesla-p100",),
    "V100": ("tesla-v100",),
    "T4": ("tesla-t4",),
    "L4": (),
    "A10": (),
    "A10G": (),
    "L40S": (),
    "A100": ("tesla-a100", "a100-40gb", "a100-sxm4-40gb", "a100-nvlink", "a100-pcie-40gb"),
    "A100-80GB": ("a100-sxm4-80gb", "a100-80gb-pcie", "a100-nvlink-80gb", "a100-pcie-80gb"),
    "H100": ("tesla-h100", "h100-80gb", "h100-mega-80gb", "h100-80gb-hbm3", "h100-nvlink-80gb", "h100-pcie"),
    "H200": ("h200-141gb",),
    "B200": (),
    "RTX-PRO-6000": ("rtx-pro-6000-blackwell-server-edition",),
    "MI300X": ("instinct-mi300x-oam",),
    "tpu-v5-lite-podslice": ("tpu-v5-lite-device", "tpu-v5e"),
}


def normalize(spelling: str) -> str:
    """Drop what never tells two accelerators apart: case, the kind of separator and the vendor."""
    return re.sub(r"^(nvidia|amd)-", "", re.sub(r"[\s_]+", "-", spelling.strip().casefold()))


MODEL_BY_SPELLING = {normalize(name): model for model, names in MODELS.items() for name in (model, *names)}


def find_models(spelling: str, key: str = "") -> tuple[str, ...]:
    """Return the well-known models that a spelling can mean, as the value of `key` if there is one."""
    name = normalize(spelling)
    if name == "a100" and key != SKYPILOT_KEY:
        return tuple(A100_BY_MEMORY.values())
    return (MODEL_BY_SPELLING[name],) if name in MODEL_BY_SPELLING else ()


def is_accelerator(resource: str) -> bool:
    return resource in RESOURCES or resource.startswith(MIG_PREFIX)


class NodePool(NamedTuple):
    """A pool with what it inherits. An accelerator with no pools is one pool with no name."""

    accelerator: str
    name: str
    labels: dict[str, str]
    node: dict[str, int]  # What its largest node is declared to have, in thousandths.

    @property
    def key(self) -> str:
        """As in a queue's `quota`."""
        return f"{self.accelerator}/{self.name}".rstrip("/")

    @property
    def marker(self) -> Toleration:
        """Has its name and a digest of its labels, since a later change of values may alter either."""
        digest = sha256(msgspec.json.encode(self.labels, order="sorted")).hexdigest()[:6]
        name = (self.name or self.accelerator)[:56]
        return Toleration(keys.POOL_TAINT, "Equal", f"{name}.{digest}", "NoSchedule")

    def answers_to(self, marker: Toleration) -> bool:
        own, given = self.marker.value.rpartition("."), marker.value.rpartition(".")
        return own[0] == given[0] or own[2] == given[2]


class Entry:
    def __init__(self, name: str, accelerator: Accelerator) -> None:
        self.name = name
        self.resource = accelerator.resource
        self.device_class = accelerator.device_class or ""
        self.autoscales = accelerator.autoscales
        self.node_labels = accelerator.node_labels
        self.layer = build_layer(accelerator, f"accelerator {name}", Level.ACCELERATOR)
        self.layer.pop("accelerator", None)
        self.tolerations = tuple(each.read() for each in accelerator.tolerations)
        self.marker = Toleration(keys.ACCELERATOR_TAINT, "Equal", name, "NoSchedule")
        self.whole = self._describe(accelerator, Pool(name=""))
        self.node_pools = [self._describe(accelerator, each) for each in accelerator.pools] or [self.whole]
        self.pools = [pool.labels for pool in self.node_pools]
        self.names = {normalize(each) for each in (name, *accelerator.aliases)}
        labels = [(key, pool[key]) for pool in self.pools for key in ACCELERATOR_KEYS if key in pool]
        self.label_values = {normalize(value) for _, value in labels}
        # An entry that is called A100 is the 40 GB one, as in SkyPilot.
        meanings = [find_models(each, SKYPILOT_KEY) for each in self.names]
        meanings += [find_models(value, key) for key, value in labels]
        self.models = {models[0] for models in meanings if len(models) == 1}

    def _describe(self, accelerator: Accelerator, pool: Pool) -> NodePool:
        node = {key: parse_quantity(amount) for key, amount in (accelerator.node | pool.node).items()}
        return NodePool(self.name, pool.name, self.node_labels | pool.node_labels, node)

    def answers_to(self, spelling: str, key: str = "") -> bool:
        name = normalize(spelling)
        return (
            name in self.names
            or name in self.label_values
            or not self.models.isdisjoint(find_models(name, key))
        )

    def could_meet(self, requirements: Iterable[Requirement]) -> bool:
        """Whether some pool's labels contradict none of the requirements."""
        wanted = list(requirements)
        return any(all(each.matches(pool) for each in wanted if each.key in pool) for pool in self.pools)


class Catalog:
    def __init__(self, policy: Policy) -> None:
        self.entries = {name: Entry(name, each) for name, each in policy.accelerators.items()}
        self.digest = hash(msgspec.json.encode(policy.accelerators))  # For keys of caches that outlive it.
        self.replaced_keys = frozenset(policy.replace_labels)
        self.type_keys = self.replaced_keys | frozenset(ACCELERATOR_KEYS)
        # The resource that Kueue is meant to count each DeviceClass as.
        self.device_classes = {
            it.device_class: it.resource for it in self.entries.values() if it.device_class
        }
        self._resources = {entry.resource for entry in self.entries.values()}

    def is_accelerator(self, resource: str) -> bool:
        return resource in self._resources or is_accelerator(resource)

    def find_pool(self, labels: Mapping[str, str], resources: Container[str]) -> NodePool | None:
        """Return the narrowest pool that has every node with these labels, for one of these resources."""
        around = [pool for pool in self._list_pools(resources) if pool.labels.items() <= labels.items()]
        return max(around, key=lambda pool: len(pool.labels), default=None)

    def find_node(self, labels: Mapping[str, str], resources: Container[str]) -> dict[str, int]:
        """Return the most that a node with these labels is declared to have. The rest is not known."""
        # A flavor may span all an accelerator's pools.
        wholes = [each.whole for each in self.entries.values() if each.resource in resources]
        spanned = (each for each in wholes if each.labels and each.labels.items() <= labels.items())
        if not (pool := self.find_pool(labels, resources) or next(spanned, None)):
            return {}
        # The labels also select any pool that only adds to them.
        within = [each.node for each in self._list_pools(resources) if labels.items() <= each.labels.items()]
        nodes = [pool.node, *within]
        return {name: max(it[name] for it in nodes) for name in pool.node if all(name in it for it in nodes)}

    def _list_pools(self, resources: Container[str]) -> list[NodePool]:
        entries = self.entries.values()
        return [pool for entry in entries if entry.resource in resources for pool in entry.node_pools]

    def find(self, spelling: str) -> list[Entry]:
        """Return the entries that a setting's value can mean. An entry's own name or alias means only it."""
        name, entries = normalize(spelling), self.entries.values()
        named = [each for each in entries if name in each.names]
        return named or [each for each in entries if each.answers_to(name)]
