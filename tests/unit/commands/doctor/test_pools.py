"""Quota against nodes."""

import pytest
from msgspec.structs import replace

from kueue_usher.api.meta import convert
from kueue_usher.api.nodes import NodeSpec
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import UnknownError
from kueue_usher.api.workloads import Workload
from kueue_usher.commands.doctor.checks import run_check
from tests.harness import manifests, queues
from tests.harness.manifests import GKE, GPU
from tests.unit.commands.doctor.builders import RACK, build_facts, cluster_queue, flavor, node

PLAIN = queues.flavor("h100", nodeLabels={GKE: "h100"})  # With no topology.
STRAY = [
    convert(
        manifests.pod(name, gpus=gpus, nodeName=node) | {"metadata": {"name": name, "namespace": "lab"}}, Pod
    )
    for name, node, gpus in (("notebook", "gpu-1", 2), ("elsewhere", "other", 1))
]
LEGACY = queues.cluster_queue("legacy", {"old": {GPU: "8"}})
POOLS = [{"name": "rest", "quota": 8}, {"name": "spot", "nodeLabels": {"pool": "spot"}, "quota": 8}]
SPOT = [
    queues.flavor("spot", nodeLabels={GKE: "h100", "pool": "spot"}),
    queues.cluster_queue(flavors={"h100": {GPU: "8"}, "spot": {GPU: "8"}}),
]


def h100(**fields):
    return {"accelerators": {"H100": fields}}


def another(gpu="h100", **labels):
    made = node({GKE: gpu, RACK: "a"} | labels)
    return replace(made, metadata=replace(made.metadata, name="gpu-2"))


def admitted(flavor_name):
    assigned = {"name": "main", "flavors": {GPU: flavor_name}, "resourceUsage": {GPU: "4"}, "count": 1}
    status = {
        "admission": {"clusterQueue": "shared", "podSetAssignments": [assigned]},
        "conditions": [{"type": "QuotaReserved", "status": "True"}],
    }
    return convert({"spec": {"podSets": [{"name": "main", "count": 1}]}, "status": status}, Workload)


FINDINGS = {
    "too few nodes": (
        {"objects": [PLAIN, cluster_queue("16")]},
        "warning: pool H100 has quota for 16 nvidia.com/gpu, but its ready nodes have 8, so admitted pods",
    ),
    "too few, with a topology": ({"objects": [cluster_queue("16")]}, "so work that needs the rest waits"),
    "too few, for good": (
        {"objects": [cluster_queue("16")], "policy": {"defaults": {"fixedNodes": True}}},
        "fault: pool H100 has quota for 16",
    ),
    "cordoned": ({"nodes": [replace(node(), spec=NodeSpec(unschedulable=True))]}, "ready nodes have 0"),
    "a flavor that the policy lacks": (
        {"objects": [flavor("old", "v100"), LEGACY]},
        "pool old has quota for 8 nvidia.com/gpu, but its ready nodes have 0",
    ),
    "more nodes": ({"nodes": [node(), another()]}, "have 16, so the rest stay idle"),
    "other nodes": ({"nodes": [node(), another("l4")]}, "no pool covers the nvidia.com/gpu of some nodes"),
    "a queue left over": (
        {"policy": h100(quota=8), "objects": [cluster_queue("4", name="gone", stopPolicy="Hold")]},
        "fault: pool H100 is given out twice: it has 8 nvidia.com/gpu, but 12 go to "
        "ClusterQueue gone (4 in flavor h100), ClusterQueue shared (8 in flavor h100)",
    ),
    "a flavor left over": (
        {"policy": h100(quota=8), "objects": [flavor("old"), LEGACY]},
        "fault: pool H100 is given out twice",
    ),
    "a flavor left over, with no node up": (
        {"policy": h100(quota=8, autoscales=True), "objects": [flavor("old"), LEGACY], "nodes": []},
        "fault: pool H100 is given out twice",
    ),
    "work that runs in a flavor left over": (
        {"policy": h100(quota=8), "objects": [flavor("old")], "workloads": [admitted("old")]},
        "but 12 go to ClusterQueue shared (8 in flavor h100), running work (4 in flavor old)",
    ),
    "a flavor with no labels": (
        {"policy": h100(quota=8), "objects": [queues.flavor("old"), LEGACY]},
        "fault: pool H100 is given out twice",
    ),
    "a narrower flavor that takes one of its nodes": (
        {
            "policy": h100(quota=16),
            "objects": [
                cluster_queue("16"),
                queues.flavor("old", nodeLabels={GKE: "h100", "pool": "spot"}),
                LEGACY,
            ],
            "nodes": [node(), another(pool="spot")],
        },
        "fault: pool H100 is given out twice: it has 16 nvidia.com/gpu, but 24 go to",
    ),
    "two flavors of the admin's": (
        {"objects": [flavor("old"), LEGACY]},
        "warning: pool H100 is given out twice",
    ),
    "unqueued pods": (
        {"objects": [PLAIN], "device_pods": STRAY},
        "warning: pods outside Kueue hold 2 of the 8 nvidia.com/gpu of pool H100, but its quota is 8",
    ),
    "unqueued pods on a topology": ({"device_pods": STRAY}, "so work may wait although there is quota"),
}
HEALTHY = {
    "shared out": {
        "objects": [cluster_queue("5"), cluster_queue("3", name="other")],
        "policy": h100(quota=8),
    },
    "in use": {"policy": h100(quota=8), "workloads": [admitted("h100")]},
    "autoscaled": {"objects": [cluster_queue("64")], "policy": h100(quota=64, autoscales=True)},
    "unbounded": {"objects": [PLAIN, cluster_queue("1e9")], "device_pods": STRAY},
    "room is left for unqueued pods": {"objects": [PLAIN, cluster_queue("6")], "device_pods": STRAY},
    "nested pools": {"policy": h100(pools=POOLS), "objects": SPOT, "nodes": [node(), another(pool="spot")]},
    "no node, which another check reports": {"nodes": []},
}


@pytest.mark.parametrize(("changes", "words"), FINDINGS.values(), ids=FINDINGS)
def test_one_cause_is_one_finding(changes, words):
    (finding,) = run_check("pools", build_facts(**changes)).findings
    assert words in f"{finding.severity}: {finding.message}"


@pytest.mark.parametrize("changes", HEALTHY.values(), ids=HEALTHY)
def test_there_is_no_false_alarm(changes):
    result = run_check("pools", build_facts(**changes))
    assert (result.status, result.findings) == ("ok", [])


def test_unqueued_pods_are_named_with_the_quota_that_would_be_safe():
    (finding,) = run_check("pools", build_facts(objects=[PLAIN], device_pods=STRAY)).findings
    assert finding.subjects == ("pod/notebook -n lab",)
    assert finding.fix.endswith("lower the quota to 6")


def test_quota_is_compared_even_if_pods_may_not_be_listed():
    facts = build_facts(objects=[PLAIN, cluster_queue("16")], device_pods=UnknownError("you may not"))
    result = run_check("pools", facts)
    assert (len(result.findings), result.detail) == (1, "you may not")
