"""Which Jobs may be failed. tests/e2e/test_controller.py shows that the API server takes the patch."""

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Owner, convert
from kueue_usher.controllers.timeouts import Job, build_failure
from kueue_usher.diagnosis.cause import Cause, State
from kueue_usher.diagnosis.stalls import Stall

LATE = Cause(State.STOPPED, "TimeLimitExceeded", "Late.")
SUSPENDED = {"type": "Suspended", "status": "True", "reason": "JobSuspended"}


def fail(metadata=(), suspend=True, kind="Job", **status):
    meta = {"uid": "1", "resourceVersion": "7", "labels": {keys.QUEUE_LABEL: "main"}}
    meta |= {"annotations": {keys.DECISION_ANNOTATION: "{}"}} | dict(metadata)
    spec = {"runPolicy": {"suspend": suspend}} if kind == "MPIJob" else {"suspend": suspend}
    job = convert({"metadata": meta, "spec": spec, "status": status}, Job)
    return build_failure(job, Stall("lab", Owner("", kind, "a", uid="1"), LATE), "now")


def test_it_keeps_what_the_status_says_and_fails_on_a_newer_job():
    patch = fail(conditions=[SUSPENDED], failed=3, startTime="then")
    kept, *added = patch["status"].pop("conditions")
    assert patch == {"metadata": {"resourceVersion": "7"}, "status": {"failed": 3, "startTime": "then"}}
    assert (kept, [each["type"] for each in added]) == (SUSPENDED, ["FailureTarget", "Failed"])


SPARED = {
    "another of that name": {"metadata": {"uid": "2"}},
    "in no queue": {"metadata": {"labels": {}}},
    "queued by someone else": {"metadata": {"annotations": {}}},
    "resumed": {"suspend": False},
    "active": {"active": 1},
    "terminating": {"terminating": 1},
    "being counted": {"uncountedTerminatedPods": {"succeeded": ["x"]}},
    "a TrainJob with a pod": {"kind": "TrainJob", "conditions": [SUSPENDED], "jobsStatus": [{"active": 1}]},
    "about to complete": {"conditions": [{"type": "SuccessCriteriaMet", "status": "True"}]},
    "failed already": {"conditions": [{"type": "Failed", "status": "True"}]},
}


@pytest.mark.parametrize("changes", SPARED.values(), ids=SPARED)
def test_a_job_is_left_alone(changes):
    assert fail(**changes) is None


@pytest.mark.parametrize(
    ("kind", "stopped", "fields"),
    [
        ("MPIJob", {"conditions": [SUSPENDED]}, {"conditions", "completionTime"}),
        ("TrainJob", {"conditions": [SUSPENDED], "jobsStatus": [{"active": 0}]}, {"conditions"}),
        (
            "RayJob",
            {"jobDeploymentStatus": "Suspended"},
            {"jobDeploymentStatus", "reason", "message", "endTime"},
        ),
        (
            "SparkApplication",
            {"applicationState": {"state": "SUSPENDED"}},
            {"applicationState", "terminationTime"},
        ),
    ],
)
def test_an_operators_kind_is_failed_once_and_only_after_the_operator_has_stopped_it(kind, stopped, fields):
    status = fail(kind=kind, **stopped)["status"]
    assert (status.keys(), "Late." in str(status)) == (fields, True)
    assert [fail(kind=kind), fail(kind=kind, suspend=False, **stopped), fail(kind=kind, **status)] == [
        None
    ] * 3
