"""How clouds and submitters spell accelerators."""

import re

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
