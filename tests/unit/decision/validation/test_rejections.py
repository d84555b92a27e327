"""What Kueue would reject, or hold for ever, is said at submission."""

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import LabelSelector
from tests.harness.manifests import BUILDERS, GKE, job, lws, ours, owned_by, pod, ray
from tests.harness.offline import Offline, configure_kueue
from tests.harness.queues import local_queue
from tests.unit.decision.rejected import CASES, ELASTIC, RACK, RECORDING

GATE = "ElasticJobsViaWorkloadSlices"
OLD = ("v1beta1",)


@pytest.mark.parametrize("name", CASES)
def test_we_object_to_exactly_what_the_real_kueue_did_not_queue(name):
    reasons = Offline().create(CASES[name]).reasons
    assert ("KueueRejects" in reasons) == (RECORDING.replay()[name] != "queued")


def test_a_rayjob_that_keeps_its_cluster_is_told_the_fix_and_the_way_out():
    manifest = CASES["rayjob-no-shutdown"]
    message = Offline().create(manifest).message
    assert "set spec.shutdownAfterJobFinishes: true" in message
    assert 'kueue-usher.io/enabled: "false"' in message
    assert (
        "enabled"
        not in Offline({"defaults": {"queue": "main", "allowOptOut": False}}).create(manifest).message
    )
    assert (
        "would deny" in Offline({"defaults": {"queue": "main", "mode": "audit"}}).create(manifest).warnings[0]
    )
    assert Offline().create(manifest | {"metadata": {"labels": ours(enabled=False)}}).reasons == []


@pytest.mark.parametrize(
    ("name", "versions", "gates", "allowed", "reasons"),
    [
        ("ray-elastic", OLD, {}, True, []),
        ("ray-elastic", OLD, {GATE: False}, False, ["KueueRejects"]),
        ("ray-elastic", OLD, {GATE: True}, True, []),
        ("ray-elastic", ("v1beta2",), {GATE: False}, False, ["KueueRejects"]),
        ("elastic-partial", OLD, {GATE: False}, True, []),
        ("elastic-partial", ("v1beta2",), {}, True, ["KueueRejects"]),
        ("elastic-partial", ("v1beta2",), {GATE: True}, False, ["KueueRejects"]),
    ],
)
def test_only_what_is_certain_of_this_kueue_is_refused(name, versions, gates, allowed, reasons):
    result = configure_kueue(Offline(), versions, feature_gates=gates).create(CASES[name])
    assert (result.allowed, result.reasons) == (allowed, reasons)


def test_a_default_topology_is_left_out_where_kueue_could_not_use_it():
    entry = {"nodeLabels": {GKE: "nvidia-h100-80gb"}, "quota": 8}
    policy = {"defaults": {"queue": "main", "topology": "rack"}, "accelerators": {"H100": entry}}
    usher = Offline(policy, kueue={"clusterQueues": {"shared": {}}, "topologyLevels": [RACK]})

    def read_annotations(manifest):
        result = usher.create(manifest)
        assert result.reasons == []
        return result.object["spec"]["template"]["metadata"]["annotations"]

    assert read_annotations(job(gpus=1)) == {keys.PREFERRED_TOPOLOGY_ANNOTATION: RACK}
    assert read_annotations(job(gpus=1, annotations=ELASTIC)) == {
        keys.UNCONSTRAINED_TOPOLOGY_ANNOTATION: "true"
    }
    asked = usher.create(job(gpus=1, annotations=ELASTIC, labels=ours(topology="rack")))
    assert "remove kueue-usher.io/topology" in asked.message


def test_pods_that_kueue_would_gate_cannot_name_their_node():
    assert "nodeSelector on kubernetes.io/hostname" in Offline().create(lws(nodeName="a")).message
    assert Offline().create(job(nodeName="a")).reasons == []
    assert Offline().create(BUILDERS["RayService"](nodeName="a")).reasons == []


@pytest.mark.parametrize(
    ("manifest", "versions", "gates", "allowed"),
    [
        (job(), OLD, {}, True),
        (job(), OLD, {"ManagedJobsNamespaceSelectorAlwaysRespected": True}, False),
        (pod(), OLD, {}, False),
        (job(), ("v1beta2", "v1beta1"), {}, False),
    ],
)
def test_an_old_kueue_queues_a_labelled_job_in_any_namespace(manifest, versions, gates, allowed):
    selector = LabelSelector({"a": "b"})
    usher = configure_kueue(
        Offline(), versions, feature_gates=gates, managed_jobs_namespace_selector=selector
    )
    assert usher.create(manifest).reasons == ([] if allowed else ["NamespaceIgnored"])


def holding(*given, **config):
    return configure_kueue(Offline(*given), manage_jobs_without_queue_name=True, **config)


def test_what_we_leave_unqueued_is_refused_where_kueue_would_hold_it_for_ever():
    out = job(labels=ours(enabled=False))
    for result in (holding().create(out), holding({}).create(job())):
        assert (result.allowed, result.reasons) == (False, ["QueueRequired"])
    assert holding(managed_jobs_namespace_selector=LabelSelector({"a": "b"})).create(out).reasons == []
    assert holding(None, [local_queue("default")]).create(out).reasons == []
    assert holding().create(pod(owners=owned_by("apps/v1", "ReplicaSet"))).allowed
    assert "enabled" not in holding().create(CASES["rayjob-no-shutdown"]).message


@pytest.mark.parametrize(
    "labels", [{"spark-role": "driver"}, {keys.SKYPILOT_CLUSTER_LABEL: "sky-jobs-controller-1"}]
)
def test_a_launcher_is_queued_where_kueue_would_hold_it_otherwise(labels):
    assert Offline().create(pod(labels=labels)).patch == []
    assert holding().create(pod(labels=labels)).labels[keys.QUEUE_LABEL] == "main"


def test_an_option_of_the_wrong_type_is_left_to_the_api_server():
    manifest = ray("RayJob")
    manifest["spec"]["shutdownAfterJobFinishes"] = "yes"
    assert Offline().create(manifest).allowed


@pytest.mark.parametrize("is_on", [True, False, None])
@pytest.mark.parametrize(
    ("gates", "is_valid"),
    [
        ("", True),
        ("a.io/x, b.io/y/z", True),
        ("bad value!", False),
        ("a.io/x,", False),
        ("a.io/x,a.io/x", False),
        ("A.io/x", False),
        ("a.io/" + "x" * 59, False),
    ],
)
def test_malformed_admission_gates_are_refused_only_where_kueue_surely_reads_them(is_on, gates, is_valid):
    usher = configure_kueue(Offline(), feature_gates={} if is_on is None else {"AdmissionGatedBy": is_on})
    result = usher.create(job(annotations={keys.GATED_BY_ANNOTATION: gates}))
    assert result.reasons == ([] if is_valid or is_on is False else ["KueueRejects"])
    assert result.allowed == (is_valid or not is_on)
