"""What is left alone, what is refused, and what `onProblem` and `mode` make of that."""

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import Integrations, KueueConfig
from kueue_usher.api.meta import LabelSelector
from tests.harness import queues
from tests.harness.manifests import job, ours, owned_by, pod, ray, sky_pod
from tests.harness.offline import Offline, namespace

UNTOUCHED = {
    "a Job's pod": pod(owners=owned_by("batch/v1", "Job")),
    "a JobSet's Job": job(owners=owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")),
    "a RayJob's cluster": ray("RayCluster", owners=owned_by("ray.io/v1", "RayJob")),
    "an AppWrapper's Job": job(owners=owned_by("workload.codeflare.dev/v1beta2", "AppWrapper")),
    "a DaemonSet's pod": pod(owners=owned_by("apps/v1", "DaemonSet")),
    "a Deployment's pod": pod(owners=owned_by("apps/v1", "ReplicaSet")),
    "a StatefulSet's pod": pod(owners=owned_by("apps/v1", "StatefulSet")),
    "an LWS's pod": pod(labels={keys.LWS_NAME_LABEL: "x"} | ours(enabled=True)),
    "a bound pod": pod(nodeName="node"),
    "a worker's copy": job(labels={keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"}),
    "a suspended parent's pod": pod(annotations={keys.SUSPENDING_PARENT_ANNOTATION: "deployment"}),
    "SkyPilot's controller": sky_pod("sky-jobs-controller-1"),
    "Spark's driver": pod(labels={"spark-role": "driver"}),
    "a RayJob on a running cluster": ray("RayJob") | {"spec": {"clusterSelector": {"ray.io/cluster": "c"}}},
}
QUEUED = {
    "a CronJob's Job": job(owners=owned_by("batch/v1", "CronJob")),
    "Argo's pod": pod(owners=owned_by("argoproj.io/v1alpha1", "Workflow")),
    "a namesake's pod": pod(owners=owned_by("batch.volcano.sh/v1alpha1", "Job")),
    "Spark's executor": pod(owners=owned_by("v1", "Pod")),
    "a driver with a GPU": pod(labels={"spark-role": "driver"}, gpus=1),
    "an enabled Deployment's pod": pod(labels=ours(enabled=True), owners=owned_by("apps/v1", "ReplicaSet")),
}


@pytest.mark.parametrize("manifest", UNTOUCHED.values(), ids=UNTOUCHED)
def test_what_is_left_alone(manifest):
    result = Offline(objects=[namespace(annotations=ours(enabled=True))]).create(manifest)
    assert (result.allowed, result.patch, result.warnings) == (True, [], [])
    assert result.decision.untouched


@pytest.mark.parametrize("manifest", QUEUED.values(), ids=QUEUED)
def test_what_is_queued(manifest):
    assert Offline().create(manifest).labels[keys.QUEUE_LABEL] == "main"


def test_children_of_an_external_framework_are_left_alone():
    usher = Offline()
    usher.source.view.kueue_config = KueueConfig(Integrations(("pod",), ("PipelineRun.v1.tekton.dev",)))
    assert usher.create(pod(owners=owned_by("tekton.dev/v1", "PipelineRun"))).patch == []


@pytest.mark.parametrize("name", ["closed", "kube-system", "kueue-system"])
def test_a_namespace_that_is_not_selected_is_left_alone(name):
    objects = [namespace(name, {keys.MANAGED_LABEL: str(name != "closed").lower()})]
    assert Offline(objects=objects).create(job(), namespace=name).patch == []


def test_with_no_queue_the_namespaces_default_is_used_or_else_nothing():
    result = Offline({}).create(job())
    assert (result.allowed, result.patch, result.reasons) == (True, [], ["NoQueue"])
    assert Offline({}, [queues.local_queue("default")]).create(job()).labels == {keys.QUEUE_LABEL: "default"}


def test_a_queue_that_the_policy_calls_for_counts_before_it_is_made():
    policy = {"defaults": {"queue": "new"}, "localQueues": [{"name": "new", "clusterQueue": "shared"}]}
    result = Offline(policy).create(job())
    assert (result.labels, result.warnings) == ({keys.QUEUE_LABEL: "new"}, [])


@pytest.mark.parametrize("label", ["kueue-usher.io/queue", keys.QUEUE_LABEL])
def test_a_missing_queue_is_refused_with_its_source_and_the_alternatives(label):
    assert Offline().create(job(labels={label: "mian"})).message == (
        f'kueue-usher: queue "mian" (from the label {label}) is not a LocalQueue in namespace '
        '"team" (did you mean "main"?); create it, or use one that exists: main, other'
    )


def test_a_missing_priority_is_refused_with_its_source_and_the_alternatives():
    assert Offline({"defaults": {"queue": "main", "priority": "hihg"}}).create(job()).message == (
        'kueue-usher: priority "hihg" (from the policy\'s defaults) is not a WorkloadPriorityClass '
        '(did you mean "high"?); create it, or use one that exists: high, low, normal'
    )


def test_warn_still_writes_the_queue_but_no_class_that_would_stall_it():
    result = Offline().create(job(annotations=ours(queue="late", priority="none", on_problem="warn")))
    assert (result.allowed, result.labels) == (True, {keys.QUEUE_LABEL: "late"})
    assert len(result.warnings) == 2
    assert any('priority "none"' in each for each in result.warnings)


@pytest.mark.parametrize(
    ("manifest", "report"),
    [(job(), "would add"), (job(labels=ours(queue="mian")), "would deny"), (job(cpu="lots"), "would deny")],
)
def test_an_audit_only_reports(manifest, report):
    result = Offline(objects=[namespace(annotations=ours(mode="audit"))]).create(manifest)
    assert (result.allowed, result.patch) == (True, [])
    assert result.warnings[0].startswith(f"kueue-usher: audit: {report}")


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (job(), 'this Job to queue "main"'),
        (job(labels=ours(priority="low")), 'this Job to queue "main", with priority "low"'),
        (
            pod(labels=ours(priority="low", max_run_time="2h", group="g", group_size="4")),
            'this Pod to queue "main" as one of a group of 4, with priority "low" and a time limit of 2h',
        ),
    ],
)
def test_an_audit_warns_in_a_sentence(manifest, words):
    result = Offline(objects=[namespace(annotations=ours(mode="audit"))]).create(manifest)
    assert result.warnings == [f"kueue-usher: audit: would add {words}; nothing was changed"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"kueue_version": None}, "KueueMissing"),
        ({"kueue_config": KueueConfig()}, "IntegrationOff"),
        (
            {
                "kueue_config": KueueConfig(
                    Integrations(("pod",)), managed_jobs_namespace_selector=LabelSelector({"a": "b"})
                )
            },
            "NamespaceIgnored",
        ),
    ],
)
def test_what_kueue_would_not_queue_is_refused(change, reason):
    usher = Offline()
    for field, value in change.items():
        setattr(usher.source.view, field, value)
    result = usher.create(pod())
    assert (result.allowed, result.reasons) == (False, [reason])


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [(job(cpu="4 cores"), '"4 cores" is not a quantity'), (job(labels={"a": 1}), "labels")],
)
def test_an_object_that_cannot_be_read_is_refused_in_our_words(manifest, cause):
    result = Offline().create(manifest)
    assert result.reasons == ["InvalidObject"]
    assert cause in result.message


@pytest.mark.parametrize("fail_open", [False, True])
@pytest.mark.parametrize("key", [{"queue": "new"}, {"priority": "new"}, {"queue": "early"}], ids=str)
def test_what_could_not_be_looked_up_is_not_said_to_be_missing(key, fail_open):
    usher = Offline(objects=[queues.local_queue("early", "new")], fail_open=fail_open)
    assert usher.create(job(labels=ours(**key))).answer.response.status.code == 400

    async def fail(view, refs, *_):
        return view, refs

    usher.source.confirm = fail
    result = usher.create(job(labels=ours(**key)))
    assert (result.answer.response.status.code, result.reasons) == (503, ["Unavailable"])
    assert '"new" now' in result.message
