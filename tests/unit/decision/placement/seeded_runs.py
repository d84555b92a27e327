"""Seeded random runs, each written twice: with our keys, and as its owner would write it for Kueue alone."""

import copy
from typing import NamedTuple

from tests.harness import manifests
from tests.unit.decision.placement.seeded_clusters import (
    GPU_TAINT,
    HOST,
    INSTANCE,
    NODE_POOL,
    RACK,
    RESERVATION,
    SPOT,
    ZONE,
    Draws,
    tolerate,
    write_amounts,
)

KUEUE = "kueue.x-k8s.io/"
UNCONSTRAINED = f"{KUEUE}podset-unconstrained-topology"
# A field of a pod set's topologyRequest -> the annotation that sets it.
ANNOTATIONS = {
    "required": f"{KUEUE}podset-required-topology",
    "preferred": f"{KUEUE}podset-preferred-topology",
    "podSetGroupName": f"{KUEUE}podset-group-name",
}


class PodSet(NamedTuple):
    count: int
    gpus: int
    template: dict


class SeededRun(Draws):
    """It is meant for the nodes like one of the cluster's, and has its owner's mistakes."""

    def __init__(self, random, cluster):
        super().__init__(random)
        self.cluster = cluster
        self.kind = self.choice(["Job", "Job", "JobSet", "LeaderWorkerSet", "Pod"])
        self.pool = self.choice(cluster.pools) if self.chance(0.85) else None
        self.target = self.choice(self.pool.nodes if self.pool else cluster.cpu_nodes)
        self.settings = {}  # Our keys.
        self.meaning = {}  # The node selector that they stand for.
        self.placement = self.draw_selection()
        self.placement["tolerations"] = [tolerate(each) for each in self.target.taints if self.draws_on(each)]
        if self.pool:
            self.draw_type()
        self.pod_sets = self.draw_pod_sets()
        self.topology = self.draw_topology() if self.pool and cluster.levels else {}

    def draws_on(self, taint):
        """Fewer tolerate the GPUs' taint where the accelerator map does it for them."""
        is_done = taint == GPU_TAINT and self.cluster.has_map and self.cluster.tolerations
        return self.chance(0.4 if is_done else 0.85)

    def draw_selection(self):
        def draw_label():
            labels = (self.target if self.chance(0.85) else self.choice(self.cluster.nodes)).labels
            key = self.choice(
                [each for each in (SPOT, RESERVATION, INSTANCE, ZONE, NODE_POOL) if each in labels]
            )
            return key, labels[key] if self.chance(0.95) else "retired"

        def draw_term():
            key, value = draw_label()
            other = self.choice(self.cluster.nodes).labels.get(key, value)
            choices = [
                {"key": key, "operator": "In", "values": sorted({value, other})},
                {"key": key, "operator": "In", "values": [value]},
                {"key": key, "operator": "NotIn", "values": [other]},
                {"key": SPOT, "operator": "Exists" if SPOT in self.target.labels else "DoesNotExist"},
            ]
            return {"matchExpressions": [self.choice(choices)]}

        selection = {"nodeSelector": dict(draw_label() for _ in range(self.choice([0, 0, 0, 1, 1, 2])))}
        if self.chance(0.25):
            terms = {"nodeSelectorTerms": [draw_term() for _ in range(self.choice([1, 1, 2]))]}
            selection["affinity"] = {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            }
        return selection

    def draw_type(self):
        cluster = self.cluster
        pool = self.pool if self.chance(0.9) else self.choice(cluster.pools)
        way = self.choice([None, None, "selector", "key", "key"])
        if way == "key" and cluster.has_map:
            self.settings["accelerator"], self.meaning = pool.type, cluster.type_labels[pool.type]
            if pool.name and cluster.is_charted and self.chance(0.4):
                self.settings["pool"], self.meaning = pool.name, cluster.select(pool)
        elif way:
            self.placement["nodeSelector"] |= cluster.type_labels[pool.type]

    def draw_pod_sets(self):
        workers = self.draw_workers()
        if self.kind == "Job" or self.chance(0.6 if self.kind == "Pod" else 0.3):
            return [workers]
        if self.pool and self.chance(0.5):
            requests = {"cpu": self.choice(["1", "2", "4"]), "memory": "4Gi"}
            return [PodSet(1, 0, manifests.template(None, requests=requests)), workers]
        leader = workers if self.chance(0.7) else self.draw_workers()
        if self.kind == "Pod" and leader.template == workers.template:
            return [workers]  # Kueue makes one pod set of the pods that are alike.
        return [leader._replace(count=1), workers._replace(count=max(workers.count - 1, 1))]

    def draw_workers(self):
        node, gpus = self.target, 0
        if self.pool:
            usual = [each for each in (1, 2, 4, 8) if each <= node.gpus]
            gpus = self.choice([*usual, usual[-1]] if self.chance(0.85) else [3, 5, 6, 8, 16])
        share = min(gpus / node.gpus, 1) if gpus else self.choice([0.25, 0.5, 1])
        # Some ask for all that the node is sold with, or for nearly all, which its DaemonSets may deny them.
        uses = [0.2] * 6 + [0.5] * 8 + [0.8] * 4 + [0.92, 1]
        requests = {
            "cpu": int(node.cpus * 1000 * share * self.choice(uses)),
            "memory": int(node.gibibytes * 1024 * share * self.choice(uses)),
        }
        alike = [each for each in self.cluster.nodes if each.labels[NODE_POOL] == node.labels[NODE_POOL]]
        room = int(len(alike) / share)
        count = min(self.randint(1, room) if self.chance(0.85) else room + 1, 7)
        return PodSet(count, gpus, manifests.template(None, gpus, write_amounts(requests), **self.placement))

    def draw_topology(self):
        """Return the topologyRequest of the pod sets that have GPUs."""
        if self.chance(0.4):
            return {}
        level = RACK if RACK in self.cluster.levels and self.chance(0.85) else HOST
        mode = "required" if self.chance(0.75) else "preferred"
        request = {mode: level}
        if len(self.pod_sets) == 1 and self.chance(0.6):
            self.settings |= {"topology": level, "topology_mode": mode}
        elif self.kind == "LeaderWorkerSet" and len(self.pod_sets) == 2 and self.pod_sets[0].gpus:
            request["podSetGroupName"] = "replica"
        return request

    def build_pod_sets(self, flavors=None):
        """Return the pod sets of the run's Workload, had it none of our keys. `flavors` has one for each.

        Its owner takes over what the webhook would have had to add to get it admitted at all.
        """
        cluster = self.cluster
        for index, (each, template) in enumerate(zip(self.pod_sets, self.copy_templates({}), strict=True)):
            spec, request = template["spec"], dict(self.topology) if each.gpus else {}
            usable = [flavor for flavor in cluster.flavors if bool(flavor.pool) == bool(each.gpus)]
            if each.gpus:
                self.select(spec)
                spec["tolerations"] += cluster.tolerations * cluster.has_map
            if all("topologyName" in flavor.spec for flavor in ([flavors[index]] if flavors else usable)):
                request = request or {"unconstrained": True}
            pod_set = {"name": f"part{index}", "count": each.count, "template": {"spec": spec}}
            yield pod_set | ({"topologyRequest": request} if request else {})

    def select(self, spec):
        """Add what our keys mean. Where the selector has another value for a label, no node has both."""
        for key, value in self.meaning.items():
            if spec["nodeSelector"].setdefault(key, value) != value:
                spec["nodeSelector"][key] = "contradiction"

    def count_pods(self):
        return sum(each.count for each in self.pod_sets)

    def copy_templates(self, annotations):
        return [
            {
                "metadata": {"annotations": dict(annotations) if each.gpus else {}},
                "spec": copy.deepcopy(each.template["spec"]) | {"terminationGracePeriodSeconds": 0},
            }
            for each in self.pod_sets
        ]

    def build_manifests(self):
        """Return the run as it is submitted to the webhook."""
        topology = {} if "topology" in self.settings else self.topology
        templates = self.copy_templates({ANNOTATIONS[field]: value for field, value in topology.items()})
        annotations = manifests.ours(**self.settings)
        counts = [each.count for each in self.pod_sets]
        jobs = [
            {"parallelism": count, "completions": count, "template": each}
            for count, each in zip(counts, templates, strict=True)
        ]
        if self.kind == "Pod":
            annotations |= manifests.ours(group="run", group_size=self.count_pods())
            pods = [job["template"] for job in jobs for _ in range(job["parallelism"])]
            return [
                manifests.pod(f"run-{index}", None, annotations | each["metadata"]["annotations"])
                | {"spec": each["spec"]}
                for index, each in enumerate(pods)
            ]
        if self.kind == "Job":
            spec = jobs[0]
        elif self.kind == "JobSet":
            parts = [{"name": f"part{index}", "template": {"spec": job}} for index, job in enumerate(jobs)]
            spec = {"replicatedJobs": parts, "network": {"enableDNSHostnames": False}}
        else:
            for each in templates:
                each["spec"]["restartPolicy"] = "Always"
            roles = dict(zip(("workerTemplate", "leaderTemplate"), reversed(templates), strict=False))
            spec = {"replicas": 1, "leaderWorkerTemplate": {"size": sum(counts), **roles}}
        return [manifests.BUILDERS[self.kind](annotations=annotations) | {"spec": spec}]
