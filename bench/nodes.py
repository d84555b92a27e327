"""Nodes for the benchmark's pools, of a real node's size, and their kubelets' status updates."""

import itertools
from datetime import UTC, datetime

from tests.harness import inventory
from tests.harness.manifests import GKE, GPU
from tests.harness.waiting import repeating

POOLS = (
    {GKE: "nvidia-h100-80gb", "pool": "h100-reserved"},
    {GKE: "nvidia-h100-80gb", "pool": "h100-spot"},
    {GKE: "nvidia-tesla-a100", "pool": "a100"},
    {"pool": "cpu"},
)
FEW, FEW_SHAPES = 64, len(POOLS)
# A kubelet whose node does not change reports its status this often.
STATUS_SECONDS = 300
_IMAGES = [
    {"names": [f"registry.example.com/team/image-{i}@sha256:{i:064x}"], "sizeBytes": 10**9} for i in range(50)
]


def build_nodes(count=FEW, shapes=FEW_SHAPES):
    return [_build_node(number, number % shapes) for number in range(count)]


def report_status(cluster, nodes):
    """Update the nodes' status in turn, as their kubelets would."""
    turns = itertools.cycle(nodes)
    return repeating(
        lambda: cluster.set_status(next(turns), {"conditions": _list_conditions()}),
        STATUS_SECONDS / len(nodes),
    )


def _build_node(number, shape):
    pool = POOLS[shape % len(POOLS)]
    labels = {
        "node.kubernetes.io/instance-type": f"machine-{shape}",
        "topology.kubernetes.io/zone": f"zone-{shape % 3}",
        "example.com/block": f"block-{number // 512}",
        "example.com/rack": f"rack-{number // 64}",
    }
    taints = [{"key": GPU, "value": "present", "effect": "NoSchedule"}] if GKE in pool else []
    node = inventory.node(
        f"node-{number}", pool | labels, gpus=8 * (GKE in pool), cpu=96 + 4 * shape, taints=taints
    )
    node["status"] |= {"images": _IMAGES, "conditions": _list_conditions()}
    node["status"]["allocatable"]["ephemeral-storage"] = "1000Gi"
    return node


def _list_conditions():
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    kinds = ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    return [{"type": kind, "status": str(kind == "Ready"), "lastHeartbeatTime": now} for kind in kinds]
