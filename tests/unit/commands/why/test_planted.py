"""Ask `why` again about the faults that tests/cluster/test_after_admission.py planted on real nodes."""

import json

import pytest

from kueue_usher.cluster.lists import Loader
from kueue_usher.commands.top import measure_usage
from tests.cluster.faults import FAULTS
from tests.unit.commands.why import planted

RECORDED = json.loads(planted.PATH.read_text())


def serve(fault, *, is_viewer=False, without=()):
    objects = [each for each in RECORDED["shared"] + RECORDED["cases"][fault] if each["kind"] not in without]
    return planted.Replayed(objects, planted.name_namespace(fault) if is_viewer else "")


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_admin_and_a_viewer_are_told_the_planted_cause(fault):
    answers = [await planted.ask(serve(fault, is_viewer=each), fault) for each in (False, True)]
    planted.check_answers(fault, *answers)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("cordoned", "in pool cordoned-reserved. Of the nodes of all pools, the scheduler says"),
        ("missing-secret", "Nothing has reported a fault"),
        ("missing-account", "nothing says why"),
        ("no-workload", "has not said why"),
    ],
)
async def test_a_viewer_with_no_events_is_told_what_is_not_known(fault, words):
    answer = await planted.ask(serve(fault, is_viewer=True, without=["Event"]), fault)
    assert words in answer.message
    assert ("the nodes as they are now" in str(answer.unchecked)) == (answer.reason == "Unschedulable")


async def test_an_admin_is_told_who_holds_the_devices():
    answer = await planted.ask(serve("held-outside"), "held-outside")
    assert [(each.namespace, "of Deployment stranger" in each.summary) for each in answer.unqueued_pods] == [
        ("p-held-outside-stranger", True)
    ]
    answer = await planted.ask(serve("scattered"), "scattered")
    assert sorted(each.name for each in answer.holders) == ["left", "right"]


@pytest.mark.parametrize(
    ("fault", "row"),
    [
        ("held-outside", ("Deployment", "NotQueued", "HELD-OUTSIDE/reserved", 2)),
        ("held-by-orphans", ("Pod", "Orphaned", "HELD-BY-ORPHANS/reserved", 2)),
        ("held-while-stopping", ("Pod", "Stopping", "HELD-WHILE-STOPPING", 2)),
    ],
)
async def test_top_counts_what_no_quota_covers_and_names_its_owner(fault, row):
    usage, _ = await measure_usage(Loader(serve(fault)), "")
    assert [(each.kind, each.reason, each.pool, each.devices) for each in usage.unqueued] == [row]
    assert {each.name: each.unqueued for each in usage.pools if each.unqueued} == {row[2]: 2}
