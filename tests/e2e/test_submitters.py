"""Metaflow, Flyte and Argo, in the shapes that they submit."""

import pytest

from bench import lookalikes
from kueue_usher import keys
from tests.e2e.submitting import (
    PRIORITY,
    QUEUE,
    build_values,
    is_untouched,
    list_warnings,
    wait_for_admission,
)
from tests.harness import build_crd
from tests.harness.manifests import job, jobset, kubeflow_job, ours, owned_by, pod

VALUES = build_values(
    "main",
    "training",
    accelerators={
        "A100": {"nodeLabels": {"k8s.amazonaws.com/accelerator": "nvidia-tesla-a100"}, "quota": 64}
    },
    rules=[
        {"match": {"submitters": "flyte", "labels": {"domain": "production"}}, "priority": "high"},
        {
            "match": {"submitters": "metaflow", "annotations": {"metaflow/flow_name": "TrainFlow"}},
            "queue": "training",
        },
        {"match": {"submitters": "argo"}, "priority": "low"},
    ],
)
ARGO = {"workflows.argoproj.io/workflow": "nightly-x7k2p"}
METAFLOW = {"app.kubernetes.io/name": "metaflow-task", "app.kubernetes.io/part-of": "metaflow"}
WORKFLOW = ("argoproj.io/v1alpha1", "Workflow")
FLYTE = {
    "flyte-1": ({"execution-id": "f8a1", "node-id": "n0"}, ("flyte.lyft.com/v1alpha1", "flyteworkflow")),
    "flyte-2": ({"flyte.org/managed": "true", "run": "r8a1"}, ("flyte.org/v1", "TaskAction")),
}

pytestmark = pytest.mark.usefixtures("release")


def metaflow_step(shape, flow="OtherFlow", labels=None):
    """Metaflow puts a step's labels and annotations on the object and on its pod templates."""
    labels, annotations = METAFLOW | (labels or {}), {"metaflow/flow_name": flow}
    if shape == "argo-pod":
        return pod(labels=labels | ARGO, annotations=annotations, owners=owned_by(*WORKFLOW))
    build = {"job": job, "parallel-jobset": jobset}[shape]
    step = build(labels=labels, annotations=annotations, pod_labels=labels, pod_annotations=annotations)
    if shape == "job":
        step["metadata"]["generateName"] = step["metadata"].pop("name") + "-"
    return step


@pytest.fixture(scope="module")
def spaces(cluster, release):
    return {"on": cluster.make_namespace(), "off": cluster.make_namespace(annotations=ours(enabled="false"))}


@pytest.fixture
def submit(cluster, spaces):
    return lambda manifest, space="on": cluster.create(manifest, spaces[space], dry_run=True)


@pytest.mark.parametrize("shape", ["job", "parallel-jobset", "argo-pod"])
class TestMetaflow:
    def test_a_rule_sends_one_flow_to_its_queue(self, submit, shape):
        assert submit(metaflow_step(shape, "TrainFlow")).labels[QUEUE] == "training"
        assert submit(metaflow_step(shape)).labels[QUEUE] == "main"

    def test_a_steps_labels_beat_the_rule(self, submit, shape):
        made = submit(metaflow_step(shape, "TrainFlow", ours(queue="main", priority="high")))
        assert (made.labels[QUEUE], made.labels[PRIORITY]) == ("main", "high")

    def test_a_step_opts_out_where_the_namespace_is_on(self, submit, shape):
        assert is_untouched(submit(metaflow_step(shape, labels=ours(enabled="false"))))

    def test_a_step_opts_in_where_the_namespace_is_off(self, submit, shape):
        assert is_untouched(submit(metaflow_step(shape), "off"))
        for labels in (ours(enabled="true"), ours(queue="main"), {QUEUE: "main"}):
            assert submit(metaflow_step(shape, labels=labels), "off").labels[QUEUE] == "main"


def test_a_metaflow_step_that_argo_runs_matches_the_rules_of_both(submit):
    made = submit(metaflow_step("argo-pod", "TrainFlow"))
    assert (made.labels[QUEUE], made.labels[PRIORITY]) == ("training", "low")


@pytest.mark.parametrize("version", FLYTE)
@pytest.mark.parametrize(
    "build",
    [pod, job, lambda **given: kubeflow_job("PyTorchJob", **given)],
    ids=["task-pod", "job", "plugin"],
)
def test_flytes_production_domain_runs_at_high_priority(submit, version, build):
    labels, owner = FLYTE[version]
    for domain, priority in (("production", "high"), ("development", None)):
        made = submit(build(labels=labels | {"domain": domain}, owners=owned_by(*owner)))
        assert (made.labels[QUEUE], made.labels.get(PRIORITY)) == ("main", priority)
        assert keys.GROUP_LABEL not in made.labels


@pytest.mark.parametrize("build", [pod, job, jobset])
def test_what_argo_makes_is_labelled_and_never_grouped(submit, build):
    made = submit(build(labels=ARGO, owners=owned_by(*WORKFLOW)))
    assert (made.labels[QUEUE], made.labels[PRIORITY]) == ("main", "low")
    assert keys.GROUP_LABEL not in made.labels


@pytest.mark.real_kueue
def test_each_task_pod_of_a_workflow_is_one_workload(cluster, namespace):
    # The garbage collector would remove pods whose owner does not exist.
    definitions = [build_crd("example.com/v1", "Workflow")]
    cluster.install_crds(definitions)
    workflow = cluster.create(
        {"apiVersion": "example.com/v1", "kind": "Workflow", "metadata": {"name": "nightly"}}, namespace
    )
    owners = owned_by("example.com/v1", "Workflow", workflow.name, workflow["metadata"]["uid"])
    for name, labels in (("argo-1", ARGO), ("argo-2", ARGO), *((k, v[0]) for k, v in FLYTE.items())):
        cluster.create(pod(name, labels, owners=owners), namespace)
    workloads = wait_for_admission(cluster, namespace, 4)
    assert [[each["count"] for each in workload["spec"]["podSets"]] for workload in workloads] == [[1]] * 4
    cluster.remove_crds(definitions)


@pytest.mark.parametrize(
    "name", ["metaflow-job", "metaflow-jobset", "argo-metaflow-step-pod", "flyte-task-pod-a100"]
)
def test_a_recorded_object_is_queued(submit, samples, name):
    recorded = samples(name)
    (manifest,) = recorded if isinstance(recorded, list) else recorded.get("items", [recorded])
    assert submit(manifest).labels[QUEUE] in ("main", "training")


@pytest.mark.parametrize(
    ("build", "priority"),
    [
        (lookalikes.build_metaflow_job, None),
        (lookalikes.build_metaflow_jobset, None),
        (lookalikes.build_flyte_pod, "high"),
    ],
    ids=["metaflow-job", "metaflow-jobset", "flyte-task-pod"],
)
def test_a_look_alike_of_a_recorded_object_is_queued(submit, build, priority):
    made = submit(build())
    assert (made.labels[QUEUE], made.labels.get(PRIORITY), list_warnings(made)) == ("main", priority, [])
