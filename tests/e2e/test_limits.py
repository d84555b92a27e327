"""The limits, against what an ordinary user might try."""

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
        {"match": {"namespaces": "*-pinned"}, "mode": "enforce", "enabled": True},
    ],
)
PLACES = ["labels", "annotations", "pod_labels", "pod_annotations"]
FORBIDDEN = {
    "kueues-queue": {QUEUE: "reserved"},
    "kueues-priority": {PRIORITY: "high"},
    "our-queue": ours(queue="reserved"),
    "our-remote-queue": ours(remote_queue="reserved"),
    "our-priority": ours(priority="high"),
    "opt-out": ours(enabled="false"),
    "on-problem": ours(on_problem="warn"),
}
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


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("asks", FORBIDDEN.values(), ids=FORBIDDEN)
def test_a_forbidden_key_is_refused_in_any_place(submit, asks, place):
    assert next(iter(asks)) in forbid(submit, job(**{place: asks}))


def test_the_refusal_says_what_is_allowed_and_who_says_so(submit):
    assert "policy (defaults); allowed: low, normal" in forbid(submit, job(labels=ours(priority="high")))


def test_what_is_listed_or_would_be_given_anyway_is_allowed(submit):
    assert submit(job(labels=ours(queue="batch", priority="low", enabled="true"))).labels[QUEUE] == "batch"
    assert submit(job(labels={QUEUE: "main"} | ours(on_problem="deny"))).labels[QUEUE] == "main"


def test_a_rule_widens_a_limit_for_some_users(cluster, submit):
    made = submit(job(labels=ours(priority="high")), client=cluster.as_user("sre", ["on-call"]))
    assert made.labels[PRIORITY] == "high"


@pytest.mark.parametrize("name", ["our-queue", "our-priority", "opt-out"])
def test_the_limits_bind_a_namespaces_annotations(submit, make_namespace, name):
    assert "namespace annotation" in forbid(submit, job(), make_namespace(annotations=FORBIDDEN[name]))


@pytest.mark.parametrize("labels", [{PRIORITY: "high"}, {QUEUE: ""}], ids=["forbidden", "empty-queue"])
def test_on_problem_warn_softens_no_limit(submit, make_namespace, labels):
    refuse(submit, job(labels=labels), make_namespace(annotations=ours(on_problem="warn")))


def test_a_namespace_may_audit_only_where_it_may_opt_out(submit, make_namespace):
    manifest, strict = job(labels={PRIORITY: "high"}), make_namespace(annotations=ours(mode="audit"))
    assert (
        "would deny"
        in submit(manifest, make_namespace("relaxed", annotations=ours(mode="audit"))).warnings[0]
    )
    forbid(submit, manifest, strict)
    made = submit(job(), strict)
    assert made.labels[QUEUE] == "main"
    assert "only the policy audits" in made.warnings[0]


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


def test_a_workload_cannot_ask_for_an_audit(submit):
    forbid(submit, job(labels={PRIORITY: "high"} | ours(mode="audit")))


def test_a_forbidden_label_on_one_of_several_templates_is_refused(submit):
    roles = {name: (1, template(pod_labels={PRIORITY: name})) for name in ("low", "high")}
    refuse(submit, jobset(roles=roles))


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


def test_a_launchers_label_is_a_way_out_only_without_an_accelerator_or_a_rule(submit, make_namespace):
    driver = {"spark-role": "driver"}
    assert is_untouched(submit(pod(labels=driver)))
    assert QUEUE in submit(pod(labels=driver, gpus=1)).labels
    assert QUEUE in submit(pod(labels=driver), make_namespace("pinned")).labels


def test_joining_an_unqueued_group_is_no_way_out(user, namespace):
    group = {keys.GROUP_LABEL: "mine"}, {keys.GROUP_COUNT_ANNOTATION: "2"}
    assert is_untouched(user.create(pod("driver", group[0] | {"spark-role": "driver"}, group[1]), namespace))
    assert user.create(pod("worker", *group, gpus=1), namespace, dry_run=True).labels[QUEUE] == "main"


def test_a_forged_decision_is_overwritten_on_create(submit):
    forged = {keys.DECISION_ANNOTATION: json.dumps({"v": 1, "labels": {PRIORITY: "high"}})}
    made = submit(job(annotations=forged))
    assert made.labels[PRIORITY] == "normal"
    assert "high" not in made.annotations[keys.DECISION_ANNOTATION]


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
@pytest.mark.parametrize("name", [each for each in FORBIDDEN if not each.startswith("kueues")])
def test_a_forbidden_key_of_ours_cannot_be_added_later(user, queued, name, place):
    forbid(relabel, user, queued, FORBIDDEN[name], place, dry_run=True)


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


def test_where_opting_out_is_allowed_the_lists_still_hold(submit, make_namespace):
    relaxed = make_namespace("relaxed")
    assert is_untouched(submit(job(labels=ours(enabled="false")), relaxed))
    assert is_untouched(submit(job(labels=ORIGIN), relaxed))
    forbid(submit, job(labels={QUEUE: "reserved"} | ours(enabled="false")), relaxed)
