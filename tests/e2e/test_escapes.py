"""Work that Kueue would by itself let past its quota, or never start."""

import pytest

from kueue_usher import keys
from tests.e2e.submitting import QUEUE, build_values, list_warnings, refuse, wait_for_admission
from tests.harness import ApiError, eventually
from tests.harness.manifests import job, jobset, owned_by, pod, sky_pod, sky_services

VALUES = build_values(
    defaults={"queue": "main", "priority": "normal"},
    accelerators={"T4": {"nodeLabels": {"example.com/gpu": "t4"}, "quota": 8}},
)

pytestmark = pytest.mark.usefixtures("release")


def wait_for_gpus(cluster, namespace, workloads, started):
    """Wait until there are this many Workloads, and this many of their pods have lost their gates."""

    def check():
        found, pods = cluster.list("Workload", namespace), cluster.list("Pod", namespace)
        assert len(found) == len(pods) == workloads
        assert sum(not each["spec"].get("schedulingGates") for each in pods) == started
        return True

    eventually(check, 90)


def test_what_a_queued_pod_owns_stays_within_quota(cluster, namespace):
    driver = cluster.create(pod("driver", {"spark-role": "driver"}, gpus=2), namespace)
    owners = owned_by("v1", "Pod", "driver", driver["metadata"]["uid"])
    executors = [cluster.create(pod(f"executor-{i}", owners=owners, gpus=3), namespace) for i in range(3)]
    assert [each.labels[keys.KUEUE_MANAGED_LABEL] for each in executors] == ["true"] * 3
    assert "past its quota" in refuse(cluster.create, jobset(owners=owners), namespace).message
    if cluster.can_check("kueue"):
        wait_for_gpus(cluster, namespace, workloads=4, started=3)
    (warning,) = list_warnings(cluster.create(job(owners=owners, count=2, gpus=3), namespace))
    assert "one by one" in warning
    if cluster.can_check("kueue"):
        wait_for_gpus(cluster, namespace, workloads=6, started=3)
        for each in executors:
            cluster.delete(each)
        wait_for_gpus(cluster, namespace, workloads=3, started=3)


def test_the_pods_of_an_mpijob_that_kueue_does_not_know_stay_within_quota(cluster, namespace):
    owners = owned_by("kubeflow.org/v1", "MPIJob")
    for i in range(2):
        worker = cluster.create(pod(f"worker-{i}", owners=owners, gpus=8), namespace)
        assert worker.labels[QUEUE] == "main"
        assert "one by one" in list_warnings(worker)[0]
    if cluster.can_check("kueue"):
        wait_for_gpus(cluster, namespace, workloads=2, started=1)


def test_a_launch_with_random_ports_is_one_workload(cluster, namespace):
    nodes, names = 20, set()
    for service in sky_services("sky", nodes):
        cluster.create(service, namespace)
    for place in range(nodes):
        manifest = sky_pod("sky", place, cpu="10m", hostNetwork=True)
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 20000 + place}]
        names.add(cluster.create(manifest, namespace).annotations[keys.ROLE_HASH_ANNOTATION])
    assert len(names) == 1
    if cluster.can_check("kueue"):
        (workload,) = wait_for_admission(cluster, namespace)
        assert [each["count"] for each in workload["spec"]["podSets"]] == [nodes]


def test_a_launch_whose_services_have_no_label_is_told_the_minimum(cluster, namespace):
    assert "SkyPilot 0.14 or later" in refuse(cluster.create, sky_pod("old"), namespace).message


def test_the_clusters_default_priority_class_is_not_taken_for_the_users(cluster, namespace):
    manifest = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "usual"}}
    usual = cluster.create(manifest | {"value": 0, "globalDefault": True})

    def submit(**spec):
        return cluster.create(pod(**spec), namespace, dry_run=True)

    try:
        eventually(lambda: submit()["spec"].get("priorityClassName") == "usual")
        assert list_warnings(submit()) == []
        assert 'priorityClassName "usual"' in list_warnings(submit(priorityClassName="usual"))[0]
    finally:
        cluster.delete(usual)


def test_a_feature_gate_is_read_from_the_flags_of_kueues_pod(cluster, namespace, request):
    def is_refused_by_us():
        try:
            cluster.create(job(annotations={keys.GATED_BY_ANNOTATION: "?"}), namespace, dry_run=True)
        except ApiError as error:
            return "kueue-usher: " in error.message
        return False

    assert not is_refused_by_us()
    manager = pod("kueue", {"control-plane": "controller-manager", "app.kubernetes.io/name": "kueue"})
    manager["spec"]["containers"][0]["args"] = ["--feature-gates=AdmissionGatedBy=true"]
    manager = cluster.create(manager, "kueue-system")
    request.addfinalizer(lambda: cluster.delete(manager, grace=0))
    eventually(is_refused_by_us)
