"""`tas.levels` and `tas.accelerator` alone. Where the pods land takes the real Kueue and LWS controller."""

from contextlib import contextmanager

import pytest

from kueue_usher import keys
from tests.chart.rendering import EXAMPLES
from tests.e2e.scheduling import (
    RACK,
    add_gpu_nodes,
    list_annotations,
    list_racks,
    list_templates,
    wait_for_nodes,
    wait_for_queues,
    wait_for_refusal,
    wait_until_idle,
)
from tests.harness import ApiError, eventually
from tests.harness.kueue import IS_OLDEST
from tests.harness.manifests import job, lws, ours, pod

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
    wait_until_idle(cluster)


def assert_racked(created, key=keys.PREFERRED_TOPOLOGY_ANNOTATION, warnings=0):
    """It is queued, and each of its templates asks for a rack."""
    assert (created.labels[keys.QUEUE_LABEL], len(created.warnings)) == ("tas", warnings), created.warnings
    assert set(list_annotations(created, key)) == {RACK}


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
    assert_racked(created)
    paired = [None] if leader is None else ["kueue-usher"] * 2
    assert list_annotations(created, keys.PODSET_GROUP_ANNOTATION) == paired
    assert all(each["spec"]["containers"][0]["resources"]["requests"] for each in list_templates(created))
    if cluster.can_check("kueue", "lws"):
        racks = [list_replica_racks(cluster, namespace, replica, size) for replica in range(2)]
        assert racks in ([{"a"}, {"b"}], [{"b"}, {"a"}])


@pytest.mark.parametrize(("resource", "rack"), [("google.com/tpu", "tpu"), ("amd.com/gpu", "aks")])
def test_other_accelerators_and_their_taints_work(cluster, namespace, resource, rack):
    assert_racked(cluster.create(lws(requests={resource: "8"}), namespace))
    if cluster.can_check("kueue", "lws"):
        assert list_racks(wait_for_nodes(cluster, namespace, 2)) == {rack}


def test_a_replica_too_large_for_a_rack_spreads_unless_it_requires_one(cluster, namespace):
    strict = cluster.create(lws("strict", ours(topology_mode="required"), size=5, gpus=8), namespace)
    assert_racked(strict, keys.REQUIRED_TOPOLOGY_ANNOTATION, warnings=1)
    assert "holds at most 3 of the 5 pods" in strict.warnings[0]
    if cluster.can_check("kueue", "lws"):
        wait_for_refusal(cluster, namespace, "topology")
    assert_racked(cluster.create(lws(size=5, gpus=8), namespace))
    if cluster.can_check("kueue", "lws"):
        assert len(list_racks(wait_for_nodes(cluster, namespace, 5))) == 2


def test_an_lws_without_an_accelerator_is_not_queued(cluster, namespace):
    created = cluster.create(lws(), namespace)
    assert (created.labels, created.warnings) == ({}, [])
    if cluster.can_check("lws"):
        assert list_racks(wait_for_nodes(cluster, namespace, 2)) == {"cpu"}


def test_an_lws_can_stay_out(cluster, namespace):
    assert (
        keys.QUEUE_LABEL
        not in cluster.create(lws(annotations=ours(enabled="false"), gpus=8), namespace).labels
    )


def test_a_new_image_and_more_replicas_are_accepted_but_new_requests_are_not(cluster, namespace):
    manifest = lws(leader={}, gpus=8)
    cluster.apply(manifest, namespace)
    if cluster.can_check("kueue", "lws"):
        wait_for_nodes(cluster, namespace, 2)
        with pytest.raises(ApiError, match="immutable"):
            cluster.apply(lws(leader={}, gpus=4), namespace)

    manifest["spec"]["replicas"] = 2
    (container,) = manifest["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"]
    container["image"] = "example.com/new"
    assert_racked(cluster.apply(manifest, namespace))
    if not cluster.can_check("kueue", "lws"):
        return
    if not IS_OLDEST:
        assert len(list_replica_racks(cluster, namespace, 1, 2)) == 1
        return
    # The first replica's rack has room for a leader alone, which this Kueue gets wrong.
    eventually(lambda: "NoNodesAssigned" in cluster.usher("why", "-n", namespace).stdout, 60, interval=1)
    cluster.create(lws("apart", ours(topology="none"), leader={}, gpus=8), namespace)
    wait_for_nodes(cluster, namespace, 2, "leaderworkerset.sigs.k8s.io/name=apart")


def test_replacing_an_lws_by_its_manifest_keeps_what_was_added(cluster, namespace):
    manifest = lws(leader={"cpu": None}, gpus=8)
    created = cluster.create(manifest, namespace)
    assert_racked(created)
    if cluster.can_check("kueue", "lws"):
        wait_for_nodes(cluster, namespace, 2)
    eventually(
        lambda: cluster.kubectl("replace", "-n", namespace, "-f", "-", input=manifest, check=False).stdout
    )
    assert cluster.get(created)["spec"] == created["spec"]


@contextmanager
def without_replica(release):
    release.replica.kill()
    try:
        yield
    finally:
        release.replica.start().wait_ready()


def test_with_no_replica_only_an_lws_is_refused(cluster, release, namespace):
    with without_replica(release):
        assert keys.QUEUE_LABEL not in cluster.create(job(gpus=8), namespace).labels
        assert keys.QUEUE_LABEL not in cluster.create(pod(gpus=8), namespace).labels
        with pytest.raises(ApiError, match="failed calling webhook"):
            cluster.create(lws(gpus=8), namespace)


@pytest.mark.real_kueue
@pytest.mark.real_lws
def test_with_no_replica_an_lws_replaces_a_lost_pod(cluster, release, namespace):
    cluster.create(lws(size=3, leader={}, gpus=8), namespace)
    wait_for_nodes(cluster, namespace, 3)
    with without_replica(release), cluster.kubelet.running(namespace):
        lost = cluster.get("Pod", "run-0-1", namespace)
        cluster.delete(lost)
        eventually(lambda: cluster.get(lost)["metadata"]["uid"] != lost["metadata"]["uid"], 60)
        eventually(lambda: cluster.get(lost)["status"]["phase"] == "Running", 60)
        assert len(list_racks(wait_for_nodes(cluster, namespace, 3))) == 1
