"""`why`, `top` and the controller, on a cluster with long lines."""

import compileall
import json
import re
import statistics
import time
from functools import partial
from pathlib import Path

import kueue_usher
from bench.crowd import SKYPILOT_ONE_IN, TEAMS, Crowd, name_namespace
from bench.load import WrongAnswerError, read_cpu_seconds
from bench.report import at_most, write_table
from bench.stage import set_stage
from kueue_usher.api.events import CONTROLLER
from kueue_usher.cluster.boards import BOARD_NAME
from tests.harness import eventually
from tests.harness.tenants import sign_in

MAX_WHY_SECONDS = 5
MAX_VIEWERS_SECONDS, MAX_VIEWERS_SHARE = 1, 0.25
MAX_MIB = 250
MAX_EVENT_SECONDS = 30
MAX_IDLE_PERCENT = 1
PATIENCE = 1200


def run(sizes):
    crowd = Crowd(sizes.workloads)
    rounds = 2 * sizes.starts  # The API server collects its garbage during about every other one.
    with set_stage(crowd.values) as stage:
        crowd.populate(stage)
        rows = [
            ("Workloads", f"{sizes.workloads:,}"),
            ("Of them SkyPilot-sized", f"{sizes.workloads // SKYPILOT_ONE_IN:,}"),
            *_time_commands(stage.cluster, crowd, rounds),
            *_watch_controller(stage, crowd, sizes.watch_seconds),
            *_time_viewer(stage.cluster, crowd, rounds),
        ]
    method = (
        f"{TEAMS} ClusterQueues of one cohort are full, and nine Workloads in ten wait. They are written as "
        f"Kueue writes them, and Kueue does not run. A command's time is the median of {rounds}, from "
        f"its start to its exit. The controller's CPU is taken over {sizes.watch_seconds} seconds."
    )
    return write_table("Long lines", method, ("Measure", "Result"), rows)


def _time(cluster, rounds, *args, env=None):
    times = []
    for _ in range(rounds):
        started = time.monotonic()
        answer = json.loads(cluster.usher(*args, "-o", "json", env=env).stdout)
        times.append(time.monotonic() - started)
    return answer, statistics.median(times), f", from {min(times):.1f} to {max(times):.1f}"


def _time_viewer(cluster, crowd, rounds):
    namespace = name_namespace(0, number := crowd.admitted + 2)
    ask = partial(_time, cluster, rounds, "why", f"job/run-{number}", "-n", namespace)
    (admins, usual, _), (answer, seconds, spread) = ask(), ask(env=sign_in(cluster, namespace))
    if not answer["startsAt"] or answer["position"] != admins["position"]:
        raise WrongAnswerError(f"why answered {answer} to a viewer, and {admins} to an admin")
    yield "`why`, with only `view`", at_most(seconds, MAX_VIEWERS_SECONDS, " s", 2) + spread
    yield "As a share of an admin's time", at_most(seconds / usual, MAX_VIEWERS_SHARE)


def _time_commands(cluster, crowd, rounds):
    compileall.compile_dir(kueue_usher.__path__[0], quiet=1)  # As pip does, except for an editable install.
    ask = partial(_time, cluster, rounds)
    for place, number in (("first", crowd.admitted + 2), ("last", crowd.per_team - 1)):
        answer, seconds, spread = ask("why", f"job/run-{number}", "-n", name_namespace(0, number))
        if answer["reason"] != "WaitingForQuota" or not answer["position"]:
            raise WrongAnswerError(f"why answered {answer}")
        start = "" if answer["startsAt"] else ", with no start time"
        yield f"`why`, among the {place} in line", at_most(seconds, MAX_WHY_SECONDS, " s", 1) + spread + start
    answer, seconds, spread = ask("top")
    if sum(each["runs"] for each in answer["users"]) != crowd.per_team * TEAMS:
        raise WrongAnswerError(f"top answered {answer}")
    yield "`top`", f"{seconds:.1f} s{spread}"


def _watch_controller(stage, crowd, seconds):
    cluster, controller = stage.cluster, stage.release.start_controller(wait=False)
    started = time.monotonic()
    controller.wait_ready(PATIENCE)
    yield "Controller: start to ready", f"{time.monotonic() - started:.1f} s"

    def count(name):
        return int(controller.read_metric(f"usher_{name}_total", outcome="written"))

    def count_writes():
        return count("run_events") + count("board_writes")

    def wait_for_rest():
        before = None
        while before != (before := count_writes()):
            time.sleep(seconds / 2)

    def measure(act):
        """Return its percent of a core, its surveys and its writes, while `act` is called each second."""
        before = time.monotonic(), controller.read_metric("usher_surveys_total"), count_writes()
        cpu = read_cpu_seconds(controller.pid)
        for second in range(seconds):
            act(second)
            time.sleep(1)
        percent = 100 * (read_cpu_seconds(controller.pid) - cpu) / (time.monotonic() - before[0])
        return (
            percent,
            int(controller.read_metric("usher_surveys_total") - before[1]),
            count_writes() - before[2],
        )

    eventually(lambda: count("run_events") >= crowd.waiting, PATIENCE, interval=2)
    yield "Events written", f"{count('run_events'):,}"
    yield "Start to the last of them", f"{time.monotonic() - started:.0f} s"

    wait_for_rest()
    percent, surveys, writes = measure(lambda second: None)
    yield "CPU when nothing changes", at_most(percent, MAX_IDLE_PERCENT, "% of a core")
    yield "Surveys and writes meanwhile", f"{surveys} and {writes}"
    before = count("board_writes"), count("run_events")
    crowd.move_up(cluster)
    eventually(lambda: count("board_writes") > before[0], PATIENCE)
    wait_for_rest()
    boards, events = count("board_writes") - before[0], count("run_events") - before[1]
    yield "Writes when a line moves up by one", f"{boards} ConfigMaps and {events} Events"
    percent, _, _ = measure(lambda second: crowd.add_job(cluster))
    yield "CPU with a new run each second", f"{percent:.0f}% of a core"

    (owner,) = (made := crowd.add_job(cluster))["metadata"]["ownerReferences"]
    created, fields = time.monotonic(), f"source={CONTROLLER},involvedObject.uid={owner['uid']}"
    uid = made["metadata"]["uid"]
    eventually(
        lambda: uid in str(cluster.get("ConfigMap", BOARD_NAME, made.namespace)), PATIENCE, interval=0.5
    )
    yield "One more run, to its place", at_most(time.monotonic() - created, MAX_EVENT_SECONDS, " s", 0)
    eventually(lambda: cluster.list("Event", made.namespace, fields=fields), PATIENCE, interval=0.5)
    yield "One more run, to its Event", at_most(time.monotonic() - created, MAX_EVENT_SECONDS, " s", 0)

    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{controller.pid}/status").read_text())
    yield "Highest resident memory", at_most(int(peak[1]) / 1024, MAX_MIB, " MiB", 0)
