"""What `plan` is told of a change of values."""

import json

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, ResourceFlavor
from kueue_usher.api.meta import convert
from kueue_usher.api.view import View
from kueue_usher.chart.objects import list_charted
from kueue_usher.chart.transition import check_transition, list_moves
from kueue_usher.keys import HELM_RELEASE_ANNOTATION
from kueue_usher.policy.parse import merge_values, parse_values
from tests.harness.manifests import GPU
from tests.unit.chart.changes import CHANGES, HANDOVERS, NAMED, PLACED, PLAIN, build, pool, report_held

OURS = {keys.APP_NAME_LABEL: "kueue-usher", keys.RELEASE_LABEL: "usher"}
DROP = CHANGES["drop a team"]


def parse(values):
    return parse_values(json.dumps(values), "values")


def install(given, *, used=8, held=None, waiting=0, **metadata):
    """Return the view of a cluster that has these values, and work on their first accelerator flavor."""
    view = View()
    for each in list_charted(parse(given)):
        if each["kind"] == "ResourceFlavor":
            view.flavors[each["metadata"]["name"]] = convert(each, ResourceFlavor)
        elif each["kind"] == "ClusterQueue":
            busy = next(name for name in view.flavors if name != "usher-cpu")
            amount = (held or {"shared": used, "tas": used}).get(each["metadata"]["name"], 0)
            status = report_held(busy, amount) | {"pendingWorkloads": waiting}
            live = merge_values(each, {"metadata": {"labels": OURS} | metadata, "status": status})
            view.cluster_queues[each["metadata"]["name"]] = convert(live, ClusterQueue)
    return view


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_an_unsafe_change_is_named_with_the_safe_way(change):
    hazards = check_transition(install(change.before, held=change.held), parse(change.after))
    hazards = [each for each in hazards if each.reason != "QuotaHeldBack"]
    assert [each.reason for each in hazards] == [change.reason] * bool(change.reason)
    assert all(each.unsafe and change.advice in each.fix for each in hazards)
    assert check_transition(install(change.before, held=change.held), parse(change.before)) == []


@pytest.mark.parametrize("name", [name for name, each in CHANGES.items() if each.held])
def test_under_helm_what_the_queues_hold_is_added_up(name):
    change = CHANGES[name]
    view = install(change.before, held=change.held, annotations={HELM_RELEASE_ANNOTATION: "usher"})
    reasons = [each.reason for each in check_transition(view, parse(change.after))]
    assert reasons == [change.reason] * bool(change.reason and not change.helm_allows)


@pytest.mark.parametrize("name", [name for name, each in CHANGES.items() if each.reason.startswith("Flavor")])
def test_an_idle_flavor_may_be_renamed(name):
    hazards = check_transition(install(CHANGES[name].before, used=0), parse(CHANGES[name].after))
    assert {each.reason for each in hazards} <= {"FlavorImmutable"}


def test_the_advice_names_the_pool_that_has_the_flavors_nodes():
    (hazard,) = check_transition(install(NAMED), parse(build(pool("b", "r2"), pool("c", "r1"))))
    assert "{H100/c: usher-h100-a}" in hazard.fix


def test_helm_itself_retires_a_dropped_team():
    view = install(DROP.before, annotations={HELM_RELEASE_ANNOTATION: "usher"})
    assert [each.unsafe for each in check_transition(view, parse(DROP.after))] == [False]


@pytest.mark.parametrize(
    ("before", "after", "told"), [(PLAIN, PLACED, 2), (PLACED, PLAIN, 2), (PLACED, PLACED, 0)]
)
def test_work_that_waits_through_a_change_of_topology_is_told_of(before, after, told):
    hazards = check_transition(install(before, used=0, waiting=1), parse(after))
    assert [(each.reason, each.unsafe) for each in hazards] == [("TopologyChanged", False)] * told


def test_a_retired_team_may_be_dropped():
    assert check_transition(install(CHANGES["retire a team"].after), parse(DROP.after)) == []


@pytest.mark.parametrize("name", ["drop a team", "retire a team"])
def test_it_is_too_late_to_retire_a_queue_that_is_being_deleted(name):
    view = install(PLAIN, deletionTimestamp="2026-01-01T00:00:00Z")
    assert [each.reason for each in check_transition(view, parse(CHANGES[name].after))] == ["QueueDeleted"]


@pytest.mark.parametrize("handover", HANDOVERS.values(), ids=HANDOVERS)
def test_the_queues_that_the_guard_would_hold_back_are_told_of(handover):
    hazards = check_transition(install(handover.before, used=0), parse(handover.after))
    told = [(each.reason, each.subject.partition("/")[2], each.unsafe) for each in hazards]
    if len(handover.held_back) == 2:
        assert told == [("QuotaTraded", "speech", True)]
    else:
        assert told == [("QuotaHeldBack", name, False) for name in handover.held_back]


@pytest.mark.parametrize(
    ("name", "told"), [("move a share", []), ("name it and move a share", ["QuotaHeldBack"])]
)
def test_helm_mostly_writes_in_an_order_that_holds_none_back(name, told):
    view = install(HANDOVERS[name].before, used=0, annotations={HELM_RELEASE_ANNOTATION: "usher"})
    assert [each.reason for each in check_transition(view, parse(HANDOVERS[name].after))] == told


def test_other_peoples_queues_are_not_judged():
    assert check_transition(install(PLAIN, labels={}), parse(PLACED)) == []
    assert check_transition(install(PLAIN), parse(PLACED), release="other") == []


MOVES = {
    "resize": [("shared", "usher-h100", GPU, 16_000, 8000, 8000)],
    "add a team": [
        ("shared", "usher-h100", GPU, 16_000, 12_000, 8000),
        ("speech", "usher-h100", GPU, 0, 4000, 0),
    ],
    "drop a team": [("vision", "usher-cpu", "cpu", 100_000, None, 0)],
    "name a pool": [
        ("shared", "usher-h100", GPU, 16_000, 0, 8000),
        ("shared", "usher-h100-a", GPU, 0, 16_000, 0),
    ],
    "name it and keep its flavor": [],
    "stop making queues": [],
}


@pytest.mark.parametrize(("name", "moves"), MOVES.items(), ids=MOVES)
def test_the_quotas_that_move_are_listed(name, moves):
    assert list_moves(install(CHANGES[name].before), parse(CHANGES[name].after)) == moves
