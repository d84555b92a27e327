"""`tas.levels` and `tas.accelerator` alone, with the real Kueue, LWS controller and scheduler."""

import pytest

from kueue_usher import keys
from tests.chart.rendering import EXAMPLES
from tests.e2e.scheduling import add_gpu_nodes, list_racks, wait_for_nodes, wait_for_queues, wait_for_refusal
from tests.harness import ApiError, eventually
from tests.harness.manifests import job, lws, ours

pytestmark = [pytest.mark.real_kueue, pytest.mark.real_lws]

VALUES = EXAMPLES["tas"]
LABEL = {"nvidia.com/gpu.present": "true"}
REPLICA_LABEL = "leaderworkerset.sigs.k8s.io/group-index"


@pytest.fixture(scope="module", autouse=True)
def _nodes(cluster, release):
    cluster.kubelet.add_node("cpu-0")
    add_gpu_nodes(cluster, {"small": 1, "a": 3, "b": 3}, LABEL)
    add_gpu_nodes(cluster, {"tpu": 2}, LABEL, resource="google.com/tpu")
    add_gpu_nodes(cluster, {"aks": 2}, LABEL, resource="amd.com/gpu", taint="sku=gpu:NoSchedule")
    wait_for_queues(cluster)


@pytest.fixture(autouse=True)
def _start_idle(cluster, release):
    eventually(lambda: not cluster.get("ClusterQueue", "tas")["status"].get("reservingWorkloads"))


def list_replica_racks(cluster, namespace, replica, size):
    return list_racks(wait_for_nodes(cluster, namespace, size, f"{REPLICA_LABEL}={replica}"))


@pytest.mark.parametrize(
    ("leader", "size"),
    [
        pytest.param(None, 3, id="one-template"),
        pytest.param({"gpus": 8}, 3, id="gpu-leader"),
        pytest.param({}, 4, id="cpu-leader"),
        pytest.param({"cpu": None}, 4, id="leader-that-requests-nothing"),
    ],
)
def test_each_replica_of_an_unedited_lws_is_in_one_rack(cluster, namespace, leader, size):
    created = cluster.create(lws(replicas=2, size=size, leader=leader, gpus=8), namespace)
    assert created.warnings == []
    racks = [list_replica_racks(cluster, namespace, replica, size) for replica in range(2)]
    assert racks in ([{"a"}, {"b"}], [{"b"}, {"a"}])


@pytest.mark.parametrize(("resource", "rack"), [("google.com/tpu", "tpu"), ("amd.com/gpu", "aks")])
def test_other_accelerators_and_their_taints_work(cluster, namespace, resource, rack):
    cluster.create(lws(requests={resource: "8"}), namespace)
    assert list_racks(wait_for_nodes(cluster, namespace, 2)) == {rack}


def test_a_replica_too_large_for_a_rack_spreads_unless_it_requires_one(cluster, namespace):
    cluster.create(lws("strict", ours(topology_mode="required"), size=5, gpus=8), namespace)
    assert "topology" in wait_for_refusal(cluster, namespace)
    cluster.create(lws(size=5, gpus=8), namespace)
    assert len(list_racks(wait_for_nodes(cluster, namespace, 5))) == 2


def test_an_lws_without_an_accelerator_is_not_queued(cluster, namespace):
    created = cluster.create(lws(), namespace)
    assert (created.labels, created.warnings) == ({}, [])
    assert list_racks(wait_for_nodes(cluster, namespace, 2)) == {"cpu"}


def test_an_lws_can_stay_out(cluster, namespace):
    assert (
        keys.QUEUE_LABEL
        not in cluster.create(lws(annotations=ours(enabled="false"), gpus=8), namespace).labels
    )


def test_a_new_image_and_more_replicas_are_accepted_but_new_requests_are_not(cluster, namespace):
    manifest = lws(leader={}, gpus=8)
    cluster.apply(manifest, namespace)
    wait_for_nodes(cluster, namespace, 2)

    with pytest.raises(ApiError, match="immutable"):
        cluster.apply(lws(leader={}, gpus=4), namespace)
    manifest["spec"]["replicas"] = 2
    (container,) = manifest["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"]
    container["image"] = "example.com/new"
    assert cluster.apply(manifest, namespace).labels[keys.QUEUE_LABEL] == "tas"
    assert len(list_replica_racks(cluster, namespace, 1, 2)) == 1


def test_replacing_an_lws_by_its_manifest_keeps_what_was_added(cluster, namespace):
    manifest = lws(leader={"cpu": None}, gpus=8)
    created = cluster.create(manifest, namespace)
    wait_for_nodes(cluster, namespace, 2)
    eventually(
        lambda: cluster.kubectl("replace", "-n", namespace, "-f", "-", input=manifest, check=False).stdout
    )
    assert cluster.get(created)["spec"] == created["spec"]


def test_with_no_replica_other_kinds_are_created_and_an_lws_replaces_a_lost_pod(cluster, release, namespace):
    cluster.create(lws(size=3, leader={}, gpus=8), namespace)
    wait_for_nodes(cluster, namespace, 3)
    release.replica.kill()
    try:
        with cluster.kubelet.running(namespace):
            lost = cluster.get("Pod", "run-0-1", namespace)
            cluster.delete(lost)
            eventually(lambda: cluster.get(lost)["metadata"]["uid"] != lost["metadata"]["uid"], 60)
            eventually(lambda: cluster.get(lost)["status"]["phase"] == "Running", 60)
            assert len(list_racks(wait_for_nodes(cluster, namespace, 3))) == 1
        assert keys.QUEUE_LABEL not in cluster.create(job(gpus=8), namespace).labels
    finally:
        release.replica.start().wait_ready()
