"""The server and `explain` follow the nodes and the namespace's limits, and do without them if they must."""

import json

from tests.harness import ApiError, eventually
from tests.harness.inventory import daemon_set, limit_range, resource_quota, runtime_class
from tests.harness.manifests import GPU, job

VALUES = {
    "policy": {
        "defaults": {"queue": "main", "fixedNodes": True},
        "accelerators": {"H100": {"nodeLabels": {"gpu": "h100"}, "quota": 64}},
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    },
    "kueue": {"clusterQueues": {"shared": {}}},
}


def hear(cluster, namespace, manifest):
    try:
        return " ".join(cluster.create(manifest, namespace, dry_run=True).warnings)
    except ApiError as error:
        return f"refused: {error.message}"


def add_node(cluster, name, gpus):
    cluster.kubelet.add_node(name, capacity={"cpu": "96", GPU: str(gpus)}, labels={"gpu": "h100"})


def test_a_run_is_judged_by_the_nodes_as_they_change(cluster, release, namespace):
    add_node(cluster, "small", 4)
    eventually(lambda: f"would fit has 4 {GPU}" in hear(cluster, namespace, job(gpus=8)))
    cluster.patch("Node", {"spec": {"unschedulable": True}}, "small")
    explained = cluster.usher(
        "explain", "-", "-o", "json", "-n", namespace, input=json.dumps(job(gpus=8)), check=False
    )
    (entry,) = json.loads(explained.stdout)
    assert not entry["allowed"]
    assert entry["message"] in hear(cluster, namespace, job(gpus=8))

    add_node(cluster, "large", 8)
    eventually(lambda: not hear(cluster, namespace, job(gpus=8, cpu=96)))
    agent = cluster.create(daemon_set(cpu=2, nodeSelector={"gpu": "h100"}))
    eventually(lambda: "94 cpu" in hear(cluster, namespace, job(gpus=8, cpu=96)))
    cluster.delete(agent)
    cluster.delete("Node", "large")
    eventually(lambda: f"would fit has 4 {GPU}" in hear(cluster, namespace, job(gpus=8, cpu=96)))


def test_the_namespaces_limits_are_warned_of(cluster, release, namespace):
    cluster.create(limit_range(max={"cpu": "4"}), namespace)
    cluster.create(resource_quota({"limits.cpu": "7"}), namespace)
    runtime = cluster.create(runtime_class())
    eventually(lambda: "allows 7 limits.cpu and this run needs 8" in hear(cluster, namespace, job(count=2)))
    eventually(lambda: "at most 4 cpu" in hear(cluster, namespace, job(cpu=5)))
    eventually(lambda: not hear(cluster, namespace, job(runtimeClassName="kata")))
    cluster.delete(runtime)
    eventually(lambda: "does not exist" in hear(cluster, namespace, job(runtimeClassName="kata")))


def test_without_the_permission_all_else_works(cluster, release, namespace):
    add_node(cluster, "unseen", 4)
    release.upgrade(VALUES | {"rbac": {"readNodes": False}})
    earlier = len(release.read_logs())
    release.roll()
    assert hear(cluster, namespace, job(gpus=16)) == ""
    assert hear(cluster, namespace, job(gpus=128)).startswith("refused")
    lines = [json.dumps(each) for each in release.read_logs()]
    assert sum("may not read" in each for each in lines[earlier:]) == 1
    assert not any("cannot watch" in each for each in lines)
    assert release.read_metric("usher_cache_age_seconds", cache="nodes") < 600
