"""Which runs are not running, and which of those hang."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.events import Event
from kueue_usher.api.meta import Meta, Owner, convert
from kueue_usher.api.pods import Container, PodSpec
from kueue_usher.api.workloads import Work
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.controllers.caches import reduce_event, reduce_pod, reduce_work, reduce_workload
from kueue_usher.controllers.survey import Survey
from kueue_usher.diagnosis.stalls import Hang, list_stalls
from kueue_usher.jobs.kinds import JOB
from tests.unit.controllers.scenes import POLICY, at, build_view, condition, pod, stamp, team, workload
from tests.unit.scheduler.builders import thing

HOLDER = workload("a", on="reserved")
JOBSET = workload("a", on="reserved", owners=[{"kind": "JobSet", "name": "a", "uid": "set"}])
CRASHING = {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}
NO_ROOM = {"conditions": [condition("PodScheduled", "Unschedulable", status="False", message="no room")]}
ONE_DONE = {"containerStatuses": [*CRASHING["containerStatuses"], {"state": {"terminated": {"exitCode": 0}}}]}
CHECKED = workload("a", on="reserved", status={"admissionChecks": [{"name": "c", "state": "Pending"}]})
CHECKED = replace(CHECKED, status=replace(CHECKED.status, conditions=CHECKED.status.conditions[:1]))
LOST = {"conditions": [condition("Ready", status="False")]}
INITIALIZING = replace(
    pod("p", "Pending", job="a", status={"initContainerStatuses": [{"name": "i", "state": {"running": {}}}]}),
    spec=PodSpec(init_containers=(Container(),), node_name="n"),
)
GROUP = workload("g", on="reserved", count=2, owners=[{"kind": "Pod", "name": "g-0", "uid": "uid-g-0"}])
IDLE = Hang.NO_RUNNING_PODS


def member(name, size=3, **labels):
    size = {keys.GROUP_COUNT_ANNOTATION: str(size)}
    return pod(name, gated=True, labels={keys.GROUP_LABEL: "g"} | labels, annotations=size)


CASES = {
    "running": ([HOLDER], [pod("p", job="a")], []),
    "no pods": ([HOLDER], [], [("a", "PodsMissing", IDLE)]),
    "unschedulable": (
        [HOLDER],
        [pod("p", "Pending", job="a", status=NO_ROOM)],
        [("a", "Unschedulable", IDLE)],
    ),
    "partly running": (
        [HOLDER],
        [pod("p", "Pending", job="a", status=NO_ROOM), pod("q", job="a")],
        [("a", "Unschedulable", Hang.SOME_PODS_DOWN)],
    ),
    "crashing": ([HOLDER], [pod("p", job="a", status=CRASHING)], [("a", "PodsFailing", IDLE)]),
    "one container crashing, one done": (
        [HOLDER],
        [pod("p", job="a", status=ONE_DONE)],
        [("a", "PodsFailing", IDLE)],
    ),
    "an admission check that is pending": ([CHECKED], [], [("a", "WaitingForCheck", IDLE)]),
    "terminating": ([HOLDER], [pod("p", job="a", deletionTimestamp=stamp(1))], [("a", "PodsMissing", IDLE)]),
    "a long init container": ([HOLDER], [INITIALIZING], [("a", "PodsStarting", None)]),
    "on a lost node": ([HOLDER], [pod("p", job="a", status=LOST)], [("a", "NodeLost", IDLE)]),
    "a group with a dead worker": (
        [GROUP],
        [pod("g-0"), pod("g-1", "Failed", labels={keys.GROUP_LABEL: "g"})],
        [("g-0", "PodsFailing", Hang.SOME_PODS_DOWN)],
    ),
    "a Job of which some pods are done": (
        [workload("a", on="reserved", count=2)],
        [pod("p", job="a")],
        [("a", "PodsMissing", None)],
    ),
    "scaled to nothing": ([workload("a", on="reserved", count=0)], [], []),
    "on a worker": ([workload("a", on="reserved", status={"clusterName": "far"})], [], []),
    "pods that name it": ([JOBSET], [pod("p", annotations={keys.WORKLOAD_ANNOTATION: "a"})], []),
    "pods that may be its own": ([JOBSET], [pod("p", job="child")], []),
    "a JobSet with no pods": ([JOBSET], [], [("a", "PodsMissing", IDLE)]),
    "behind a namespace that is not ours": (
        [workload("x", 16, namespace="other", on="reserved"), workload("a", 16)],
        [],
        [("a", "WaitingForQuota", None)],
    ),
    "too large": ([workload("a", 17)], [], [("a", "ExceedsQuota", Hang.NEVER_STARTS)]),
    "incomplete": ([], [member("g-a"), member("g-head")], [("g-head", "GroupIncomplete", Hang.NO_WORKLOAD)]),
    "complete and ignored": ([], [member("p", 1)], [("p", "NoWorkload", Hang.NO_WORKLOAD)]),
    "complete and queued": ([workload("g")], [member("p", 1)], [("g", "Pending", Hang.NOT_ADMITTED)]),
    "of two sizes": ([], [member("p"), member("q", 2)], [("p", "GroupMismatch", Hang.NEVER_STARTS)]),
    "no such priority": (
        [],
        [pod("p", gated=True, labels={keys.PRIORITY_LABEL: "gone"})],
        [("p", "PriorityMissing", Hang.NEVER_STARTS)],
    ),
}


@pytest.mark.parametrize(("workloads", "pods", "expected"), CASES.values(), ids=CASES)
def test_what_stalls(workloads, pods, expected):
    stalls = list(list_stalls(build_view(), POLICY, workloads, pods))
    assert [(it.subject.name, it.cause.reason, it.hang) for it in stalls] == expected
    kept = [*map(reduce_workload, workloads)], [*map(reduce_pod, pods)]
    assert list(list_stalls(build_view(), POLICY, *kept)) == stalls


@pytest.mark.parametrize(
    ("fields", "workloads", "is_reported"),
    [
        ({"spec": {"suspend": True}}, [], True),
        ({"spec": {"runPolicy": {"suspend": True}}}, [], True),
        ({"spec": {"suspend": True}}, [HOLDER], False),
        ({"spec": {"suspend": False}}, [], False),
        ({"spec": {"suspend": True, "parallelism": 0}}, [], False),
        ({"spec": {"suspend": True}, "status": {"conditions": [condition("Failed")]}}, [], False),
    ],
)
def test_a_suspended_job_with_no_workload_is_reported(fields, workloads, is_reported):
    meta = {"name": "a", "namespace": "lab", "uid": "uid-a", "labels": {keys.QUEUE_LABEL: "main"}}
    kept = filter(None, [reduce_work(convert({"metadata": meta} | fields, Work))])
    stalls = list_stalls(build_view(), POLICY, workloads, [], parents=[(JOB, each) for each in kept])
    assert any(each.hang is Hang.NO_WORKLOAD for each in stalls) == is_reported


@pytest.mark.parametrize(
    ("message", "reasons"),
    [
        ("Preempted to accommodate a workload (UID: 1) due to x; preemptor path: /rival", ["Preempted"]),
        ("The workload is deactivated due to exceeding the maximum execution time", ["TimeLimitExceeded"]),
        ("The ClusterQueue is stopped", ["Evicted"]),
        ("Workload is deleted", []),
    ],
)
def test_a_pod_that_kueue_deleted_is_known_by_its_event(message, reasons):
    event = Event(Meta(namespace="lab"), Owner("v1", "Pod", "p", uid="p"), "Normal", "Stopped", message)
    stalls = list(list_stalls(build_view(), POLICY, [], [], [reduce_event(event)]))
    assert [each.cause.reason for each in stalls] == reasons
    assert "rival" not in repr(stalls)


def test_the_pods_of_a_run_share_memory_and_a_jobs_failed_pods_are_not_kept():
    first, second = (reduce_pod(replace(INITIALIZING, metadata=replace(UP.metadata, name=it))) for it in "ab")
    assert first.status is second.status
    assert first.spec.init_containers is second.spec.init_containers
    assert reduce_pod(pod("p", "Failed", job="a")) is None


def test_what_has_finished_or_cannot_be_added_up_is_not_kept():
    assert reduce_workload(workload("a", "1e999")) is None
    assert reduce_workload(workload("a", on="spot", conditions=[condition("Finished")])) is None


def test_a_holder_with_an_odd_template_is_counted_by_kueues_figures():
    odd = reduce_workload(replace(workload("a", "1e999"), status=HOLDER.status))
    stalls = list_stalls(build_view(), POLICY, [odd, workload("b", 16)], [])
    assert [(it.cause.reason, it.hang) for it in stalls] == [("PodsMissing", IDLE), ("WaitingForQuota", None)]


def test_waiting_for_a_multikueue_worker_is_no_hang():
    check = thing("AdmissionCheck", "c", controllerName=keys.MULTIKUEUE_CONTROLLER)
    (stall,) = list_stalls(build_view(check, team(admissionChecks=["c"])), POLICY, [CHECKED], [])
    assert (stall.cause.reason, stall.hang) == ("WaitingForWorker", None)


def count_idle(survey, seconds, *pods, workloads=(HOLDER,)):
    facts = {"workloads": workloads, "queued_pods": pods, "device_pods": ()}
    survey.take(Snapshot(now=at(seconds), view=build_view(), policy=POLICY, **facts))
    return survey.stuck[IDLE]


def test_an_old_run_between_two_pods_is_not_stuck_until_that_lasts():
    survey = Survey(timedelta(seconds=600))
    assert count_idle(survey, 5000, pod("p", job="a")) == 0
    assert (count_idle(survey, 6000), survey.expires_at) == (0, at(6600))
    assert count_idle(survey, 6300, pod("q", "Pending", job="a", seconds=6300)) == 0
    assert (count_idle(survey, 6600), survey.expires_at) == (1, None)


def test_a_restart_does_not_start_the_clock_again():
    assert count_idle(Survey(timedelta(seconds=600)), 600) == 1


UP, DOWN = pod("p", job="a"), pod("p", job="a", status=CRASHING)


def test_a_crash_loop_is_stuck_through_its_restarts_until_it_recovers():
    survey = Survey(timedelta(seconds=600))
    counts = [count_idle(survey, time, DOWN if time % 300 else UP) for time in range(0, 1501, 50)]
    assert counts == [0] * 13 + [1] * 18
    assert survey.expires_at == at(1800)
    assert (count_idle(survey, 1800, UP), survey.expires_at) == (0, None)


def test_one_crash_is_forgotten():
    survey = Survey(timedelta(seconds=60))
    steps = [(0, DOWN), (10, UP), (100, UP), (400, DOWN)]
    assert [count_idle(survey, *each) for each in steps] == [0, 0, 0, 0]


def test_a_crash_loop_that_is_deleted_is_no_longer_stuck():
    survey = Survey(timedelta(seconds=600))
    assert count_idle(survey, 600, DOWN) == 1
    count_idle(survey, 601, workloads=())
    assert (survey.stalls, survey.expires_at) == ([], None)
