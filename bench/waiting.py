"""`why`, `top` and the controller, on a cluster with long lines."""

import compileall
import json
import operator
import os
import re
import statistics
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import kueue_usher
from bench.crowd import SKYPILOT_ONE_IN, TEAMS, Crowd, name_namespace
from bench.load import WrongAnswerError, read_cpu_seconds
from bench.report import at_most, write_table
from bench.stage import set_stage
from kueue_usher.api.events import CONTROLLER
from kueue_usher.cluster.snapshot import BOARD_NAME
from tests.harness import eventually
from tests.harness.tenants import sign_in

MAX_WHY_SECONDS = 5
MAX_VIEWERS_SECONDS, MAX_VIEWERS_SHARE = 1, 0.25
MAX_MIB = 250
MAX_EVENT_SECONDS = 30
MAX_IDLE_PERCENT = 1
PATIENCE = 1200
REST_SECONDS = 12  # The controller rests for 6 after a survey, and lets a cause settle for 4.


def run(sizes):
    crowd, seconds = Crowd(sizes.workloads), sizes.watch_seconds
    rounds = sizes.starts + 1  # The API server collects its garbage during about every other one.
    with set_stage(crowd.values) as stage:
        crowd.prepare(stage)
        # Events are written at a fixed rate, so a first controller sees to them as the runs arrive.
        first = Watched(stage.release.start_controller(), seconds)
        crowd.populate(stage)
        eventually(lambda: first.count()[2] >= crowd.waiting, PATIENCE, interval=1)
        first.wait_for_rest()
        rows = [
            ("Workloads", f"{sizes.workloads:,}"),
            ("Of them SkyPilot-sized", f"{sizes.workloads // SKYPILOT_ONE_IN:,}"),
            ("Events written", f"{count_told(stage.cluster):,}"),
            *_time_commands(stage.cluster, crowd, rounds),
            *_watch_controller(stage, crowd, seconds, first.read_peak()),
        ]
    method = (
        f"{TEAMS} ClusterQueues of one cohort are full, and nine Workloads in ten wait. They are written as "
        f"Kueue writes them, and Kueue does not run. A command's time is the median of {rounds}, from "
        f"its start to its exit. The controller's CPU is taken over {seconds} seconds."
    )
    return write_table("Long lines", method, ("Measure", "Result"), rows)


def count_told(cluster):
    return len(cluster.list("Event", fields=f"source={CONTROLLER},reason=WaitingForQuota"))


class Timing(NamedTuple):
    output: str
    seconds: float
    note: str


def _time(cluster, rounds, *args, env=None):
    times, before = [], sum(os.times()[2:4])
    for _ in range(rounds):
        started = time.monotonic()
        output = cluster.usher(*args, env=env).stdout
        times.append(time.monotonic() - started)
    cpu = (sum(os.times()[2:4]) - before) / rounds
    note = f", from {min(times):.1f} to {max(times):.1f}, with {cpu:.2f} s of its own CPU"
    return Timing(output, statistics.median(times), note)


def _time_commands(cluster, crowd, rounds):
    compileall.compile_dir(kueue_usher.__path__[0], quiet=1)  # As pip does, except for an editable install.

    def ask(number, env=None):
        timing = _time(cluster, rounds, "why", f"job/run-{number}", "-n", name_namespace(0, number), env=env)
        if not re.search(r"is waiting for quota, and is \d+\w\w in line", timing.output):
            raise WrongAnswerError(f"why answered {timing.output}")
        return timing

    front = crowd.admitted + 2
    viewer = sign_in(cluster, name_namespace(0, front))
    first, last, viewers = ask(front), ask(crowd.per_team - 1), ask(front, viewer)
    for place, each in (("first", first), ("last", last)):
        start = "" if "Starts   about" in each.output else ", and no start time"
        result = at_most(each.seconds, MAX_WHY_SECONDS, " s", 1)
        yield f"`why`, among the {place} in line", result + each.note + start
    if "Starts   about" not in viewers.output or not viewers.output.startswith(first.output.splitlines()[0]):
        raise WrongAnswerError(f"why answered {viewers.output} to a viewer, and {first.output} to an admin")
    yield "`why`, with only `view`", at_most(viewers.seconds, MAX_VIEWERS_SECONDS, " s", 2) + viewers.note
    yield "As a share of an admin's time", at_most(viewers.seconds / first.seconds, MAX_VIEWERS_SHARE)
    top = _time(cluster, rounds, "top", "-o", "json")
    if sum(each["runs"] for each in json.loads(top.output)["users"]) != crowd.per_team * TEAMS:
        raise WrongAnswerError(f"top answered {top.output}")
    yield "`top`", f"{top.seconds:.1f} s{top.note}"


class Activity(NamedTuple):
    surveys: int
    boards: int
    events: int
    percent: float  # Of a core.


class Watched:
    """A controller, whose work is measured over stretches of so many seconds."""

    def __init__(self, controller, seconds):
        self.controller, self._seconds = controller, seconds

    def count(self):
        read = self.controller.read_metric
        writes = (read(f"usher_{each}_total", outcome="written") for each in ("board_writes", "run_events"))
        return [int(each) for each in (read("usher_surveys_total"), *writes)]

    def measure(self, act=lambda: None):
        """`act` is called each second."""
        started, before, cpu = time.monotonic(), self.count(), read_cpu_seconds(self.controller.pid)
        for _ in range(self._seconds):
            act()
            time.sleep(1)
        percent = 100 * (read_cpu_seconds(self.controller.pid) - cpu) / (time.monotonic() - started)
        return Activity(*map(operator.sub, self.count(), before), percent)

    def wait_for_rest(self):
        """Return the counts once they have stood still for longer than it puts anything off."""
        counts, changed_at, deadline = self.count(), time.monotonic(), time.monotonic() + PATIENCE
        while time.monotonic() - changed_at < REST_SECONDS:
            time.sleep(1)
            if counts != (counts := self.count()):
                changed_at = time.monotonic()
            if changed_at > deadline:
                raise WrongAnswerError("the controller does not come to rest")
        return counts

    def read_peak(self):
        status = Path(f"/proc/{self.controller.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _watch_controller(stage, crowd, seconds, earlier_peak):
    cluster, watched = stage.cluster, Watched(stage.release.start_controller(wait=False), seconds)
    started = time.monotonic()
    watched.controller.wait_ready(PATIENCE)
    yield "Controller: start to ready", f"{time.monotonic() - started:.1f} s"
    before = watched.wait_for_rest()
    yield "Writes after that restart", f"{before[1]} ConfigMaps and {before[2]} Events"
    idle = watched.measure()
    yield "CPU when nothing changes", at_most(idle.percent, MAX_IDLE_PERCENT, "% of a core")
    yield "Surveys and writes meanwhile", f"{idle.surveys} and {idle.boards + idle.events}"

    crowd.move_up(cluster)
    eventually(lambda: watched.count()[1] > before[1], PATIENCE, interval=1)
    _, boards, events = map(operator.sub, watched.wait_for_rest(), before)
    yield "Writes when a line moves up by one", f"{boards} ConfigMaps and {events} Events"
    busy = watched.measure(lambda: crowd.add_job(cluster))
    yield "CPU with a new run each second", f"{busy.percent:.0f}% of a core"

    (owner,) = (made := crowd.add_job(cluster))["metadata"]["ownerReferences"]
    created, fields = time.monotonic(), f"source={CONTROLLER},involvedObject.uid={owner['uid']}"
    uid, read_board = made["metadata"]["uid"], partial(cluster.get, "ConfigMap", BOARD_NAME, made.namespace)
    eventually(lambda: uid in str(read_board()), PATIENCE, interval=0.5)
    yield "One more run, to its place", at_most(time.monotonic() - created, MAX_EVENT_SECONDS, " s", 0)
    eventually(lambda: cluster.list("Event", made.namespace, fields=fields), PATIENCE, interval=0.5)
    yield "One more run, to its Event", at_most(time.monotonic() - created, MAX_EVENT_SECONDS, " s", 0)
    yield "Highest resident memory", at_most(max(earlier_peak, watched.read_peak()), MAX_MIB, " MiB", 0)
