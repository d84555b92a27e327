"""What pods and Events say of a failure, in the states that the planted faults do not catch."""

import pytest

from kueue_usher.api.events import Event
from kueue_usher.api.meta import Owner
from kueue_usher.diagnosis.failures import find_failure, find_refusal
from tests.unit.controllers.scenes import at, condition, pod, stamp


def ended(code, seconds=0, reason="Error"):
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": stamp(seconds)}}


def having(name, phase="Failed", **states):
    return pod(name, phase, status={"containerStatuses": [{"name": "c", **states}]})


def event(reason, message, seconds=0):
    return Event(involved_object=Owner(uid="uid-p"), reason=reason, message=message, event_time=at(seconds))


PULLING = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "x": ErrImagePull: denied'}
MOUNTED = {"conditions": [condition("PodReadyToStartContainers")]}
CASES = {
    "the first to fail": (
        [having("a", state=ended(1, 9)), having("b", state=ended(2, 5))],
        "pod b exited with code 2",
    ),
    "memory before all": (
        [having("a", state=ended(1)), having("b", state=ended(137, 5, "OOMKilled"))],
        "pod b ran out of memory (OOMKilled)",
    ),
    "a pull that backs off": (
        [having("a", "Pending", state={"waiting": PULLING})],
        "(ImagePullBackOff): denied",
    ),
    "an unexplained kill": ([having("a", state=ended(137))], "perhaps at its memory limit"),
    "a killed sidecar": ([having("a", "Succeeded", state=ended(143))], ""),
    "recovered": ([having("a", "Running", state={"running": {}}, lastState=ended(1))], ""),
    "no cause": ([pod("a", "Failed")], "pod a failed, and its status does not say why"),
    "unmounted": ([pod("p", "Pending")], "pod p cannot start: no \\x1b[2J secret"),
    "mounted since": ([pod("p", "Pending", status=MOUNTED)], ""),
}


@pytest.mark.parametrize(("pods", "ending"), CASES.values(), ids=CASES)
def test_the_cause_is_named(pods, ending):
    found = find_failure(pods, [event("FailedMount", "no \x1b[2J secret")])
    assert found.endswith(ending)
    assert bool(found) == bool(ending)


@pytest.mark.parametrize(
    "reason", ["FailedCreate", "FailedCreatePod", "JobCreationFailed", "FailedToCreateHeadPod"]
)
def test_a_refusal_counts_until_a_pod_is_created(reason):
    events = [event(reason, 'pods "x-1" is forbidden: no', 10), event("FailedCreatePodSandBox", "other", 20)]
    events += [event("ErrWorkloadCompose", "other", 20), event("FailedCreateWorkload", "other", 20)]
    assert [find_refusal([pod("p", seconds=each)], events) for each in (10, 60)] == ["no", ""]
