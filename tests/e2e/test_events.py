"""Each problem is also a Warning Event, for those who never see the answer to their request."""

import pytest

from tests.e2e.submitting import build_values, list_warnings, refuse
from tests.harness import eventually
from tests.harness.manifests import job, ours, owned_by, pod

VALUES = build_values()
MISSPELT = ours(queue="mian")
CONTROLS = "\x9b\u202e\u2028\x7f\x1b"

pytestmark = pytest.mark.usefixtures("release")


def read_events(cluster, namespace):
    """Events are made in order, so once a last one is there, so are all before it."""

    def read():
        events = cluster.list("Event", namespace, fields="source=kueue-usher")
        others = [each for each in events if each["involvedObject"]["name"] != "last"]
        return len(others) < len(events) and [others]

    refuse(cluster.create, job("last", MISSPELT), namespace)
    return eventually(read)[0]


def test_a_refusal_is_a_warning_event_in_the_workloads_namespace(cluster, namespace):
    refusal = refuse(cluster.create, job(labels=MISSPELT), namespace)
    (event,) = read_events(cluster, namespace)
    assert (event["type"], event["reason"]) == ("Warning", "QueueMissing")
    assert event["involvedObject"] == {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "run",
        "namespace": namespace,
    }
    assert refusal.message.endswith(event["message"])
    assert "did you mean" in cluster.kubectl("events", "--types=Warning", "-n", namespace).stdout


def test_each_problem_of_an_admitted_workload_is_an_event(cluster, namespace):
    made = cluster.create(job(labels=MISSPELT | ours(on_problem="warn", priorty="high")), namespace)
    events = read_events(cluster, namespace)
    assert {each["reason"] for each in events} == {"QueueMissing", "KeyIgnored"}
    assert sorted(each["message"] for each in events) == sorted(list_warnings(made))


def test_a_retried_request_is_one_event(cluster, namespace):
    generated = job(None, MISSPELT)
    generated["metadata"]["generateName"] = "step-"
    for _ in range(5):
        refuse(cluster.create, generated, namespace)
    assert [each["involvedObject"]["name"] for each in read_events(cluster, namespace)] == ["step-"]


def test_a_job_whose_pods_are_queued_one_by_one_gets_the_event_itself(cluster, namespace):
    (owner,) = owned_by("kubeflow.org/v1", "MPIJob")
    for name in ("worker-0", "worker-1"):
        cluster.create(pod(name, owners=[owner]), namespace)
    (event,) = read_events(cluster, namespace)
    assert event["reason"] == "QueuedAlone"
    assert event["involvedObject"] | {"controller": True} == owner | {"namespace": namespace}


def test_a_dry_run_and_a_good_workload_make_none(cluster, namespace):
    refuse(cluster.create, job(labels=MISSPELT), namespace, dry_run=True)
    cluster.create(job(), namespace)
    assert read_events(cluster, namespace) == []


def test_a_flood_is_cut_short_and_spares_other_namespaces(cluster, release, make_namespace):
    noisy, quiet = make_namespace(), make_namespace()
    dropped = release.read_metric("usher_events_dropped_total")
    for index in range(60):
        cluster.create(job(f"run-{index}", ours(enabled="false", priorty="high"), count=0), noisy)
    assert read_events(cluster, quiet) == []
    dropped = release.read_metric("usher_events_dropped_total") - dropped
    assert dropped > 0
    assert len(cluster.list("Event", noisy, fields="source=kueue-usher")) == 60 - dropped


def test_a_review_does_not_depend_on_its_event(cluster, release, namespace):
    role = release.find("ClusterRole")
    cluster.patch(role, {"rules": [each for each in role["rules"] if each["resources"] != ["events"]]})
    names = (f"run-{index}" for index in range(1000))

    def an_event_was_forbidden():
        assert "did you mean" in refuse(cluster.create, job(next(names), MISSPELT), namespace).message
        return any((each.resource, each.status) == ("events", 403) for each in release.read_requests())

    try:
        eventually(an_event_was_forbidden, interval=0.5)
    finally:
        cluster.patch(role, {"rules": role["rules"]})


def test_control_characters_reach_no_event_log_line_or_answer_raw(cluster, release, namespace):
    name = f"run-{CONTROLS}"
    manifest = job(name, MISSPELT, ours(priority=name, **{name: "a"}))
    refusal = refuse(cluster.create, manifest, namespace)

    events = read_events(cluster, namespace)
    assert {each["involvedObject"]["name"] for each in events} == {r"run-\x9b\u202e\u2028\x7f\x1b"}
    assert all(each.isprintable() for each in (refusal.message, *refusal.warnings))
    assert all(each["message"].isprintable() for each in events)
    assert release.wait_for_reviews(name=name)
    assert not set(CONTROLS) & set(release.replica.log_file.read_text())
