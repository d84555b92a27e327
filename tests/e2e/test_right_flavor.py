"""Pools that differ by unrelated label keys, under the real Kueue and scheduler."""

import pytest

from kueue_usher import keys
from tests.e2e.scheduling import wait_for_nodes, wait_for_queues, wait_for_refusal, wait_until_idle
from tests.e2e.submitting import QUEUE, is_untouched, wait_for_admission
from tests.harness import eventually, queues
from tests.harness.manifests import GPU, job, lws, ours, require
from tests.unit.decision.pools import POLICY, POOLS, SPOT, TYPE

VALUES = {
    "policy": POLICY,
    "kueue": {
        "clusterQueues": {"shared": {"quota": {"cpu": 2, "A100": 8, "H100/reserved": 16, "H100/spot": 16}}}
    },
}


@pytest.fixture(scope="module", autouse=True)
def _nodes(cluster):
    cluster.kubelet.add_node("cpu-0", labels={"zone": "a"})
    for pool, (labels, gpus) in POOLS.items():
        for index in range(2):
            name = f"{pool}-{index}"
            cluster.kubelet.add_node(name, capacity={GPU: gpus}, labels=labels, taints=[f"{GPU}:NoSchedule"])


@pytest.fixture(autouse=True)
def _idle(_nodes, release, cluster):
    wait_for_queues(cluster)
    wait_until_idle(cluster)


@pytest.mark.real_kueue
@pytest.mark.parametrize(
    ("manifest", "pool"),
    [
        pytest.param(job(labels=ours(accelerator="H100"), gpus=8, nodeSelector=SPOT), "spot", id="spot"),
        pytest.param(job(gpus=1, nodeSelector={TYPE: "a3-highgpu-8g"}), "reserved", id="instance-type"),
        pytest.param(job(gpus=8), "reserved", id="too-large-for-the-first"),
        pytest.param(job(labels=ours(pool="spot"), gpus=1), "spot", id="pool"),
    ],
)
def test_a_run_lands_in_a_pool_that_suits_it(cluster, namespace, manifest, pool):
    cluster.create(manifest, namespace)
    (node,) = wait_for_nodes(cluster, namespace, 1).values()
    assert node.startswith(pool)


@pytest.mark.real_lws
@pytest.mark.real_kueue
def test_a_replica_with_no_type_gets_one(cluster, namespace):
    cluster.create(lws(size=3, leader={"gpus": 4}, gpus=4), namespace)
    assert [node for node in wait_for_nodes(cluster, namespace, 3).values() if node.startswith("a100")] == []


def test_cpu_work_waits_for_its_own_quota_and_keeps_its_affinity_when_applied_again(cluster, namespace):
    def apply(name):
        manifest = job(name, cpu=2, affinity=require({"zone": "a"}))
        cluster.kubectl("apply", "-n", namespace, "-f", "-", input=manifest)
        return cluster.get("Job", name, namespace)["spec"]["template"]["spec"]["affinity"]

    added = apply("running")
    assert "NotIn" in str(added)
    wait_for_nodes(cluster, namespace, 1)
    assert [apply(name) for name in ("waiting", "waiting", "running")] == [added] * 3
    if cluster.can_check("kueue"):
        wait_for_refusal(cluster, namespace, "insufficient unused quota for cpu")


@pytest.mark.real_kueue
def test_the_queues_admit_gpu_work_without_us(cluster, release, make_namespace):
    def run_in(namespace):
        cluster.apply(queues.local_queue("direct", version=cluster.kueue.version), namespace)
        assert (
            keys.DECISION_ANNOTATION
            not in cluster.create(job(labels={QUEUE: "direct"}, gpus=1), namespace).annotations
        )
        wait_for_admission(cluster, namespace)
        wait_for_nodes(cluster, namespace, 1)

    run_in(make_namespace(managed=False))
    run_in(make_namespace(annotations=ours(mode="audit")))
    opted_in = make_namespace()
    release.uninstall(purge=False)
    eventually(lambda: is_untouched(cluster.create(job(), opted_in, dry_run=True)))
    run_in(opted_in)
