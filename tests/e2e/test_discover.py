"""What `discover` prints for real Node objects installs as it is, and lets accelerator work start."""

import pytest

from kueue_usher.documents import read_document
from tests.harness import eventually
from tests.unit.commands.discover.nodes import CLUSTERS


@pytest.fixture
def discover(cluster):
    def discover(name):
        for node in CLUSTERS[name]:
            cluster.create(node)
        return cluster.usher("discover").stdout

    yield discover
    cluster.purge(["Node"])


def build_job(resource, amount):
    container = {"name": "main", "image": "trainer", "resources": {"limits": {resource: amount}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train"},
        "spec": {"template": template},
    }


# Minimal CRDs take anything, so without the real ones tests/chart shows as much of the other clusters.
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.real_crds if name != "gke" else ()) for name in CLUSTERS]
)
def test_the_values_install(cluster, discover, install, name):
    values = discover(name)
    install(values, replicas=0, wait=False)
    (group,) = cluster.get("ClusterQueue", "main")["spec"]["resourceGroups"]
    entries = read_document(values, "values")["policy"].get("accelerators", {}).values()
    assert len(group["flavors"]) == 1 + sum(len(entry.get("pools", [entry])) for entry in entries)


@pytest.mark.real_kueue
@pytest.mark.parametrize(
    ("name", "resource", "amount", "accelerator", "node"),
    [
        ("gke", "nvidia.com/gpu", 8, None, "own-"),
        ("aks", "nvidia.com/gpu", 8, "h100", "nd-"),
        ("fixed and autoscaling", "nvidia.com/gpu", 8, "h100", "own-"),
        ("fixed and autoscaling", "nvidia.com/gpu", 1, None, "g6-"),
        ("tpu", "google.com/tpu", 4, None, "tpu-2x2-"),
        ("no accelerators", "cpu", 4, None, "cpu-"),
    ],
)
def test_a_job_then_reaches_the_right_node(
    cluster, discover, install, make_namespace, name, resource, amount, accelerator, node
):
    install(discover(name))
    namespace = make_namespace(
        annotations={"kueue-usher.io/accelerator": accelerator} if accelerator else None
    )
    job = cluster.create(build_job(resource, amount), namespace)
    assert job.labels["kueue.x-k8s.io/queue-name"] == "main"
    (pod,) = eventually(lambda: cluster.list("Pod", namespace, fields="spec.nodeName!="), 60)
    assert pod["spec"]["nodeName"].startswith(node)
    assert cluster.list("Workload", namespace)[0].has_condition("Admitted")


def test_a_selector_narrows_the_nodes(cluster, discover):
    discover("gke")
    values = cluster.usher("discover", "-l", "cloud.google.com/gke-spot=true").stdout
    assert read_document(values, "values")["policy"]["accelerators"]["H100"]["quota"] == 8
    assert "no node matches" in cluster.usher("discover", "-l", "absent", check=False).stderr


def test_no_topology_is_proposed_where_cluster_autoscaler_runs(cluster, discover):
    assert "topologyLevels" in read_document(discover("gke"), "values")["kueue"]
    status = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"}}
    status = cluster.create(status, "kube-system")
    values = cluster.usher("discover").stdout
    cluster.delete(status)
    assert "topologyLevels" not in read_document(values, "values")["kueue"]
