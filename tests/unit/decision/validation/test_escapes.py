"""Work that Kueue would let past its quota is kept within it, or told how to be."""

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import Integrations
from tests.harness.manifests import app_wrapper, job, jobset, kubeflow_job, ours, owned_by, pod
from tests.harness.offline import Offline, configure_kueue, namespace

OWNERS = owned_by("v1", "Pod", "driver")
QUEUED = {keys.QUEUE_LABEL: "main"}
IN_A_JOB = {keys.PODSET_LABEL: "main"}


def beside_driver(labels, owners=None, uid=OWNERS[0]["uid"], policy=None):
    driver = pod("driver", labels, owners=owners)
    driver["metadata"]["uid"] = uid
    return Offline(policy, [driver])


def test_a_namespaces_leniency_is_no_way_out_where_opting_out_is_forbidden():
    lenient = [namespace(annotations=ours(on_problem="warn"))]
    for may_opt_out in (True, False):
        usher = Offline({"defaults": {"queue": "main", "allowOptOut": may_opt_out}}, lenient)
        result = configure_kueue(usher, integrations=Integrations(("batch/job",))).create(pod(gpus=1))
        assert (result.allowed, result.reasons[0]) == (may_opt_out, "IntegrationOff")


def is_marked(metadata):
    has_label = metadata["labels"].get(keys.KUEUE_MANAGED_LABEL) == "true"
    return has_label and keys.SUSPENDING_PARENT_ANNOTATION in metadata["annotations"]


@pytest.mark.parametrize(
    ("usher", "marked"),
    [
        pytest.param(beside_driver(QUEUED), True, id="queued"),
        pytest.param(beside_driver(IN_A_JOB, owned_by("batch/v1", "Job")), True, id="in a queued Job"),
        pytest.param(beside_driver({"spark-role": "driver"}), False, id="not queued"),
        pytest.param(beside_driver(QUEUED, uid="another"), False, id="a namesake"),
    ],
)
def test_the_pod_of_a_queued_pod_is_marked_for_kueue(usher, marked):
    result = usher.create(pod(owners=OWNERS))
    assert (result.reasons, result.labels[keys.QUEUE_LABEL]) == ([], "main")
    assert is_marked(result.object["metadata"]) == marked
    assert usher.create(result.object).patch == []


def test_every_pod_of_a_group_is_marked():
    usher = beside_driver(QUEUED)
    for name in "ab":
        result = usher.create(pod(name, ours(group="g", group_size=2), owners=OWNERS), keep=True)
        assert is_marked(result.object["metadata"])


def test_the_executors_of_a_queued_spark_application_are_not_queued_twice():
    usher = beside_driver(IN_A_JOB, owned_by("sparkoperator.k8s.io/v1beta2", "SparkApplication"))
    assert usher.create(pod(owners=OWNERS)).patch == []


def test_the_job_of_a_queued_pod_is_queued_pod_by_pod():
    usher = beside_driver(QUEUED)
    result = usher.create(job(owners=OWNERS, labels=ours(priority="high")))
    metadata = result.object["spec"]["template"]["metadata"]
    assert (result.allowed, result.reasons, is_marked(metadata)) == (True, ["OwnerQueued"], True)
    assert metadata["labels"].items() >= (QUEUED | {keys.PRIORITY_LABEL: "high"}).items()
    assert usher.create(result.object).patch == []


def test_any_other_kind_is_told_how_to_be_queued():
    assert "remove controller: true" in beside_driver(QUEUED).create(jobset(owners=OWNERS)).message
    assert beside_driver(QUEUED).create(jobset(owners=[OWNERS[0] | {"controller": False}])).reasons == []
    strict = {"defaults": {"queue": "main", "onProblem": "warn", "allowOptOut": False}}
    assert not beside_driver(QUEUED, policy=strict).create(jobset(owners=OWNERS)).allowed


def test_an_owner_that_cannot_be_read_stops_nothing():
    async def fail(view, refs, *_):
        return view, refs

    usher = Offline()
    usher.source.confirm = fail
    assert is_marked(usher.create(pod(owners=OWNERS)).object["metadata"])
    result = usher.create(job(owners=OWNERS))
    assert (result.allowed, result.reasons) == (True, ["OwnerQueued"])


def test_the_pods_of_a_version_that_kueue_does_not_know_are_queued():
    result = Offline().create(pod(owners=owned_by("kubeflow.org/v1", "MPIJob"), gpus=1))
    assert (result.labels, result.reasons) == (QUEUED, ["QueuedAlone"])
    assert Offline().create(pod(owners=owned_by("kubeflow.org/v2beta1", "MPIJob"))).patch == []


def test_a_kind_whose_integration_is_off_is_queued_pod_by_pod():
    usher = configure_kueue(Offline(), integrations=Integrations(("pod",)))
    result = usher.create(kubeflow_job("JAXJob"))
    assert "is queued pod by pod" in result.warnings[0]
    assert result.object["spec"]["jaxReplicaSpecs"]["Worker"]["template"]["metadata"]["labels"] == QUEUED
    assert usher.create(result.object).patch == []


LIMITS = {"allowedQueues": [], "allowedPriorities": [], "allowedRunTime": "1h", "allowOptOut": False}
WITHIN = QUEUED | {keys.PRIORITY_LABEL: "normal", keys.MAX_TIME_LABEL: "60"}
LIMITED = {"defaults": {"queue": "main", "priority": "normal", "onProblem": "warn"} | LIMITS}


@pytest.mark.parametrize(
    ("labels", "allowed"),
    [
        ({keys.MAX_TIME_LABEL: "90"}, True),
        ({keys.QUEUE_LABEL: "other"}, False),
        ({keys.QUEUE_LABEL: ""}, False),
        ({keys.PRIORITY_LABEL: "high"}, False),
        ({keys.MAX_TIME_LABEL: "999999"}, False),
        ({keys.MAX_TIME_LABEL: "never"}, False),
    ],
)
@pytest.mark.parametrize("kind", ["Job", "JAXJob"])
def test_the_labels_of_pods_that_are_queued_one_by_one_obey_the_limits(kind, labels, allowed):
    def build(pod_labels):
        if kind == "Job":
            return job(labels=WITHIN, owners=OWNERS, pod_labels=pod_labels)
        return kubeflow_job(kind, labels=WITHIN, pod_labels=pod_labels)

    usher = beside_driver(QUEUED, policy=LIMITED)
    configure_kueue(usher, integrations=Integrations(frameworks=("batch/job", "pod")))
    stored = usher.create(build(None))
    assert stored.allowed
    assert usher.update(stored.object, build(None)).allowed
    for result in (usher.create(build(labels)), usher.update(stored.object, build(labels))):
        assert (result.allowed, "NotAllowed" in result.reasons) == (allowed, not allowed)


@pytest.mark.parametrize("others", [[], [pod()]], ids=["alone", "beside a pod"])
def test_a_wrapped_workload_whose_pods_kueue_cannot_find_must_declare_them(others):
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    wrapper = app_wrapper(wrapped=[kubeflow_job("TFJob"), config, *others])
    result = Offline().create(wrapper)
    assert (result.allowed, result.reasons) == (False, ["PodsUncounted"])
    assert not Offline(LIMITED).create(wrapper).allowed
    assert Offline({"defaults": {"enabled": False}}).create(wrapper).reasons == []
    wrapper["spec"]["components"][0]["podSets"] = [{"path": "template.spec.tfReplicaSpecs.Worker.template"}]
    assert Offline().create(wrapper).reasons == []
