"""What the Events say of places, starts, time limits and borrowed quota."""

import pytest

from kueue_usher.api.kueue import BY_USAGE, KueueConfig
from kueue_usher.api.meta import Meta, Owner, convert
from kueue_usher.api.workloads import Work, WorkSpec
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.controllers.announcer import REFRESH_SECONDS, EventQueue
from kueue_usher.controllers.events import Notice
from kueue_usher.controllers.notices import compare_messages, word_slip
from kueue_usher.diagnosis.stalls import Hang
from tests.unit.controllers.publishing import Controller
from tests.unit.controllers.scenes import POLICY, at, build_view, condition, team, workload


def limit(hours):
    return {"maximumExecutionTimeSeconds": hours * 3600}


def tell(workloads, seconds=0, controller=None, objects=(), **facts):
    controller = controller or Controller()
    controller.run(
        Snapshot(view=build_view(*objects), policy=POLICY, workloads=workloads, now=at(seconds), **facts)
    )
    return {(it.subject.name, it.reason): it for it in controller.notices}


def admit(name, seconds, gpus, **more):
    conditions = [condition(each, seconds=seconds) for each in ("QuotaReserved", "Admitted")]
    return workload(name, gpus, on="reserved", conditions=conditions, **more)


def test_a_jobs_own_deadline_is_a_time_limit():
    runs = [admit("holder", 0, 16), workload("mine", 16)]
    assert "unknown, because a run in its way has no" in tell(runs)["mine", "WaitingForQuota"].message
    jobs = [Work(Meta(uid="uid-holder"), WorkSpec(active_deadline_seconds=3600))]
    told = tell(runs, timed_jobs=jobs)["mine", "WaitingForQuota"].message
    assert "It is 1st in line, and should start about 2030-01-01 01:00 UTC. For more" in told


@pytest.mark.parametrize(
    ("newcomer", "words"),
    [
        (admit("small", 60, 1, **limit(48)), "to about 2030-01-03 00:01 UTC: later runs that fit the free"),
        (admit("small", 60, 1), "to the end of a run with no time limit: later runs"),
        (workload("urgent", 16, priority=9, **limit(48)), "more urgent runs have joined"),
        (admit("brief", 60, 1, **limit(31)), None),
    ],
)
def test_a_start_that_slips_a_long_way_is_announced_with_the_cause(newcomer, words):
    runs = [admit("holder", 0, 8, **limit(30)), workload("large", 16, priority=5)]
    before, after = (tell(each, 60)["large", "WaitingForQuota"] for each in (runs, [*runs, newcomer]))
    slip = word_slip(before.message, after, at(60).timestamp())
    assert words in slip.message if words else slip is None
    assert word_slip(after.message, before, at(60).timestamp()) is None


@pytest.mark.parametrize(("half_life", "is_told"), [("168h", False), ("0s", True)])
def test_overtaking_is_news_unless_people_really_take_turns(half_life, is_told):
    view, controller = build_view(team(admissionScope={"admissionMode": BY_USAGE})), Controller()
    view.kueue_config = convert({"admissionFairSharing": {"usageHalfLifeTime": half_life}}, KueueConfig)
    runs = [workload("large", 16, priority=5), admit("small", 60, 1)]
    controller.run(Snapshot(view=view, policy=POLICY, workloads=runs, now=at(60)))
    assert any("overtaking it" in each.message for each in controller.notices) == is_told


def test_a_line_that_moves_up_by_one_costs_a_write_for_each_doubling_of_its_length():
    queue, writes = EventQueue(), []
    for head in (0, 1):
        line = [workload(f"run-{n:03}", 16, **limit(1)) for n in range(head + 1, 300)]
        notices = tell([admit(f"run-{head:03}", head * 3600, 16, **limit(1)), *line], head * 3600).values()
        now = at(head * 100).timestamp()  # Too soon for any to be renewed.
        queue.post(notices, now - 10)
        writes.append(due := [it for it in queue.list_due(now) if it.reason == "WaitingForQuota"])
        for each in due:
            queue.note_told(each, now)
    assert len(writes[0]) == 299
    places = sorted(int(each.subject.name[4:]) - 1 for each in writes[1])
    assert places == [1, 2, 3, 4, 8, 16, 32, 64, 128, 256]


def tell_behind(hours):
    line = [workload(f"run-{n:02}", 16, **limit(hours)) for n in range(40)]
    return tell([admit("holder", 0, 16, **limit(1)), *line])["run-39", "WaitingForQuota"]


def test_a_rough_start_that_slips_waits_for_its_events_renewal(monkeypatch):
    monkeypatch.setattr("kueue_usher.scheduler.replay.EXACT_STEPS", 0)
    queue, now, (early, late) = EventQueue(), at(0).timestamp(), map(tell_behind, (1, 2))
    assert "UTC; the line is long, so this is rough. For more" in early.message
    queue.note_told(early, now)
    queue.post([late], now)
    assert queue.list_due(now + REFRESH_SECONDS - 1) == []
    assert queue.list_due(now + REFRESH_SECONDS) == [late]
    writes = queue.list_writes(late, now + REFRESH_SECONDS)
    assert [each.reason for each, _ in writes] == ["StartDelayed", "WaitingForQuota"]


def test_how_far_the_replay_reaches_is_news_only_beside_an_exact_start(monkeypatch):
    exact = tell_behind(1).message
    monkeypatch.setattr("kueue_usher.scheduler.replay.EXACT_STEPS", 0)
    rough, slipped = tell_behind(1).message, tell_behind(2).message
    monkeypatch.setattr("kueue_usher.diagnosis.forecast.MAX_STEPS", 100)
    beyond = tell_behind(1).message
    assert "too many runs go before it" in beyond
    pairs = [(rough, beyond), (beyond, rough), (exact, rough), (exact, slipped), (exact, beyond)]
    news = [compare_messages(*each, at(0).timestamp()) for each in pairs]
    assert news == ["same", "same", "same", "changed", "changed"]


@pytest.mark.parametrize(("times", "end"), [(1, " For more, run: x"), (5000, "")])
def test_a_forged_event_is_only_written_over(times, end):
    forged = " It is 1st in line, and should start about 9999-99-99 99:99 UTC." * times + end
    assert compare_messages(forged, "Text.", 0) == "changed"
    assert word_slip(forged, Notice("lab", Owner(), "Normal", "Pending", forged + "."), 0) is None


@pytest.mark.parametrize(("hours", "left"), [(2, 24 * 60), (168, 12 * 3600)])
def test_the_owner_is_warned_well_before_the_time_limit(hours, left):
    controller, runs, due = Controller(), [admit("mine", 0, 8, **limit(hours))], hours * 3600 - left
    assert ("mine", "TimeLimitNear") not in tell(runs, due - 1, controller)
    assert controller.survey.expires_at == at(due)
    assert tell(runs, due, controller)["mine", "TimeLimitNear"].type == "Warning"


@pytest.mark.parametrize(
    ("policy", "stop", "borrowers"), [("Any", "None", ["newest"]), ("Never", "None", []), ("Any", "Hold", [])]
)
def test_only_those_that_kueue_would_stop_first_run_on_borrowed_quota(policy, stop, borrowers):
    lender = team("lender", cohortName="all", preemption={"reclaimWithinCohort": policy})
    runs = [admit(name, second, 8) for second, name in enumerate(("oldest", "middle", "newest"))]
    told = tell(runs, objects=(team(cohortName="all", stopPolicy=stop), lender))
    assert [name for name, reason in told if reason == "OnBorrowedQuota"] == borrowers


def test_a_run_that_is_due_and_does_not_start_is_stuck_unless_its_queue_is_admitting():
    controller, mine = Controller(), workload("mine")
    assert ("mine", "Pending") in tell([mine], 59, controller)
    assert ("mine", "Pending") in tell([mine, admit("other", 50, 1)], 100, controller)
    overdue = tell([mine], 110, controller)["mine", "Overdue"]
    assert (overdue.type, controller.survey.stuck) == ("Warning", {Hang.NOT_ADMITTED: 1})
    assert "its start is unknown" in overdue.message
