"""Pools that differ by unrelated label keys, under the real Kueue and scheduler."""

import pytest

from kueue_usher import keys
from kueue_usher.policy.parse import merge_values
from tests.e2e.scheduling import (
    list_templates,
    wait_for_nodes,
    wait_for_queues,
    wait_for_refusal,
    wait_until_idle,
)
from tests.e2e.submitting import QUEUE, is_untouched, wait_for_admission
from tests.harness import ApiError, eventually, queues
from tests.harness.manifests import GPU, job, lws, ours, pod, require
from tests.unit.decision.pools import H100, POLICY, POOLS, SPOT, TYPE

WINTER = {"example.com/contract": "r2"}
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


def add_pool():
    pools = [*POLICY["accelerators"]["H100"]["pools"], {"name": "winter", "nodeLabels": WINTER, "quota": 16}]
    shares = {"clusterQueues": {"shared": {"quota": {"H100/winter": 16}}}}
    return merge_values(VALUES, {"policy": {"accelerators": {"H100": {"pools": pools}}}, "kueue": shares})


@pytest.mark.real_kueue
def test_what_a_waiting_run_asked_for_holds_when_a_pool_is_added(cluster, release, namespace):
    def find_pool(name):
        (node,) = wait_for_nodes(cluster, namespace, 1, f"run={name}").values()
        return node.partition("-")[0]

    for pool in ("reserved", "spot"):
        cluster.create(job(pool, ours(pool=pool), count=2, gpus=8), namespace)
    wait_for_nodes(cluster, namespace, 4)
    waiting = [
        job("named", ours(pool="spot"), gpus=4),
        job("selected", gpus=4, nodeSelector=H100 | SPOT),
        pod("plain", ours(pool="spot"), gpus=4),
        job("any", ours(accelerator="H100"), gpus=4),
    ]
    for each in waiting:
        meta = list_templates(each)[0].setdefault("metadata", {})
        meta["labels"] = (meta.get("labels") or {}) | {"run": each["metadata"]["name"]}
        cluster.create(each, namespace)
    eventually(lambda: cluster.get("ClusterQueue", "shared")["status"]["pendingWorkloads"] == len(waiting))
    places = {each["metadata"]["uid"] for each in cluster.list("Workload", namespace)}

    cluster.kubelet.add_node(
        "winter-0", capacity={GPU: 16}, labels=H100 | WINTER, taints=[f"{GPU}:NoSchedule"]
    )
    release.upgrade(add_pool())
    assert find_pool("any") == "winter"
    assert {each["metadata"]["uid"] for each in cluster.list("Workload", namespace)} == places
    with cluster.kubelet.running(namespace):
        cluster.kubectl("delete", "job", "spot", "-n", namespace, "--wait=false")
        assert [find_pool(name) for name in ("named", "selected", "plain")] == ["spot"] * 3


def test_a_new_flavor_is_ruled_out_and_a_wrong_admission_turned_down(cluster, release, namespace):
    """The test plays Kueue. Its Workloads are too large for a real one to admit."""
    apart = {
        "podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": {"topologyKey": "a"}}
            ]
        }
    }
    release.upgrade(VALUES)
    created = cluster.create(job(labels=ours(pool="spot"), gpus=1, affinity=apart), namespace, dry_run=True)
    spec = {
        "queueName": "main",
        "podSets": [{"name": "main", "count": 99, "template": list_templates(created)[0]}],
    }

    def submit(name):
        head = {"apiVersion": cluster.kueue.api_version, "kind": "Workload", "metadata": {"name": name}}
        return cluster.create(head | {"spec": spec}, namespace)

    def read_affinity(workload):
        return cluster.get(workload)["spec"]["podSets"][0]["template"]["spec"]["affinity"]

    def admit(workload, pool):
        flavors = {GPU: f"usher-h100-{pool}"}
        assignment = {"name": "main", "count": 99, "flavors": flavors, "resourceUsage": {GPU: "99"}}
        cluster.set_status(
            workload, {"admission": {"clusterQueue": "shared", "podSetAssignments": [assignment]}}
        )

    eventually(lambda: cluster.find("LocalQueue", "main", namespace))
    early = submit("early")
    release.upgrade(add_pool())
    eventually(lambda: "r2" in str(read_affinity(early)))
    assert apart.items() <= read_affinity(early).items()

    workload = submit("late")
    for _ in range(2):  # Kueue may try again before it has seen the change.
        with pytest.raises(ApiError, match="did not ask for that flavor"):
            admit(workload, "winter")
    assert "r2" in str(read_affinity(workload))

    token = cluster.as_user(release.user)
    for path, value in {"priority": 9, "podSets/0/count": 2, "podSets/0/template/spec/hostPID": True}.items():
        with pytest.raises(ApiError, match="may change only the affinity"):
            token.patch(workload, [{"op": "add", "path": f"/spec/{path}", "value": value}])
    admit(workload, "spot")

    release.replica.kill()
    try:
        admit(submit("second"), "winter")
    finally:
        release.replica.start().wait_ready()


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
