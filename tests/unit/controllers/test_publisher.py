"""When boards are written, how few, and what a tenant makes of one."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from kueue_usher.answers import board
from kueue_usher.answers.answers import Answers
from kueue_usher.answers.board import KEY, RENEW_SECONDS
from kueue_usher.answers.runs import Run
from kueue_usher.api.meta import Owner
from kueue_usher.cli.terminal import make_console
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.commands.why.table import RUNS_COLUMNS, print_answer, print_list
from kueue_usher.kube.api import ApiError
from tests.unit.controllers.publishing import Controller
from tests.unit.controllers.scenes import POLICY, at, build_view, workload

HOUR = {"maximumExecutionTimeSeconds": 3600}
HOLDER = workload("secret", 16, namespace="shop", on="reserved", **HOUR)


def build_line(first=0, last=6):
    return [workload(f"run-{n:02}", 16, namespace=("lab", "shop")[n % 2], **HOUR) for n in range(first, last)]


def see(workloads, seconds=0):
    return Snapshot(view=build_view(), policy=POLICY, workloads=workloads, now=at(seconds))


def ask(controller, facts, index=1):
    return asyncio.run(Answers(controller.show(facts, "lab")).find(Run.of(facts.workloads[index])))


def test_it_writes_only_what_has_changed_and_not_too_often():
    controller, line = Controller(), [HOLDER, *build_line()]
    assert controller.run(see([*line, workload("unserved", namespace="other", priority=-1)])) == [
        "lab",
        "shop",
    ]
    assert controller.run(see(line, 1)) == []
    assert controller.run(see(line, 600)) == []
    line.append(workload("run-99", 16))
    assert controller.run(see(line, 601)) == ["lab"]
    assert controller.run(see([HOLDER], 602)) == ["shop"]
    assert (controller.run(see([HOLDER], 610)), [*controller.boards]) == (["lab"], ["shop"])
    assert controller.run(see([HOLDER], 603 + RENEW_SECONDS)) == ["shop"]


def test_an_earliest_start_that_moves_with_the_clock_is_seldom_news():
    controller, line = Controller(), [workload("endless", 16, on="reserved"), *build_line()]
    assert [it for it in range(0, 1000, 50) if controller.run(see(line, it))] == [0, 750]


def test_a_viewer_gets_the_place_and_the_start_and_others_only_as_sums():
    controller, facts = Controller(), see([HOLDER, *build_line()])
    controller.run(facts)
    answer = ask(controller, facts, 5)
    assert (answer.position, answer.ahead_count, answer.as_of, answer.unchecked) == (5, 4, at(0), [])
    assert abs((answer.starts_at - at(5 * 3600)).total_seconds()) < 10
    assert answer.held_by_others == "1 run of other teams holds 16 H100"
    assert [each.name for each in answer.ahead] == ["run-00", "run-02"]


@pytest.mark.parametrize(
    ("more", "seconds"),
    [([], RENEW_SECONDS + 200), ([workload("new")], 200)],
    ids=["not renewed", "lacks a run"],
)
def test_a_viewer_sees_that_the_controller_is_down(more, seconds):
    controller, line = Controller(), [HOLDER, *build_line()]
    controller.run(see(line))
    assert ask(controller, see(line, RENEW_SECONDS)).position == 1
    answer = ask(controller, see(line + more, seconds))
    assert (answer.position, answer.starts_at, "off or down" in answer.unchecked[0]) == (None, None, True)


def test_the_back_of_a_line_that_does_not_fit_is_told_so(monkeypatch):
    monkeypatch.setattr(board, "MAX_BYTES", 1500)
    controller, facts = Controller(), see([HOLDER, *build_line(last=60)], 300)
    controller.run(facts)
    assert len(controller.boards["lab"].data[KEY]) <= 1500
    assert ask(controller, facts).position == 1
    assert "only for the first" in ask(controller, facts, 59).unchecked[0]


def forge(row=(0, 1, 0, 0), **shared):
    cause = {"state": "waiting", "reason": "\x1b[2J", "message": "[red]\x1b]0;x\x07\nStarts now"}
    written = int(at(0).timestamp())
    return json.dumps(
        {"written": written, "shared": [{"cause": cause, **shared}], "runs": {"of-run-00": row}}
    )


@pytest.mark.parametrize(
    "text",
    ["", "[", "[" * 10**5, forge((9, 1, 0, 0)), forge((0, 1, 10**30, 0)), forge((0, -1, 0, 0)),
     forge((0, 1, 2**34, 0), assumes="\x9b", suggestions=["\r"], unchecked=["\x1b"], pools=["\n"]),
     forge(startsAt="0001-01-01T00:00:00")],
    ids=range(8),
)  # fmt: skip
def test_a_forged_board_stays_text_and_is_mended(text, capsys):
    controller, facts = Controller(), see([HOLDER, *build_line()])
    controller.run(facts)
    controller.boards["lab"] = replace(controller.boards["lab"], data={KEY: text})
    answer = ask(controller, facts)
    print_answer(make_console(), answer, at(0))
    print_list(make_console(), [answer], at(0), RUNS_COLUMNS, "")
    lines = capsys.readouterr().out.split("\n")
    assert [each for each in lines if not each.isprintable() or each.startswith("Starts")] == []
    assert controller.run(see(facts.workloads, 10)) == ["lab"]


def test_one_that_cannot_be_written_is_deleted_and_tried_seldom():
    controller = Controller()
    controller.run(see(build_line(last=1)))
    controller.refusal = ApiError(422, "it is immutable")
    times = [it for it in range(10, 100, 10) if controller.run(see([workload("next")], it))]
    assert (times, controller.boards) == ([10, 70], {})


def test_a_board_in_anothers_name_is_left_alone_only_while_it_is_renewed():
    controller = Controller()
    controller.run(see([HOLDER]))
    stored = controller.boards["shop"]
    meta = replace(stored.metadata, owner_references=(Owner(kind="ClusterRole", name="another"),))
    controller.boards["shop"] = replace(stored, metadata=meta)
    assert controller.run(see([HOLDER], 60)) == controller.run(see([], 120)) == []
    assert controller.run(see([HOLDER], RENEW_SECONDS + 200)) == ["shop"]
