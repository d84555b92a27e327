"""What the user of Argo Workflows sees, under its own controller."""

import json
import socket
from contextlib import contextmanager

import pytest

from kueue_usher import keys
from tests.cluster.argo import run_argo
from tests.cluster.handed import SLOW
from tests.harness import eventually
from tests.harness.manifests import GPU, job, metadata, ours, pod

# As docs/submitters/argo.md advises.
RETRIES = {"limit": "1", "retryPolicy": "Always", "backoff": {"duration": "5s"}}
PATIENT = {"TRANSIENT_ERROR_PATTERN": "failed calling webhook"}
# Argo may see the pod go, or its container end.
STOPPED = [("Error", "pod deleted"), ("Failed", "main: Error (exit code 143)")]


@pytest.fixture
def argo(team):
    with run_argo(team):
        yield team


def step(team, script="true", labels=None, gpus=8, **more):
    resources = {"requests": {"cpu": "10m"}, "limits": {GPU: str(gpus)}}
    container = {"image": team.cluster.busybox, "command": ["sh", "-c", script], "resources": resources}
    return {"name": "main", "metadata": {"labels": labels}, "container": container, **more}


def submit(team, *templates, name="run"):
    spec = {"entrypoint": "main", "templates": templates}
    manifest = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": name}}
    return team.cluster.create(manifest | {"spec": spec}, team.namespace)


def wait_for_end(team, workflow):
    """Return the workflow's phase, and the phase and message of each attempt."""
    eventually(lambda: team.cluster.get(workflow)["status"]["finishedAt"], SLOW, interval=1)
    return team.cluster.get(workflow)["status"]["phase"], list_attempts(team, workflow)


def list_attempts(team, workflow):
    nodes = sorted(team.cluster.get(workflow)["status"]["nodes"].values(), key=lambda each: each["name"])
    return [(each["phase"], each.get("message", "")) for each in nodes if each["type"] != "Retry"]


def wait_for_failed_call(team, workflow):
    eventually(lambda: "failed calling webhook" in list_attempts(team, workflow)[0][1], SLOW, interval=1)


def test_a_step_waits_for_quota_and_then_finishes(argo):
    with argo.rival():
        workflow = submit(argo, step(argo))
        assert "8 H100" in argo.wait_for_event("WaitingForQuota")
        assert list_attempts(argo, workflow) == [("Pending", "")]

    assert wait_for_end(argo, workflow) == ("Succeeded", [("Succeeded", "")])


def test_a_refused_step_ends_with_our_message(argo):
    phase, ((_, message),) = wait_for_end(argo, submit(argo, step(argo, gpus=16)))

    assert phase == "Error"
    assert "kueue-usher: this run needs 16" in message


def test_a_preempted_step_fails_unless_it_is_retried(argo):
    once = submit(argo, step(argo, "sleep inf", gpus=4), name="once")
    script = '[ "{{retries}}" = 1 ] || sleep inf'
    retried = submit(argo, step(argo, script, gpus=4, retryStrategy=RETRIES), name="retried")
    # Argo makes a pod again if it goes before Argo has seen it run.
    for each in (once, retried):
        eventually(lambda it=each: list_attempts(argo, it) == [("Running", "")], SLOW, interval=1)

    with argo.rival("high"):
        _, (attempt,) = wait_for_end(argo, once)
        assert attempt in STOPPED
        argo.wait_for_pods("Gated")

    phase, (first, _) = wait_for_end(argo, retried)
    assert (phase, first in STOPPED) == ("Succeeded", True)


def test_each_attempt_ends_at_the_time_limit(argo):
    workflow = submit(argo, step(argo, "sleep inf", ours(max_run_time="30s"), retryStrategy=RETRIES))

    _, attempts = wait_for_end(argo, workflow)

    assert [phase in ("Error", "Failed") for phase, _ in attempts] == [True, True]
    # Only its Workload says how long the limit was, and that may be gone before the controller looks.
    told = argo.wait_for_event("TimeLimitExceeded").replace(" of 30s", "")
    assert "stopped at its time limit, and will not start again" in told


def test_a_patient_controller_outlasts_an_outage(spare_team):
    with run_argo(spare_team, PATIENT):
        with spare_team.outage():
            workflow = submit(spare_team, step(spare_team))
            wait_for_failed_call(spare_team, workflow)

        assert wait_for_end(spare_team, workflow) == ("Succeeded", [("Succeeded", "")])


@contextmanager
def silent_webhook(team):
    """In an outage most calls are refused at once, and Argo retries those by itself. These time out."""
    with socket.create_server((team.cluster.host, 0)) as server:
        pods = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        entry = {"name": "silent.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
        entry |= {"clientConfig": {"url": "https://{}:{}".format(*server.getsockname())}, "timeoutSeconds": 2}
        entry |= {"namespaceSelector": {"matchLabels": {keys.NAMESPACE_NAME_LABEL: team.namespace}}}
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        webhooks = [entry | {"rules": [pods]}]
        made = team.cluster.create(kind | {"metadata": metadata(team.namespace), "webhooks": webhooks})
        try:
            eventually(lambda: not team.cluster.accepts(pod(), team.namespace), SLOW)
            yield
        finally:
            team.cluster.delete(made)


@pytest.mark.parametrize(
    ("env", "phase"), [({}, "Error"), (PATIENT, "Succeeded")], ids=["default", "patient"]
)
def test_a_call_that_times_out_fails_a_step_unless_the_controller_is_patient(team, env, phase):
    with run_argo(team, env):
        with silent_webhook(team):
            workflow = submit(team, step(team))
            wait_for_failed_call(team, workflow)

        assert wait_for_end(team, workflow)[0] == phase


def test_the_agent_and_a_watcher_outlast_the_default_time_limit(argo):
    cluster, namespace = argo.cluster, argo.namespace
    cluster.patch("Namespace", {"metadata": {"annotations": ours(max_run_time="2s")}}, namespace)
    account = {"kubernetes.io/service-account.name": "default"}
    token = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token"}
    cluster.create(token | {"metadata": metadata("default.service-account-token", None, account)}, namespace)
    training = cluster.runnable(job("train", ours(max_run_time="1h"), cpu="10m", gpus=8), "true")
    watch = {"action": "create", "manifest": json.dumps(training), "successCondition": "status.succeeded > 0"}
    ask = {"url": "https://kubernetes.default.svc/livez", "insecureSkipVerify": True}
    templates = [{"name": "watch", "resource": watch}, {"name": "ask", "http": ask}]
    steps = [[{"name": each["name"], "template": each["name"]} for each in templates]]

    with argo.rival():
        workflow = submit(argo, {"name": "main", "steps": steps}, *templates)
        pods = argo.wait_for_pods("Running", 2)
        argo.wait_for_event("WaitingForQuota")

    assert [each.labels.get(keys.QUEUE_LABEL) for each in pods] == [None, None]
    assert wait_for_end(argo, workflow)[0] == "Succeeded"
