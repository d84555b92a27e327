"""Nodes as each provider labels and taints them."""

GPU_TAINT = "nvidia.com/gpu=present:NoSchedule"


def build_nodes(name, labels=(), *, count=1, taints=(), cordoned=False, ready="True", offers=None):
    offers = {"nvidia.com/gpu": 8} if offers is None else offers
    resources = {"cpu": "95690m", "memory": "1000000000Ki", "pods": "110"}
    resources |= {resource: str(amount) for resource, amount in offers.items()}
    return [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": host, "labels": {"kubernetes.io/hostname": host, **dict(labels)}},
            "spec": {"unschedulable": cordoned, "taints": [build_taint(taint) for taint in taints]},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": ready}],
            },
        }
        for host in (f"{name}-{number}" for number in range(count))
    ]


def build_taint(text):
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


def gke(**labels):
    return {f"cloud.google.com/{key.replace('_', '-')}": value for key, value in labels.items()}


def instance(instance_type):
    return {"node.kubernetes.io/instance-type": instance_type}


def karpenter(name, memory, capacity):
    return {
        "karpenter.k8s.aws/instance-gpu-name": name,
        "karpenter.k8s.aws/instance-gpu-memory": memory,
        "karpenter.sh/capacity-type": capacity,
    }


def auto_mode(name, memory):
    return {
        "eks.amazonaws.com/compute-type": "auto",
        "eks.amazonaws.com/instance-gpu-name": name,
        "eks.amazonaws.com/instance-gpu-memory": memory,
        "karpenter.sh/nodepool": "gpu",
    }


CPU = build_nodes("cpu", count=2, offers={})
_H100 = gke(gke_accelerator="nvidia-h100-80gb", gce_topology_block="b1", gce_topology_subblock="s1")
_AKS_SPOT = "kubernetes.azure.com/scalesetpriority"
_AKS_POOL = "kubernetes.azure.com/agentpool"
_NEBIUS = {"nebius.com/gpu-name": "H200"} | {
    f"topology.nebius.com/{level}": "1" for level in ("gpu-cluster-id", "tier-1", "tier-2")
}
SECOND_RESERVATION = build_nodes("more", _H100 | gke(reservation_name="r2"), taints=[GPU_TAINT])

CLUSTERS = {
    "gke": [
        *CPU,
        *build_nodes("spot", _H100 | gke(gke_spot="true", gke_nodepool="spot"), taints=[GPU_TAINT]),
        *build_nodes("flex", _H100 | gke(gke_nodepool="flex"), taints=[GPU_TAINT]),
        *build_nodes(
            "own", _H100 | gke(reservation_name="r1", gke_nodepool="own"), count=2, taints=[GPU_TAINT]
        ),
    ],
    "eks": [
        *build_nodes("p4d", karpenter("a100", "40960", "on-demand"), offers={"nvidia.com/gpu": 8}),
        *build_nodes("p4de", karpenter("a100", "81920", "reserved"), count=2),
        *build_nodes("p4de-spot", karpenter("a100", "81920", "spot")),
        *build_nodes("g5", instance("g5.48xlarge"), offers={"nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 1}),
    ],
    "aks": [
        *build_nodes(
            "nd", instance("Standard_ND96isr_H100_v5") | {_AKS_POOL: "nd"}, taints=["sku=gpu:NoSchedule"]
        ),
        *build_nodes(
            "spot",
            instance("Standard_ND96isr_H100_v5") | {_AKS_POOL: "spot", _AKS_SPOT: "spot"},
            taints=["sku=gpu:NoSchedule", f"{_AKS_SPOT}=spot:NoSchedule"],
        ),
        *build_nodes(
            "nc", instance("Standard_NC96ads_A100_v4") | {"karpenter.azure.com/sku-gpu-name": "A100"}
        ),
    ],
    "auto mode": [
        *build_nodes("p5", auto_mode("h100", "81920") | {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}),
        *build_nodes("p4de", auto_mode("a100", "81920")),
    ],
    "nebius": [
        *build_nodes("own", _NEBIUS | {"nebius.com/node-group-id": "g1"}, count=2),
        *build_nodes("spot", _NEBIUS | {"nebius.com/node-group-id": "g2", "nebius.com/preemptible": "true"}),
    ],
    "fixed and autoscaling": [
        *build_nodes("own", {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}, count=2),
        *build_nodes("g6", karpenter("l4", "22888", "spot"), offers={"nvidia.com/gpu": 1}),
    ],
    "coreweave": [
        *build_nodes(
            "g",
            {"gpu.nvidia.com/class": "H100_NVLINK_80GB"}
            | {f"ib.coreweave.cloud/{level}": "1" for level in ("fabric", "superpod", "leafgroup")},
            count=2,
            offers={"nvidia.com/gpu": 8, "rdma/ib": 64, "example.com/fuse": 1},
        ),
    ],
    "nvidia": [
        *build_nodes("sxm", {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}),
        *build_nodes("pcie", {"nvidia.com/gpu.product": "NVIDIA-H100-PCIe"}, offers={"nvidia.com/gpu": 2}),
        *build_nodes("rtx", {"nvidia.com/gpu.product": "NVIDIA-RTX-A6000"}),
        *build_nodes(
            "mig",
            {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"},
            offers={"nvidia.com/gpu": 0, "nvidia.com/mig-1g.5gb": 7},
        ),
    ],
    "amd": build_nodes(
        "mi", {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, offers={"amd.com/gpu": 8}
    ),
    "tpu": [
        node
        for shape, count in (("2x2", 1), ("2x4", 2))
        for node in build_nodes(
            f"tpu-{shape}",
            gke(gke_tpu_accelerator="tpu-v5-lite-podslice", gke_tpu_topology=shape),
            count=count,
            taints=["google.com/tpu=present:NoSchedule"],
            offers={"google.com/tpu": 4},
        )
    ],
    "no accelerators": CPU,
    "no labels": build_nodes("bare"),
    "all cordoned": build_nodes("l4", gke(gke_accelerator="nvidia-l4"), cordoned=True),
    "odd labels": [
        node
        for number, value in enumerate(["on", "1e3", "null", "0x10", "cpu", "a.b", "a-b", "x" * 63, "x" * 62])
        for node in build_nodes(
            f"n{number}", {"nvidia.com/gpu.product": value}, taints=[f"y={value}:NoExecute"]
        )
    ],
}
