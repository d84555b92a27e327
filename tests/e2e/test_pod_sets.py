"""The real Kueue's Workload for an object of every kind. A unit test replays what is found here."""

import copy
from contextlib import suppress

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import PodSpec, sum_requests
from tests.e2e.submitting import build_values, refuse, wait_for_admission
from tests.harness import ApiError, build_crd, eventually
from tests.harness.kueue import FRAMEWORKS, IS_OLDEST
from tests.harness.manifests import BUILDERS, ours, runtime, template, train_job
from tests.harness.specimens import RECORDING, RUNTIMES, SPECIMENS, list_our_pod_sets

NOTEBOOK = {"apiVersion": "example.com/v1", "kind": "Notebook", "resource": "notebooks"}
VALUES = build_values() | {"webhook": {"externalKinds": [NOTEBOOK | {"podTemplate": "template"}]}}
VALUES["policy"]["accelerators"]["H100"] = {"nodeLabels": {"example.com/gpu": "h100"}, "quota": 1000}
CONFIG = {"featureGates": {"ElasticJobsViaWorkloadSlices": True}}
NEW_KINDS = pytest.mark.skipif(IS_OLDEST, reason="Kueue 0.14 lacks two kinds, and Trainer 2.2's fields")

pytestmark = pytest.mark.usefixtures("release")


def describe_pod_sets(workload):
    return sorted(
        [each["name"], each["count"], sum_requests(convert(each["template"]["spec"], PodSpec))]
        for each in workload["spec"]["podSets"]
    )


def create_once_known(cluster, manifest, namespace):
    """Kueue's webhook refuses a TrainJob until its cache has the runtime."""

    def try_out():
        with suppress(ApiError):
            return cluster.create(manifest, namespace, dry_run=True)

    if manifest["kind"] == "TrainJob":
        eventually(try_out)
    return cluster.create(manifest, namespace)


@NEW_KINDS
@pytest.mark.real_kueue
@pytest.mark.real_lws
def test_our_pod_sets_are_those_of_kueues_workload(cluster, namespace):
    cluster.kueue.configure(CONFIG)
    cluster.kueue.wait_for_namespace(namespace)
    for each in RUNTIMES:
        cluster.apply(each, namespace if each["kind"] == "TrainingRuntime" else None)
    for each in SPECIMENS.values():
        create_once_known(cluster, each, namespace)

    found = {}
    # Each of the Deployment's two pods is a Workload.
    for workload in wait_for_admission(cluster, namespace, len(SPECIMENS) + 1):
        owner = workload["metadata"]["ownerReferences"][0]["name"]
        found[owner if owner in SPECIMENS else owner.partition("-")[0]] = describe_pod_sets(workload)
    assert found == {name: list_our_pod_sets(each) for name, each in SPECIMENS.items()}
    RECORDING.confirm(found)
    cluster.kueue.configure()


@pytest.mark.parametrize(
    "kind",
    [
        "AppWrapper",
        "StatefulSet",
        *(pytest.param(each, marks=NEW_KINDS) for each in ("TrainJob", "SparkApplication", "RayService")),
    ],
)
def test_it_is_admitted_on_its_accelerator_and_may_be_applied_again(cluster, namespace, kind):
    own = runtime(kind="TrainingRuntime", tolerations=[{"key": "team", "operator": "Exists"}])
    cluster.create(own, namespace)
    more = {"on": own, "nodes": 2} if kind == "TrainJob" else {}
    original = BUILDERS.get(kind, train_job)(labels=ours(accelerator="T4"), gpus=4, **more)
    made = create_once_known(cluster, original, namespace)
    assert "{'example.com/gpu': 't4'}" in str(made["spec"])
    if cluster.can_check("kueue"):
        (workload,) = wait_for_admission(cluster, namespace)
        flavors = [each["flavors"] for each in workload["status"]["admission"]["podSetAssignments"]]
        assert {each["nvidia.com/gpu"][-2:] for each in flavors if "nvidia.com/gpu" in each} == {"t4"}

    # This is how `kubectl apply` changes a list or a map that the manifest has.
    again = copy.deepcopy(original["spec"]) | ({"runtimePatches": []} if more else {})
    patched = cluster.patch(made, {"spec": again})
    for addition in ("{'example.com/gpu': 't4'}", keys.ACCELERATOR_TAINT, "NotIn"):
        assert str(patched["spec"]).count(addition) >= str(made["spec"]).count(addition)


def test_a_rollout_that_adds_a_gpu_is_refused_rather_than_left_with_no_flavor(cluster, namespace):
    made = cluster.create(BUILDERS["Deployment"](labels={keys.QUEUE_LABEL: "main"}), namespace)
    assert "NotIn" in str(made["spec"])

    def roll_out(**pods):
        containers = template(**pods)["spec"]["containers"]
        return cluster.patch(made, {"spec": {"template": {"spec": {"containers": containers}}}})

    (only,) = roll_out(cpu=2).warnings
    assert "this rollout needs quota for a new pod" in only
    assert "create this Deployment again" in refuse(roll_out, gpus=1).message


def test_a_train_job_is_refused_until_its_runtime_exists(cluster, namespace):
    late = runtime("late", "TrainingRuntime")
    assert "does not exist" in refuse(cluster.create, train_job(on=late), namespace).message
    cluster.create(late, namespace)
    assert create_once_known(cluster, train_job(on=late), namespace).labels[keys.QUEUE_LABEL] == "main"


def test_an_admins_own_kind_is_labelled_and_steered_once_kueue_knows_it(cluster, namespace):
    def submit():
        meta = {"name": "lab", "labels": ours(accelerator="T4")}
        notebook = {"apiVersion": "example.com/v1", "kind": "Notebook", "metadata": meta}
        return cluster.create(notebook | {"spec": {"template": template(gpus=1)}}, namespace, dry_run=True)

    cluster.install_crds([build_crd("example.com/v1", "Notebook")])
    assert "integrations.externalFrameworks" in submit().warnings[0]
    integrations = {"frameworks": list(FRAMEWORKS), "externalFrameworks": ["Notebook.v1.example.com"]}
    cluster.kueue.configure({"integrations": integrations})
    eventually(lambda: keys.QUEUE_LABEL in submit().labels)
    assert submit()["spec"]["template"]["spec"]["nodeSelector"] == {"example.com/gpu": "t4"}
    cluster.kueue.configure()
