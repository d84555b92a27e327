"""Which runs are not ready only because part of them has succeeded."""

import pytest

from kueue_usher.admission.evictions import is_only_finishing
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import Pod


def running(*containers):
    return {"phase": "Running", "containerStatuses": [{"ready": True}, *containers]}


READY = running() | {"conditions": [{"type": "Ready", "status": "True"}]}
DONE, FAILED = {"phase": "Succeeded"}, {"phase": "Failed"}
CASES = {
    "a pod is done": ([DONE, READY], True),
    "a container is done": ([READY, running({"state": {"terminated": {"exitCode": 0}}})], True),
    "a failed pod was replaced": ([DONE, FAILED, READY], True),
    "a pod failed": ([DONE, FAILED], False),
    "a pod is missing": ([DONE], False),
    "a pod never started": ([DONE, {"phase": "Pending"}], False),
    "a container failed": ([DONE, running({"state": {"terminated": {"exitCode": 1}}})], False),
    "a container is not ready": ([DONE, running({"state": {"running": {}}})], False),
    "its node is lost": ([DONE, running()], False),
}


@pytest.mark.parametrize(("statuses", "expected"), CASES.values(), ids=CASES)
def test_a_run_of_two_pods(statuses, expected):
    assert is_only_finishing([convert({"status": each}, Pod) for each in statuses], 2) is expected
