"""When a Workload starts, and who is in its way. Kueue takes a second to look again at what did not fit."""

import random

import pytest
from msgspec.structs import replace

from kueue_usher.diagnosis.forecast import MAX_STEPS, Replay, Unknown
from kueue_usher.scheduler import replay
from kueue_usher.scheduler.usage import sum_usage
from tests.unit.diagnosis.forecast.builders import (
    NOW,
    at,
    build_view,
    condition,
    foresee,
    holds,
    names,
    seconds,
    told,
    waits,
)
from tests.unit.scheduler.builders import cohort, flavor, gpus, group, queue, quota

EIGHT = [queue(gpus(8))]
STRICT = [queue(gpus(8), queueingStrategy="StrictFIFO")]
LOWER = {"withinClusterQueue": "LowerPriority"}
RECLAIM = {"reclaimWithinCohort": "Any"}


def pair(own=None, other=None, **spec):
    return [
        queue(own or gpus(8), cohortName="all", **spec),
        queue(other or gpus(8), name="other", cohortName="all"),
    ]


def two_flavors(**spec):
    return queue(group(H100={"gpu": 8}, spot={"gpu": 8}), **spec)


# The queues, the Workloads, the start, and the holders and rivals.
STARTS = {
    "free": (EIGHT, [holds("a", 4), waits("mine", 4)], 0, ""),
    "one holder": (EIGHT, [holds("a", 8, 60, ran=30), waits("mine", 4)], 61, "a"),
    "the first to end is enough": (EIGHT, [holds("a", 4), holds("b", 4, 20), waits("mine", 4)], 21, "b"),
    "a small holder is no help": (EIGHT, [holds("a", 1, 10), holds("b", 7, 20), waits("mine", 4)], 21, "b"),
    "overdue": (EIGHT, [holds("a", 8, -5, ran=30), waits("mine", 8)], 0, ""),
    "time from before an eviction": (
        EIGHT,
        [holds("a", 8, 60, status={"accumulatedPastExecutionTimeSeconds": 50}), waits("mine", 8)],
        11,
        "a",
    ),
    "the same in v1beta1": (
        EIGHT,
        [holds("a", 8, 60, status={"accumulatedPastExexcutionTimeSeconds": 50}), waits("mine", 8)],
        11,
        "a",
    ),
    "passes one that is gated": (
        STRICT,
        [waits("a", 8, status=told("AdmissionGated")), waits("mine", 8)],
        0,
        "",
    ),
    "finished pods": (
        EIGHT,
        [holds("a", 2, pods=4, status={"reclaimablePods": [{"count": 2}]}), waits("mine", 4)],
        0,
        "",
    ),
    "finished holder": (EIGHT, [holds("a", 8, conditions=[condition("Finished")]), waits("mine", 8)], 0, ""),
    "behind another": (EIGHT, [holds("a", 8, 10), waits("b", 8, 30), waits("mine", 8)], 42, "a | b"),
    "more urgent": (EIGHT, [holds("a", 8, 10), waits("b", 8, 30), waits("mine", 8, priority=1)], 11, "a"),
    "enough for both": (
        EIGHT,
        [holds("a", 4, 10), holds("b", 4, 20), waits("c", 4, 99), waits("mine", 4)],
        21,
        "a b",
    ),
    "passes a large head": (EIGHT, [holds("a", 4, 10), waits("b", 8, 30), waits("mine", 4)], 0, ""),
    "strictly in order": (STRICT, [holds("a", 4, 10), waits("b", 8, 30), waits("mine", 4)], 40, "| b"),
    "overtaken by a small one": (
        EIGHT,
        [holds("a", 4, 10), holds("b", 4, 20), waits("mine", 8), waits("c", 4, 50)],
        62,
        "a b",
    ),
    "backing off": (EIGHT, [waits("mine", 8, status={"requeueState": {"requeueAt": at(90)}})], 90, ""),
    "passes one that backs off": (
        STRICT,
        [waits("a", 8, status={"requeueState": {"requeueAt": at(90)}}), waits("mine", 8)],
        0,
        "",
    ),
    "partial admission": (EIGHT, [holds("a", 4), waits("mine", 2, pods=8, pod_set={"minCount": 2})], 0, ""),
    "borrows": (pair(), [holds("a", 8), waits("mine", 8)], 0, ""),
    "borrowing limit": (pair(gpus(8, borrow=4)), [holds("a", 8, 10), waits("mine", 8)], 11, "a"),
    "lending limit": (pair(other=gpus(8, lend=4)), [holds("a", 8, 10), waits("mine", 8)], 11, "a"),
    "lent out": (pair(), [holds("a", 16, 10, to="other"), waits("mine", 8)], 11, "a"),
    "an owner goes before a borrower": (
        pair(),
        [holds("a", 8), holds("b", 8, 10, to="other"), waits("mine", 8), waits("c", 8, 30, to="other")],
        42,
        "a",
    ),
    "second flavor": (
        [two_flavors()],
        [holds("a", 8), holds("b", 8, 10, flavor="spot"), waits("mine", 8)],
        11,
        "b",
    ),
    "a flavor that it may not use": (
        [two_flavors(), flavor("spot", nodeLabels={"spot": "true"})],
        [holds("a", 8, 10), waits("mine", 8, pod={"nodeSelector": {"spot": "false"}})],
        11,
        "a",
    ),
    "waits until preempting is enough": (
        [queue(gpus(8), preemption=LOWER)],
        [holds("a", 4), holds("b", 4, 10, priority=2), waits("mine", 8, priority=1)],
        11,
        "b",
    ),
    "a victim comes back first": (
        [queue(gpus(8), preemption=LOWER)],
        [holds("a", 8, 50, ran=10), waits("b", 8, 10, priority=1), waits("mine", 8)],
        62,
        "a | b",
    ),
    "plain pods do not come back": (
        [queue(gpus(8), preemption=LOWER)],
        [holds("a", 8, 50, owner="Pod"), waits("b", 8, 10, priority=1), waits("mine", 8)],
        11,
        "a | b",
    ),
}


@pytest.mark.parametrize(("queues", "workloads", "start", "obstacles"), STARTS.values(), ids=STARTS)
def test_the_start_and_who_is_in_the_way(queues, workloads, start, obstacles):
    forecast = foresee(queues, workloads)
    assert (seconds(forecast.starts_at), forecast.unknown) == (start, None)
    assert f"{names(forecast.holders)} | {names(forecast.rivals)}".strip(" |") == obstacles.strip(" |")


BORROW = RECLAIM | {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 1}}
NEWER = {"withinClusterQueue": "LowerOrNewerEqualPriority"}
TREE = [
    cohort("near", parentName="all"),
    queue(gpus(0), cohortName="near", preemption=RECLAIM),
    queue(gpus(8), name="sibling", cohortName="near"),
    queue(gpus(0), name="other", cohortName="all"),
]
OURS, THEIRS = pair(preemption=RECLAIM)
HELD = [OURS, queue(gpus(8), name="other", cohortName="all", stopPolicy="Hold")]
BROKEN = [OURS, THEIRS | {"status": {"conditions": [condition("Active", status="False")]}}]
# The queues, the Workloads, and whom `mine` preempts now. None: it does not start.
VICTIMS = {
    "the least urgent, then the newest": (
        [queue(gpus(12), preemption=LOWER)],
        [holds("a", 4, priority=1), holds("b", 4, ran=5), holds("c", 4, ran=9), waits("mine", 4, priority=2)],
        "b",
    ),
    "no more than it needs": (
        [queue(gpus(8), preemption=LOWER)],
        [holds("a", 2), holds("b", 6, priority=1), waits("mine", 4, priority=2)],
        "b",
    ),
    "not its equal": ([queue(gpus(8), preemption=LOWER)], [holds("a", 8), waits("mine", 8)], None),
    "a newer equal": ([queue(gpus(8), preemption=NEWER)], [waits("mine", 8), holds("a", 8)], "a"),
    "not an older equal": ([queue(gpus(8), preemption=NEWER)], [holds("a", 8), waits("mine", 8)], None),
    "a borrower": (pair(preemption=RECLAIM), [holds("a", 16, to="other", priority=9), waits("mine", 8)], "a"),
    "nobody in a stopped queue": (HELD, [holds("a", 16, to="other"), waits("mine", 8)], None),
    "nobody in an inactive queue": (BROKEN, [holds("a", 16, to="other"), waits("mine", 8)], None),
    "a stopped queue still lends": (HELD, [holds("a", 4, to="other"), waits("mine", 12)], ""),
    "not to borrow": (
        pair(preemption=RECLAIM),
        [holds("a", 16, to="other"), waits("mine", 9, priority=9)],
        None,
    ),
    "to borrow": (pair(preemption=BORROW), [holds("a", 16, to="other"), waits("mine", 9, priority=9)], "a"),
    "not above the threshold": (
        pair(preemption=BORROW),
        [holds("a", 16, to="other", priority=2), waits("mine", 9, priority=9)],
        None,
    ),
    "what left its own cohort": (TREE, [holds("a", 8, to="other", priority=9), waits("mine", 8)], "a"),
    "a free flavor first": (
        [two_flavors(preemption=LOWER)],
        [holds("a", 8), waits("mine", 8, priority=1)],
        "",
    ),
    "unless told otherwise": (
        [two_flavors(preemption=LOWER, flavorFungibility={"whenCanPreempt": "MayStopSearch"})],
        [holds("a", 8), waits("mine", 8, priority=1)],
        "a",
    ),
}


@pytest.mark.parametrize(("queues", "workloads", "victims"), VICTIMS.values(), ids=VICTIMS)
def test_whom_it_preempts(queues, workloads, victims):
    forecast = foresee(queues, workloads)
    assert (names(forecast.victims) if forecast.starts_at == NOW else None) == victims


@pytest.mark.parametrize(("policy", "start"), [("MayStopSearch", 0), ("TryNextFlavor", 31)])
def test_fungibility_decides_which_flavor_is_left(policy, start):
    first = group(H100={"gpu": quota(0)}, spot={"gpu": 8})
    queues = [
        *pair(first, flavorFungibility={"whenCanBorrow": policy}),
        flavor("H100", nodeLabels={"is": "h"}),
    ]
    workloads = [waits("a", 8, 30), waits("mine", 8, pod={"nodeSelector": {"is": "spot"}})]
    assert seconds(foresee(queues, workloads).starts_at) == start


BUSY = [holds("a", 8, 10), waits("mine", 8)]
FAIR = [each | {"status": {"fairSharing": {}}} for each in pair(other=gpus(0))]
IN_A_RACK = {"topologyRequest": {"required": "rack"}}
# The queues, the Workloads, the reason, and the time before which it will not start.
UNKNOWNS = {
    "holder": (EIGHT, [holds("a", 8), waits("mine", 8)], Unknown.NO_TIME_LIMIT, None),
    "rival": (EIGHT, [holds("a", 8, 10), waits("b", 8), waits("mine", 8)], Unknown.NO_TIME_LIMIT, None),
    "too large": (EIGHT, [waits("mine", 9)], Unknown.NEVER_FITS, None),
    "head too large": (STRICT, [waits("a", 9), waits("mine", 1)], Unknown.BLOCKED, None),
    "stopped": ([queue(gpus(8), stopPolicy="Hold")], BUSY, Unknown.NOT_IN_LINE, None),
    "past the year 9999": (
        EIGHT,
        [*(waits(f"a{n}", 8, 2**31 - 1) for n in range(130)), waits("mine", 8)],
        Unknown.TOO_LATE,
        None,
    ),
    "no queue": (EIGHT, [waits("mine", 1, to="lost")], Unknown.NOT_IN_LINE, None),
    "inactive": (EIGHT, [waits("mine", 1, spec={"active": False})], Unknown.NOT_IN_LINE, None),
    "gated": (EIGHT, [waits("mine", 1, status=told("AdmissionGated"))], Unknown.NOT_IN_LINE, None),
    "nodes": (
        EIGHT,
        [waits("mine", 1, status=told("Pending", 'topology "hosts" doesn\'t allow to fit any of 1 pod(s)'))],
        Unknown.NODES,
        0,
    ),
    "pods of others": (EIGHT, [waits("mine", 1, status=told("Waiting"))], Unknown.PODS_READY, 0),
    "fair sharing": (FAIR, BUSY, Unknown.FAIR_SHARING, None),
    "check": ([queue(gpus(8), admissionChecks=["x"])], BUSY, Unknown.ADMISSION_CHECK, 11),
    "rack": (
        [*EIGHT, flavor("H100", topologyName="racks")],
        [holds("a", 8, 10), waits("mine", 8, pod_set=IN_A_RACK)],
        Unknown.TOPOLOGY,
        11,
    ),
}


@pytest.mark.parametrize(("queues", "workloads", "reason", "not_before"), UNKNOWNS.values(), ids=UNKNOWNS)
def test_what_cannot_be_foreseen_is_unknown(queues, workloads, reason, not_before):
    forecast = foresee(queues, workloads)
    assert (forecast.starts_at, forecast.unknown, seconds(forecast.not_before)) == (None, reason, not_before)


@pytest.mark.parametrize(("is_on", "reason"), [(True, Unknown.FEATURE_GATE), (False, None)])
def test_a_gate_that_changes_the_order_is_not_replayed(is_on, reason):
    assert foresee(EIGHT, BUSY, config={"featureGates": {"PriorityBoost": is_on}}).unknown == reason


def test_a_deactivated_holder_uses_no_quota():
    assert not sum_usage([holds("a", 8, spec={"active": False})])


def test_unseen_cohorts_could_lend_anything():
    assert foresee(pair(), BUSY, unknown=frozenset({"Cohort"})).unknown == Unknown.HIDDEN


def test_a_changed_workload_replaces_the_one_of_its_name():
    mine = waits("mine", 8)
    asking = Replay(build_view(*STRICT), [holds("a", 4, 10), mine], NOW)
    assert not asking.starts_now(mine)
    assert asking.starts_now(replace(mine, spec=waits("smaller", 4).spec))


def test_one_that_does_not_exist_yet_is_last_of_its_priority():
    new = waits("new", 8)
    new = replace(new, metadata=replace(new.metadata, creation_timestamp=None))
    asking = Replay(build_view(*EIGHT), [holds("a", 8, 10), waits("b", 8, 30)], NOW)
    assert seconds(asking.foresee(new).starts_at) == 42


def build_long_line():
    return [*(holds(f"h{n}", 1, 600 + n) for n in range(8)), *(waits(f"w{n}", 1, 600) for n in range(80))]


@pytest.mark.parametrize("steps", [MAX_STEPS, 300], ids=["whole", "cut short"])
@pytest.mark.parametrize("seed", range(3))
def test_a_shared_replay_gives_each_run_the_same_start_whoever_is_asked_about_first(seed, steps, monkeypatch):
    monkeypatch.setattr("kueue_usher.diagnosis.forecast.MAX_STEPS", steps)
    monkeypatch.setattr(replay, "EXACT_STEPS", 150)
    view, workloads = build_view(*EIGHT), build_long_line()
    shared, asked = Replay(view, workloads, NOW), random.Random(seed).sample(workloads[8:], 20)
    found = [shared.find_start(each) for each in asked]
    assert found == [Replay(view, workloads, NOW).find_start(each) for each in asked]
    assert {each.unknown for each in found} == ({None, Unknown.TOO_FAR} if steps == 300 else {None})


def test_a_long_replay_rounds_and_says_so(monkeypatch):
    workloads = [*build_long_line(), waits("mine", 1)]
    exact = foresee(EIGHT, workloads)
    monkeypatch.setattr(replay, "EXACT_STEPS", 0)
    rough = foresee(EIGHT, workloads)
    assert ("rough" in exact.assumes, "rough" in rough.assumes) == (False, True)
    assert seconds(rough.starts_at) == pytest.approx(seconds(exact.starts_at), rel=1 / 16)


def test_a_replay_that_is_cut_short_gives_only_a_bound(monkeypatch):
    workloads = [*build_long_line(), waits("mine", 1)]
    start = foresee(EIGHT, workloads).starts_at
    monkeypatch.setattr("kueue_usher.diagnosis.forecast.MAX_STEPS", 500)
    forecast = foresee(EIGHT, workloads)
    assert (forecast.starts_at, forecast.unknown) == (None, Unknown.TOO_FAR)
    assert NOW < forecast.not_before < start
