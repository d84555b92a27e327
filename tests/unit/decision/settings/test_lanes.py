"""A queue with limits of its own: rules that match it, and quota that it may not borrow."""

import pytest

from kueue_usher.keys import MAX_TIME_LABEL, PRIORITY_LABEL, QUEUE_LABEL
from kueue_usher.policy.parse import merge_values
from tests.harness.manifests import job, ours
from tests.harness.offline import Offline, namespace

LANE = {"match": {"queues": "other"}, "allowedRunTime": "30m", "priority": "high"}
POLICY = {
    "defaults": {"queue": "main", "maxRunTime": "7d"},
    "rules": [LANE, {"match": {"labels": {"try": "*"}}, "queue": "other"}],
}
IN_LANE = {QUEUE_LABEL: "other", MAX_TIME_LABEL: "1800", PRIORITY_LABEL: "high"}
WAYS = {
    "our label": {"labels": ours(queue="other")},
    "our annotation": {"annotations": ours(queue="other")},
    "Kueue's label": {"labels": {QUEUE_LABEL: "other"}},
    "the template's": {"pod_labels": {QUEUE_LABEL: "other"}},
    "a later rule": {"labels": {"try": "it"}},
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_lane_holds_however_it_is_named(way):
    usher = Offline(POLICY)
    assert usher.create(job(**way)).labels.items() >= IN_LANE.items()
    longer = merge_values(way, {"annotations": ours(max_run_time="1h")})
    assert usher.create(job(**longer)).reasons == ["NotAllowed"]
    assert usher.create(job()).labels == {QUEUE_LABEL: "main", MAX_TIME_LABEL: "604800"}


def test_a_namespace_may_name_the_lane():
    assert Offline(POLICY, [namespace(annotations=ours(queue="other"))]).create(job()).labels == IN_LANE


@pytest.mark.parametrize(("start", "end"), [("main", "other"), ("other", "main")])
@pytest.mark.parametrize("key", [QUEUE_LABEL, *ours(queue="")])
def test_a_waiting_run_cannot_change_lanes(start, end, key):
    usher = Offline(POLICY)
    stored = merge_values(usher.create(job(labels=ours(queue=start))).object, {"spec": {"suspend": True}})
    moved = usher.update(stored, merge_values(stored, {"metadata": {"labels": {key: end}}}))
    assert (moved.allowed, moved.reasons) == (False, ["NotAllowed"])


def test_an_update_that_names_no_queue_is_still_held_to_the_lane():
    usher = Offline(POLICY)
    stored = usher.create(job(labels=ours(queue="other"))).object
    assert usher.update(stored, job(labels={MAX_TIME_LABEL: "3600"})).reasons == ["NotAllowed"]


def test_a_run_that_is_sent_away_gets_the_rules_of_the_remote_queue():
    rules = [
        {"match": {"queues": "remote"}, "maxRunTime": "1h"},
        {"match": {"queues": "main"}, "priority": "low"},
    ]
    remote = {"workers": [{"name": "east", "kubeconfigSecret": "east"}]}
    usher = Offline({"defaults": {"queue": "main"}, "rules": rules}, kueue={"remote": remote})
    sent = usher.create(job(annotations=ours(placement="remote")))
    assert sent.labels == {QUEUE_LABEL: "remote", MAX_TIME_LABEL: "3600"}


@pytest.mark.parametrize(("limit", "most"), [(None, 32), (0, 2), ({"H100": 4}, 6)])
def test_a_team_borrows_no_more_than_its_limit(limit, most):
    policy = {
        "defaults": {"queue": "main"},
        "accelerators": {"H100": {"nodeLabels": {"gpu": "h"}, "quota": 32}},
    }
    queues = {"shared": {"quota": {"H100": 2}, "borrowingLimit": limit}, "rest": {}}
    usher = Offline(policy, kueue={"clusterQueues": queues})
    assert usher.create(job(count=most, gpus=1)).reasons == []
    assert usher.create(job(count=most + 1, gpus=1)).reasons == ["ExceedsQuota"]
