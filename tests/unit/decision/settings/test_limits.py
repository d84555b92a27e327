import json

import pytest

from kueue_usher import keys
from kueue_usher.keys import PRIORITY_LABEL, QUEUE_LABEL
from tests.harness import queues
from tests.harness.manifests import job, jobset, ours, owned_by, pod, template
from tests.harness.offline import Offline, namespace

ORIGIN = {keys.MULTIKUEUE_ORIGIN_LABEL: "multikueue"}
CHILD = pod(owners=owned_by("batch/v1", "Job"))
FORBIDDEN = {
    "kueues-queue": {QUEUE_LABEL: "reserved"},
    "kueues-priority": {PRIORITY_LABEL: "high"},
    "our-queue": ours(queue="reserved"),
    "our-remote-queue": ours(remote_queue="reserved"),
    "our-priority": ours(priority="high"),
    "opt-out": ours(enabled="false"),
    "on-problem": ours(on_problem="warn"),
}


def limit(rules=(), objects=(), **defaults):
    return Offline({"defaults": {"queue": "main"} | defaults, "rules": rules}, objects)


def submit_strictly(manifest, annotations=None, rule=None):
    """Under every limit, in a namespace with these annotations."""
    objects = [namespace(annotations=annotations), queues.local_queue("reserved")]
    limits = {"allowedQueues": ["other"], "allowedPriorities": ["low", "normal"], "allowOptOut": False}
    return limit([rule or {}], objects, priority="normal", **limits).create(manifest)


def forbid(*args, **options):
    result = submit_strictly(*args, **options)
    assert (result.allowed, result.answer.response.status.code) == (False, 403)
    return result.message


@pytest.mark.parametrize("place", ["labels", "annotations", "pod_labels", "pod_annotations"])
@pytest.mark.parametrize("asks", FORBIDDEN.values(), ids=FORBIDDEN)
def test_a_forbidden_key_is_refused_in_any_place(asks, place):
    assert next(iter(asks)) in forbid(job(**{place: asks}))


def test_what_is_listed_or_would_be_given_anyway_is_allowed():
    listed = submit_strictly(job(labels=ours(queue="other", priority="low", enabled="true")))
    assert (listed.allowed, listed.labels[QUEUE_LABEL]) == (True, "other")
    assert submit_strictly(job(labels={QUEUE_LABEL: "main"} | ours(on_problem="deny"))).allowed


@pytest.mark.parametrize("name", ["our-queue", "our-priority", "opt-out"])
def test_the_limits_bind_a_namespaces_annotations(name):
    assert "namespace annotation" in forbid(job(), FORBIDDEN[name])


@pytest.mark.parametrize("labels", [{PRIORITY_LABEL: "high"}, {QUEUE_LABEL: ""}], ids=["forbidden", "empty"])
def test_on_problem_warn_softens_no_limit(labels):
    assert not submit_strictly(job(labels=labels), ours(on_problem="warn")).allowed


def test_a_namespace_may_audit_only_where_it_may_opt_out():
    manifest, audit = job(labels={PRIORITY_LABEL: "high"}), ours(mode="audit")
    relaxed = submit_strictly(manifest, audit, {"allowOptOut": True})
    assert relaxed.allowed
    assert "would deny" in relaxed.warnings[0]
    forbid(manifest, audit)
    strict = submit_strictly(job(), audit)
    assert strict.labels[QUEUE_LABEL] == "main"
    assert "only the policy audits" in strict.warnings[0]


def test_a_workload_cannot_ask_for_an_audit():
    forbid(job(labels={PRIORITY_LABEL: "high"} | ours(mode="audit")))


def test_a_forbidden_label_on_one_of_several_templates_is_refused():
    roles = {name: (1, template(pod_labels={PRIORITY_LABEL: name})) for name in ("low", "high")}
    assert not submit_strictly(jobset(roles=roles)).allowed


def test_a_launchers_label_is_a_way_out_only_without_an_accelerator_or_a_rule():
    driver = {"spark-role": "driver"}
    plain = submit_strictly(pod(labels=driver))
    assert (plain.allowed, plain.patch) == (True, [])
    assert QUEUE_LABEL in submit_strictly(pod(labels=driver, gpus=1)).labels
    assert QUEUE_LABEL in submit_strictly(pod(labels=driver), rule={"enabled": True}).labels


def test_a_forged_decision_is_overwritten_on_create():
    forged = json.dumps({"v": 1, "labels": {PRIORITY_LABEL: "high"}})
    result = submit_strictly(job(annotations={keys.DECISION_ANNOTATION: forged}))
    assert result.labels[PRIORITY_LABEL] == "normal"
    assert "high" not in result.annotations[keys.DECISION_ANNOTATION]


def test_where_opting_out_is_allowed_the_lists_still_hold():
    relaxed = {"allowOptOut": True}
    for labels in (ours(enabled="false"), ORIGIN):
        result = submit_strictly(job(labels=labels), rule=relaxed)
        assert (result.allowed, result.patch) == (True, [])
    forbid(job(labels={QUEUE_LABEL: "reserved"} | ours(enabled="false")), rule=relaxed)


@pytest.mark.parametrize(
    ("allowed", "asked", "expected"),
    [
        (["other"], "other", True),
        (["oth*"], "other", True),
        (["oth"], "other", False),
        (["othe?"], "other", False),
        ([], "other", False),
        ([], "main", True),
    ],
)
def test_a_list_holds_patterns_and_implies_what_the_policy_gives(allowed, asked, expected):
    assert limit(allowedQueues=allowed).create(job(labels=ours(queue=asked))).allowed is expected


def test_with_no_queue_in_the_policy_asking_for_default_is_no_more_than_is_given():
    usher = Offline({"defaults": {"allowedQueues": []}}, [queues.local_queue("default")])
    assert usher.create(job(labels={QUEUE_LABEL: "default"})).allowed


def test_what_a_rule_gives_is_not_limited():
    usher = limit([{"priority": "high"}], allowedPriorities=["low"])
    assert usher.create(job()).labels[PRIORITY_LABEL] == "high"


def test_a_key_that_has_no_effect_breaks_no_limit():
    usher, off = limit(allowedQueues=[]), ours(enabled="false")
    assert usher.create(job(labels=off | ours(queue="other"))).allowed
    assert usher.create(job(labels={QUEUE_LABEL: "main"} | ours(queue="other"))).allowed
    assert usher.create(job(labels=off | {QUEUE_LABEL: "other"})).reasons == ["NotAllowed"]


def test_saying_off_where_the_policy_is_off_is_no_opt_out():
    assert limit(enabled=False, allowOptOut=False).create(job(labels=ours(enabled="false"))).allowed


def test_a_namespace_may_set_on_problem_where_a_workload_may_not():
    warn = ours(on_problem="warn")
    assert limit(objects=[namespace(annotations=warn)], allowOptOut=False).create(job()).allowed
    assert limit(allowOptOut=False).create(job(labels=warn)).reasons == ["NotAllowed"]


def test_an_empty_queue_label_is_an_opt_out_even_under_on_problem_warn():
    unqueued = job(labels={QUEUE_LABEL: ""})
    assert limit(onProblem="warn").create(unqueued).allowed
    assert not limit(onProblem="warn", allowOptOut=False).create(unqueued).allowed


@pytest.mark.parametrize(
    ("user", "trusted"),
    [
        ("system:kube-controller-manager", True),
        ("system:serviceaccount:kube-system:job-controller", True),
        ("system:serviceaccount:kueue-system:kueue-controller-manager", True),
        ("system:serviceaccount:jobset-system:jobset-controller-manager", True),
        ("system:serviceaccount:lws-system:lws-controller-manager", True),
        ("system:serviceaccount:kubeflow:training-operator", True),
        ("system:serviceaccount:ray-system:kuberay-operator", True),
        ("system:serviceaccount:kubeflow:pipeline-runner", False),
        ("system:serviceaccount:team:kuberay-operator", False),
        ("system:serviceaccount:kube-system-2:default", False),
        ("", False),
    ],
)
def test_who_is_trusted_by_default(user, trusted):
    result = limit(allowOptOut=False).create(CHILD, user=user)
    assert (result.allowed, result.patch) == (trusted, [])


def test_trusted_users_replaces_the_default():
    usher = Offline({"defaults": {"allowOptOut": False}, "trustedUsers": ["operator-*"]})
    assert usher.create(CHILD, user="operator-1").allowed
    assert not usher.create(CHILD, user="system:kube-controller-manager").allowed


def test_multikueues_label_is_no_sign_on_an_object_that_has_an_owner():
    made = limit().create(job(labels=ORIGIN, owners=owned_by("batch/v1", "CronJob")))
    assert made.labels[QUEUE_LABEL] == "main"


def test_an_update_is_checked_only_for_what_it_changes():
    usher = limit(allowedQueues=[], allowedPriorities=["low"])
    old = job(labels={QUEUE_LABEL: "other", PRIORITY_LABEL: "high"})
    assert usher.update(old, job(labels={QUEUE_LABEL: "other", PRIORITY_LABEL: "low"})).allowed
    assert not usher.update(old, job(labels={QUEUE_LABEL: "other", PRIORITY_LABEL: "normal"})).allowed


@pytest.mark.parametrize(
    "labels", [{}, {QUEUE_LABEL: ""}, {QUEUE_LABEL: "main"} | ORIGIN], ids=["removed", "emptied", "sign"]
)
def test_an_update_may_leave_the_queue_only_where_opting_out_is_allowed(labels):
    old, new = job(labels={QUEUE_LABEL: "main"}), job(labels=labels)
    assert limit(onProblem="warn").update(old, new).allowed
    assert not limit(onProblem="warn", allowOptOut=False).update(old, new).allowed


def test_an_old_sign_exempts_only_a_trusted_users_update():
    usher = limit(allowOptOut=False, allowedPriorities=["low"])
    old, low, high = (
        job(labels=ORIGIN | {QUEUE_LABEL: "main", PRIORITY_LABEL: name}) for name in ("normal", "low", "high")
    )
    assert usher.update(old, low).allowed
    assert not usher.update(old, high).allowed
    assert usher.update(old, high, user="system:serviceaccount:kueue-system:kueue").allowed


def test_a_pod_that_has_been_scheduled_is_still_limited():
    old, new = (pod(labels={PRIORITY_LABEL: name}, nodeName="node-1") for name in ("low", "high"))
    assert limit(allowedPriorities=["low"]).update(old, new).reasons == ["NotAllowed"]
