import json

import pytest

from kueue_usher.keys import DECISION_ANNOTATION, PRIORITY_LABEL, QUEUE_LABEL
from tests.harness.manifests import job, ours, pod
from tests.harness.offline import Offline, namespace

SHARED = "system:serviceaccount:team:launcher"
LABELLED = {QUEUE_LABEL: "main"}
FORGED = {DECISION_ANNOTATION: json.dumps({"v": 1, "user": "bob", "labels": {PRIORITY_LABEL: "high"}})}


def read_user(result):
    return result.record.get("user"), result.record.get("selfDeclared", False)


@pytest.mark.parametrize("labels", [{}, LABELLED], ids=["bare", "lacks-nothing"])
@pytest.mark.parametrize(
    ("user", "annotations", "expected"),
    [
        ("alice", {}, ("alice", False)),
        ("alice", FORGED, ("alice", False)),
        ("alice", {"skypilot-user": "bob"}, ("alice", False)),
        ("alice", ours(user="bob"), ("alice", False)),
        (SHARED, ours(user="bob@example.com") | {"skypilot-user": "bob"}, ("bob@example.com", True)),
        (SHARED, {}, (SHARED, False)),
        (SHARED, {"skypilot-user": "bob"}, ("bob", True)),
        (SHARED, {"skypilot-user": "bob"} | FORGED, ("bob", True)),
        (SHARED, {"metaflow/user": "b" * 999}, ("b" * 128, True)),
        (SHARED, {"metaflow/user": "argo-workflows", "metaflow/owner": "bob"}, ("bob", True)),
    ],
)
def test_the_user_is_recorded_once_and_for_all(labels, user, annotations, expected):
    usher, original = Offline(), job(labels=labels, annotations=annotations)
    made = usher.create(original, user=user)
    assert (read_user(made), made.labels) == (expected, LABELLED)
    assert usher.create(made.object, user=user).patch == []
    assert usher.update(made.object, original, user="admin").object == made.object


def test_a_label_declares_a_user_too():
    assert read_user(Offline().create(pod(labels={"skypilot-user": "bob"}), user=SHARED)) == ("bob", True)


def test_a_copy_of_someone_elses_run_keeps_the_record_of_what_was_added():
    first = Offline().create(job(), user="alice")
    assert Offline().create(first.object, user="bob").record == first.record | {"user": "bob"}


@pytest.mark.parametrize(
    "forged", [FORGED, {DECISION_ANNOTATION: '{"user":"bob"}'}], ids=["whole", "malformed"]
)
def test_an_update_cannot_give_a_user_to_an_object_that_had_no_record(forged):
    result = Offline().update(job(labels=LABELLED), job(labels=LABELLED, annotations=forged))
    assert (read_user(result), result.labels) == ((None, False), LABELLED)


def test_each_pod_of_a_group_has_its_own_user():
    usher, group = Offline(), ours(group="g", group_size="2")
    usher.create(pod(name="first", labels=group), keep=True, user="alice")
    assert read_user(usher.create(pod(name="second", labels=group), user="bob")) == ("bob", False)


def test_what_is_not_ours_to_change_gets_no_record():
    assert Offline().create(job(labels=LABELLED | ours(enabled="false"))).patch == []
    audit = Offline(objects=[namespace(annotations=ours(mode="audit"))])
    result = audit.create(job(labels=LABELLED))
    assert (result.patch, result.warnings) == ([], [])
