"""What is particular to a kind: where its pods are, where steering goes, and when it is left alone."""

import copy
import json

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import Integrations, KueueConfig
from kueue_usher.documents import InputError
from kueue_usher.jobs.kinds import KINDS
from tests.harness.manifests import (
    BUILDERS,
    GKE,
    app_wrapper,
    ours,
    owned_by,
    ray,
    runtime,
    server,
    spark,
    template,
    train_job,
)
from tests.harness.offline import Offline
from tests.harness.specimens import TORCH, change, list_our_pod_sets

H100 = {"example.com/gpu": "h100"}
TEAM = {"key": "team", "operator": "Exists"}
POLICY = {
    "defaults": {"queue": "main"},
    "accelerators": {
        "T4": {"nodeLabels": {"example.com/gpu": "t4"}, "quota": 8},
        "H100": {"nodeLabels": H100, "quota": 8, "tolerations": [{"key": "gpu", "operator": "Exists"}]},
    },
    "replaceLabels": [GKE],
}
KUEUE = {"clusterQueues": {"shared": {}}}
REMOTE = KUEUE | {"remote": {"workers": [{"name": "east", "kubeconfigSecret": "east"}]}}
NOTEBOOK = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "resource": "notebooks"}
ASKING = ours(accelerator="H100")
BY_NAME = {kind.name: kind for kind in KINDS.values()}


def install(*objects, kueue=KUEUE, defaults=None, **values):
    policy = POLICY | {"defaults": POLICY["defaults"] | (defaults or {})}
    return Offline(policy, [TORCH, *objects], kueue=kueue, **values)


def build(kind, **given):
    return json.loads(json.dumps(BUILDERS.get(kind, train_job)(**given)))


def find_steering(made):
    *_, ours_last = made["spec"]["runtimePatches"]
    jobs = ours_last["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    return {each["name"]: each["template"]["spec"]["template"]["spec"] for each in jobs}


def test_a_labelled_deployment_is_steered_to_what_its_selector_means():
    manifest = server("Deployment", gpus=1, nodeSelector={GKE: "nvidia-h100-80gb"})
    manifest["metadata"] = {"name": "run", "labels": {keys.QUEUE_LABEL: "main"}}
    result = install().create(manifest)
    assert (result.reasons, result.object["spec"]["template"]["spec"]["nodeSelector"]) == ([], H100)


def test_a_statefulset_in_a_mistyped_queue_is_refused():
    result = install().create(server("StatefulSet", labels={keys.QUEUE_LABEL: "mian"}))
    assert (result.allowed, result.reasons) == (False, ["QueueMissing"])


@pytest.mark.parametrize(("kind", "allowed"), [("Deployment", True), ("StatefulSet", False)])
def test_only_a_statefulsets_pods_have_to_fit_together(kind, allowed):
    assert install().create(server(kind, labels=ASKING, replicas=3, gpus=4)).allowed == allowed


@pytest.mark.parametrize(
    "labels",
    [{}, ours(enabled="false", priority="high"), ours(priority="high") | {keys.LWS_NAME_LABEL: "serve"}],
    ids=["no-key", "switched-off", "of-an-lws"],
)
def test_a_server_that_does_not_ask_is_left_alone(labels):
    manifest = server("StatefulSet", pod_labels=ours(enabled="true"))
    manifest["metadata"] = {"name": "run", "labels": labels}
    result = install().create(manifest)
    assert (result.patch, result.reasons) == ([], [])


def test_a_server_that_is_labelled_later_is_steered_then():
    old = server("Deployment", gpus=1, nodeSelector={GKE: "nvidia-h100-80gb"})
    old["metadata"] = {"name": "run"}
    new = copy.deepcopy(old)
    new["metadata"]["labels"] = {keys.QUEUE_LABEL: "main"}
    assert install().update(old, new).object == install().create(new).object != new


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "RayService"])
def test_what_serves_gets_no_default_time_limit(kind):
    labels = install(defaults={"maxRunTime": "1h"}).create(build(kind, gpus=1)).labels
    assert labels.keys() & {keys.QUEUE_LABEL, keys.MAX_TIME_LABEL} == {keys.QUEUE_LABEL}


def test_a_train_job_is_steered_by_a_patch_that_keeps_the_runtimes_tolerations():
    usher = install(on := runtime("tolerant", "TrainingRuntime", cpu=None, tolerations=[TEAM]))
    result = usher.create(train_job(labels=ASKING, on=on, nodes=2, gpus=4))
    assert (result.reasons, result.labels[keys.QUEUE_LABEL]) == (["TolerationLost"], "main")
    steering = find_steering(result.object)["node"]
    assert steering["nodeSelector"] == H100
    assert (steering["tolerations"][0], steering["tolerations"][-1]["key"]) == (TEAM, "gpu")
    assert usher.create(result.object).patch == []


def test_a_train_job_that_is_too_large_is_refused():
    assert not install().create(train_job(labels=ASKING, nodes=3, gpus=4)).allowed


def test_a_train_job_gets_back_our_patch_and_kueues():
    original = change(train_job(labels=ASKING, gpus=1), runtimePatches=[{"manager": "team"}])
    made = install().create(original).object
    made["spec"]["runtimePatches"].append({"manager": "kueue.x-k8s.io/manager"})
    assert install().update(made, original).object == made


@pytest.mark.parametrize(
    ("on", "reason"),
    [
        (runtime("absent"), "RuntimeMissing"),
        (runtime(kind="Other"), "RuntimeMissing"),
        (runtime("odd", cpu="lots"), "InvalidObject"),
        (runtime("on-gke", gpus=1, nodeSelector={GKE: "nvidia-h100-80gb"}), "AcceleratorConflict"),
    ],
)
def test_a_runtime_that_would_never_run_is_reported(on, reason):
    result = install(*[on] * (reason != "RuntimeMissing")).create(train_job(on=on))
    assert (result.allowed, result.reasons) == (False, [reason])


def test_a_runtime_that_cannot_be_read_is_not_called_missing():
    async def fail(view, refs, deadline, namespace):
        return view, refs

    usher = install()
    usher.source.confirm = fail
    result = usher.create(train_job(on=runtime("away")))
    assert (result.allowed, result.reasons) == (False, ["Unavailable"])


def test_files_without_any_runtime_leave_the_pods_unchecked():
    result = Offline().create(train_job())
    assert (result.reasons, result.labels[keys.QUEUE_LABEL]) == ([], "main")
    assert "was not given" in result.decision.report.unchecked[0]


def test_sparks_executors_get_no_selector_beside_the_applications():
    result = install().create(change(spark(labels=ASKING, gpus=1), nodeSelector={"zone": "a"}))
    assert (result.allowed, result.reasons) == (True, ["AcceleratorConflict"])
    assert "nodeSelector" not in result.object["spec"]["executor"]


@pytest.mark.parametrize("memory", ["2g", "2G", "2GB", "2048m", "2147483648b", "2Gi"])
def test_sparks_memory_is_read_in_every_notation_that_spark_takes(memory):
    _, (_, _, requests) = list_our_pod_sets(change(spark(), "executor", memory=memory))
    assert requests["memory"] == 2 * 1024**3 * 1000


def test_an_app_wrapper_whose_path_leads_nowhere_is_refused():
    manifest = change(app_wrapper(), "components", 0, podSets=[{"path": "template.spec[3]"}])
    assert "template.spec[3]" in install().create(manifest).message


@pytest.mark.parametrize("kind", ["RayJob", "RayService", "SparkApplication", "AppWrapper", "TrainJob"])
def test_steering_changes_no_count_and_no_request(kind):
    manifest = build(kind, labels=ASKING, gpus=1)
    result = install().create(manifest)
    assert (result.allowed, list_our_pod_sets(result.object)) == (True, list_our_pod_sets(manifest))
    assert result.reasons == ["PodsUncounted"] * (kind == "TrainJob")  # It leaves out its runtime's CPU.


@pytest.mark.parametrize("kind", BY_NAME)
def test_every_kind_can_be_judged_by_a_scoped_resource_quota(kind):
    spec = {"hard": {"requests.cpu": "100"}, "scopes": ["NotTerminating"]}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": spec}
    assert install(quota).create(build(kind, gpus=1)).labels[keys.QUEUE_LABEL] == "main"


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_a_ray_group_gets_the_start_parameters_that_kueue_would_write_as_null(kind):
    def list_groups(manifest):
        spec = manifest["spec"]
        cluster = spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec
        return [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]

    head, _ = list_groups(manifest := ray(kind))
    head["rayStartParams"] = {"num-cpus": "0"}
    groups = list_groups(install().create(manifest).object)
    assert [each["rayStartParams"] for each in groups] == [{"num-cpus": "0"}, {}]


def test_a_ray_jobs_submitter_counts_against_the_quota():
    usher = Offline(kueue={"clusterQueues": {"shared": {"quota": {"cpu": 3}}}})
    assert [usher.create(ray(kind)).allowed for kind in ("RayCluster", "RayJob")] == [True, False]


@pytest.mark.parametrize("kind", [name for name, kind in BY_NAME.items() if kind.managed_by_path])
def test_managed_by_is_read_and_set_where_the_kind_has_it(kind):
    def place(manifest, value):
        holder = manifest["spec"]
        if manifest["apiVersion"].startswith("kubeflow.org/"):
            holder = holder.setdefault("runPolicy", {})
        holder["managedBy"] = value
        return manifest

    usher = install(kueue=REMOTE, defaults={"placement": "remote"})
    made = usher.create(build(kind)).object
    assert made == place(copy.deepcopy(made), keys.MULTIKUEUE_CONTROLLER)
    assert usher.update(made, build(kind)).object == made
    assert usher.create(place(build(kind), BY_NAME[kind].controller)).reasons == []
    assert usher.create(place(build(kind), "example.com/other")).reasons == ["RemoteImpossible"]


def test_multikueue_takes_no_spark_application():
    assert install(kueue=REMOTE, defaults={"placement": "remote"}).create(spark()).reasons == [
        "RemoteImpossible"
    ]


@pytest.mark.parametrize("kind", [name for name, kind in BY_NAME.items() if kind.integration_is_optional])
@pytest.mark.parametrize("may_opt_out", [True, False])
def test_with_its_integration_off_a_newer_kind_gets_a_warning_and_nothing_else(kind, may_opt_out):
    usher = install(kueue=REMOTE, defaults={"placement": "remote", "allowOptOut": may_opt_out})
    usher.source.view.kueue_config = KueueConfig(Integrations(("batch/job",)))
    result = usher.create(build(kind))
    assert (result.allowed, result.reasons[0], result.patch) == (may_opt_out, "IntegrationOff", [])


@pytest.mark.parametrize("place", [{}, {"podTemplate": "pods.template", "replicas": "pods.count"}])
def test_an_admins_own_kind_is_labelled_and_steered_where_its_template_is_known(place):
    def submit(count, labels=ASKING):
        spec = {"pods": {"count": count, "template": template(gpus=8)}}
        meta = {"name": "lab", "labels": labels}
        return usher.create(
            {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "metadata": meta, "spec": spec}
        )

    usher = install(webhook={"externalKinds": [NOTEBOOK | place]})
    result = submit(1)
    assert (result.reasons, result.labels[keys.QUEUE_LABEL]) == ([] if place else ["KeyIgnored"], "main")
    assert result.object["spec"]["pods"]["template"]["spec"].get("nodeSelector") == (H100 if place else None)
    assert submit(2).allowed != bool(place)
    assert submit(1, ours(queue="mian")).reasons == ["QueueMissing"]
    child = server("StatefulSet", owners=owned_by("kubeflow.org/v1", "Notebook"))
    assert usher.create(child).patch == []


@pytest.mark.parametrize("mistake", [{"kind": "Job"}, {"podTemplate": "pods", "replicas": "pods.count"}])
def test_an_own_kind_that_is_ambiguous_is_a_mistake(mistake):
    with pytest.raises(InputError, match=r"externalKinds\[0\]"):
        install(webhook={"externalKinds": [NOTEBOOK | mistake]})
