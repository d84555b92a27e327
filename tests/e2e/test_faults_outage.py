"""With every replica down, new work is refused, and what is already queued carries on."""

import pytest

from kueue_usher import keys
from tests.harness import ApiError, eventually, manifests, queues

VALUES = {"policy": {"defaults": {"queue": "main"}}}

pytestmark = pytest.mark.disruptive


@pytest.fixture
def release(install, cluster, namespace):
    """Its queue has room for two CPUs."""
    for each in (
        queues.flavor(),
        queues.cluster_queue(flavors={"plain": {"cpu": "2"}}),
        queues.local_queue(),
    ):
        cluster.apply(each, namespace)
    release = install(VALUES, replicas=2)
    eventually(lambda: is_admitted(cluster, namespace))
    return release


def is_admitted(cluster, namespace):
    try:
        return keys.QUEUE_LABEL in cluster.create(manifests.pod("probe"), namespace, dry_run=True).labels
    except ApiError:
        return False


def list_started(cluster, namespace):
    return [each for each in cluster.list("Pod", namespace) if not each["spec"].get("schedulingGates")]


def test_new_work_is_refused_but_what_kueue_does_to_queued_work_is_not(
    release, cluster, namespace, make_namespace
):
    # A gate, a finalizer and a suspension like Kueue's, but ones that the real Kueue leaves alone.
    gated = manifests.pod("gated", schedulingGates=[{"name": "example.com/gate"}])
    gated["metadata"]["finalizers"] = ["example.com/finalizer"]
    suspended = manifests.job("suspended")
    suspended["spec"]["suspend"] = True
    pod, job = (cluster.create(each, namespace) for each in (gated, suspended))
    assert [each.labels[keys.QUEUE_LABEL] for each in (pod, job)] == ["main", "main"]

    release.stop()
    for new in (manifests.pod("new"), manifests.job("new")):
        with pytest.raises(ApiError, match="failed calling webhook"):
            cluster.create(new, namespace)
    cluster.create(manifests.pod(), make_namespace(managed=False))

    cluster.patch(pod, {"spec": {"schedulingGates": None}})
    cluster.kubelet.set_phase(pod, "Succeeded")
    assert "finalizers" not in cluster.patch(pod, {"metadata": {"finalizers": None}})["metadata"]
    cluster.patch(job, {"spec": {"suspend": False}})
    eventually(lambda: cluster.list("Pod", namespace, labels=f"job-name={job.name}"), 60)


@pytest.mark.real_kueue
def test_queued_work_starts_and_finishes(release, cluster, namespace, make_namespace):
    first = cluster.create(manifests.pod("first", cpu=2), namespace)
    eventually(lambda: list_started(cluster, namespace), 60)
    cluster.create(manifests.pod("second"), namespace)
    cluster.create(manifests.job("third"), namespace)

    release.stop()
    with pytest.raises(ApiError, match="failed calling webhook"):
        cluster.create(manifests.pod("new"), namespace)
    cluster.create(manifests.pod(), make_namespace(managed=False))
    cluster.kubelet.set_phase(first, "Succeeded")

    started = {"first", "second", "third"}
    eventually(lambda: {each.name.split("-")[0] for each in list_started(cluster, namespace)} == started, 90)
    eventually(lambda: not cluster.get(first)["metadata"].get("finalizers"), 60)


@pytest.mark.real_kueue
@pytest.mark.real_lws
def test_an_lws_replaces_a_lost_pod(release, cluster, namespace):
    def list_uids():
        return {each["metadata"]["uid"] for each in list_started(cluster, namespace)}

    cluster.kubelet.add_node("node")
    with cluster.kubelet.running(namespace):
        cluster.create(manifests.lws(size=2), namespace)
        eventually(lambda: len(list_uids()) == 2, 90)

        release.stop()
        lost = cluster.get("Pod", "run-0-1", namespace)
        cluster.delete(lost)
        eventually(lambda: len(uids := list_uids()) == 2 and lost["metadata"]["uid"] not in uids, 120)
