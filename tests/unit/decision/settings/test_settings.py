"""Where a setting's value comes from, and values as people type them."""

import json

import pytest

from kueue_usher import keys
from tests.harness import manifests, queues
from tests.harness.manifests import job, jobset, lws, ours, pod, template
from tests.harness.offline import Offline, namespace

SOURCES = [
    "kueue",
    "kueue-template",
    "annotation",
    "label",
    "template",
    "rule",
    "namespace",
    "entry",
    "defaults",
]


@pytest.mark.parametrize("winner", SOURCES)
@pytest.mark.parametrize(
    ("setting", "label"), [("queue", keys.QUEUE_LABEL), ("priority", keys.PRIORITY_LABEL)]
)
def test_the_first_source_that_has_a_setting_wins(setting, label, winner):
    def say(source, key=setting):
        return {key: source} if SOURCES.index(source) >= SOURCES.index(winner) else {}

    policy = {
        "defaults": {"queue": "main", **say("defaults")},
        "rules": [{"match": {"kinds": "Pod"}, setting: "low"}, say("rule"), say("rule") and {setting: "low"}],
        "accelerators": {"H100": say("entry")},
    }
    objects = [namespace(annotations=ours(accelerator="H100", **say("namespace")))]
    usher = Offline(
        policy, [*objects, *map(queues.priority_class, SOURCES), *map(queues.local_queue, SOURCES)]
    )
    manifest = job(
        labels=say("kueue", label) | ours(**say("label")),
        annotations=ours(**say("annotation")),
        pod_labels=say("kueue-template", label) | ours(**say("template")),
        gpus=1,
    )
    assert usher.create(manifest).labels[label] == winner


@pytest.mark.parametrize("place", ["labels", "annotations", "pod_labels", "pod_annotations"])
def test_a_workloads_key_counts_in_any_place(place):
    assert Offline().create(job(**{place: ours(priority="high")})).labels[keys.PRIORITY_LABEL] == "high"


@pytest.mark.parametrize("kind", manifests.BUILDERS)
def test_only_the_object_is_labelled_and_the_decision_is_recorded(kind):
    manifest = manifests.BUILDERS[kind]()
    result = Offline({"defaults": {"queue": "main", "priority": "low"}}).create(manifest)
    labels = {keys.QUEUE_LABEL: "main", keys.PRIORITY_LABEL: "low"}
    assert result.labels == labels
    sources = {"queue": "defaults", "priority": "defaults"}
    assert result.record == {"v": 1, "labels": labels, "from": sources, "user": "dev"}
    assert json.dumps(result.object["spec"]).replace(', "rayStartParams": {}', "") == json.dumps(
        manifest["spec"]
    )


@pytest.mark.parametrize("text", ["false", "False", " no ", "OFF", "n", "0"])
def test_every_spelling_of_false_opts_out(text):
    result = Offline().create(job(annotations=ours(enabled=text)))
    assert (result.allowed, result.patch, result.warnings) == (True, [], [])


@pytest.mark.parametrize(
    ("asked", "queue"),
    [
        ({}, None),
        (ours(enabled="yes"), "main"),
        (ours(queue=" other "), "other"),
        (ours(queue="other", enabled="no"), None),
        (ours(queue=""), None),
    ],
)
def test_a_workload_opts_in_where_its_namespace_is_off(asked, queue):
    usher = Offline(objects=[namespace(annotations=ours(enabled="false"))])
    assert usher.create(job(annotations=asked)).labels.get(keys.QUEUE_LABEL) == queue


@pytest.mark.parametrize(
    ("text", "seconds"), [("90m", 5400), ("12H", 43200), (" 7d ", 604800), ("1h 30m", 5400), ("1.5h", 5400)]
)
def test_a_run_time_becomes_seconds(text, seconds):
    assert Offline().create(job(annotations=ours(max_run_time=text))).labels[keys.MAX_TIME_LABEL] == str(
        seconds
    )


def test_stray_spaces_and_capitals_are_forgiven():
    result = Offline().create(job(annotations=ours(queue=" other\n", priority="high ", max_run_time=" 1.5H")))
    assert result.labels == {
        keys.QUEUE_LABEL: "other",
        keys.PRIORITY_LABEL: "high",
        keys.MAX_TIME_LABEL: "5400",
    }


def test_a_serving_kind_takes_only_its_own_run_time():
    policy = {"defaults": {"queue": "main", "maxRunTime": "1h"}}
    usher = Offline(policy, [namespace(annotations=ours(max_run_time="2h"))])
    assert keys.MAX_TIME_LABEL not in usher.create(lws()).labels
    assert usher.create(lws(labels=ours(max_run_time="1m"))).labels[keys.MAX_TIME_LABEL] == "60"


@pytest.mark.parametrize(
    ("entries", "fix"),
    [
        (ours(queue="My Queue"), "lower-case letters"),
        (ours(queue="q" * 64), "at most 63"),
        (ours(group="A/B", group_size="2"), "lower-case letters"),
        (ours(priority="p" * 64), "at most 63"),
        (ours(enabled="ture"), "write true or false"),
        (ours(max_run_time="3600"), "with a unit"),
        (ours(max_run_time="99999d"), "68 years"),
        (ours(placement="remot"), 'did you mean "remote"'),
        (ours(group="g", group_size="-1"), "1 or more"),
        ({keys.QUEUE_LABEL: "main "}, "remove the spaces"),
        ({keys.QUEUE_LABEL: ""}, "give it a value"),
        ({keys.MAX_TIME_LABEL: "2h"}, "whole number"),
    ],
)
def test_a_bad_value_is_refused_with_its_fix(entries, fix):
    result = Offline().create(pod(labels=entries))
    assert (result.allowed, result.reasons[0]) == (False, "InvalidValue")
    assert fix in result.message


def test_a_bad_value_never_becomes_a_label_under_on_problem_warn():
    result = Offline().create(job(annotations=ours(queue="my queue!", on_problem="warn")))
    assert "is not valid" in result.warnings[0]
    assert result.labels[keys.QUEUE_LABEL] == "main"


def test_a_bad_value_that_is_overridden_harms_nobody():
    usher = Offline(objects=[namespace(annotations=ours(priority="Not Valid"))])
    assert not usher.create(job()).allowed
    assert usher.create(job(labels=ours(priority="low"))).allowed


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("prority", 'did you mean "kueue-usher.io/priority"'),
        ("maxRunTime", "max-run-time"),
        ("mode", "namespace"),
    ],
)
def test_a_key_that_does_nothing_gets_a_warning(key, hint):
    result = Offline().create(job(annotations={keys.PREFIX + key: "x"}))
    assert result.labels == {keys.QUEUE_LABEL: "main"}
    (warning,) = result.warnings
    assert hint in warning


def test_templates_that_disagree_are_a_problem_unless_the_object_settles_it():
    roles = {name: (1, template(pod_labels=ours(queue=name))) for name in ("main", "other")}
    refused = Offline().create(jobset(roles=roles))
    assert (refused.allowed, refused.reasons) == (False, ["TemplatesDisagree"])
    assert 'disagree in the label kueue-usher.io/queue: "main" and "other"' in refused.message
    assert (
        Offline().create(jobset(roles=roles, labels=ours(queue="other"))).labels[keys.QUEUE_LABEL] == "other"
    )


def test_a_users_text_cannot_break_out_of_a_message():
    result = Offline().create(job(annotations=ours(queue="a\nb\x1b[31m" + "c" * 5000)))
    assert result.message.isprintable()
    assert len(result.message) < 400
