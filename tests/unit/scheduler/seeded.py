"""Seeded random queues and workloads, on which our refusals are compared with Kueue's admissions.

Each case has its own flavors and cohorts, so its workload meets an empty cluster.
"""

import random
from collections import Counter

from tests.harness.recording import Recording

GPU, SLICE, IGNORED = "nvidia.com/gpu", "example.com/gpu-slice", "ignored.example.com/token"
NODE_LABELS = {"zone": ("a", "b", "c"), "model": ("x", "y")}
TAINTS = [{"key": key, "value": "yes", "effect": "NoSchedule"} for key in ("spot", "reserved")]
# Resource -> what a quota may be, and what a container may request.
AMOUNTS = {
    "cpu": (["0", "6", "16", "24500m", "40", "100"], ["250m", "1", "1500m", "4"]),
    "memory": (["8Gi", "30G", "64Gi", "1Ti"], ["512Mi", "1G", "4Gi"]),
    GPU: (["0", "2", "4", "8", "16", "32"], ["1", "2", "4"]),
    "pods": (["4", "10", "100"], []),
}
RESOURCES = {
    "excludeResourcePrefixes": ["ignored.example.com/"],
    "transformations": [{"input": SLICE, "strategy": "Replace", "outputs": {GPU: "0.5"}}],
}
# Kueue's quotaCheckStrategy -> the seeds of the cases that run under it.
SEEDS = {"BlockUndeclared": range(400), "IgnoreUndeclared": range(400, 500)}
NAMESPACE_LABELS = {"team": "ours"}
TOPOLOGY = ("Topology", "zones", {"levels": [{"nodeLabel": "zone"}, {"nodeLabel": "kubernetes.io/hostname"}]})
LIMIT_RANGE = (
    "LimitRange",
    "defaults",
    {"limits": [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]},
)
NO_CONTROLLER = "example.com/nobody"  # Admission is all that matters, so no pods are made.


class Case:
    """A ClusterQueue, perhaps in a tree of cohorts with others, its LocalQueue and one workload."""

    def __init__(self, seed):
        self.name, self.random = f"case{seed}", random.Random(seed)
        self.topology_share = self.random.choice([0] * 6 + [0.5, 1])
        covered = ["cpu", "memory", *[GPU] * self.chance(0.9), *["pods"] * self.chance(0.15)]
        splits = [covered[:2], covered[2:]] if self.chance(0.2) else [covered]
        self.layout = [
            (names, [f"{self.name}-{group}{index}" for index in range(self.random.randint(1, 3))])
            for group, names in zip("ab", splits, strict=False)
            if names
        ]
        self.objects = [self.draw_flavor(name) for _, names in self.layout for name in names]
        self.objects += self.draw_queues()
        self.local_queue = ("LocalQueue", self.name, {"clusterQueue": self.name})
        self.pod_sets = [self.draw_pod_set() for _ in range(self.random.choice([1, 1, 1, 2, 2, 3, 4]))]
        self.min_count = self.chance(0.3) and self.random.randint(1, self.pod_sets[0][0])
        self.has_limit_range = self.chance(0.2)
        if len(self.pod_sets) == 2 and self.topology_share and self.chance(0.5):
            self.pod_sets[0] = (1, self.pod_sets[0][1])
            together = {"podset-preferred-topology": "zone", "podset-group-name": "pair"}
            for _, template in self.pod_sets:
                template["metadata"]["annotations"] = prefix(together)

    def chance(self, share):
        return self.random.random() < share

    def draw_labels(self, share):
        return {key: self.random.choice(values) for key, values in NODE_LABELS.items() if self.chance(share)}

    def draw_flavor(self, name):
        spec = {
            "nodeLabels": {"kubernetes.io/os": "linux"} | self.draw_labels(0.4),
            "nodeTaints": [taint for taint in TAINTS if self.chance(0.12)],
            "tolerations": [taint for taint in TAINTS if self.chance(0.1)],
            "topologyName": "zones" if self.chance(self.topology_share) else None,
        }
        return "ResourceFlavor", name, spec

    def draw_groups(self, *, has_parent):
        def draw_quota(resource):
            amounts = AMOUNTS[resource][0]
            nominal = self.random.randrange(len(amounts))
            quota = {"name": resource, "nominalQuota": amounts[nominal]}
            if has_parent and self.chance(0.3):
                quota["borrowingLimit"] = self.random.choice(["0", *amounts[:3]])
            if has_parent and self.chance(0.3):
                quota["lendingLimit"] = self.random.choice(["0", *amounts[: nominal + 1]])
            return quota

        return [
            {
                "coveredResources": covered,
                "flavors": [{"name": name, "resources": list(map(draw_quota, covered))} for name in flavors],
            }
            for covered, flavors in self.layout
        ]

    def draw_queues(self):
        cohorts = []
        for index in range(self.random.choice([0, 0, 1, 1, 2, 3])):
            parent = self.random.choice(cohorts) if cohorts else None
            cohorts.append(f"{self.name}-{index}")
            groups = self.draw_groups(has_parent=bool(parent)) if self.chance(0.4) else []
            if parent or groups:
                yield "Cohort", cohorts[-1], {"parentName": parent, "resourceGroups": groups}
        others = [f"{self.name}-other{index}" for index in range(self.random.randint(1, 2) if cohorts else 0)]
        selectors = [{}] * 30 + [None, {"matchLabels": {"team": "ours"}}, {"matchLabels": {"team": "theirs"}}]
        for name in [self.name] * self.chance(0.99) + others:
            spec = {
                "cohortName": self.random.choice(cohorts) if cohorts else None,
                "namespaceSelector": self.random.choice(selectors),
                "resourceGroups": self.draw_groups(has_parent=bool(cohorts)),
                "flavorFungibility": {
                    "whenCanBorrow": self.random.choice(["MayStopSearch", "TryNextFlavor"])
                },
            }
            yield "ClusterQueue", name, spec

    def draw_container(self, name, gpu_share):
        requests = {each: self.random.choice(AMOUNTS[each][1]) for each in ("cpu", "memory")}
        limits = {"cpu": requests.pop("cpu")} if self.chance(0.1) else {}
        shares = {GPU: gpu_share, SLICE: 0.05, IGNORED: 0.05, "example.com/uncovered": 0.02}
        limits |= {each: self.random.choice(AMOUNTS[GPU][1]) for each in shares if self.chance(shares[each])}
        return {"name": name, "image": "task", "resources": {"requests": requests, "limits": limits}}

    def draw_term(self):
        key = self.random.choice(list(NODE_LABELS))
        operator = self.random.choice(["In", "NotIn"])
        values = [self.random.choice(NODE_LABELS[key])]
        return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}

    def draw_pod_set(self):
        spec = {
            "restartPolicy": "Never",
            "containers": [self.draw_container("main", 0.6)],
            "initContainers": [
                self.draw_container(name, 0.1) | {"restartPolicy": policy}
                for name, policy in (("sidecar", "Always"), ("setup", None))
                if self.chance(0.15)
            ],
            "nodeSelector": self.draw_labels(0.2),
            "tolerations": [taint for taint in TAINTS if self.chance(0.4)],
        }
        if self.chance(0.2):
            terms = {"nodeSelectorTerms": [self.draw_term() for _ in range(self.random.randint(1, 2))]}
            spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        annotations = {}
        if self.chance(0.5 if self.topology_share else 0.02):
            level = self.random.choice(["zone", "zone", "kubernetes.io/hostname", "rack"])
            annotations = prefix({"podset-preferred-topology": level})
        return self.random.randint(1, 6), {"metadata": {"annotations": annotations}, "spec": spec}

    def build_workload(self, **settings):
        annotations = {f"kueue-usher.io/{key}": value for key, value in settings.items()}
        metadata = {
            "name": self.name,
            "labels": prefix({"queue-name": self.name}),
            "annotations": annotations,
        }
        jobs = [
            {"parallelism": count, "completions": count, "template": each} for count, each in self.pod_sets
        ]
        if len(jobs) > 1:
            parts = [{"name": f"part{index}", "template": {"spec": job}} for index, job in enumerate(jobs)]
            kind, spec = (
                {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"},
                {"replicatedJobs": parts},
            )
        else:
            kind, spec = {"apiVersion": "batch/v1", "kind": "Job"}, jobs[0]
            if 0 < self.min_count < spec["parallelism"]:
                annotations |= prefix({"job-min-parallelism": str(self.min_count)})
        return kind | {"metadata": metadata, "spec": spec | {"managedBy": NO_CONTROLLER}}


def prefix(entries):
    return {f"kueue.x-k8s.io/{key}": value for key, value in entries.items()}


class Comparison:
    """The cases of one strategy, Kueue's configuration for them, and how closely we must agree with it."""

    def __init__(self, strategy):
        self.cases = [Case(seed) for seed in SEEDS[strategy]]
        # Kueue does not take exclusions together with IgnoreUndeclared.
        exclusions = {"excludeResourcePrefixes": []} if strategy == "IgnoreUndeclared" else {}
        self.config = {"resources": RESOURCES | exclusions | {"quotaCheckStrategy": strategy}}
        shared = [self.config, NAMESPACE_LABELS, NODE_LABELS, TOPOLOGY]
        given = {
            case.name: [
                *shared,
                *case.objects,
                case.local_queue,
                case.has_limit_range and LIMIT_RANGE,
                case.build_workload(),
            ]
            for case in self.cases
        }
        self.recording = Recording(f"capacity-{strategy}", given)

    def judge(self, ours, theirs):
        """Each maps a case to (verdict, message). We refuse, warn or pass; Kueue admits, or never does."""
        outcomes = {name: (theirs[name][0], ours[name][0]) for name in ours}
        counts = Counter(outcomes.values())
        print(f"\n{len(self.cases)} cases, by Kueue's verdict and our answer: {dict(sorted(counts.items()))}")
        for name, outcome in outcomes.items():
            if outcome not in (("admitted", "passed"), ("never", "refused")):
                print(f"{name} {outcome}\n  ours: {ours[name][1]}\n  Kueue's: {theirs[name][1]}")
        never = sum(verdict == "never" for verdict, _ in theirs.values())
        assert 0.25 < never / len(self.cases) < 0.75, "the cases must exercise both verdicts"
        assert counts["admitted", "refused"] == 0, "we refuse what Kueue admits"
        assert counts["never", "refused"] >= 0.95 * never, "we let too much wait for ever"
