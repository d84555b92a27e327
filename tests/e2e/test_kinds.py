"""Only the topmost object that Kueue can queue is labelled."""

import pytest

from kueue_usher import keys
from tests.e2e.scheduling import wait_for_queues
from tests.e2e.submitting import (
    PRIORITY,
    QUEUE,
    build_values,
    is_untouched,
    list_warnings,
    read_decision,
    wait_for_admission,
)
from tests.harness import ApiError, eventually
from tests.harness.kueue import LACKED_KINDS
from tests.harness.manifests import BUILDERS, job, jobset, lws, ours, owned_by, pod, template

VALUES = build_values(
    "main",
    "other",
    defaults={"queue": "main", "priority": "normal"},
    rules=[{"match": {"kinds": ["Deployment", "StatefulSet"], "labels": {"app": "ruled"}}, "enabled": True}],
)
QUEUED = [kind for kind in BUILDERS if kind not in LACKED_KINDS]
PARENTS = {
    "batch/v1": ["Job"],
    "apps/v1": ["DaemonSet"],
    "jobset.x-k8s.io/v1alpha2": ["JobSet"],
    "leaderworkerset.x-k8s.io/v1": ["LeaderWorkerSet"],
    "kubeflow.org/v1": ["PyTorchJob", "TFJob", "JAXJob", "PaddleJob", "XGBoostJob"],
    "kubeflow.org/v2beta1": ["MPIJob"],
    "trainer.kubeflow.org/v1alpha1": ["TrainJob"],
    "ray.io/v1": ["RayJob", "RayCluster", "RayService"],
    "sparkoperator.k8s.io/v1beta2": ["SparkApplication"],
    "workload.codeflare.dev/v1beta2": ["AppWrapper"],
}

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture(scope="module")
def submit(cluster, release):
    wait_for_queues(cluster)
    namespace = cluster.make_namespace()
    return lambda manifest: cluster.create(manifest, namespace, dry_run=True)


def list_reviews(release, namespace):
    return [(each["operation"], each["kind"]) for each in release.wait_for_reviews(namespace=namespace)]


def wait_for_pods(cluster, namespace, count):
    eventually(lambda: len(cluster.list("Pod", namespace)) == count, 90)
    return cluster.list("Pod", namespace)


def serving(kind, labels):
    labels = {"app": "web"} | labels
    spec = {"selector": {"matchLabels": labels}, "template": template(pod_labels=labels, restart="Always")}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "web"}, "spec": spec}


@pytest.mark.parametrize("kind", QUEUED)
def test_every_kind_is_labelled_and_its_accelerator_pods_are_steered(submit, kind):
    made = submit(BUILDERS[kind](labels=ours(accelerator="T4"), gpus=1))
    assert (made.labels[QUEUE], made.labels[PRIORITY]) == ("main", "normal")
    assert list_warnings(made) == []
    steered = [each for each in read_decision(made)["pods"].values() if "nodeSelector" in each]
    assert str(made["spec"]).count("{'example.com/gpu': 't4'}") == len(steered) > 0


@pytest.mark.parametrize("kind", [each for each in QUEUED if each != "Pod"])
def test_a_queue_label_left_on_a_template_is_lifted_to_the_object(submit, kind):
    assert submit(BUILDERS[kind](pod_labels={QUEUE: "other"})).labels[QUEUE] == "other"


def test_a_job_of_many_pods_costs_one_review(cluster, release, namespace):
    cluster.create(job(count=12), namespace)
    assert all(map(is_untouched, wait_for_pods(cluster, namespace, 12)))
    assert list_reviews(release, namespace) == [("CREATE", "Job")]
    if cluster.can_check("kueue"):
        wait_for_admission(cluster, namespace)


@pytest.mark.real_kueue
@pytest.mark.parametrize(
    ("manifest", "pods", "workloads"),
    [
        pytest.param(jobset(), 4, 1, marks=pytest.mark.real_jobset, id="JobSet"),
        pytest.param(lws(replicas=2), 4, 2, marks=pytest.mark.real_lws, id="LeaderWorkerSet"),
    ],
)
def test_the_children_that_controllers_make_are_not_queued_again(
    cluster, release, namespace, manifest, pods, workloads
):
    cluster.create(manifest, namespace)
    children = wait_for_pods(cluster, namespace, pods) + cluster.list("Job", namespace)
    wait_for_admission(cluster, namespace, workloads)
    assert [each.name for each in children if keys.DECISION_ANNOTATION in each.annotations] == []
    assert list_reviews(release, namespace) == [("CREATE", manifest["kind"])]


@pytest.mark.parametrize(
    ("version", "kind"), [(version, kind) for version, kinds in PARENTS.items() for kind in kinds]
)
def test_no_child_of_a_kind_that_kueue_integrates_is_touched(cluster, submit, version, kind):
    for child in ("Pod", "Job", "JobSet", "RayCluster"):
        try:
            assert is_untouched(submit(BUILDERS[child](owners=owned_by(version, kind))))
        except ApiError as error:
            # The real Kueue looks the owner up, and refuses the child of one that does not exist.
            if not (cluster.kueue.controller and 'kb.io" denied' in str(error)):
                raise


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(pod(nodeName="node-1"), id="bound-pod"),
        pytest.param(job(labels={keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"}), id="multikueue-copy"),
        pytest.param(pod(annotations={keys.SUSPENDING_PARENT_ANNOTATION: "deployment"}), id="kueues-own"),
        pytest.param(pod(labels={"spark-role": "driver"}), id="spark-driver"),
    ],
)
def test_what_is_left_alone(submit, manifest):
    assert is_untouched(submit(manifest))


def test_a_spark_driver_with_an_accelerator_and_an_executor_are_queued(submit):
    assert QUEUE in submit(pod(labels={"spark-role": "driver"}, gpus=1)).labels
    assert QUEUE in submit(pod(labels={"spark-role": "executor"})).labels


def test_a_cronjobs_job_is_labelled(cluster, namespace):
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job()["spec"]}}
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "yearly"}, "spec": spec}
    assert is_untouched(cluster.create(cron, namespace))
    cluster.kubectl("create", "job", "now", "--from=cronjob/yearly", "-n", namespace)
    made = cluster.get("Job", "now", namespace)
    assert (made["metadata"]["ownerReferences"][0]["kind"], made.labels[QUEUE]) == ("CronJob", "main")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("labels", "queue"),
    [({}, None), (ours(enabled="true"), "main"), ({"app": "ruled"}, "main")],
    ids=["by-default", "own-key", "rule"],
)
def test_a_serving_pod_is_queued_only_on_request(cluster, namespace, kind, labels, queue):
    cluster.create(serving(kind, labels), namespace)
    (made,) = wait_for_pods(cluster, namespace, 1)
    assert made.labels.get(QUEUE) == queue
    if queue and cluster.can_check("kueue"):
        wait_for_admission(cluster, namespace)
