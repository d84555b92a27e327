"""Which accelerators a node has, and what else clouds write on their nodes."""

import re
from typing import NamedTuple

from kueue_usher.api.nodes import Node
from kueue_usher.policy.accelerators import (
    A100_BY_MEMORY,
    ACCELERATOR_KEYS,
    GPU_MEMORY_KEYS,
    KARPENTER_KEYS,
    MIG_PREFIX,
    RESOURCES,
    find_models,
    is_accelerator,
    normalize,
)

INSTANCE_TYPE_KEY = "node.kubernetes.io/instance-type"
# By the start of the instance type. Most of Azure's sizes have the model in their name and need no entry.
MODEL_BY_INSTANCE_TYPE = {
    "g4dn.": "T4",
    "g5.": "A10G",
    "g6.": "L4",
    "g6e.": "L40S",
    "p4d.": "A100",
    "p4de.": "A100-80GB",
    "p5.": "H100",
    "p5e.": "H200",
    "p5en.": "H200",
    "p6-b200.": "B200",
    "standard_nd96asr_": "A100",
    "standard_nd96amsr_a100": "A100-80GB",
    "standard_nc24ads_a100": "A100-80GB",
    "standard_nc48ads_a100": "A100-80GB",
    "standard_nc96ads_a100": "A100-80GB",
}

# Nodes of one accelerator that differ in these cannot stand in for each other.
SHAPE_KEYS = ("cloud.google.com/gke-tpu-topology", "cloud.google.com/gke-gpu-partition-size")

# In the order in which Kueue should try them: what is already paid for, first.
TIERS = ("reserved", "on-demand", "spot")
# (label, its value or None for any) -> tier. The first that a node has decides.
TIER_BY_LABEL = {
    ("cloud.google.com/gke-spot", "true"): "spot",
    ("cloud.google.com/gke-preemptible", "true"): "spot",
    ("cloud.google.com/reservation-name", None): "reserved",
    ("cloud.google.com/gke-provisioning", "standard"): "on-demand",
    ("karpenter.sh/capacity-type", "spot"): "spot",
    ("karpenter.sh/capacity-type", "reserved"): "reserved",
    ("karpenter.sh/capacity-type", "on-demand"): "on-demand",
    ("eks.amazonaws.com/capacityType", "SPOT"): "spot",
    ("eks.amazonaws.com/capacityType", "CAPACITY_BLOCK"): "reserved",
    ("eks.amazonaws.com/capacityType", "ON_DEMAND"): "on-demand",
    ("kubernetes.azure.com/scalesetpriority", "spot"): "spot",
    ("kubernetes.azure.com/priority", "spot"): "spot",
    ("nebius.com/preemptible", "true"): "spot",
}
NODE_GROUP_KEYS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
    "compute.coreweave.com/node-pool",
    "nebius.com/node-group-id",
)

# A node with one of these labels was made by Karpenter, which also runs EKS Auto Mode.
KARPENTER_SIGNS = ("karpenter.sh/nodepool", "karpenter.sh/capacity-type", *KARPENTER_KEYS)
# Added once a node runs, so Karpenter makes no node for a pod that selects on them.
LATE_KEYS = ("nvidia.com/gpu.product", "amd.com/gpu.product-name")
# Labels and taints of other nodes that come and go. Most of Cluster Autoscaler's nodes have none.
AUTOSCALER_SIGNS = (
    "cloud.google.com/gke-flex-start",
    "cloud.google.com/gke-queued",
    "DeletionCandidateOfClusterAutoscaler",
    "ToBeDeletedByClusterAutoscaler",
)

# Taints that only keep other work away from accelerators and from spot nodes.
EXPECTED_TAINTS = {*RESOURCES, "sku", *(key for key, _ in TIER_BY_LABEL)}

ZONE_KEY = "topology.kubernetes.io/zone"
# Each network's levels, widest first.
NETWORKS = (
    tuple(f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)),
    tuple(f"backend.coreweave.cloud/{level}" for level in ("fabric", "superpod", "leafgroup")),
    tuple(f"ib.coreweave.cloud/{level}" for level in ("fabric", "superpod", "leafgroup")),
    tuple(f"topology.nebius.com/{level}" for level in ("gpu-cluster-id", "tier-2", "tier-1", "tier-0")),
    # Topograph's labels, and those of its earlier releases.
    tuple(f"fabric.topograph.run/tier-{tier}" for tier in (2, 1, 0)),
    tuple(
        f"network.topology.nvidia.com/{level}"
        for level in ("datacenter", "core", "spine", "block", "leaf", "accelerator")
    ),
    ("nvidia.com/gpu.clique",),
)

# Flyte selects on this label, which few clusters put on their nodes.
FLYTE_KEY = "k8s.amazonaws.com/accelerator"

_UNNAMED = {"google.com/tpu": "TPU", "amd.com/gpu": "AMD-GPU"}


class Device(NamedTuple):
    name: str
    labels: dict[str, str]  # They select the nodes that have it.
    spellings: tuple[str, ...] = ()  # What the node calls a model that is not a well-known one.


def identify(node: Node, resource: str) -> Device:
    """Say which accelerator stands behind a resource of the node."""
    device = _identify_card(node, _UNNAMED.get(resource, "GPU"))
    labels = device.labels | node.pick(*SHAPE_KEYS)
    if resource.startswith(MIG_PREFIX):
        return Device(f"{device.name}-{resource.removeprefix(MIG_PREFIX)}", labels)
    return device._replace(labels=labels)


def awaits_devices(node: Node) -> bool:
    """Whether it seems to have accelerators but offers none, as before its device plugin has started."""
    return not any(map(is_accelerator, node.resources)) and bool(
        node.pick(*ACCELERATOR_KEYS)
        or any(is_accelerator(taint.key) for taint in node.taints)
        or _find_instance_model(node.metadata.labels.get(INSTANCE_TYPE_KEY, ""))
    )


def find_autoscaler_sign(node: Node) -> str:
    """Return a label or taint which shows that an autoscaler manages the node, or nothing."""
    marks = {key for key, value in node.metadata.labels.items() if value != "false"}
    marks |= {taint.key for taint in node.spec.taints}
    return next((key for key in (*KARPENTER_SIGNS, *AUTOSCALER_SIGNS) if key in marks), "")


def _identify_card(node: Node, fallback: str) -> Device:
    named = node.pick(*KARPENTER_KEYS, *ACCELERATOR_KEYS)
    instance = node.pick(INSTANCE_TYPE_KEY)
    instance_type = instance.get(INSTANCE_TYPE_KEY, "")
    built_with = _find_instance_model(instance_type)
    if not named:
        return Device(built_with or instance_type or fallback, instance)
    key, value = next(iter(named.items()))
    models = find_models(value, key)
    comes_late = key in LATE_KEYS and node.pick(*KARPENTER_SIGNS)
    labels = instance if comes_late and instance else {key: value}
    if not models:
        name = normalize(value)
        return Device(name if name.startswith("tpu") else name.upper(), labels, tuple(named.values()))
    if len(models) > 1:
        memory = node.pick_first(*GPU_MEMORY_KEYS)
        if model := A100_BY_MEMORY.get(next(iter(memory.values()), "")):
            return Device(model, labels | memory)
        if built_with in models:
            return Device(built_with, labels | instance)
    return Device(models[0], labels)


def _find_instance_model(instance_type: str) -> str:
    text = instance_type.casefold()
    listed = [model for start, model in MODEL_BY_INSTANCE_TYPE.items() if text.startswith(start)]
    spelled = [model for word in re.split("[-_.]", text) for model in find_models(word)]
    return next(iter(listed + spelled), "")
