"""Which Jobs may be failed. tests/e2e/test_controller.py shows that the API server takes the patch."""

import pytest

from kueue_usher import keys
from kueue_usher.api.meta import Owner, convert
from kueue_usher.controllers.timeouts import Job, build_failure
from kueue_usher.diagnosis.cause import Cause, State
from kueue_usher.diagnosis.stalls import Stall

STALL = Stall(
    "lab", Owner("batch/v1", "Job", "a", uid="1"), Cause(State.STOPPED, "TimeLimitExceeded", "Late.")
)
SUSPENDED = {"type": "Suspended", "status": "True", "reason": "JobSuspended"}


def fail(metadata=(), suspend=True, **status):
    meta = {"uid": "1", "resourceVersion": "7", "labels": {keys.QUEUE_LABEL: "main"}}
    meta |= {"annotations": {keys.DECISION_ANNOTATION: "{}"}} | dict(metadata)
    job = convert({"metadata": meta, "spec": {"suspend": suspend}, "status": status}, Job)
    return build_failure(job, STALL, "now")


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
    "about to complete": {"conditions": [{"type": "SuccessCriteriaMet", "status": "True"}]},
    "failed already": {"conditions": [{"type": "Failed", "status": "True"}]},
}


@pytest.mark.parametrize("changes", SPARED.values(), ids=SPARED)
def test_a_job_is_left_alone(changes):
    assert fail(**changes) is None
