"""What settings need of a real API server. Their tables are in tests/unit/decision."""

import json

import pytest

from tests.e2e.submitting import (
    MAX_TIME,
    PRIORITY,
    QUEUE,
    build_values,
    is_untouched,
    list_warnings,
    read_decision,
    refuse,
    wait_for_admission,
)
from tests.harness import eventually, queues
from tests.harness.manifests import job, jobset, lws, ours, pod

QUEUES = ["main", "rule", "workload"]
EVERY_FIELD = {
    "namespaces": ["*-production", "*-staging"],
    "submitters": ["metaflow"],
    "kinds": ["Job"],
    "accelerators": ["T4"],
    "users": ["*@example.com"],
    "groups": ["interns"],
    "labels": {"team": "vision-*"},
    "annotations": {"example.com/purpose": ["demo", "test"]},
    "namespaceLabels": {"tier": "gold"},
}
VALUES = build_values(
    *QUEUES,
    defaults={"queue": "main", "priority": "normal"},
    rules=[
        {"name": "ruled", "match": {"labels": {"ruled": "yes"}}, "queue": "rule"},
        {"name": "later", "match": {"labels": {"ruled": "*"}}, "queue": "main", "priority": "low"},
        {"match": EVERY_FIELD, "maxRunTime": "1m"},
    ],
)

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture(scope="module")
def submit(cluster, release):
    """Submit as a dry run, by default in one namespace that the module shares."""
    shared = cluster.make_namespace()
    return lambda manifest, namespace=shared, client=cluster: client.create(manifest, namespace, dry_run=True)


def test_each_setting_is_resolved_on_its_own_and_its_source_is_recorded(submit, make_namespace):
    namespace = make_namespace(annotations=ours(max_run_time="90m", priority="high"))
    made = submit(job(labels={"ruled": "yes"}), namespace)
    decision = read_decision(made)
    assert decision["labels"] == {QUEUE: "rule", PRIORITY: "low", MAX_TIME: "5400"}
    assert decision["labels"].items() <= made.labels.items()
    assert decision["from"] == {
        "queue": "rule ruled",
        "priority": "rule later",
        "max-run-time": "namespace annotation kueue-usher.io/max-run-time",
    }


def test_a_rule_matches_by_the_object_its_namespace_and_its_user(cluster, submit, make_namespace):
    namespace = make_namespace("staging", labels={"tier": "gold"})
    manifest = job(
        annotations={"example.com/purpose": "test", "metaflow/flow_name": "Train"},
        pod_labels={"team": "vision-3d"},
        gpus=1,
        nodeSelector={"example.com/gpu": "t4"},
    )
    intern, staff = (cluster.as_user("kim@example.com", [group]) for group in ("interns", "staff"))
    assert submit(manifest, namespace, intern).labels[MAX_TIME] == "60"
    assert MAX_TIME not in submit(manifest, namespace, staff).labels


def test_a_bad_value_is_refused_in_our_words(submit):
    refusal = refuse(submit, pod(annotations=ours(priority="hög\n\x1b[2J")))
    assert refusal.status == 400
    assert "lower-case letters" in refusal.message
    assert refusal.message.isprintable()


@pytest.mark.real_kueue
def test_kueue_reads_the_queue_the_priority_and_the_time_limit(cluster, namespace):
    cluster.create(job(labels=ours(queue="workload", priority="high", max_run_time="12h")), namespace)
    (spec,) = [each["spec"] for each in wait_for_admission(cluster, namespace)]
    assert (spec["queueName"], spec["priority"]) == ("workload", 1000)
    assert spec["maximumExecutionTimeSeconds"] == 12 * 3600


def test_a_namespace_that_has_not_opted_in_is_left_alone(submit, make_namespace):
    assert is_untouched(submit(job(labels=ours(queue="main")), make_namespace(managed=False)))


def test_a_queue_and_a_class_applied_a_moment_before_their_job_are_found(cluster, submit, namespace):
    for name in ("first", "second", "third"):
        manifest = job(labels=ours(queue=name, priority=name))
        refuse(submit, manifest, namespace)  # A miss must not be remembered.
        cluster.create(queues.local_queue(name), namespace)
        cluster.create(queues.priority_class(name))
        assert submit(manifest, namespace).labels[QUEUE] == name


def test_on_problem_warn_admits_and_still_writes_the_queue(submit, make_namespace):
    made = submit(job(labels=ours(queue="mian")), make_namespace(annotations=ours(on_problem="warn")))
    (warning,) = list_warnings(made)
    assert 'did you mean "main"' in warning
    assert made.labels[QUEUE] == "mian"


def test_an_audit_writes_nothing_but_an_event_for_what_it_would_deny(cluster, release, make_namespace):
    audited = make_namespace(annotations=ours(mode="audit"))
    good = cluster.create(job("good"), audited)
    bad = cluster.create(job("bad", labels=ours(queue="mian")), audited)
    assert is_untouched(good)
    assert is_untouched(bad)
    assert 'audit: would add this Job to queue "main"' in list_warnings(good)[0]
    assert 'audit: would deny: queue "mian"' in list_warnings(bad)[0]

    # Events and queues are made in order, so once a later namespace has its own, none are still to come.
    enforced = make_namespace()
    refuse(cluster.create, job(labels=ours(queue="mian")), enforced)
    eventually(lambda: cluster.list("Event", enforced, fields="source=kueue-usher"))
    eventually(lambda: len(cluster.list("LocalQueue", enforced)) == len(QUEUES))
    writes = [each for each in release.read_requests() if each.verb not in ("get", "list", "watch")]
    assert [each.resource for each in writes if each.namespace == audited] == ["events"]


def test_an_ordinary_review_makes_no_api_call(cluster, release, namespace):
    def list_calls():
        return [each for each in release.read_requests() if each.verb != "watch" and each.resource]

    def reviews_make_no_call():
        before = len(list_calls())
        for build in (pod, job, jobset, lws):
            assert cluster.create(build(gpus=1), namespace, dry_run=True).labels[QUEUE] == "main"
        # The audit log is in order, so this call's entry shows that all before it are there.
        refuse(cluster.create, job(labels=ours(priority="marker")), namespace, dry_run=True)
        assert eventually(lambda: list_calls()[before:])[0].name == "marker"
        return len(list_calls()) == before + 1

    eventually(lambda: len(cluster.list("LocalQueue", namespace)) == len(QUEUES))
    eventually(reviews_make_no_call)  # The first round may come before the watches have caught up.


def test_the_log_has_the_decision_and_nothing_of_the_objects_body(cluster, release, namespace):
    manifest = job("logged", labels={"note": "private-label"}, annotations={"note": "private-annotation"})
    container = manifest["spec"]["template"]["spec"]["containers"][0]
    container |= {"args": ["private-argument"], "env": [{"name": "TOKEN", "value": "private-token"}]}
    cluster.create(manifest, namespace, dry_run=True)
    manifest["metadata"]["labels"] |= ours(queue="mian")
    refuse(cluster.create, manifest, namespace, dry_run=True)

    patched, denied = release.wait_for_reviews(2, name="logged")
    assert (patched["namespace"], patched["outcome"], denied["outcome"]) == (namespace, "patched", "denied")
    assert patched["uid"] != denied["uid"]
    assert patched["decision"]["labels"][QUEUE] == "main"
    assert "private-" not in json.dumps(release.read_logs())
