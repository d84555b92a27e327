"""Plays seeded scenarios on the real Kueue, many at once, each in a cohort of its own.

The runs reach Kueue as bare Workloads, which cost the API server a third of what Jobs would. So we do
the one thing that is left to Kueue's Job integration: give back the quota of a run that has been preempted.
"""

import http.client
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from tests.harness import ApiError, eventually
from tests.harness.offline import NAMESPACE
from tests.harness.queues import condition
from tests.unit.diagnosis.forecast.comparison import ask, pack
from tests.unit.diagnosis.forecast.scenarios import CHECK, LIMITS, MINE, TIMED, build_shared
from tests.unit.diagnosis.forecast.submitting import Desk

AT_ONCE = 30  # With many more, Kueue falls seconds behind on two cores, and its delay is what gets measured.
SECONDS_APART = 1
SETTING_UP_AT_ONCE = 8  # More would take so long on a busy machine that holders end before the question.
SETTLE_SECONDS = 10  # What Kueue has not done by then, it will not do.
STEP_SECONDS = 60
ATTEMPTS = 5


class Trials:
    def __init__(self, cluster):
        self.cluster = cluster
        self.answers, self.verdicts = {}, {}
        self.repeats = 0
        self._seen = defaultdict(dict)  # By scenario and run.
        self._starts = {}  # By scenario: the first admission of mine since the question.
        self._setting_up = threading.Semaphore(SETTING_UP_AT_ONCE)
        self._hands = ThreadPoolExecutor(4)
        cluster.ensure_namespace(NAMESPACE)
        for each in build_shared():
            cluster.create(each)
        active = condition("Active", "True", "Active")
        cluster.set_status("AdmissionCheck", {"conditions": [active]}, CHECK)
        threading.Thread(target=self._watch, daemon=True).start()

    def run(self, scenarios):
        with self._hands, ThreadPoolExecutor(AT_ONCE) as pool:
            plays = []
            # Kueue tries a blocked head in every cycle, so those scenarios are spread out.
            for scenario in random.Random(0).sample(scenarios, len(scenarios)):
                plays.append(pool.submit(self._play, scenario))
                time.sleep(SECONDS_APART)
            for play in plays:
                play.result()

    def _watch(self):
        with suppress(OSError, http.client.HTTPException):  # It ends with the cluster.
            for change, workload in self.cluster.watch("Workload", NAMESPACE):
                scenario, _, run = workload.name.partition("-")
                others = {name: each for name, each in self._seen[scenario].items() if name != run}
                self._seen[scenario] = others | ({} if change == "DELETED" else {run: workload})
                if run == MINE and is_running(workload):
                    self._starts.setdefault(scenario, read_admission(workload))
                if change != "DELETED" and is_preempted(workload) and "admission" in workload["status"]:
                    self._hands.submit(self._give_back, workload)

    def _give_back(self, workload):
        status = dict(workload["status"])
        since = read_admission(workload)
        ran = status.get("accumulatedPastExecutionTimeSeconds", 0) + int(time.time() - since.timestamp())
        changed = [
            condition("QuotaReserved", "False", "Pending"),
            condition("Admitted", "False", "NoReservation"),
            condition("Requeued", "True", "Preempted"),
        ]
        conditions = {each["type"]: each for each in status["conditions"] + changed}
        status |= {"conditions": list(conditions.values()), "accumulatedPastExecutionTimeSeconds": ran}
        del status["admission"]
        with suppress(ApiError):  # It has changed since, so the watch has another version of it.
            self.cluster.replace(workload | {"status": status}, subresource="status")

    def _play(self, scenario):
        queues = [self.cluster.create(each) for each in scenario.build_queues()]
        desk = Desk(scenario)
        now, workloads = self._reach_question(desk, scenario)
        said = self.answers[scenario.name] = ask(desk, workloads, now)
        verdict = {"state": {name: pack(name, each, now) for name, each in workloads.items()}}
        if scenario.cause in TIMED:
            started = self._await_start(scenario)
            verdict["started"] = started and int((started - now).total_seconds())
            ending, *suggestions = said.remedies
            chosen = [ending, *random.Random(scenario.name).sample(suggestions, min(1, len(suggestions)))]
            verdict["remedies"] = {each: self._try(desk, scenario, said.remedies[each]) for each in chosen}
        self.verdicts[scenario.name] = verdict
        self._clear(scenario)
        for each in reversed(queues):
            self.cluster.delete(each)

    def _reach_question(self, desk, scenario):
        """Set it up again if that took so long that a holder's time has run out."""
        for _ in range(ATTEMPTS):
            self._set_up(desk, scenario)
            self._starts.pop(scenario.name, None)
            now, workloads = datetime.now(UTC).replace(microsecond=0), self._seen[scenario.name]
            holders = [(run.limit, workloads[run.name]) for run in scenario.holders if run.limit]
            ages = [(limit, now - read_creation(each)) for limit, each in holders]
            if all(age.total_seconds() < limit for limit, age in ages):
                break
            self.repeats += 1
        return now, workloads

    def _set_up(self, desk, scenario):
        workloads = {name: desk.build_workload(run) for name, run in scenario.runs.items()}
        self._clear(scenario)
        with self._setting_up:
            for run in scenario.holders:
                self.cluster.create(workloads[run.name])
            self._wait(scenario, lambda seen: sum(map(is_running, seen.values())) == len(scenario.holders))
            priorities = set()
            for run in scenario.arrivals:
                # Creation times are in whole seconds, and Kueue breaks a tie by chance.
                if run.priority in priorities:
                    priorities.clear()
                    time.sleep(1)
                priorities.add(run.priority)
                self.cluster.create(workloads[run.name])
        self._wait(scenario, lambda seen: len(seen) == len(scenario.runs))
        if scenario.cause == "Preempted":
            self._wait(scenario, lambda seen: is_running(seen["urgent"]), or_else=False)
        if scenario.cause == "TimeLimitExceeded":
            self._wait(scenario, lambda seen: seen[MINE].has_condition("Evicted"))
        if scenario.cause == "WaitingForCheck":
            self._wait(scenario, lambda seen: seen[MINE].has_condition("QuotaReserved"))
        time.sleep(1)  # For Kueue to try them.

    def _await_start(self, scenario):
        """Return when mine is admitted, or None once nothing that runs will ever end."""
        idle_since = time.monotonic()
        deadline = idle_since + len(scenario.runs) * LIMITS.stop + STEP_SECONDS
        while scenario.name not in self._starts:
            seen = self._seen[scenario.name]
            if any(is_running(each) and scenario.runs[name].limit for name, each in seen.items()):
                idle_since = time.monotonic()
            if time.monotonic() > min(deadline, idle_since + SETTLE_SECONDS):
                return None
            time.sleep(0.5)
        return self._starts[scenario.name]

    def _try(self, desk, scenario, remedy):
        """Set it up afresh with no time limits, so that only the remedy can get mine admitted."""
        holders, arrivals = (
            [replace(run, limit=None) for run in runs] for runs in (scenario.holders, scenario.arrivals)
        )
        scenario = replace(scenario, holders=holders, arrivals=arrivals)
        self._set_up(desk, scenario)
        seen = self._seen[scenario.name]
        if is_running(seen[MINE]):
            return False
        if isinstance(remedy, list):
            for name in remedy:
                self.cluster.delete(seen[name])
        else:
            self.cluster.delete(seen[MINE])
            self.cluster.create(desk.build_workload(scenario.runs[MINE], remedy))
        return self._wait(scenario, lambda seen: is_running(seen[MINE]), or_else=False)

    def _clear(self, scenario):
        # The waiting ones first, or Kueue would admit them.
        for each in sorted(self._seen[scenario.name].values(), key=is_running):
            self.cluster.delete(each, missing_ok=True)
        self._wait(scenario, lambda seen: not seen)

    def _wait(self, scenario, check, or_else=None):
        seconds = STEP_SECONDS if or_else is None else SETTLE_SECONDS * 2
        try:
            return eventually(
                lambda: check(self._seen[scenario.name]), seconds, interval=0.2, message=scenario.name
            )
        except AssertionError:
            if or_else is None:
                raise
            return or_else


def find_condition(workload, name):
    return next(each for each in workload["status"]["conditions"] if each["type"] == name)


def read_creation(workload):
    return datetime.fromisoformat(workload["metadata"]["creationTimestamp"])


def read_admission(workload):
    return datetime.fromisoformat(find_condition(workload, "Admitted")["lastTransitionTime"])


def is_running(workload):
    return workload.has_condition("Admitted") and not workload.has_condition("Evicted")


def is_preempted(workload):
    return workload.has_condition("Evicted") and find_condition(workload, "Evicted")["reason"] == "Preempted"
