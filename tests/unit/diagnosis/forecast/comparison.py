"""What `why` says in the seeded scenarios, against what the real Kueue then did.

A verdict has the `state` of each run when the question was asked, the seconds until `mine` `started`, and
each remedy that was tried, with whether it got `mine` admitted. Times count from the question.
"""

import asyncio
import dataclasses
from collections import Counter
from datetime import UTC, datetime, timedelta
from statistics import mean, median
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from kueue_usher.answers.answers import Answers
from kueue_usher.answers.runs import Run
from kueue_usher.api.meta import Owner, convert
from kueue_usher.api.workloads import Workload
from kueue_usher.cluster.snapshot import Snapshot
from kueue_usher.diagnosis.forecast import Replay
from kueue_usher.scheduler.usage import is_waiting
from tests.harness.manifests import GPU
from tests.harness.recording import Recording
from tests.unit.controllers.publishing import Controller
from tests.unit.diagnosis.forecast.scenarios import MINE, TIMED
from tests.unit.diagnosis.forecast.submitting import Desk

TOLERANCE = 5
SECRET = "secret"
THEN = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Said(NamedTuple):
    reason: str
    position: int | None
    start: float | None
    has_rivals: bool
    viewers: "Said | None"  # To a user with only `view`, to whom all other runs are another tenant's.
    remedies: dict  # The runs to end, or the change to make. A name stands only for the very same advice.


def open_recording(scenarios):
    return Recording("forecast", {each.name: each.build_all() for each in scenarios})


def ask(desk, manifests, now):
    """Ask the function behind `kueue-usher why`."""
    workloads = {name: convert(each, Workload) for name, each in manifests.items()}
    facts = Snapshot(view=desk.view, workloads=list(workloads.values()), now=now, policy=desk.policy)
    job = desk.submit(desk.scenario.runs[MINE])
    answer = asyncio.run(Answers(facts).find(Run.of(workloads[MINE], [job])))
    # Of those that are ahead, only some compete for its quota.
    competing = Replay(desk.view, facts.workloads, now).foresee(workloads[MINE]).rivals
    rivals = [each.metadata.name for each in competing]
    assert {*rivals} <= {each.workload for each in answer.ahead + answer.rivals}
    ended = [name.partition("-")[2] for name in rivals + [each.workload for each in answer.holders]]
    viewers = sum_up(ask_as_viewer(facts, workloads[MINE], job), now, None, {})
    return sum_up(answer, now, viewers, {f"end {' '.join(ended)}": ended})


def sum_up(answer, now, viewers, remedies):
    remedies |= {f"take {msgspec.json.encode(each).decode()}": each for each in answer.changes}
    start = answer.starts_at and (answer.starts_at - now).total_seconds()
    return Said(answer.reason, answer.position, start, bool(answer.rivals), viewers, remedies)


def ask_as_viewer(facts, mine, job):
    """Through the controller. No other's run or queue may be named in the answer, an Event or the board."""

    def hide(obj, **meta):
        return replace(obj, metadata=replace(obj.metadata, namespace=SECRET, **meta))

    view, name = facts.view.copy(), job["metadata"]["name"]
    view.local_queues |= {it.key: it for it in map(hide, facts.view.local_queues.values())}
    others = [hide(it, name=f"{SECRET}-{it.metadata.name}") for it in facts.workloads if it is not mine]
    mine = replace(mine, metadata=replace(mine.metadata, owner_references=(Owner("batch/v1", "Job", name),)))
    facts, controller = dataclasses.replace(facts, view=view, workloads=[mine, *others]), Controller([job])
    controller.run(facts)
    answer = asyncio.run(Answers(controller.show(facts, mine.metadata.namespace)).find(Run.of(mine)))
    assert [*controller.boards] == [mine.metadata.namespace] or not is_waiting(mine)
    # A suggestion may name one of its own namespace's LocalQueues, which here have the ClusterQueues' names.
    own = {mine.spec.queue_name, *(value for each in answer.changes for value in each.labels.values())}
    hidden = {SECRET, *(each.spec.queue_name for each in others)} - own
    seen = repr([answer, controller.notices, controller.boards])
    assert not any(each in seen for each in hidden), seen
    return answer


def pack(name, workload, now):
    """Keep what Kueue and the API server have added to a Workload. Only mine keeps its messages."""

    def count(time):
        return int((datetime.fromisoformat(time) - now).total_seconds())

    status = workload.get("status", {})
    fields = ["type", "status", "reason", *["message"] * (name == MINE)]
    packed = {
        "uid": workload["metadata"]["uid"][:8],
        "created": count(workload["metadata"]["creationTimestamp"]),
        "inactive": not workload["spec"].get("active", True),
        "flavor": "admission" in status and status["admission"]["podSetAssignments"][0]["flavors"][GPU],
        "ran": status.get("accumulatedPastExecutionTimeSeconds"),
        "checks": [[each["name"], each["state"]] for each in status.get("admissionChecks", [])],
        "conditions": [
            [count(each["lastTransitionTime"]), *(each[field] for field in fields)]
            for each in status.get("conditions", [])
        ],
    }
    return {key: value for key, value in packed.items() if value}


def unpack(desk, name, packed):
    def write(seconds):
        return (THEN + timedelta(seconds=seconds)).isoformat()

    run = desk.scenario.runs[name]
    workload = desk.build_workload(run)
    workload["metadata"] |= {"uid": packed["uid"], "creationTimestamp": write(packed.get("created", 0))}
    workload["spec"]["active"] = not packed.get("inactive")
    fields = ("type", "status", "reason", "message")
    status = {
        "accumulatedPastExecutionTimeSeconds": packed.get("ran", 0),
        "admissionChecks": [{"name": check, "state": state} for check, state in packed.get("checks", [])],
        "conditions": [
            {"lastTransitionTime": write(seconds), **dict(zip(fields, values, strict=False))}
            for seconds, *values in packed.get("conditions", [])
        ],
    }
    if flavor := packed.get("flavor"):
        assignment = {"count": run.pods, "flavors": {GPU: flavor}, "resourceUsage": {GPU: run.gpus}}
        status["admission"] = {
            "clusterQueue": workload["spec"]["queueName"],
            "podSetAssignments": [assignment],
        }
    return workload | {"status": status}


def ask_again(scenario, verdict):
    desk = Desk(scenario)
    return ask(desk, {name: unpack(desk, name, each) for name, each in verdict["state"].items()}, THEN)


def judge(scenarios, answers, verdicts):
    """Print the figures, and fail below a target."""
    print("\nAs an admin:")
    judge_one(scenarios, answers, verdicts)
    print("As a viewer:")
    judge_one(scenarios, {name: each.viewers for name, each in answers.items()}, verdicts)


def judge_one(scenarios, answers, verdicts):
    misses, errors, counts = [], {"replay": [], "position x average": []}, Counter()

    def count(measure, is_met, *details):
        counts[measure, bool(is_met)] += 1
        if not is_met:
            misses.append(f"{scenario.name}, {scenario.cause}: {measure} {details}")

    for scenario in scenarios:
        said, verdict = answers[scenario.name], verdicts[scenario.name]
        count("cause", said.reason == scenario.cause, said.reason)
        if scenario.cause not in TIMED:
            continue
        suggestions = [each for each in said.remedies if each.startswith("take")]
        for ending in said.remedies.keys() - suggestions:  # A viewer is told no runs to end.
            count("ending", verdict["remedies"].get(ending), ending)
        for tried in verdict["remedies"].keys() & suggestions:
            count("suggestion", verdict["remedies"][tried], tried)
        counts["with a suggestion"] += bool(suggestions)
        counts["with rivals"] += said.has_rivals
        started = verdict["started"]
        if said.start is None:
            counts["unknown"] += 1
            counts["unknown, yet started"] += started is not None
            continue
        average = mean(run.limit for run in scenario.runs.values() if run.limit)
        for method, start in zip(errors, (said.start, said.position * average), strict=True):
            errors[method].append(float("inf") if started is None else abs(start - started))
        count("start", errors["replay"][-1] <= TOLERANCE, said.start, started)

    print("", *misses, sep="\n")
    for measure in ("cause", "ending", "suggestion", "start"):
        print(f"{measure}: {counts[measure, True]} of {counts[measure, True] + counts[measure, False]}")
    print(
        {
            each: counts[each]
            for each in ("with a suggestion", "with rivals", "unknown", "unknown, yet started")
        }
    )
    for method, found in errors.items():
        within = sum(each <= TOLERANCE for each in found)
        print(f"{method}: {within} of {len(found)} within {TOLERANCE} s, median error {median(found):.1f} s")
    for measure, target in {"cause": 0.99, "ending": 0.95, "suggestion": 0.95, "start": 0.9}.items():
        assert counts[measure, True] >= target * (counts[measure, True] + counts[measure, False]), measure
    assert counts["suggestion", True] >= len(scenarios) / 4, "too few suggestions were tried"
    assert counts["unknown"] <= len(errors["replay"]) / 4, "too many starts are unknown"
