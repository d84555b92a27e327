"""Which Workload a pod belongs to, where several could claim it."""

import pytest
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.diagnosis.pods import match_pods
from tests.unit.diagnosis.runs import condition, pod, run


def of_one_job(name, *conditions):
    made = run("a", 8, 1, *conditions)
    return replace(made, metadata=replace(made.metadata, name=name))


WORKLOADS = [of_one_job("old"), of_one_job("new"), of_one_job("done", condition("Finished"))]


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ({}, ["lab/new"]),
        ({keys.WORKLOAD_ANNOTATION: "old"}, ["lab/old"]),
        ({keys.WORKLOAD_ANNOTATION: "done"}, ["lab/new"]),
        ({keys.GROUP_LABEL: "incomplete", keys.KUEUE_MANAGED_LABEL: "true"}, []),
        ({keys.GROUP_LABEL: "ignored by Kueue"}, ["lab/new"]),
        ({keys.GROUP_LABEL: "g", keys.PREBUILT_LABEL: "old"}, ["lab/old"]),
    ],
)
def test_a_pod_of_an_object_with_several_workloads(marks, expected):
    members, strays = match_pods(WORKLOADS, [pod(labels=marks, ownerReferences=[{"uid": "owner-a"}])])
    assert (list(members), len(strays)) == (expected, 1 - len(expected))
