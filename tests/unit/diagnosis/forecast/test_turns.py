"""Places, starts and causes where people take turns."""

import pytest

from kueue_usher.answers.answer import RunAnswer
from kueue_usher.api.kueue import BY_USAGE, KueueConfig, LocalQueue
from kueue_usher.api.meta import convert
from kueue_usher.api.view import NOT_READ
from kueue_usher.commands.why.table import list_rows
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.forecast import Replay, Unknown
from kueue_usher.diagnosis.quota import QuotaState
from kueue_usher.policy.personal import name_personal
from kueue_usher.scheduler.usage import list_lines
from tests.unit.diagnosis.forecast.builders import (
    NOW,
    at,
    build_view,
    condition,
    holds,
    names,
    seconds,
    waits,
)
from tests.unit.scheduler.builders import GPU, flavor, group, queue

ALICE, BOB, CAROL = (name_personal("lab", "team", each, "") for each in ("alice", "bob", "carol"))
URGENT = name_personal("lab", "team", "alice", "high")
WORKLOADS = [
    holds("running", 8, 100),
    *(waits(f"alice-{n}", 8, 100, to=ALICE) for n in (1, 2)),
    *(waits(f"bob-{n}", 8, 100, to=BOB) for n in (1, 2)),
    waits("carol", 8, 100, to=CAROL),
    waits("urgent", 8, 100, to=URGENT, priority=10),
]


def build(half_life="168h", others=(), **spec):
    team = queue(group(H100={"gpu": 8}), name="team", admissionScope={"admissionMode": BY_USAGE}, **spec)
    view = build_view(flavor("H100"), team, *others)
    view.kueue_config = convert({"admissionFairSharing": {"usageHalfLifeTime": half_life}}, KueueConfig)
    for name, used, weight in ((ALICE, "5", "1"), (BOB, "0", "1"), (CAROL, "1m", "1"), (URGENT, "5", "1e6")):
        past = {"consumedResources": {GPU: used}, "lastUpdate": at(0)}
        local = {
            "metadata": {"name": name, "namespace": "lab"},
            "spec": {"clusterQueue": "team", "fairSharing": {"weight": weight}},
            "status": {"fairSharing": {"admissionFairSharingStatus": past}},
        }
        view.local_queues[f"lab/{name}"] = convert(local, LocalQueue)
    return view


@pytest.mark.parametrize(
    ("half_life", "order", "passed_over"),
    [
        ("168h", "bob-1 urgent carol bob-2 alice-1 alice-2", "urgent bob-2 alice-1 alice-2"),
        ("0s", "urgent alice-1 alice-2 bob-1 bob-2 carol", ""),
    ],
    ids=["by use", "Kueue keeps no record"],
)
def test_places_starts_and_causes_agree_on_the_order(half_life, order, passed_over):
    view = build(half_life)
    line, replay, causes = (
        list_lines(view, WORKLOADS)["team"],
        Replay(view, WORKLOADS, NOW),
        Causes(view, WORKLOADS),
    )
    assert [each.metadata.name for each in line] == order.split()
    assert [seconds(replay.find_start(each).starts_at) for each in line] == [101 * n for n in range(1, 7)]
    said = {each.metadata.name: causes.find(each).message for each in line}
    assert [name for name in said if "its user's recent use" in said[name]] == passed_over.split()
    assert all('in queue "team"' in each for each in said.values())


def test_the_table_that_a_person_reads_has_that_cause():
    cause = Causes(build(), WORKLOADS).find(WORKLOADS[1])
    said = {"state": cause.state, "reason": cause.reason, "message": cause.message}
    answer = RunAnswer(kind="Job", name="alice-1", namespace="lab", **said)
    assert "its user's recent use" in dict(list_rows(answer, NOW))["Why"]


def test_a_start_is_unknown_where_the_order_is():
    blind = build()
    blind.kueue_config = None
    for view, run in ((blind, WORKLOADS[1]), (build(), waits("new", 8, to=BOB))):
        assert Replay(view, WORKLOADS, NOW).find_start(run).unknown == Unknown.FAIR_SHARING


@pytest.mark.parametrize(("half_life", "victim"), [("168h", "alices"), ("0s", "bobs")])
def test_whoever_has_used_the_most_is_preempted_first(half_life, victim):
    view = build(half_life, preemption={"withinClusterQueue": "LowerPriority"})
    runs = [holds("alices", 4, 100, ran=50, spec={"queueName": ALICE})]
    runs += holds("bobs", 4, 100, ran=10, spec={"queueName": BOB}), waits("urgent", 4, to=URGENT, priority=10)
    forecast = Replay(view, runs, NOW).find_start(runs[-1])
    assert (forecast.starts_at, names(forecast.victims)) == (NOW, victim)


@pytest.mark.parametrize(("owner", "unknown"), [("Job", Unknown.VICTIM_RETURNS), ("Pod", None)])
def test_a_start_is_unknown_if_the_victim_would_return_ahead_of_it(owner, unknown):
    view = build(preemption={"withinClusterQueue": "LowerPriority"})
    runs = (
        holds("bobs", 8, 100, owner=owner, spec={"queueName": BOB}),
        waits("bumped", 8, to=ALICE, priority=10),
    )
    assert Replay(view, runs, NOW).find_start(runs[-1]).unknown == unknown


def test_a_victim_of_the_same_user_returns_behind_it():
    view = build(preemption={"withinClusterQueue": "LowerPriority"})
    runs = [holds(f"low-{n}", 4, 100, owner="Job", spec={"queueName": ALICE}) for n in (1, 2)]
    runs += [waits(f"high-{n}", 4, 100, to=ALICE, priority=10) for n in (1, 2)]
    assert Replay(view, runs, NOW).find_start(runs[-1]).starts_at == NOW


def test_a_run_that_is_imagined_in_another_queue_leaves_its_turn_behind():
    view = build(others=[queue(group(H100={"gpu": 4}), name="lane", queueingStrategy="StrictFIFO")])
    runs = [*WORKLOADS, holds("small", 2, 100, to="lane"), waits("head", 4, 100, to="lane")]
    assert not Replay(view, runs, NOW).starts_now(waits("alice-1", 2, to="lane"))


def test_a_run_that_has_just_ended_counts_towards_who_is_on_borrowed_quota():
    terms = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    view = build(others=[queue(group(H100={"gpu": 2}), name="lender", **terms)], **terms)
    runs = [holds("bobs", 4, spec={"queueName": BOB}), holds("carols", 6, spec={"queueName": CAROL})]
    ended = holds("ended", 8, spec={"queueName": BOB}, conditions=[condition("Finished")])
    found = (QuotaState(view, runs).list_borrowers(each) for each in (runs, [*runs, ended]))
    assert [names(each) for each in found] == ["carols", "bobs"]


def test_a_first_run_is_not_called_hopeless_while_its_queue_is_made():
    first = waits("first", 8, to=name_personal("lab", "team", "dan", ""))
    cause = Causes(build(), [first]).find(first)
    assert (cause.reason, cause.is_hopeless) == ("QueueMissing", False)


def test_one_who_cannot_read_the_queues_is_told_of_the_shared_one():
    view = build()
    view.unknown["ClusterQueue"] = NOT_READ
    assert 'in queue "team"' in Causes(view, None).find(WORKLOADS[1]).message
