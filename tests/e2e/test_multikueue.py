"""The guide's manager and worker: two control planes, each with the real Kueue and with kueue-usher.

test_multikueue_routing.py has the part of these tests that needs only an API server.
"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from kueue_usher import keys
from tests.harness import Release, consistently, eventually
from tests.harness.manifests import GPU, job, jobset, lws, ours, owned_by, pod

pytestmark = pytest.mark.real_kueue

EXAMPLES = Path(__file__).parents[2] / "examples" / "multikueue"
MANAGER, WORKER, JOB = (
    yaml.safe_load((EXAMPLES / f"{n}.yaml").read_text()) for n in ("manager", "worker", "job")
)
H100 = MANAGER["policy"]["accelerators"]["H100"]["nodeLabels"]


def install_on(cluster, values):
    node = {"capacity": {GPU: 128}, "labels": H100, "taints": [f"{GPU}:NoSchedule"]}
    cluster.kubelet.add_node("gpus", **node)
    Release(cluster, values)
    eventually(lambda: all(queue.has_condition("Active") for queue in cluster.list("ClusterQueue")), 90)
    return cluster


@pytest.fixture(scope="module")
def worker(make_cluster):
    return install_on(make_cluster(), WORKER)


@pytest.fixture(scope="module")
def manager(cluster, worker):
    cluster.connect_worker(worker, "east-kubeconfig")
    return install_on(cluster, MANAGER)


@pytest.fixture
def namespace(manager, worker, make_namespace):
    """A namespace of both clusters. The worker's queue is there before any work is sent."""
    name = make_namespace()
    metadata = {"name": name, "labels": {keys.MANAGED_LABEL: "true"}}
    worker.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    worker.kueue.wait_for_namespace(name)
    eventually(lambda: worker.get("LocalQueue", "remote", name))
    # The test before may have left claims, or a status that is not yet back at zero.
    empty = job(count=2, gpus=8)
    eventually(
        lambda: manager.create(empty, name, dry_run=True).labels[keys.QUEUE_LABEL] == "main", interval=1
    )
    yield name
    manager.remove_namespace(name)
    worker.remove_namespace(name)


def list_running_jobs(cluster, namespace):
    """Name the Jobs that have a pod on a node."""
    pods = cluster.list("Pod", namespace, fields="spec.nodeName=gpus")
    return {each.labels["batch.kubernetes.io/job-name"] for each in pods}


def test_of_a_burst_those_that_fit_run_here_and_the_rest_on_the_worker(manager, worker, namespace):
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: manager.create(JOB, namespace), range(8)))
    here = {each.name for each in jobs if "managedBy" not in each["spec"]}
    sent = {each.name for each in jobs if each["spec"].get("managedBy") == keys.MULTIKUEUE_CONTROLLER}
    assert (len(here), len(sent)) == (2, 6)
    eventually(lambda: list_running_jobs(worker, namespace) == sent, 90)
    eventually(lambda: list_running_jobs(manager, namespace) == here)
    assert {each.name for each in worker.list("Job", namespace)} == sent

    # Once a local Job ends, there is room here again.
    manager.kubelet.set_phase(manager.list("Pod", namespace)[0], "Succeeded")
    eventually(lambda: manager.create(JOB, namespace, dry_run=True).labels[keys.QUEUE_LABEL] == "main", 60)


def test_the_workers_copy_is_untouched_and_its_end_is_reported_back(manager, worker, namespace):
    # The worker would add a time limit to any Job that it took for its own.
    worker.patch("Namespace", {"metadata": {"annotations": ours(max_run_time="1h")}}, namespace)
    eventually(lambda: keys.MAX_TIME_LABEL in worker.create(job(), namespace, dry_run=True).labels)

    original = manager.create(job(count=3, gpus=8), namespace)
    eventually(lambda: len(worker.list("Pod", namespace, fields="spec.nodeName=gpus")) == 3, 90)
    copy = worker.get(original)
    assert copy.labels == original.labels | {keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"}
    assert copy.annotations[keys.DECISION_ANNOTATION] == original.annotations[keys.DECISION_ANNOTATION]
    assert len(worker.list("Workload", namespace)) == 1

    for each in worker.list("Pod", namespace):
        worker.kubelet.set_phase(each, "Succeeded")
    eventually(lambda: manager.get(original).has_condition("Complete"), 60)
    assert manager.list("Pod", namespace) == []


@pytest.mark.real_jobset
def test_a_jobset_too_large_for_the_manager_runs_on_the_worker(manager, worker, namespace):
    manager.create(jobset(annotations=ours(accelerator="H100"), gpus=8), namespace)
    eventually(lambda: len(list_running_jobs(worker, namespace)) == 4, 90)
    assert manager.list("Job", namespace) == []


@pytest.mark.real_lws
def test_an_lws_too_large_for_the_manager_runs_on_the_worker(manager, worker, namespace):
    manager.create(lws(size=3, gpus=8), namespace)
    eventually(lambda: len(worker.list("Pod", namespace, fields="spec.nodeName=gpus")) == 3, 90)
    assert manager.list("Pod", namespace, fields="spec.nodeName=gpus") == []


def test_what_cannot_run_elsewhere_waits_here_and_then_runs(manager, worker, namespace):
    filler = manager.create(job("filler", count=2, gpus=8), namespace)
    eventually(lambda: list_running_jobs(manager, namespace) == {"filler"})
    manager.create(pod("plain", gpus=1), namespace)
    manager.create(job("tied", gpus=1, volumes=[{"name": "key", "secret": {"secretName": "key"}}]), namespace)
    manager.create(job("free", gpus=1, imagePullSecrets=[{"name": "registry-login"}]), namespace)
    eventually(lambda: list_running_jobs(worker, namespace) == {"free"}, 90)
    assert len(worker.list("Workload", namespace)) == 1

    for each in manager.list("Pod", namespace, labels=f"batch.kubernetes.io/job-name={filler.name}"):
        manager.kubelet.set_phase(each, "Succeeded")
    waiting = "spec.nodeName=gpus,status.phase=Pending"
    eventually(lambda: len(manager.list("Pod", namespace, fields=waiting)) == 2, 60)


def test_a_flyte_pod_sent_by_choice_shows_the_status_of_its_copy(manager, worker, namespace):
    labels = {"execution-id": "f00", "task-name": "train", "workflow-name": "flow"} | ours(placement="remote")
    owners = owned_by("flyte.lyft.com/v1alpha1", "flyteworkflow")
    task = manager.create(pod(labels=labels, owners=owners, gpus=1), namespace)
    eventually(lambda: worker.get(task)["spec"].get("nodeName"), 90)
    assert "ownerReferences" not in worker.get(task)["metadata"]

    worker.kubelet.set_phase(worker.get(task), "Running")
    eventually(lambda: manager.get(task)["status"]["phase"] == "Running")
    consistently(lambda: "nodeName" not in manager.get(task)["spec"], 1)
    assert {"name": keys.ADMISSION_GATE} in manager.get(task)["spec"]["schedulingGates"]
    assert manager.kubectl("logs", "-n", namespace, task.name).stdout == ""
    assert (
        "does not have a host"
        in manager.kubectl("exec", "-n", namespace, task.name, "--", "ls", check=False).stderr
    )

    worker.kubelet.set_phase(worker.get(task), "Succeeded")
    eventually(lambda: manager.get(task)["status"]["phase"] == "Succeeded")


def test_deleting_a_sent_pod_stops_its_copy(manager, worker, namespace):
    task = manager.create(pod(labels=ours(placement="remote"), gpus=1), namespace)
    eventually(lambda: worker.get(task)["spec"].get("nodeName"), 90)
    manager.delete(task)
    with worker.kubelet.running(namespace):
        eventually(lambda: not worker.find(task) and not manager.find(task), 60)


def test_work_waits_here_while_no_worker_is_connected(manager, worker, namespace):
    def route():
        return manager.create(JOB, namespace, dry_run=True).labels[keys.QUEUE_LABEL]

    manager.create(job("filler", count=2, gpus=8), namespace)
    assert route() == "remote"
    manager.delete("Secret", "east-kubeconfig", "kueue-system")
    eventually(lambda: route() == "main", 60)
    manager.connect_worker(worker, "east-kubeconfig")
    eventually(lambda: route() == "remote", 60)
