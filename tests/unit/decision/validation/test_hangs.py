"""Ways in which work could wait for ever, or be refused, with nobody at fault."""

import pytest

from kueue_usher import keys
from kueue_usher.documents import InputError
from tests.harness.manifests import GKE, job, jobset, lws, ours, owned_by, pod, require, template
from tests.harness.offline import Offline, namespace

RACK, FLYTE = "example.com/rack", "k8s.amazonaws.com/accelerator"
POLICY = {
    "defaults": {"queue": "main"},
    "accelerators": {
        "H100": {"nodeLabels": {GKE: "nvidia-h100-80gb"}, "quota": 64, "priority": "high"},
        "A100": {"nodeLabels": {GKE: "nvidia-tesla-a100"}, "quota": 8},
    },
    "replaceLabels": [FLYTE],
}
KUEUE = {"clusterQueues": {"shared": {}}, "topologyLevels": [RACK]}
TAS = {"levels": [RACK], "accelerator": f"{GKE}=nvidia-h100-80gb"}
GROUP = ours(group="g", group_size=2)


@pytest.fixture
def usher():
    return Offline(POLICY, kueue=KUEUE)


def test_a_group_is_warned_when_its_pods_could_take_different_settings(usher):
    (warning,) = usher.create(pod(labels=GROUP | ours(accelerator="H100"), gpus=1)).warnings
    assert "set kueue-usher.io/priority on every pod" in warning
    assert usher.create(pod(labels=GROUP | ours(accelerator="H100", priority="low"), gpus=1)).warnings == []


def test_a_larger_pod_that_joins_a_group_is_checked(usher):
    assert usher.create(pod("a", GROUP, gpus=1), keep=True).allowed
    assert usher.create(pod("b", GROUP, gpus=999)).reasons == ["ExceedsQuota"]


def test_a_queue_that_an_audit_will_never_make_does_not_count():
    policy = {
        "defaults": {"mode": "audit", "queue": "new"},
        "rules": [{"match": {"kinds": "Job"}, "mode": "enforce"}],
        "localQueues": [{"name": "new", "clusterQueue": "shared"}],
    }
    assert Offline(policy).create(job()).reasons == ["QueueMissing"]
    assert Offline(policy).create(pod()).reasons == []


def test_our_key_does_not_settle_a_disagreement_in_kueues(usher):
    roles = {name: (1, template(pod_labels={keys.QUEUE_LABEL: name})) for name in ("main", "nosuch")}
    assert usher.create(jobset(roles=roles, labels=ours(queue="other"))).reasons == ["TemplatesDisagree"]


@pytest.mark.parametrize("place", ["labels", "annotations"])
def test_a_job_with_a_prebuilt_workload_is_left_alone(usher, place):
    manifest = job(labels={keys.QUEUE_LABEL: "main"}, annotations={"a": "b"}, gpus=1)
    manifest["metadata"][place][keys.PREBUILT_LABEL] = "made"
    assert usher.create(manifest).patch == []


def test_a_bare_leader_gets_a_zero_request_under_the_users_own_topology(usher):
    own = {keys.REQUIRED_TOPOLOGY_ANNOTATION: RACK, keys.PODSET_GROUP_ANNOTATION: "pair"}
    result = usher.create(lws(leader={"cpu": None, "pod_annotations": own}, gpus=1, pod_annotations=own))
    assert result.record["pods"]["leader"]["zeroRequest"]
    assert usher.create(result.object).patch == []


@pytest.mark.parametrize(
    ("key", "reason"), [(keys.QUEUE_LABEL, "QueueMissing"), (keys.PRIORITY_LABEL, "PriorityMissing")]
)
def test_an_update_to_a_name_that_does_not_exist_is_refused(usher, key, reason):
    old = usher.create(job()).object
    assert usher.update(old, job(labels={key: "typo"})).reasons == [reason]


@pytest.mark.parametrize(
    "select", [lambda label: {"nodeSelector": label}, lambda label: {"affinity": require(label)}]
)
def test_an_update_cannot_change_a_selector_that_was_replaced(usher, select):
    first, second = (lws(gpus=1, **select({FLYTE: name})) for name in ("nvidia-h100", "nvidia-tesla-a100"))
    old = usher.create(first).object
    assert usher.update(old, second).reasons == ["AcceleratorConflict"]
    assert usher.update(old, first).reasons == usher.update(old, old).reasons == []


def test_a_typo_on_a_namespace_does_not_stop_its_deployments():
    usher = Offline(objects=[namespace(annotations=ours(enabled="disabled"))])
    assert usher.create(pod(owners=owned_by("apps/v1", "ReplicaSet"))).allowed
    assert not usher.create(pod()).allowed


def test_a_setting_given_as_a_namespace_label_gets_a_warning():
    (warning,) = Offline(objects=[namespace(labels=ours(queue="other"))]).create(job()).warnings
    assert "must be an annotation" in warning


def test_an_ambiguous_default_accelerator_is_no_policy():
    policy = {"defaults": {"accelerator": "a100"}, "accelerators": {"A100-40GB": {}, "A100-80GB": {}}}
    with pytest.raises(InputError, match="could be A100-40GB or A100-80GB"):
        Offline(policy)


def test_tas_alone_leaves_other_gpus_and_namespaces_that_opt_out():
    def submit(objects=(), **pods):
        result = Offline({}, objects, tas=TAS).create(lws(gpus=8, **pods))
        return result.allowed, result.labels

    assert submit() == (True, {keys.QUEUE_LABEL: "tas"})
    assert submit(nodeSelector={GKE: "nvidia-l4"}) == (True, {})
    assert submit([namespace(annotations=ours(enabled=False))]) == (True, {})


def test_pods_for_an_unmapped_accelerator_are_not_told_to_tolerate_another(usher):
    message = usher.create(job(gpus=1, nodeSelector={"skypilot.co/accelerator": "t4"})).message
    assert "; H100 is only for accelerator H100" in message


def test_a_refusal_offers_no_choice_where_there_is_none():
    usher = Offline(objects=[namespace("bare")])
    refused = usher.create(job(), namespace="bare")
    assert refused.message.endswith('is not a LocalQueue in namespace "bare"; create it')
