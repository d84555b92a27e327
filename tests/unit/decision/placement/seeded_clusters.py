"""Seeded random clusters: nodes, DaemonSets, flavors, and the chart's values that describe them."""

from typing import NamedTuple

from tests.harness import queues
from tests.harness.manifests import GKE, GPU, require, template

HOST, RACK, ZONE = "kubernetes.io/hostname", "example.com/rack", "topology.kubernetes.io/zone"
INSTANCE, NODE_POOL = "node.kubernetes.io/instance-type", "cloud.google.com/gke-nodepool"
SPOT, RESERVATION = "cloud.google.com/gke-spot", "cloud.google.com/reservation-name"
ZONES = ("a", "b", "c")
TYPES = {
    "A100": {GKE: "nvidia-tesla-a100", "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-40GB"},
    "H100": {GKE: "nvidia-h100-80gb", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"},
    "L4": {GKE: "nvidia-l4", "nvidia.com/gpu.product": "NVIDIA-L4"},
}
GPU_TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}
SPOT_TAINT = {"key": SPOT, "value": "true", "effect": "NoSchedule"}
TEAM_TAINT = {"key": "example.com/team", "value": "vision", "effect": "NoSchedule"}


class Node(NamedTuple):
    labels: dict
    taints: list
    gpus: int
    cpus: int  # As sold. A little less is allocatable, and so it is with memory.
    gibibytes: int

    def count_allocatable(self):
        return {"cpu": self.cpus * 1000 - 100, "memory": self.gibibytes * 960, GPU: self.gpus}


class Pool(NamedTuple):
    type: str
    name: str
    labels: dict  # What tells it from the other pools of its type.
    nodes: list


class Flavor(NamedTuple):
    name: str
    spec: dict
    pool: Pool | None = None
    quota: int | None = None


def write_amounts(amounts):
    units = {"cpu": "m", "memory": "Mi", GPU: ""}
    return {name: f"{amount}{units[name]}" for name, amount in amounts.items() if amount}


def tolerate(taint):
    return {"key": taint["key"], "operator": "Exists", "effect": "NoSchedule"}


class Draws:
    def __init__(self, random):
        self.choice, self.sample, self.randint = random.choice, random.sample, random.randint
        self.chance = lambda share: random.random() < share


class SeededCluster(Draws):
    def __init__(self, random):
        super().__init__(random)
        self.is_charted = self.chance(0.5)
        self.has_map = self.is_charted or self.chance(0.7)
        self.levels = self.choice([[]] * 5 + [[HOST], [RACK, HOST], [RACK, HOST], [RACK, HOST]])
        self.is_fixed = self.chance(0.5)
        self.declares_nodes = self.chance(0.5)
        self.gpu_taints = [GPU_TAINT] * self.chance(0.75)
        self.tolerations = [tolerate(taint) for taint in self.gpu_taints if self.chance(0.9)]
        self.type_labels = self.draw_types()
        self.pools = [pool for name in self.type_labels for pool in self.draw_pools(name)][:4]
        self.type_labels = {pool.type: self.type_labels[pool.type] for pool in self.pools}
        self.cpu_nodes = [node for index in range(self.randint(1, 2)) for node in self.draw_cpu_nodes(index)]
        self.nodes = self.cpu_nodes + [node for pool in self.pools for node in pool.nodes]
        self.daemon_sets = self.draw_daemon_sets()
        # Hand-written queues often have one resource group for GPUs and one for the rest.
        self.is_split = not (self.is_charted or self.levels) and self.chance(0.4)
        self.flavors = self.list_charted_flavors() if self.is_charted else self.draw_flavors()
        # Kueue places on these nodes, but the webhook is asked before an autoscaler has brought them.
        can_scale = not (self.is_fixed or self.levels)
        self.absent_nodes = self.choice(self.pools).nodes if can_scale and self.chance(0.15) else []

    def draw_types(self):
        keys = self.sample(list(TYPES["L4"]), 1 + self.chance(0.25))
        names = sorted(self.sample(list(TYPES), self.choice([1, 2, 2, 3])))
        return {name: {(key := self.choice(keys)): TYPES[name][key]} for name in names}

    def draw_pools(self, name):
        ways = {"reserved": RESERVATION, "spot": SPOT, "size": INSTANCE, "zone": ZONE, "own": NODE_POOL}
        count = self.choice([1, 2, 2, 3])
        if count == 1:
            nodes = [
                each for way in ("own", "more")[: self.randint(1, 2)] for each in self.draw_gpu(name, way)
            ]
            return [Pool(name, "", {}, nodes)]
        pools = []
        # On-demand nodes have no label to say so, and their pool's labels also select the others' nodes.
        for way in self.sample([*ways, *["on-demand"] * self.chance(0.4)], count):
            nodes = self.draw_gpu(name, way)
            labels = {ways[way]: nodes[0].labels[ways[way]]} if way in ways else {}
            pools.append(Pool(name, way, labels, nodes))
        return pools

    def draw_gpu(self, name, way):
        gpus, cpus, memory = self.choice([1, 2, 4, 4, 8, 8]), self.choice([8, 12, 24]), self.choice([32, 128])
        labels = self.type_labels[name] | {
            INSTANCE: f"{name.lower()}-{gpus}g-{cpus * gpus}c-{memory * gpus}m",
            NODE_POOL: f"{name.lower()}-{way}",
        }
        taints = self.gpu_taints + [TEAM_TAINT] * self.chance(0.1)
        if way == "spot":
            labels[SPOT], taints = "true", taints + [SPOT_TAINT] * self.chance(0.4)
        if way == "reserved":
            labels[RESERVATION] = f"{name.lower()}-block"
        zones = self.sample(ZONES, 1 + (way != "zone" and self.chance(0.3)))
        racks = self.sample(range(3), self.randint(1, 2))
        return [
            Node(labels | self.draw_place(zones, racks), taints, gpus, cpus * gpus, memory * gpus)
            for _ in range(self.randint(1, 4))
        ]

    def draw_place(self, zones, racks):
        zone = self.choice(zones)
        return {ZONE: zone, RACK: f"{zone}{self.choice(racks)}"}

    def draw_cpu_nodes(self, index):
        cpus = self.choice([8, 16, 64])
        labels = {INSTANCE: f"standard-{cpus}", NODE_POOL: f"cpu-{index}"}
        return [
            Node(labels | self.draw_place(ZONES, [0]), [], 0, cpus, cpus * 4)
            for _ in range(self.randint(1, 2))
        ]

    def draw_daemon_sets(self):
        """Return pod templates, by name."""
        everything = [{"operator": "Exists"}]
        on_gpus = require(*self.type_labels.values())
        where = {
            "logs": {"tolerations": everything},
            "drivers": {"tolerations": everything, "affinity": on_gpus},
            "agent": {},
        }
        return {
            name: template(
                self.choice(["200m", "1", "2"]),
                requests={"memory": self.choice(["256Mi", "4Gi"])},
                restart="Always",
                terminationGracePeriodSeconds=0,
                **where[name],
            )
            for name in self.sample(list(where), self.choice([0, 1, 1, 2]))
        }

    def draw_quota(self, pool):
        """Mostly more than the nodes have, so that it is they that decide."""
        total = sum(node.gpus for node in pool.nodes)
        return self.choice([total, total * 4, None])

    def list_charted_flavors(self):
        flavors = [Flavor("usher-cpu", {})]
        for pool in self.pools:
            spec = {"nodeLabels": self.select(pool), "tolerations": self.tolerations}
            spec |= {"topologyName": "usher"} if self.levels else {}
            name = f"usher-{pool.type.lower()}-{pool.name}".rstrip("-")
            flavors.append(Flavor(name, spec, pool, self.draw_quota(pool)))
        return flavors

    def draw_flavors(self):
        topology_share = self.choice([1, 1, 1, 0.6]) if self.levels else 0
        has_taints, has_tolerations = self.chance(0.4), self.chance(0.5)
        flavors = []
        for pool in self.sample(self.pools, len(self.pools)):
            labels, first = self.select(pool), pool.nodes[0]
            if pool.name and self.chance(0.2):
                labels = {NODE_POOL: first.labels[NODE_POOL]}
            spec = {
                "nodeLabels": labels,
                "nodeTaints": [each for each in first.taints if has_taints and pool.name],
                "tolerations": self.tolerations * has_tolerations,
            }
            spec |= {"topologyName": "racks"} if self.chance(topology_share) else {}
            flavors.append(
                Flavor(f"{pool.type.lower()}-{pool.name or 'all'}", spec, pool, self.draw_quota(pool))
            )
        plain = [Flavor("default", {})]
        if not self.is_split and self.chance(0.5):
            names = sorted({node.labels[NODE_POOL] for node in self.cpu_nodes})
            plain = [Flavor(name, {"nodeLabels": {NODE_POOL: name}}) for name in names]
        return plain + flavors if self.is_split or self.chance(0.7) else flavors + plain

    def select(self, pool):
        return self.type_labels[pool.type] | pool.labels

    def build_values(self):
        policy = {"defaults": {"queue": "main"} | ({"fixedNodes": True} if self.is_fixed else {})}
        if self.has_map:
            policy["accelerators"] = {name: self.build_entry(name) for name in self.type_labels}
        kueue = {"clusterQueues": {"shared": {}}, "topologyLevels": self.levels} if self.is_charted else {}
        return {"policy": policy, "kueue": kueue}

    def build_entry(self, name):
        entry = {"nodeLabels": self.type_labels[name], "tolerations": self.tolerations}
        pools = [pool for pool in self.pools if pool.type == name]
        if not pools[0].name:
            return entry | self.describe(pools[0])
        return entry | {
            "pools": [{"name": each.name, "nodeLabels": each.labels} | self.describe(each) for each in pools]
        }

    def describe(self, pool):
        (quota,) = (flavor.quota for flavor in self.flavors if flavor.pool is pool)
        described = {"quota": quota} if quota and self.is_charted else {}
        if self.declares_nodes:
            wanted = self.select(pool).items()
            sizes = [node.count_allocatable() for node in self.nodes if wanted <= node.labels.items()]
            described["node"] = write_amounts({name: max(size[name] for size in sizes) for name in sizes[0]})
        return described

    def build_nodes(self, prefix="node", labels=None, without=()):
        for index, node in enumerate(self.nodes):
            if not any(node is each for each in without):
                name, amounts = f"{prefix}-{index}", write_amounts(node.count_allocatable()) | {"pods": "110"}
                yield {
                    "apiVersion": "v1",
                    "kind": "Node",
                    "metadata": {"name": name, "labels": node.labels | {HOST: name} | (labels or {})},
                    "spec": {"taints": node.taints},
                    "status": {
                        "capacity": amounts,
                        "allocatable": amounts,
                        "conditions": [{"type": "Ready", "status": "True"}],
                    },
                }

    def build_daemon_sets(self, prefix="node", labels=None):
        """`labels` keep them to the nodes that have these, and are also put on their pods."""
        for name, pods in self.daemon_sets.items():
            own = {"app": name} | (labels or {})
            spec = pods["spec"] | {"nodeSelector": labels or {}}
            yield {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {"name": f"{prefix}-{name}", "namespace": "kube-system", "labels": own},
                "spec": {
                    "selector": {"matchLabels": own},
                    "template": {"metadata": {"labels": own}, "spec": spec},
                },
            }

    def build_topology(self, name):
        levels = [{"nodeLabel": level} for level in self.levels]
        return queues.kueue_object("Topology", name, spec={"levels": levels})

    def build_cluster_queue(self, name, prefix=""):
        def build_group(flavors, covered):
            return {
                "coveredResources": covered,
                "flavors": [
                    {"name": prefix + each.name, "resources": allot(each, covered)} for each in flavors
                ],
            }

        def allot(flavor, covered):
            quota = {"cpu": "1G", "memory": "1E", GPU: str(flavor.quota or "1G") if flavor.pool else "0"}
            return [{"name": each, "nominalQuota": quota[each]} for each in covered]

        groups = [build_group(self.flavors, ["cpu", "memory", GPU])]
        if self.is_split:
            groups = [build_group(self.flavors[:1], ["cpu", "memory"]), build_group(self.flavors[1:], [GPU])]
        return queues.kueue_object(
            "ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": groups}
        )
