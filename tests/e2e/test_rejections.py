"""Our list of what Kueue does not queue, against the real Kueue."""

import pytest

from tests.e2e.submitting import build_values, list_warnings
from tests.harness import ApiError, consistently, eventually
from tests.unit.decision.rejected import CASES, RECORDING

# With problems only warned of, Kueue gets every case, as we have labelled it.
VALUES = build_values(defaults={"queue": "main", "onProblem": "warn"})


@pytest.mark.real_kueue
def test_we_object_to_exactly_what_kueue_does_not_queue(release, cluster, namespace):
    verdicts, faulted = {}, set()
    for name, manifest in CASES.items():
        try:
            answer, verdicts[name] = cluster.create(manifest, namespace), "no Workload"
        except ApiError as error:
            answer, verdicts[name] = error, "rejected" if "kb.io" in error.message else error.message
        if any("Kueue" in each for each in list_warnings(answer)):
            faulted.add(name)

    def list_queued():
        workloads = cluster.list("Workload", namespace)
        return {owner["name"] for each in workloads for owner in each["metadata"]["ownerReferences"]}

    def agrees():
        assert list_queued() == CASES.keys() - faulted
        return True

    eventually(agrees, 90)
    consistently(agrees)
    RECORDING.confirm(verdicts | dict.fromkeys(list_queued(), "queued"))
