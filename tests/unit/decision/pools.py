"""A cluster whose pools differ by unrelated label keys, and what Kueue could make of an object there."""

import json

from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import KINDS
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_flavors
from tests.harness import inventory
from tests.harness.manifests import GKE, GPU
from tests.harness.offline import Offline

H100, A100 = {GKE: "nvidia-h100-80gb"}, {GKE: "nvidia-tesla-a100"}
RESERVED, SPOT = {"cloud.google.com/reservation-name": "r1"}, {"cloud.google.com/gke-spot": "true"}
TYPE = "node.kubernetes.io/instance-type"
TAINT = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
POLICY = {
    "defaults": {"queue": "main"},
    "accelerators": {
        "A100": {"nodeLabels": A100, "tolerations": [TAINT], "quota": 8},
        "H100": {
            "nodeLabels": H100,
            "tolerations": [TAINT],
            "pools": [
                {"name": "reserved", "nodeLabels": RESERVED, "quota": 16},
                {"name": "spot", "nodeLabels": SPOT, "quota": 16},
            ],
        },
    },
    "localQueues": [{"name": "main", "clusterQueue": "shared"}],
}
KUEUE = {"clusterQueues": {"shared": {}}}
POOLS = {
    "reserved": (H100 | RESERVED | {TYPE: "a3-highgpu-8g"}, 8),
    "spot": (H100 | SPOT | {TYPE: "a3-highgpu-8g"}, 8),
    "a100": (A100 | {TYPE: "a2-highgpu-4g"}, 4),
}


def node(name, labels, gpus=0, cpu=96, tainted=True):
    taints = [{"key": GPU, "effect": "NoSchedule"}] if gpus and tainted else []
    return inventory.node(name, labels, gpus=gpus, cpu=cpu, taints=taints)


def list_nodes(*pools, **more):
    return [node(f"{name}-{i}", *POOLS[name], **more) for name in pools or POOLS for i in range(2)]


CPU_NODE = node("cpu-0", {TYPE: "n2-standard-8"}, cpu=8)
NODES = [*list_nodes(), CPU_NODE]


def make_usher(objects=NODES, kueue=KUEUE, **policy):
    return Offline(POLICY | policy, objects, kueue=kueue)


def list_open(usher, manifest, queue="shared"):
    """Return, for each pod set, the flavors that pass Kueue's test of it."""
    view = usher.source.view
    kind = KINDS[manifest["apiVersion"].rpartition("/")[0], manifest["kind"]]
    demands = [
        Demand(
            1, (*it.requests.items(),), (*it.spec.node_selector.items(),), it.spec.terms, it.spec.tolerations
        )
        for it in read_workload(kind, json.dumps(manifest).encode()).pod_sets
    ]
    flavors = [list_flavors(view, view.cluster_queues[queue], each) for each in demands]
    return [" ".join(it.metadata.name.removeprefix("usher-") for it in each) for each in flavors]
