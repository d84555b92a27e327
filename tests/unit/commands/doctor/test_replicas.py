"""An outage is called one, with its cause, and nothing else is."""

import pytest

from kueue_usher.api.events import Event
from kueue_usher.api.meta import Meta, Object, Owner, convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import UnknownError
from kueue_usher.cluster.release import Deployment, Release, Service
from kueue_usher.cluster.snapshot import Backend
from kueue_usher.commands.doctor.checks import run_check
from tests.unit.commands.doctor.builders import RELEASE, build_facts, dry_run, our_webhooks

NO = UnknownError("you may not")
FAILED = dry_run(refusal='failed calling webhook "create.kueue-usher.io": timeout', is_outage=True)
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
UNPLACED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no cpu"}
NO_IMAGE = {"containerStatuses": [{"state": {"waiting": {"reason": "ImagePullBackOff"}}}]}
FORBIDDEN = {"type": "ReplicaFailure", "status": "True", "message": "violates PodSecurity"}


def pod(node="a", status=READY, **meta):
    return convert(
        {"metadata": {"labels": RELEASE, **meta}, "spec": {"nodeName": node}, "status": status}, Pod
    )


def deployment(replicas=2, conditions=()):
    return convert({"spec": {"replicas": replicas}, "status": {"conditions": conditions}}, Deployment)


def preempted(name):
    return [Event(involved_object=Owner(kind="Pod", name=name))]


def check(probe=NO, failure_policy="Fail", **changes):
    healthy = Backend(Object(), Service(spec={"selector": RELEASE}), [deployment()], [pod("a"), pod("b")], [])
    backends = {Release("usher", "usher-system"): healthy._replace(**changes)}
    webhooks = [our_webhooks(failure_policy=failure_policy)]
    return run_check("replicas", build_facts(backends=backends, dry_run=probe, webhooks=webhooks))


OUTAGES = {
    "that namespace was deleted": {"namespace": None, "service": None, "deployments": [], "pods": []},
    "namespace was deleted": {"namespace": Object(Meta(deletion_timestamp="now"))},
    "Service usher is gone": {"service": None, "pods": NO},
    "has no endpoint": {"service": Service(spec={"selector": {"app": "other"}})},
    "(Deployment usher is gone)": {"deployments": [], "pods": []},
    "(Deployment usher is scaled to 0)": {"deployments": [deployment(0)], "pods": []},
    "(violates PodSecurity)": {"deployments": [deployment(conditions=[FORBIDDEN])], "pods": []},
    "(a pod is Pending: no cpu)": {"pods": [pod("", {"conditions": [UNPLACED]})] * 2},
    "(a pod is in ImagePullBackOff)": {"pods": [pod("a", NO_IMAGE)], "service": NO, "deployments": NO},
    "its node a is lost": {"pods": [pod("a", {"phase": "Running"})], "preemptions": NO},
    "(a pod was preempted; a pod was stopped)": {
        "pods": [pod(deletionTimestamp="now")],
        "preemptions": preempted("usher-5d8-x"),
    },
    "(a pod is Pending)": {"pods": [pod("a", {})], "preemptions": preempted("usher-controller-5d8-x")},
    "the API server's calls fail": {"probe": FAILED},
}


@pytest.mark.parametrize("cause", OUTAGES)
@pytest.mark.parametrize(("policy", "effect"), [("Fail", "is being refused"), ("Ignore", "runs unqueued")])
def test_an_outage_has_its_effect_and_its_cause(cause, policy, effect):
    (finding,) = check(failure_policy=policy, **OUTAGES[cause]).findings
    assert finding.severity == "fault"
    assert finding.message.startswith(f"new work {effect} ")
    assert cause in finding.message


@pytest.mark.parametrize(
    ("pods", "words"),
    [
        ([pod("a"), pod("a")], "share a node"),
        ([pod("a"), pod("b", NO_IMAGE)], "only 1 of 2 replicas can answer (a pod is in ImagePullBackOff)"),
    ],
)
def test_being_one_loss_from_an_outage_is_a_warning(pods, words):
    (finding,) = check(pods=pods).findings
    assert finding.severity == "warning"
    assert words in finding.message


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        pytest.param({}, "ok", id="healthy"),
        pytest.param({"pods": [pod()], "deployments": [deployment(1)]}, "ok", id="one replica is meant"),
        pytest.param({"pods": [pod("a"), pod("b"), pod("a", {})]}, "ok", id="a rollout"),
        pytest.param({"preemptions": preempted("usher-5d8-x")}, "ok", id="healed"),
        pytest.param({"pods": [], "probe": dry_run()}, "ok", id="the probe was answered"),
        pytest.param({"probe": FAILED._replace(refusal='webhook "mpod.kb.io"')}, "ok", id="another's outage"),
        pytest.param({"pods": NO}, "not-made", id="pods unknown"),
        pytest.param({"service": NO}, "not-made", id="Service unknown"),
    ],
)
def test_nothing_else_is_reported(changes, status):
    assert check(**changes).status == status
