"""The limits, where it matters who asks or what the API server sends. tests/unit has their tables."""

import json

import pytest

from kueue_usher import keys
from tests.e2e.submitting import PRIORITY, QUEUE, build_values, is_untouched, refuse, wait_for_admission
from tests.harness import ApiError, eventually
from tests.harness.manifests import job, jobset, lws, ours, owned_by, pod, server, template

VALUES = build_values(
    "main",
    "batch",
    "reserved",
    defaults={
        "queue": "main",
        "priority": "normal",
        "allowedQueues": ["batch"],
        "allowedPriorities": ["low", "normal"],
        "allowOptOut": False,
    },
    rules=[
        {"match": {"groups": "on-call"}, "allowedPriorities": ["*"]},
        {"match": {"namespaces": "*-relaxed"}, "allowOptOut": True},
    ],
)
GATE = {"name": keys.ADMISSION_GATE}
ORIGIN = {keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"}
SIGNS = {
    "pod-of-a-job": pod(owners=owned_by("batch/v1", "Job")),
    "pod-of-a-daemonset": pod(owners=owned_by("apps/v1", "DaemonSet")),
    "job-of-a-jobset": job(owners=owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")),
    "multikueue-copy": job(labels=ORIGIN),
    "node-name": pod(nodeName="node-1"),
    "lws-label": pod(labels={keys.LWS_NAME_LABEL: "run"}),
    "suspending-parent": pod(annotations={keys.SUSPENDING_PARENT_ANNOTATION: "deployment"}),
}

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture(scope="module")
def user(cluster):
    return cluster.as_user("dev")


@pytest.fixture(scope="module")
def submit(cluster, release, user):
    shared = cluster.make_namespace()
    return lambda manifest, namespace=shared, client=user: client.create(manifest, namespace, dry_run=True)


@pytest.fixture(scope="module")
def queued(cluster, release, user):
    """A Job whose labels are all ours."""
    return user.create(job(), cluster.make_namespace())


def forbid(send, *args, **options):
    refusal = refuse(send, *args, **options)
    assert refusal.status == 403
    return refusal.message


def relabel(client, obj, labels, place="labels", **options):
    return client.patch(obj, {"metadata": {place: labels}}, **options)


def test_a_rule_widens_a_limit_for_some_users(cluster, submit):
    made = submit(job(labels=ours(priority="high")), client=cluster.as_user("sre", ["on-call"]))
    assert made.labels[PRIORITY] == "high"
    assert "policy (defaults); allowed: low, normal" in forbid(submit, job(labels=ours(priority="high")))


def unlabelled(kind, name="web", **pods):
    manifest = server(kind, name, **pods)
    del manifest["metadata"]["annotations"]
    if kind == "DaemonSet":
        del manifest["spec"]["replicas"]
    return manifest


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"])
def test_a_server_with_accelerators_is_queued_or_refused(cluster, user, submit, make_namespace, kind):
    namespace, manifest = make_namespace(), unlabelled(kind, gpus=1)
    assert is_untouched(submit(manifest, make_namespace("relaxed")))
    plain = user.create(unlabelled(kind, "plain", replicas=0), namespace)
    assert is_untouched(plain)
    devices = {"spec": {"template": {"spec": manifest["spec"]["template"]["spec"]}}}
    assert "more accelerators" in forbid(user.patch, plain, devices)
    if kind in ("DaemonSet", "ReplicaSet"):
        assert "use a Deployment" in forbid(submit, manifest)
        return
    forbid(submit, unlabelled(kind, labels=ours(enabled="false"), gpus=1))
    sign = {keys.SUSPENDING_PARENT_ANNOTATION: kind.lower()}
    made = user.create(unlabelled(kind, gpus=1, pod_annotations=sign), namespace)
    assert (made.labels[QUEUE], made.warnings) == ("main", [])
    if cluster.can_check("kueue"):
        wait_for_admission(cluster, namespace, 2 if kind == "Deployment" else 1)


def test_a_queued_server_shelters_nothing(cluster, user, submit, queued, namespace):
    made = user.create(unlabelled("Deployment", gpus=1, replicas=0), namespace)
    (replicas,) = eventually(lambda: cluster.list("ReplicaSet", namespace))
    owners = owned_by("apps/v1", "Deployment", made.name, made["metadata"]["uid"])
    assert "part of its owner" in forbid(submit, job(owners=owners), namespace)
    assert "part of its owner" in forbid(user.patch, queued, {"metadata": {"ownerReferences": owners}})
    claimant = submit(pod(owners=owners, gpus=1), namespace)
    assert claimant.labels[keys.KUEUE_MANAGED_LABEL] == "true"
    if cluster.can_check("kueue"):
        assert GATE in claimant["spec"]["schedulingGates"]
        unmarked = {"metadata": {"annotations": {keys.SUSPENDING_PARENT_ANNOTATION: None}}}
        forbid(user.patch, replicas, {"spec": {"template": unmarked}})


def test_a_pod_cannot_be_taken_out_of_kueues_hands(user, namespace):
    held = {keys.KUEUE_MANAGED_LABEL: "true"}, {keys.GROUP_COUNT_ANNOTATION: "2"}
    made = user.create(
        pod("one", held[0] | {keys.GROUP_LABEL: "pair"}, held[1], schedulingGates=[GATE]), namespace
    )
    assert "scheduling gate" in forbid(user.patch, made, {"spec": {"schedulingGates": None}})
    assert keys.KUEUE_MANAGED_LABEL in forbid(relabel, user, made, {keys.KUEUE_MANAGED_LABEL: None})


@pytest.mark.parametrize("manifest", SIGNS.values(), ids=SIGNS)
def test_a_sign_is_believed_only_from_a_trusted_user(cluster, submit, manifest):
    assert 'ask an admin to trust "dev"' in forbid(submit, manifest)
    controller = cluster.as_user("system:serviceaccount:kube-system:job-controller")
    try:
        assert is_untouched(submit(manifest, client=controller))
    except ApiError as error:
        # The real Kueue and LWS come next, and look for the owner that this only claims to have.
        if "kueue-usher" in error.message:
            raise


def test_a_pod_that_only_claims_a_replicaset_is_queued(user, submit, namespace):
    labels = {"app": "web"}
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": labels},
        "template": template(pod_labels=labels, restart="Always"),
    }
    idle = user.create(
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": spec}, namespace
    )
    owners = owned_by("apps/v1", "ReplicaSet", idle.name, idle["metadata"]["uid"])
    assert submit(pod(owners=owners), namespace).labels[QUEUE] == "main"


def test_a_sign_that_a_cronjob_passes_on_is_not_believed(cluster, submit):
    controller = cluster.as_user("system:serviceaccount:kube-system:cronjob-controller")
    made = submit(job(labels=ORIGIN, owners=owned_by("batch/v1", "CronJob")), client=controller)
    assert made.labels[QUEUE] == "main"


def test_joining_an_unqueued_group_is_no_way_out(user, namespace):
    group = {keys.GROUP_LABEL: "mine"}, {keys.GROUP_COUNT_ANNOTATION: "2"}
    assert is_untouched(user.create(pod("driver", group[0] | {"spark-role": "driver"}, group[1]), namespace))
    assert user.create(pod("worker", *group, gpus=1), namespace, dry_run=True).labels[QUEUE] == "main"


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(job(count=2), id="Job"),
        pytest.param(jobset(), id="JobSet", marks=pytest.mark.real_jobset),
        pytest.param(lws(), id="LeaderWorkerSet", marks=pytest.mark.real_lws),
    ],
)
def test_the_usual_controllers_are_trusted(cluster, user, namespace, manifest):
    user.create(manifest, namespace)
    eventually(lambda: len(cluster.list("Pod", namespace)) >= 2, 90)


@pytest.mark.parametrize("place", ["labels", "annotations"])
def test_no_forbidden_key_of_ours_can_be_added_later(user, queued, place):
    asked = ours(
        queue="reserved", remote_queue="reserved", priority="high", enabled="false", on_problem="warn"
    )
    for key, value in asked.items():
        forbid(relabel, user, queued, {key: value}, place, dry_run=True)


@pytest.mark.parametrize("labels", [{QUEUE: "reserved"}, {PRIORITY: "high"}], ids=["queue", "priority"])
def test_kueues_labels_cannot_be_changed_to_what_is_forbidden(user, queued, labels):
    forbid(relabel, user, queued, labels, dry_run=True)


def test_a_label_that_we_added_comes_back_when_removed(user, queued):
    made = relabel(user, queued, {QUEUE: None, PRIORITY: None}, dry_run=True)
    assert (made.labels[QUEUE], made.labels[PRIORITY]) == ("main", "normal")


@pytest.mark.parametrize("value", [None, ""], ids=["removed", "emptied"])
def test_the_users_own_queue_label_cannot_be_dropped(user, make_namespace, value):
    made = user.create(job(labels={QUEUE: "batch"}), make_namespace(annotations=ours(on_problem="warn")))
    assert "drops the queue label" in forbid(relabel, user, made, {QUEUE: value})


def test_a_forged_decision_gains_nothing_on_update(user, namespace):
    made = user.create(job(), namespace)
    forged = json.dumps({"v": 1, "labels": {PRIORITY: "high"}})
    relabel(user, made, {keys.DECISION_ANNOTATION: forged}, "annotations")
    restored = relabel(user, made, {PRIORITY: None, QUEUE: None})
    assert (restored.labels[PRIORITY], restored.labels[QUEUE]) == ("normal", "main")
    assert restored.annotations == made.annotations


@pytest.mark.parametrize(
    "metadata",
    [{"labels": ORIGIN}, {"ownerReferences": owned_by("jobset.x-k8s.io/v1alpha2", "JobSet")}],
    ids=["multikueue-label", "owner"],
)
def test_a_sign_cannot_be_added_later(user, queued, metadata):
    assert "may escape its queue" in forbid(user.patch, queued, {"metadata": metadata}, dry_run=True)


def test_a_sign_that_someone_trusted_wrote_does_not_lift_the_limits_for_others(cluster, user, namespace):
    kueue = cluster.as_user("system:serviceaccount:kueue-system:multikueue")
    copy = kueue.create(job(labels=ORIGIN | {QUEUE: "main"}), namespace)
    forbid(relabel, user, copy, {PRIORITY: "high"})


def test_a_label_hidden_on_a_template_cannot_be_uncovered(user, namespace):
    made = user.create(job(labels={PRIORITY: "low"}, pod_labels={PRIORITY: "high"}), namespace)
    forbid(relabel, user, made, {PRIORITY: None})


def test_an_object_that_a_limit_would_now_refuse_can_still_be_updated(cluster, user, namespace):
    made = cluster.as_user("sre", ["on-call"]).create(job(labels={PRIORITY: "high"}), namespace)
    assert relabel(user, made, ours(queue="batch")).labels[PRIORITY] == "high"
