"""What the user of Flyte sees, under Flyte 1's propeller and Flyte 2's executor.

The tests write the objects that Flyte's API services would. The propeller logs its reports, and the
executor sends them to `EventsService`.
"""

import base64
import fcntl
import json
import re
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from kueue_usher import keys
from tests.cluster.handed import SLOW
from tests.cluster.operators import Operator, find_program
from tests.harness import crds, eventually
from tests.harness.manifests import metadata, ours

# Ends at SIGTERM, as Python does. It would otherwise be killed 30 seconds later.
ENDLESS = "trap 'exit 143' TERM; sleep inf & wait"
# As docs/submitters/flyte.md advises, and the chart flyte-core has it.
PATIENT = {"max-workflow-retries": 30, "queue": {"queue": {"base-delay": "5s", "max-delay": "120s"}}}


class Flyte(Operator):
    def configure(self, program, **sections):
        path = self.folder / "config.yaml"
        path.write_text(json.dumps(sections))
        return program, f"--config={path}"

    def wait_for_end(self, run):
        """Return whether it succeeded, and its error."""
        return eventually(lambda: self.read_end(self.cluster.get(run)), SLOW, interval=1)


class Propeller(Flyte):
    API = "flyte.lyft.com/v1alpha1"

    def launch(self, namespace, **settings):
        program = find_program("FLYTE_PROPELLER")
        crd = crds.build_crd(self.API, "FlyteWorkflow")
        del crd["spec"]["versions"][0]["subresources"]
        self.cluster.apply(crd)
        eventually(lambda: "FlyteWorkflow" in self.cluster.discover(), SLOW)
        settings |= {"kube-config": str(self.kubeconfig), "limit-namespace": namespace}
        settings |= {"metadata-prefix": "mem://flyte/metadata", "rawoutput-prefix": "mem://flyte/raw"}
        command = self.configure(
            program,
            propeller=settings | {"prof-port": self.port, "enable-admin-launcher": False},
            storage={"type": "mem"},
            event={"type": "log"},
            admin={"endpoint": f"dns:///127.0.0.1:{self.port}", "insecure": True},  # Never called.
            tasks={"task-plugins": {"enabled-plugins": ["container"]}},
        )
        self.start(*command)
        self.wait_for_port()

    def submit(self, team, script="true", labels=None, gpus=8, name="run"):
        amounts = [{"name": "CPU", "value": "10m"}, {"name": "GPU", "value": str(gpus)}]
        container = {"image": self.cluster.busybox, "command": ["sh", "-c", script]}
        container["resources"] = {"requests": amounts, "limits": amounts[1:]}
        ids = {"project": "vision", "domain": "production", "name": name}
        task = {"id": ids, "type": "container", "metadata": {}, "interface": {}, "container": container}
        nodes = {
            "start-node": {"id": "start-node", "kind": "start"},
            "train": {"id": "train", "kind": "task", "task": "train", "resources": {}},
            "end-node": {"id": "end-node", "kind": "end"},
        }
        edges = {"start-node": ["train"], "train": ["end-node"]}
        workflow = {
            "apiVersion": self.API,
            "kind": "FlyteWorkflow",
            "metadata": metadata(name, {"execution-id": name} | (labels or {})),
            "spec": {"id": name, "nodes": nodes, "connections": edges},
            "executionId": ids | {"name": f"{team.namespace}-{name}"},
            "tasks": {"train": task},
        }
        return self.cluster.create(workflow, team.namespace)

    def wait_for_report(self, run, _event):
        """It passes on the pod's condition, and no Event."""

        def read_state():
            return self.cluster.get(run)["status"]["nodeStatus"]["train"]["TaskNodeStatus"]["pState"]

        eventually(lambda: b"SchedulingGated" in base64.b64decode(read_state()), SLOW, interval=1)

    def read_end(self, run):
        status, (success, failed) = run["status"], (3, 5)
        if status["phase"] in (success, failed):
            return status["phase"] == success, status.get("error", {}).get("message", "")
        return None


class EventsService(BaseHTTPRequestHandler):
    """Keeps what Flyte 2's console would show, and writes the outputs that a real task would."""

    def do_POST(self):
        report = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.reports.append(report)
        for name in re.findall(rb"file://(flyte/[\w/]+/outputs\.pb)", report):
            path = self.server.folder / name.decode()
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.write_bytes(encode((1, encode((1, "o0"), (2, b"")))))
        self.send_response(200)
        self.send_header("Content-Type", "application/proto")
        self.end_headers()

    def log_message(self, *_):
        pass


def encode(*fields):
    """Write a protocol buffer from pairs of a field's number and its value."""

    def varint(number):
        return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])

    def write(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        data = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(data)) + data

    return b"".join(write(*each) for each in fields)


class Executor(Flyte):
    def launch(self, _namespace, **settings):
        program = find_program("FLYTE_EXECUTOR")
        # It serves every namespace, so only one may run at a time.
        lock = Path(tempfile.gettempdir(), "flyte-executor.lock")
        fcntl.flock(self.enter_context(lock.open("w")), fcntl.LOCK_EX)
        self.install()
        self.events = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), EventsService))
        self.events.reports, self.events.folder = [], self.folder
        threading.Thread(target=self.events.serve_forever, daemon=True).start()
        self.callback(self.events.shutdown)
        url = f"http://127.0.0.1:{self.events.server_port}"
        own = {"metricsBindAddress": "0", "healthProbeBindAddress": "0"}
        webhook = {"localCert": True, "certDir": str(self.folder), "listenPort": self.port}
        webhook |= {"cacheInvalidationPort": 0, "disableCreateMutatingWebhookConfig": True}
        executor = own | settings | {"EventsServiceURL": url, "cacheServiceURL": url}
        stow = {"kind": "local", "config": {"path": str(self.folder)}}
        storage = {"type": "stow", "container": "flyte", "stow": stow}
        (self.folder / "flyte").mkdir()
        command = self.configure(program, executor=executor, webhook=webhook, storage=storage)
        self.start(*command, env={"POD_NAMESPACE": self.namespace})
        self.wait_for_port()

    def submit(self, team, script="true", labels=None, gpus=8, name="run", *, is_root=False):
        cpu, gpu = encode((1, 1), (2, "10m")), encode((1, 2), (2, str(gpus)))
        resources = encode((1, cpu), *([(1, gpu), (2, gpu)] if gpus else []))
        container = encode((1, self.cluster.busybox), (2, "sh"), (2, "-c"), (2, script), (4, resources))
        template = encode((1, encode((4, "train"))), (2, "container"), (3, b""), (4, b""), (6, container))
        marks = {"flyte.org/run": name, "flyte.org/is-root": str(is_root).lower()}
        spec = {"project": "vision", "domain": "production", "runName": team.namespace, "actionName": name}
        spec |= {"inputUri": "file://flyte/inputs.pb", "runOutputBase": "file://flyte/outputs"}
        spec |= {"taskType": "container", "taskTemplate": base64.b64encode(template).decode()}
        action = {"apiVersion": "flyte.org/v1", "kind": "TaskAction", "spec": spec}
        return self.cluster.create(
            action | {"metadata": metadata(name, marks | (labels or {}))}, team.namespace
        )

    def wait_for_report(self, _run, event):
        eventually(lambda: any(event.encode() in each for each in self.events.reports), SLOW, interval=1)

    def read_end(self, run):
        if run.has_condition("Succeeded") or run.has_condition("Failed"):
            return run.has_condition("Succeeded"), run["status"].get("errorState", {}).get("message", "")
        return None


@contextmanager
def run_flyte(kind, team, **settings):
    with kind(team.cluster, "flyte", "flyte/flyte") as flyte:
        flyte.callback(team.cluster.purge, ["FlyteWorkflow", "TaskAction"], team.namespace)
        flyte.launch(team.namespace, **settings)
        yield flyte


@pytest.fixture(params=[Propeller, Executor], ids=["flyte1", "flyte2"])
def flyte(request, team):
    with run_flyte(request.param, team) as flyte:
        yield flyte


def test_a_task_waits_for_quota_and_then_finishes(flyte, team):
    with team.rival():
        run = flyte.submit(team)
        cause = team.wait_for_event("WaitingForQuota")
        flyte.wait_for_report(run, cause)

    assert flyte.wait_for_end(run) == (True, "")


def test_a_refused_task_fails_with_our_message(flyte, team):
    succeeded, error = flyte.wait_for_end(flyte.submit(team, gpus=16))

    assert not succeeded
    assert "kueue-usher: this run needs 16" in error


def test_a_preempted_task_runs_again_with_no_retries_set_and_the_rest_of_its_time(flyte, team):
    flyte.submit(team, ENDLESS, ours(max_run_time="1h"))
    team.wait_for_pods("Running")

    with team.rival("high"):
        team.wait_for_pods("Gated")

    (again,) = team.wait_for_pods("Running")
    assert 3000 < int(again.labels[keys.MAX_TIME_LABEL]) < 3600


def test_a_task_fails_at_its_time_limit(flyte, team):
    succeeded, error = flyte.wait_for_end(flyte.submit(team, ENDLESS, ours(max_run_time="20s")))

    assert not succeeded
    assert "has used up its time limit of 20s" in error
    assert len(team.cluster.list("Event", team.namespace, fields="reason=CreatedWorkload")) == 1


def test_a_flyte_2_parent_outlasts_the_default_time_limit_and_a_full_quota(team):
    team.cluster.patch("Namespace", {"metadata": {"annotations": ours(max_run_time="2s")}}, team.namespace)
    with run_flyte(Executor, team) as flyte, team.rival():
        run = flyte.submit(team, "sleep 10", gpus=0, is_root=True)
        (parent,) = team.wait_for_pods("Running")
        assert keys.QUEUE_LABEL not in parent.labels
        assert flyte.wait_for_end(run) == (True, "")


@pytest.mark.parametrize(
    ("kind", "settings", "survives"),
    [
        (Propeller, {}, False),
        (Propeller, PATIENT, True),
        (Executor, {}, False),
        (Executor, {"maxSystemFailures": 100000}, True),
    ],
    ids=["flyte1", "flyte1-patient", "flyte2", "flyte2-patient"],
)
def test_an_outage_fails_a_run_unless_flyte_is_patient(kind, settings, survives, spare_team):
    with run_flyte(kind, spare_team, **settings) as flyte:
        with spare_team.outage():
            run = flyte.submit(spare_team)
            if not survives:
                assert "failed calling webhook" in flyte.wait_for_end(run)[1]

        assert flyte.wait_for_end(run)[0] is survives
