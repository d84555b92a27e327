"""Kueue's API is found by discovery, whenever it comes and in whichever version."""

import pytest

from tests.e2e.submitting import PRIORITY, QUEUE, make_queues, refuse
from tests.harness import eventually
from tests.harness.manifests import job, ours

VALUES = {
    "policy": {
        "defaults": {"queue": "main", "priority": "normal"},
        "localQueues": [{"name": "main", "clusterQueue": "shared"}],
    }
}


@pytest.fixture(scope="module")
def cluster(make_cluster):
    return make_cluster(kueue=None, controllers=False)


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_kueue_is_picked_up_when_it_comes(cluster, release, version, request):
    namespace, pid = cluster.make_namespace(), release.replica.pid
    eventually(lambda: release.read_metric("usher_kueue_installed") == 0, 60)
    assert release.replica.probe()
    assert any("Kueue is not installed" in each["message"] for each in release.read_logs())
    assert "Kueue is not installed" in refuse(cluster.create, job(), namespace).message

    cluster.kueue.install(version)
    request.addfinalizer(cluster.kueue.remove)
    request.addfinalizer(lambda: cluster.remove_namespace(namespace))
    make_queues(cluster)
    queue = eventually(lambda: cluster.get("LocalQueue", "main", namespace), 60)
    assert queue["apiVersion"] == f"kueue.x-k8s.io/{version}"
    made = cluster.create(job(), namespace)
    assert (made.labels[QUEUE], made.labels[PRIORITY]) == ("main", "normal")
    assert 'did you mean "high"' in refuse(cluster.create, job("b", ours(priority="hihg")), namespace).message
    assert "nvidia.com/gpu" in refuse(cluster.create, job("c", gpus=1001), namespace).message
    assert release.replica.pid == pid
