"""Where a setting comes from, and what happens when it is wrong."""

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
from tests.harness.manifests import job, jobset, lws, ours, pod, template

SOURCES = ["kueue", "workload", "rule", "namespace", "accelerator", "main"]
MATCHES = {
    "namespaces": ["*-production", "*-staging"],
    "submitters": ["argo"],
    "kinds": ["JobSet"],
    "accelerators": ["H100"],
    "users": ["*@example.com"],
    "groups": ["interns"],
    "labels": {"team": "vision-*"},
    "annotations": {"example.com/purpose": ["demo", "test"]},
    "namespaceLabels": {"tier": "gold"},
}
# Each rule sets a time limit of its own, which so tells which one matched.
SECONDS = {field: str(60 + index) for index, field in enumerate(MATCHES)}
VALUES = build_values(
    *SOURCES,
    defaults={"queue": "main", "priority": "normal"},
    accelerators={
        "T4": {"nodeLabels": {"example.com/gpu": "t4"}, "quota": 64, "queue": "accelerator"},
        "H100": {"nodeLabels": {"example.com/gpu": "h100"}, "quota": 64},
    },
    rules=[
        {"name": "ruled", "match": {"labels": {"ruled": "yes"}}, "queue": "rule"},
        {"name": "later", "match": {"labels": {"ruled": "*"}}, "queue": "main", "priority": "low"},
        {"name": "both", "match": {"kinds": "Pod", "labels": {"both": "yes"}}, "priority": "high"},
        *({"match": {field: MATCHES[field]}, "maxRunTime": f"{SECONDS[field]}s"} for field in MATCHES),
    ],
)

pytestmark = pytest.mark.usefixtures("release")


@pytest.fixture(scope="module")
def submit(cluster, release):
    """Submit as a dry run, by default in one namespace that the module shares."""
    shared = cluster.make_namespace()
    return lambda manifest, namespace=shared, client=cluster: client.create(manifest, namespace, dry_run=True)


@pytest.mark.parametrize("first", SOURCES)
def test_the_first_source_that_has_a_setting_wins(submit, make_namespace, first):
    present = SOURCES[SOURCES.index(first) :]
    asks = {
        "kueue": {QUEUE: "kueue"},
        "workload": ours(queue="workload"),
        "rule": {"ruled": "yes"},
        "accelerator": ours(accelerator="T4"),
    }
    labels = {key: value for source in present for key, value in asks.get(source, {}).items()}
    namespace = make_namespace(annotations=ours(queue="namespace") if "namespace" in present else None)
    assert submit(job(labels=labels, gpus=1), namespace).labels[QUEUE] == first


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


@pytest.mark.parametrize("place", ["labels", "annotations", "pod_labels", "pod_annotations"])
def test_a_workloads_key_counts_in_any_place(submit, place):
    assert submit(job(**{place: ours(priority="high")})).labels[PRIORITY] == "high"


def test_a_queue_label_on_a_template_is_the_users_choice(submit):
    assert submit(job(labels=ours(queue="workload"), pod_labels={QUEUE: "kueue"})).labels[QUEUE] == "kueue"


def test_templates_that_disagree_are_refused(submit):
    roles = {name: (1, template(pod_labels=ours(priority=name))) for name in ("low", "high")}
    assert 'disagree in the label kueue-usher.io/priority: "low" and "high"' in (
        refuse(submit, jobset(roles=roles)).message
    )


@pytest.mark.parametrize(
    ("field", "manifest", "space", "user"),
    [
        ("namespaces", job(), {"name": "staging"}, None),
        ("submitters", pod(labels={"workflows.argoproj.io/workflow": "nightly"}), None, None),
        ("kinds", jobset(), None, None),
        ("accelerators", job(gpus=1, nodeSelector={"example.com/gpu": "h100"}), None, None),
        ("users", job(), None, ["kim@example.com"]),
        ("groups", job(), None, ["kim", ["staff", "interns"]]),
        ("labels", job(pod_labels={"team": "vision-3d"}), None, None),
        ("annotations", job(annotations={"example.com/purpose": "test"}), None, None),
        ("namespaceLabels", job(), {"labels": {"tier": "gold"}}, None),
    ],
    ids=list(MATCHES),
)
def test_a_rule_matches_by(cluster, submit, make_namespace, field, manifest, space, user):
    where = {"namespace": make_namespace(**space)} if space else {}
    made = submit(manifest, client=cluster.as_user(*user) if user else cluster, **where)
    assert made.labels[MAX_TIME] == SECONDS[field]


def test_a_near_miss_matches_no_rule(cluster, submit, make_namespace):
    namespace = make_namespace("staging-2", labels={"tier": "golden"})
    manifest = job(
        labels={"team": "vision"} | ours(accelerator="T4"),
        annotations={"example.com/purpose": "testing"},
        gpus=1,
    )
    assert MAX_TIME not in submit(manifest, namespace, cluster.as_user("kim@example.org", ["intern"])).labels


def test_every_field_of_a_match_must_hold(submit):
    priorities = [submit(each).labels[PRIORITY] for each in (pod(labels={"both": "yes"}), pod())]
    assert [*priorities, submit(job(labels={"both": "yes"})).labels[PRIORITY]] == ["high", "normal", "normal"]


def test_a_serving_kind_takes_a_time_limit_only_from_its_own_key(submit, make_namespace):
    namespace = make_namespace(annotations=ours(max_run_time="1h"))
    assert MAX_TIME not in submit(lws(), namespace).labels
    assert submit(lws(labels=ours(max_run_time="7d")), namespace).labels[MAX_TIME] == "604800"


@pytest.mark.real_kueue
def test_kueue_reads_the_queue_the_priority_and_the_time_limit(cluster, namespace):
    cluster.create(job(labels=ours(queue="workload", priority="high", max_run_time="12h")), namespace)
    (spec,) = [each["spec"] for each in wait_for_admission(cluster, namespace)]
    assert (spec["queueName"], spec["priority"]) == ("workload", 1000)
    assert spec["maximumExecutionTimeSeconds"] == 12 * 3600


def test_a_namespace_that_has_not_opted_in_is_left_alone(submit, make_namespace):
    assert is_untouched(submit(job(labels=ours(queue="main")), make_namespace(managed=False)))


@pytest.mark.parametrize(
    ("labels", "phrases"),
    [
        (
            ours(queue="mian"),
            ['queue "mian"', "label kueue-usher.io/queue", 'did you mean "main"', "kueue, main, namespace"],
        ),
        ({QUEUE: "mian"}, ['queue "mian"', f"label {QUEUE}", 'did you mean "main"']),
        (ours(priority="hihg"), ['priority "hihg"', 'did you mean "high"', "high, low, normal"]),
    ],
    ids=["our-queue", "kueues-queue", "priority"],
)
def test_what_does_not_exist_is_refused_with_the_nearest_spelling(submit, labels, phrases):
    message = refuse(submit, job(labels=labels)).message
    assert [each for each in phrases if each not in message] == []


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


def test_on_problem_warn_leaves_out_a_priority_for_which_kueue_would_make_no_workload(submit):
    made = submit(job(labels=ours(priority="hihg", on_problem="warn")))
    assert 'priority "hihg"' in list_warnings(made)[0]
    assert (made.labels[QUEUE], made.labels.get(PRIORITY)) == ("main", None)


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
    eventually(lambda: len(cluster.list("LocalQueue", enforced)) == len(SOURCES))
    writes = [each for each in release.read_requests() if each.verb not in ("get", "list", "watch")]
    assert [each.resource for each in writes if each.namespace == audited] == ["events"]


@pytest.mark.parametrize("word", ["false", "False", "no", "OFF", "0", " false "])
def test_off_may_be_typed_as(submit, word):
    made = submit(job(annotations=ours(enabled=word)))
    assert is_untouched(made)
    assert list_warnings(made) == []


def test_stray_spaces_and_capitals_are_forgiven(submit):
    made = submit(job(annotations=ours(queue=" workload\n", priority="high ", max_run_time=" 1.5H")))
    assert read_decision(made)["labels"] == {QUEUE: "workload", PRIORITY: "high", MAX_TIME: "5400"}


def test_a_misspelt_key_gets_a_warning_with_the_nearest_real_one(submit):
    made = submit(job(labels=ours(priorty="high")))
    (warning,) = list_warnings(made)
    assert 'did you mean "kueue-usher.io/priority"' in warning
    assert made.labels[PRIORITY] == "normal"


@pytest.mark.parametrize(
    ("asks", "advice"),
    [
        (ours(queue="my queue!"), "lower-case letters"),
        (ours(queue="q" * 64), "at most 63"),
        (ours(priority="hög\n\x1b[2J"), "lower-case letters"),
        (ours(max_run_time="90"), "such as 90m"),
        (ours(max_run_time="100000w"), "68 years"),
        (ours(enabled="maybe"), "true or false"),
        (ours(group="A/B", group_size=2), "lower-case letters"),
    ],
    ids=["punctuation", "too-long", "control-characters", "no-unit", "too-large", "boolean", "group"],
)
def test_a_bad_value_is_refused_in_our_words(submit, asks, advice):
    refusal = refuse(submit, pod(annotations=asks))
    assert refusal.status == 400
    assert advice in refusal.message
    assert refusal.message.isprintable()


def test_a_bad_value_never_becomes_a_label_under_on_problem_warn(submit):
    made = submit(job(annotations=ours(queue="my queue!", on_problem="warn")))
    assert "is not valid" in list_warnings(made)[0]
    assert made.labels[QUEUE] == "main"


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

    eventually(lambda: len(cluster.list("LocalQueue", namespace)) == len(SOURCES))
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
