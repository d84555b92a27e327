"""What the user of an unmodified SkyPilot sees. Its API server, a local process, runs the managed jobs."""

import itertools
import json
import os
from pathlib import Path

import pytest

from kueue_usher import keys
from tests.cluster import teams
from tests.cluster.operators import find_program
from tests.harness import ApiError, eventually, images, loopback
from tests.harness.manifests import ours
from tests.harness.process import Process, read_tail

pytestmark = pytest.mark.timeout(2400)

SLOW = 900
# What SkyPilot would otherwise download.
CATALOGS = {
    "common/accelerators.csv": "AcceleratorName,Clouds\nH100,\"['Kubernetes']\"\n",
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\nH100,80,NVIDIA\n",
    "kubernetes/images.csv": "Tag,Region,OS,OSVersion,ImageId,CreationDate\n",
}
WORK = "touch /tmp/working; until [ -e /tmp/done ]; do sleep 1; done; echo finished-$SKYPILOT_NODE_RANK"


class Sky:
    """The `sky` command, with a new home and nothing of our environment."""

    def __init__(self, team, home):
        program, cluster = Path(find_program("SKY")), team.cluster
        self.team, self.cluster, self._home, self._numbers = team, cluster, home, itertools.count(1)
        self._image = cluster.load(images.build("skypilot"))
        # SkyPilot makes ClusterRoles at each launch.
        kubeconfig = cluster.write_kubeconfig(team.namespace, team.namespace, admin=True)
        config = {
            "allowed_clouds": ["kubernetes"],
            "kubernetes": {"pod_config": {"spec": {"containers": [{"imagePullPolicy": "IfNotPresent"}]}}},
            "jobs": {"controller": {"consolidation_mode": True}},
        }
        files = {".kube/config": kubeconfig.read_text(), ".sky/config.yaml": json.dumps(config)}
        for name, text in (files | {f".sky/catalogs/v8/{k}": v for k, v in CATALOGS.items()}).items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        port = loopback.pick_port()
        env = {
            "HOME": home,
            "TMPDIR": home,
            "USER": "dev",
            "PATH": os.pathsep.join(map(str, [program.parent, cluster.tools.kubectl.parent, os.defpath])),
            "SKYPILOT_API_SERVER_LOCAL_PORT": port,
            "SKYPILOT_DISABLE_USAGE_COLLECTION": 1,
            "SKYPILOT_SERVER_LONG_WORKERS": 1,
            "SKYPILOT_SERVER_SHORT_WORKERS": 8,  # The fewest that it allows.
            "SKYPILOT_SERVER_JOBS_CONTROLLERS": 1,
            "AWS_EC2_METADATA_DISABLED": "true",
            # It builds a wheel of itself, which its own setuptools can do. Pip reads this 0 as yes.
            "PIP_NO_BUILD_ISOLATION": 0,
            "PIP_NO_INDEX": 1,
        }
        self._command = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), program]
        # In a PID namespace, so that its daemons end with it.
        alone = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", '"$@" & wait $!', "init"]
        self.server = Process([*alone, *self._command, "api", "start", "--foreground"], home / "server.log")
        self.server.wait_until(
            lambda: loopback.fetch(loopback.LOCALHOST, port, "/api/health")[0] == 200, SLOW
        )

    def start(self, *args):
        return Process([*self._command, *args], self._home / f"{next(self._numbers)}-{args[0]}.log")

    def run(self, *args):
        process = self.start(*args)
        assert process.wait(SLOW) == 0, read_tail(process.log)
        return process.log.read_text()

    def write_task(self, nodes, run=WORK, **settings):
        """Return the path of a task that takes all the team's GPUs, and runs until the test lets it go."""
        resources = {"accelerators": f"H100:{teams.QUOTA // nodes}", "cpus": 2, "memory": 2}
        resources |= {"image_id": f"docker:{self._image}", "labels": ours(**settings)}
        path = self._home / f"task-{next(self._numbers)}.yaml"
        path.write_text(json.dumps({"num_nodes": nodes, "resources": resources, "run": run}))
        return path

    def wait_until_working(self, nodes):
        def find():
            pods = self.team.wait_for_pods("Running", nodes)
            return all(self._execute(each, "ls", "/tmp/working") for each in pods) and pods

        return eventually(find, SLOW, interval=5, message="the task does not run")

    def let_finish(self, nodes):
        for each in self.wait_until_working(nodes):
            assert self._execute(each, "touch", "/tmp/done")

    def wait_until_clean(self):
        def list_left():
            return [*self.team.list_pods(), *self.cluster.list("Workload", self.team.namespace)]

        eventually(lambda: not list_left(), SLOW, interval=1, message="pods or a Workload are left")

    def read_controller_log(self):
        logs = (self._home / "sky_logs" / "jobs_controller").glob("[0-9]*.log")
        return max(logs, key=lambda path: int(path.stem)).read_text()

    def _execute(self, pod, *command):
        words = ("exec", "--namespace", pod.namespace, pod.name, "--", *command)
        return not self.cluster.kubectl(*words, check=False).returncode


@pytest.fixture(scope="module")
def team(spare_release):
    find_program("SKY")
    with teams.hire(spare_release, "skypilot") as team:
        yield team


@pytest.fixture(scope="module")
def sky(team, tmp_path_factory):
    sky = Sky(team, tmp_path_factory.mktemp("sky"))
    yield sky
    sky.server.kill()


def test_a_refused_launch_fails_with_our_words(sky):
    launch = sky.start("launch", "--yes", "--cluster=train", sky.write_task(4, queue="mian"))

    assert launch.wait(SLOW) != 0
    assert "kueue-usher: queue" in launch.log.read_text(), read_tail(launch.log)
    assert 'did you mean "main"' in sky.team.wait_for_event("QueueMissing")
    sky.wait_until_clean()


def test_a_launch_outlasts_our_outage_waits_finishes_and_is_preempted(sky, team):
    with team.rival():
        with team.outage():
            launch = sky.start("launch", "--yes", "--cluster=train", sky.write_task(2))
            launch.wait_until(lambda: sky.cluster.list("Service", team.namespace), SLOW)
        team.wait_for_pods("Gated", 2)
        assert "8 H100 (2 pods x 4)" in team.wait_for_event("WaitingForQuota")  # So it is one Workload.
    sky.let_finish(2)
    assert launch.wait(SLOW) == 0, read_tail(launch.log)
    assert "finished-1" in launch.log.read_text()

    job = sky.start("exec", "train", sky.write_task(2, "echo again-$SKYPILOT_NODE_RANK; sleep inf"))
    job.wait_until(lambda: "again-1" in job.log.read_text(), SLOW)
    with team.rival("high"):
        assert job.wait(SLOW) != 0
        assert "It was preempted" in team.wait_for_event("Preempted")
    sky.start("down", "--yes", "train").wait(SLOW)
    sky.wait_until_clean()


def test_a_launch_that_is_resized_down_is_not_evicted_but_ends_at_its_time_limit(sky, team):
    sky.run("launch", "--yes", "--cluster=shrinking", sky.write_task(2, "true", max_run_time="2h"))
    task = sky.write_task(2, max_run_time="2h")
    launch = sky.start("launch", "--yes", "--cluster=shrinking", "--resize", "--num-nodes=1", task)
    launch.wait_until(lambda: len(sky.cluster.list("Service", team.namespace)) == 2, SLOW)
    sky.wait_until_working(1)

    # Kueue would try this after 30 minutes.
    (workload,) = sky.cluster.list("Workload", team.namespace)
    assert workload.has_condition("PodsReady", "False")
    conditions = workload["status"]["conditions"]
    evicted = conditions[0] | {"type": "Evicted", "status": "True", "reason": "PodsReadyTimeout"}
    with pytest.raises(ApiError, match="kueue-usher"):
        sky.cluster.set_status(workload, {"conditions": [*conditions, evicted]})

    team.spend_time_limit()
    assert launch.wait(SLOW) != 0
    sky.start("down", "--yes", "shrinking").wait(SLOW)
    sky.wait_until_clean()


def test_a_refused_managed_job_holds_nothing_and_is_told_why(sky, team):
    sky.run("jobs", "launch", "--yes", "--detach-run", "--name=typo", sky.write_task(2, priority="hihg"))

    assert 'did you mean "high"' in team.wait_for_event("PriorityMissing")
    eventually(lambda: "Retrying to launch" in sky.read_controller_log(), SLOW, interval=1)
    assert "kueue-usher: priority" in sky.read_controller_log()
    assert not team.list_pods()
    sky.run("jobs", "cancel", "--yes", "--name=typo")


def test_a_managed_job_outlasts_our_outage_and_a_preemption_but_not_its_time_limit(sky, team):
    """It is stopped during its set-up. After that, SkyPilot follows it only if the internet answers."""
    task = sky.write_task(2, max_run_time="2h")
    with team.outage():
        sky.start("jobs", "launch", "--yes", "--detach-run", "--name=long", task)
        eventually(lambda: sky.cluster.list("Service", team.namespace), SLOW, interval=1)
    assert {each.labels[keys.MAX_TIME_LABEL] for each in team.wait_for_pods("Running", 2)} == {"7200"}

    with team.rival("high"):
        (left,) = {int(each.labels[keys.MAX_TIME_LABEL]) for each in team.wait_for_pods("Gated", 2)}
    assert 7200 - SLOW < left < 7200

    team.wait_for_pods("Running", 2)
    team.spend_time_limit()
    eventually(lambda: "has used up its time limit of 2h" in sky.read_controller_log(), SLOW, interval=1)
    sky.wait_until_clean()
    sky.run("jobs", "cancel", "--yes", "--name=long")
