"""Our refusals against the real Kueue's admissions, on seeded random queues and workloads.

Each case has its own flavors and cohorts, so its workload meets an empty cluster. Run with -s for the counts.
"""

import itertools
import random
import time
from collections import Counter

import pytest

from tests.harness import ApiError, Release, eventually

pytestmark = [pytest.mark.real_kueue, pytest.mark.timeout(1800)]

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
NO_CONTROLLER = "example.com/nobody"  # Admission is all that matters, so no pods are made.
SETTLE_SECONDS = 15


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


def create(cluster, kind, name, spec, namespace=None):
    api_version = "v1" if kind == "LimitRange" else cluster.kueue.api_version
    cluster.create(
        {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}, namespace
    )


def set_up(cluster, cases):
    """Create the nodes and the queues, and return each case's namespace."""
    capacity = dict.fromkeys(["cpu", "pods", GPU, SLICE, IGNORED, "example.com/uncovered"], 10**5)
    for values in itertools.product(*NODE_LABELS.values()):
        labels = dict(zip(NODE_LABELS, values, strict=True))
        cluster.kubelet.add_node("-".join(values), capacity=capacity | {"memory": "1Pi"}, labels=labels)
    create(
        cluster,
        "Topology",
        "zones",
        {"levels": [{"nodeLabel": "zone"}, {"nodeLabel": "kubernetes.io/hostname"}]},
    )
    plain, limited = (cluster.make_namespace(labels={"team": "ours"}) for _ in range(2))
    defaults = {"type": "Container", "defaultRequest": {"cpu": "100m"}}
    create(cluster, "LimitRange", "defaults", {"limits": [defaults]}, limited)
    namespaces = {case.name: limited if case.has_limit_range else plain for case in cases}
    for case in cases:
        for each in case.objects:
            create(cluster, *each)
        create(cluster, "LocalQueue", case.name, {"clusterQueue": case.name}, namespaces[case.name])
    eventually(
        lambda: all(each.has_condition("Active") for each in cluster.list("ClusterQueue")), 300, interval=2
    )
    return namespaces


def ask_usher(cluster, case, namespace):
    """Return our answer to a dry run, and its message."""
    try:
        answer = cluster.create(case.build_workload(), namespace, dry_run=True)
    except ApiError as error:
        if "kueue-usher:" not in error.message:
            raise
        return "refused", error.message
    warnings = [each for each in answer.warnings if each.startswith("kueue-usher:")]
    return ("warned", warnings[0]) if warnings else ("passed", "")


def ask_kueue(cluster, count):
    """Once Kueue has judged every Workload and gone quiet, map each queue to (admitted, Kueue's message)."""
    verdicts, since = {}, time.monotonic()

    def has_settled():
        nonlocal verdicts, since
        seen = {
            workload["spec"]["queueName"]: (condition["status"] == "True", condition["message"])
            for workload in cluster.list("Workload")
            for condition in workload.get("status", {}).get("conditions", [])
            if condition["type"] == "QuotaReserved" and condition["reason"] != "PendingEvaluation"
        }
        if seen != verdicts:
            verdicts, since = seen, time.monotonic()
        return len(verdicts) == count and time.monotonic() - since > SETTLE_SECONDS

    eventually(has_settled, 600, interval=3)
    return verdicts


@pytest.mark.parametrize(
    ("seeds", "strategy"),
    [(range(400), "BlockUndeclared"), (range(400, 500), "IgnoreUndeclared")],
    ids=["undeclared resources blocked", "undeclared resources ignored"],
)
def test_nothing_that_kueue_admits_is_refused_and_nearly_all_else_is(make_cluster, seeds, strategy):
    cases = [Case(seed) for seed in seeds]
    # Kueue does not take exclusions together with IgnoreUndeclared.
    exclusions = {"excludeResourcePrefixes": []} if strategy == "IgnoreUndeclared" else {}
    config = {
        "resources": RESOURCES | exclusions | {"quotaCheckStrategy": strategy},
        "clientConnection": {"qps": 500, "burst": 1000},
    }
    with make_cluster(kueue_config=config) as cluster:
        namespaces = set_up(cluster, cases)
        Release(cluster)
        ours = {case.name: ask_usher(cluster, case, namespaces[case.name]) for case in cases}
        for case in cases:
            cluster.create(case.build_workload(**{"on-problem": "warn"}), namespaces[case.name])
        theirs = ask_kueue(cluster, len(cases))

    outcomes = {name: ("admitted" if theirs[name][0] else "never", ours[name][0]) for name in ours}
    counts = Counter(outcomes.values())
    print(f"\n{len(cases)} cases, by Kueue's verdict and our answer: {dict(sorted(counts.items()))}")
    for name, outcome in outcomes.items():
        if outcome not in (("admitted", "passed"), ("never", "refused")):
            print(f"{name} {outcome}\n  ours: {ours[name][1]}\n  Kueue's: {theirs[name][1]}")
    never = sum(not admitted for admitted, _ in theirs.values())
    assert 0.25 < never / len(cases) < 0.75, "the cases must exercise both verdicts"
    assert counts["admitted", "refused"] == 0
    assert counts["never", "refused"] >= 0.95 * never
