import pytest

from kueue_usher import keys
from kueue_usher.keys import MAX_TIME_LABEL, QUEUE_LABEL
from tests.harness.manifests import job, lws, ours, owned_by, pod
from tests.harness.offline import Offline, namespace

HOUR = 3600
QUEUED = {QUEUE_LABEL: "main"}
TOO_LARGE = {MAX_TIME_LABEL: str(2**31)}  # Kueue accepts it, and then ignores it.


def cap(rules=(), objects=(), **defaults):
    return Offline(
        {"defaults": {"queue": "main", "allowedRunTime": "4h"} | defaults, "rules": rules}, objects
    )


def hours(count):
    return {MAX_TIME_LABEL: str(count * HOUR)}


@pytest.mark.parametrize(
    ("defaults", "rule", "expected"),
    [
        ({}, {}, 4),
        ({"maxRunTime": "1h"}, {}, 1),
        ({"maxRunTime": "9h"}, {}, 4),
        ({}, {"maxRunTime": "9h"}, 9),
        ({"maxRunTime": "3h"}, {"allowedRunTime": "2h"}, 2),
        ({}, {"allowedRunTime": "9h"}, 9),
    ],
)
def test_a_run_that_asks_for_nothing_gets_the_longest_that_it_could_ask_for(defaults, rule, expected):
    usher = cap([rule], **defaults)
    made = usher.create(job())
    assert made.labels == QUEUED | hours(expected)
    assert usher.create(made.object).patch == []
    assert usher.create(job(labels=ours(max_run_time=f"{expected}h"))).allowed
    assert not usher.create(job(labels=hours(max(expected, 4) + 1))).allowed


@pytest.mark.parametrize(
    "manifest",
    [
        job(labels=ours(max_run_time="241m")),
        job(labels=hours(5)),
        job(pod_annotations=ours(max_run_time="5h")),
        job(labels=TOO_LARGE),
        job(labels=QUEUED | ours(enabled="false")),
        job(labels=QUEUED | hours(5) | ours(enabled="false")),
    ],
    ids=["ours", "kueues", "template", "too-large", "queued-without-us", "longer-without-us"],
)
def test_a_longer_run_is_refused_even_under_on_problem_warn(manifest):
    result = cap(onProblem="warn").create(manifest)
    assert not result.allowed
    assert "allowedRunTime in the policy (defaults)" in result.message
    assert result.message.endswith("4h or less")


def test_a_namespace_is_capped_too():
    usher = cap(objects=[namespace(annotations=ours(max_run_time="5h"))])
    assert usher.create(job()).reasons == ["NotAllowed"]
    assert usher.create(job(labels=ours(max_run_time="1h"))).allowed


def test_what_is_not_queued_is_not_capped():
    result = cap().create(job(labels=ours(enabled="false", max_run_time="5h")))
    assert (result.allowed, result.patch) == (True, [])


def test_a_server_gets_no_time_limit_but_a_pod_that_only_claims_to_be_one_does():
    usher, replica = (
        cap([{"enabled": True}], allowOptOut=False),
        pod(owners=owned_by("apps/v1", "ReplicaSet")),
    )
    assert usher.create(lws()).labels == QUEUED
    assert usher.create(replica, user="system:kube-controller-manager").labels == QUEUED
    assert usher.create(replica).labels == QUEUED | hours(4) | {keys.KUEUE_MANAGED_LABEL: "true"}


def test_a_pod_of_a_live_group_copies_its_siblings_longer_limit():
    usher, group = (
        cap([{"match": {"users": "boss"}, "allowedRunTime": "9h"}]),
        ours(group="g", group_size="2"),
    )
    usher.create(pod(name="first", labels=group), keep=True, user="boss")
    assert usher.create(pod(name="second", labels=group)).labels[MAX_TIME_LABEL] == str(9 * HOUR)


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        (QUEUED | hours(1), QUEUED | hours(4), True),
        (QUEUED | hours(1), QUEUED | hours(5), False),
        (QUEUED | hours(1), QUEUED | hours(1) | ours(max_run_time="5h"), False),
        (QUEUED | hours(1), QUEUED | TOO_LARGE, False),
        (QUEUED | hours(1), QUEUED, False),
        (QUEUED | hours(9), QUEUED | hours(9) | {"a": "b"}, True),
        (QUEUED | hours(9), QUEUED | hours(8), True),
        (QUEUED, QUEUED | {"a": "b"}, True),
        ({}, QUEUED, False),
        (hours(9), QUEUED | hours(9), False),
        ({}, QUEUED | hours(4), True),
    ],
)
def test_an_update_cannot_lift_the_cap(old, new, allowed):
    assert cap(onProblem="warn").update(job(labels=old), job(labels=new)).allowed is allowed


def test_the_original_manifest_gets_the_limit_back():
    made = cap().create(job()).object
    assert cap().update(made, job()).object == made
