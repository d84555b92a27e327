"""Whether a pod that holds devices is within a Workload's quota."""

import pytest
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import PodSpec
from kueue_usher.diagnosis.holders import list_holders
from tests.unit.controllers.scenes import POLICY, at, condition, pod, stamp, workload
from tests.unit.scheduler.builders import GPU

LIVE = workload("a", on="reserved")
JOBSET = workload("s", on="reserved", owners=[{"kind": "JobSet", "name": "s", "uid": "set"}])
SLICE = {keys.SLICE_ANNOTATION: "first"}


def holding(name="p", gpus=8, node="n", is_queued=True, **more):
    spec = convert({"nodeName": node, "containers": [{"resources": {"limits": {GPU: gpus}}}]}, PodSpec)
    made = replace(pod(name, **more), spec=spec)
    return made if is_queued else replace(made, metadata=replace(made.metadata, labels={}))


OWN, STOPPING = holding(job="a"), holding("old", job="a", deletionTimestamp=stamp(30))
CASES = {
    "within quota": ([LIVE], [OWN], ["Admitted"]),
    "never queued": ([LIVE], [holding(is_queued=False)], ["NotQueued"]),
    "its Workload is gone": ([], [OWN], ["Orphaned"]),
    "it has finished": ([workload("a", on="spot", conditions=[condition("Finished")])], [OWN], ["Orphaned"]),
    "Kueue has yet to stop it": ([workload("a", on="spot", active=False)], [OWN], ["Admitted"]),
    "it is deactivated": ([workload("a", active=False)], [STOPPING], ["Stopping"]),
    "it is back in line": ([workload("a")], [STOPPING], ["Stopping"]),
    "stopping within quota": ([LIVE], [STOPPING], ["Admitted"]),
    "stopping and replaced": ([LIVE], [STOPPING, OWN], ["Admitted", "Stopping"]),
    "one too many": ([LIVE], [OWN, holding("q", job="a")], ["Admitted", "OverQuota"]),
    "a child that names no Workload": ([JOBSET], [holding(job="child")], ["Admitted"]),
    "a child that names another": (
        [JOBSET],
        [holding(job="child", annotations={keys.WORKLOAD_ANNOTATION: "gone"})],
        ["Orphaned"],
    ),
    "an earlier slice's": (
        [replace(JOBSET, metadata=replace(JOBSET.metadata, annotations=SLICE))],
        [holding(annotations=SLICE | {keys.WORKLOAD_ANNOTATION: "first"})],
        ["Admitted"],
    ),
    "the Workloads are hidden": (None, [OWN, holding("q", is_queued=False)], ["Admitted", "NotQueued"]),
    "nothing is held": (
        [],
        [holding(node=""), holding(gpus=0), holding(gpus="1e999"), holding(phase="Failed")],
        [],
    ),
}


@pytest.mark.parametrize(("workloads", "pods", "standings"), CASES.values(), ids=CASES)
def test_each_pod_that_holds_devices_has_a_standing(workloads, pods, standings):
    assert [each.standing for each in list_holders(POLICY.catalog, workloads, pods)] == standings


def test_a_pod_that_stops_is_trouble_only_well_after_its_grace_period():
    (holder,) = list_holders(POLICY.catalog, [], [STOPPING])
    assert [bool(holder.find_trouble(at(each))) for each in (0, 89, 90)] == [False, False, True]
