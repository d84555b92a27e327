"""What the API server sends of servers, and of kinds without plain templates. No replica runs."""

import copy

import pytest

from kueue_usher import keys
from tests.e2e.test_chart_conditions import DECIDED, MARKER, Probe
from tests.harness.manifests import app_wrapper, job, ours, owned_by, pod, server, spark, train_job
from tests.harness.specimens import change

QUEUED = {keys.QUEUE_LABEL: "main"}


@pytest.fixture(scope="module")
def probe(make_cluster):
    return Probe(make_cluster(controllers=False, real=False), {})


def build_server(kind, labels, annotations=None, **pods):
    return server(kind, **pods) | {"metadata": {"name": "run", "labels": labels, "annotations": annotations}}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize(
    ("labels", "sent"),
    [
        (None, False),
        ({"app": "web"}, False),
        (ours(enabled="false", priority="high"), False),
        (QUEUED | {keys.LWS_NAME_LABEL: "serve"}, False),
        (ours(managed="true"), False),
        (QUEUED, True),
        (ours(accelerator="H100"), True),
    ],
)
def test_a_server_is_sent_only_for_its_own_keys(probe, kind, labels, sent):
    assert probe.sends_create(build_server(kind, labels, pod_labels=ours(priority="low"))) == sent


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_server_without_keys_may_change_its_pods_keys_but_is_sent_when_labelled(probe, kind):
    old = build_server(kind, None)
    assert not probe.sends_update(old, build_server(kind, None, pod_annotations=ours(enabled="true")))
    assert probe.sends_update(old, build_server(kind, QUEUED))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_server_that_we_handled_scales_rolls_and_heals_without_us(probe, kind):
    marked = {keys.SUSPENDING_PARENT_ANNOTATION: kind.lower()}
    old = build_server(kind, QUEUED, DECIDED, pod_labels=QUEUED, pod_annotations=marked, tolerations=[MARKER])
    new = change(copy.deepcopy(old), replicas=0)
    new["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/train:2"
    new["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] = "now"
    assert not probe.sends_update(old, new)
    replacement = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(old["spec"]["template"])}
    replacement["metadata"]["name"] = "run-0"
    assert not probe.sends_create(replacement)
    assert probe.sends_update(old, change(new, "template", "spec", tolerations=[]))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_server_is_sent_for_other_resources_but_not_for_the_namespaces_label(probe, kind):
    def build(labels=QUEUED, **pods):
        return build_server(kind, labels, DECIDED, **{"gpus": 1} | pods)

    assert probe.sends_update(build(), build(gpus=64))
    assert probe.sends_update(build(), build(resourceClaims=[{"name": "gpu", "resourceClaimName": "mine"}]))
    injected = build()
    injected["spec"]["template"]["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy"})
    assert not probe.sends_update(injected, build())
    assert not probe.sends_update(build(), build(QUEUED | ours(managed="true")))
    assert not probe.sends_create(pod(labels=ours(managed="true"), owners=owned_by("apps/v1", "ReplicaSet")))


@pytest.mark.parametrize(
    ("steered", "original"),
    [
        (spark(tolerations=[MARKER]), spark()),
        (app_wrapper(wrapped=[job(tolerations=[MARKER])]), app_wrapper(wrapped=[job()])),
        (change(train_job(), runtimePatches=[{"manager": "kueue-usher.io/steering"}]), train_job()),
    ],
    ids=lambda each: each["kind"],
)
def test_losing_our_steering_is_sent_and_being_started_is_not(probe, steered, original):
    for each in (steered, original):
        each["metadata"]["annotations"] = DECIDED
        each["spec"]["suspend"] = True
    assert probe.sends_create(original)
    assert probe.sends_update(steered, original)
    assert not probe.sends_update(steered, change(copy.deepcopy(steered), suspend=False))
