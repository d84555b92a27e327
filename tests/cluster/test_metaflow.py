"""What the user of an unmodified Metaflow sees. Moto is its S3."""

import json
import os
import re
import secrets
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from string import Template

import pytest

from tests.cluster import teams
from tests.cluster.argo import run_argo
from tests.cluster.operators import find_program
from tests.harness import eventually, images, loopback
from tests.harness.manifests import GPU, ours
from tests.harness.process import Process, read_tail

pytestmark = pytest.mark.timeout(1800)

SLOW = 600
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
# The step with the GPUs runs until the test lets it go.
PLAIN = """
    @kubernetes(gpu=8, labels=$labels)
    @step
    def start(self):
        work()
        self.next(self.end)
"""
PARALLEL = """
    @step
    def start(self):
        self.next(self.train, num_parallel=2)

    @kubernetes(gpu=4, labels=$labels)
    @parallel
    @step
    def train(self):
        work()
        self.next(self.join)

    @step
    def join(self, inputs):
        self.next(self.end)
"""
FLOW = """
import os, time
from metaflow import FlowSpec, kubernetes, parallel, step

def work():
    open("/tmp/working", "w")
    while not os.path.exists("/tmp/done"):
        time.sleep(0.5)

class TrainFlow(FlowSpec):
$steps
    @step
    def end(self):
        pass

TrainFlow()
"""


@pytest.fixture(scope="module")
def s3(cluster):
    port = loopback.pick_port()
    command = [find_program("METAFLOW"), "-m", "moto.server", "-H", cluster.host, "-p", port]
    server = Process(command, cluster.folder / "s3.log")
    server.wait_until(lambda: loopback.fetch(cluster.host, port, "/", 60)[0] == 200, SLOW)
    address = f"http://{cluster.host}:{port}"
    urllib.request.urlopen(urllib.request.Request(f"{address}/flows", method="PUT"))
    yield address
    server.kill()


class Flow(ExitStack):
    """A flow's user, who has rights in the team's namespace and nowhere else."""

    def __init__(self, team, s3, shape):
        super().__init__()
        self.team, self.cluster, self.shape = team, team.cluster, shape
        self.size = 2 if "parallel" in shape else 1
        self.home = self.cluster.folder / f"flow-{secrets.token_hex(3)}"
        self.home.mkdir()
        namespace, python = team.namespace, find_program("METAFLOW")
        self._kubectl("create", "serviceaccount", "dev")
        self._kubectl(
            "create", "rolebinding", "dev", "--clusterrole=cluster-admin", f"--serviceaccount={namespace}:dev"
        )
        self._kubectl(
            "create", "secret", "generic", "s3", *(f"--from-literal={k}={v}" for k, v in KEYS.items())
        )
        env = KEYS | {
            "HOME": self.home,
            "USER": "dev",
            "PATH": os.pathsep.join([str(Path(python).parent), os.defpath]),
            "KUBECONFIG": self.cluster.write_kubeconfig("dev", namespace),
            "AWS_EC2_METADATA_DISABLED": "true",
            "METAFLOW_DEFAULT_DATASTORE": "s3",
            "METAFLOW_DATASTORE_SYSROOT_S3": f"s3://flows/{namespace}",
            "METAFLOW_S3_ENDPOINT_URL": s3,
            "METAFLOW_KUBERNETES_NAMESPACE": namespace,
            "METAFLOW_KUBERNETES_SECRETS": "s3",
            "METAFLOW_KUBERNETES_CONTAINER_IMAGE": self.cluster.load(images.build("metaflow")),
            "METAFLOW_KUBERNETES_CPU": "0.1",
            "METAFLOW_KUBERNETES_MEMORY": 512,
            "METAFLOW_KUBERNETES_DISK": 100,
        }
        self._command = ["env", "-i", *(f"{k}={v}" for k, v in env.items()), python, "flow.py", "--no-pylint"]
        if "argo" in shape:
            self.enter_context(run_argo(team))

    def start(self, *options, **settings):
        steps = Template(PARALLEL if self.size > 1 else PLAIN).substitute(labels=json.dumps(ours(**settings)))
        (self.home / "flow.py").write_text(Template(FLOW).substitute(steps=steps))
        if "argo" not in self.shape:
            self.process = self._call(*options, "run")
            return
        for command in ("create", "trigger"):
            process = self._call(*options, "argo-workflows", command)
            assert process.wait(SLOW) == 0, read_tail(process.log)

    def wait_until_working(self):
        """Return the pods of the step with the GPUs, once its code runs in all of them."""

        def find():
            pods = [
                each
                for each in self.team.list_pods()
                if GPU in str(each["spec"]["containers"][-1]["resources"])
            ]
            pods = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
            pods = [each for each in pods if each["status"]["phase"] == "Running"]
            is_all = len(pods) == self.size and all(
                self._execute(each, "ls", "/tmp/working") for each in pods
            )
            # Argo makes a pod again if it goes before Argo has seen it run.
            is_seen = self.shape != "argo" or "start Running" in self.read_output()
            return is_all and is_seen and pods

        return eventually(find, SLOW, interval=3, message="the step does not run")

    def finish(self):
        for each in self.wait_until_working():
            assert self._execute(each, "touch", "/tmp/done")
        assert self._wait_for_success(), self.read_output()

    def wait_for_failure(self):
        assert not self._wait_for_success()
        return self.read_output()

    def _wait_for_success(self):
        if "argo" not in self.shape:
            return self.process.wait(SLOW) == 0
        (workflow,) = self.cluster.list("Workflow", self.team.namespace)
        eventually(lambda: self.cluster.get(workflow)["status"]["finishedAt"], SLOW, interval=2)
        return self.cluster.get(workflow)["status"]["phase"] == "Succeeded"

    def read_output(self):
        """Return what the run's user has been told."""
        if "argo" not in self.shape:
            return self.process.log.read_text()
        (workflow,) = self.cluster.list("Workflow", self.team.namespace)
        nodes = workflow.get("status", {}).get("nodes", {}).values()
        return "\n".join(f"{each['displayName']} {each['phase']}: {each.get('message')}" for each in nodes)

    def assert_nothing_is_left(self):
        """No Workload that Kueue could still start, for a run that nobody follows."""

        def list_live():
            workloads = self.cluster.list("Workload", self.team.namespace)
            return [
                it.name
                for it in workloads
                if it["spec"]["active"] and not it.has_condition("Finished") and "rival" not in it.name
            ]

        eventually(lambda: not list_live(), 120, interval=1, message="the run has left a Workload")

    def _call(self, *args):
        process = Process([*self._command, *args], self.home / f"{args[-1]}.log")
        self.callback(process.kill)
        return process

    def _execute(self, pod, *command):
        container = pod["spec"]["containers"][-1]["name"]
        return not self._kubectl("exec", pod.name, "-c", container, "--", *command, check=False).returncode

    def _kubectl(self, *args, **options):
        return self.cluster.kubectl("--namespace", self.team.namespace, *args, **options)


@pytest.fixture(params=["plain", "parallel", "argo", "argo-parallel"])
def shape(request):
    return request.param


@pytest.fixture
def team(release):
    with teams.hire(release, "flow") as team:  # In a longer namespace, `@parallel`'s host names are too long.
        yield team


@pytest.fixture
def flow(s3, team, shape):
    with Flow(team, s3, shape) as flow:
        yield flow


def test_a_step_waits_for_quota_and_then_finishes(flow, team):
    with team.rival():
        flow.start()
        assert "8 H100" in team.wait_for_event("WaitingForQuota")
    flow.finish()


@pytest.mark.parametrize("shape", ["plain", "parallel", "argo"])
def test_a_refused_step_fails_with_our_words(flow):
    flow.start(queue="mian")
    assert re.search("kueue-usher: queue .*did you mean", flow.wait_for_failure())


@pytest.mark.parametrize("shape", ["plain", "argo-parallel"])
def test_a_preempted_step_waits_and_runs_again(flow, team):
    flow.start()
    pods = flow.wait_until_working()
    with team.rival("high"):
        eventually(lambda: not any(map(team.cluster.find, pods)), SLOW, interval=1)
    flow.finish()


@pytest.mark.parametrize(("shape", "words"), [("parallel", "Data store error"), ("argo", "pod deleted")])
def test_a_preempted_step_fails(flow, team, words):
    flow.start()
    flow.wait_until_working()
    with team.rival("high"):
        assert words in flow.wait_for_failure()
        flow.assert_nothing_is_left()


def test_a_step_fails_at_its_time_limit(flow, team, shape):
    flow.start(max_run_time="1h")
    flow.wait_until_working()
    team.spend_time_limit()

    words = {"argo": "pod deleted", "argo-parallel": "train Failed"}.get(shape, "Task failed")
    assert words in flow.wait_for_failure()
    flow.assert_nothing_is_left()
    if shape == "plain":
        assert [each.has_condition("Failed") for each in team.cluster.list("Job", team.namespace)] == [True]


@pytest.mark.parametrize("shape", ["plain", "parallel", "argo"])
def test_a_step_fails_while_we_are_down_and_its_retry_finishes(s3, spare_release, shape):
    with teams.hire(spare_release, "flow") as team, Flow(team, s3, shape) as flow:
        with team.outage():
            flow.start("--with=retry:minutes_between_retries=1")
            eventually(lambda: "failed calling webhook" in flow.read_output(), SLOW, interval=1)
        flow.finish()
