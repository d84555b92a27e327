import pytest

from kueue_usher.keys import MAX_TIME_LABEL, QUEUE_LABEL
from tests.harness.manifests import GPU, job, jobset, ours, owned_by, pod
from tests.harness.offline import Offline

ARGO = {"workflows.argoproj.io/workflow": "nightly"}
ROOT = {"flyte.org/run": "r8a1", "flyte.org/is-root": "true"}
ACTION = owned_by("flyte.org/v1", "TaskAction")
HOOK = {"helm.sh/hook": "pre-upgrade"}
QUEUED = {QUEUE_LABEL: "main", MAX_TIME_LABEL: "3600"}


def argo_pod(*command, labels=None, **more):
    manifest = pod(labels=ARGO | (labels or {}), **more)
    manifest["spec"]["containers"][0]["command"] = ["/var/run/argo/argoexec", "emissary", "--", *command]
    return manifest


CHORES = {
    "agent": lambda **more: argo_pod(labels={"workflows.argoproj.io/component": "agent"}, **more),
    "collector": lambda **more: argo_pod(labels={"workflows.argoproj.io/component": "artifact-gc"}, **more),
    "watcher": lambda **more: argo_pod("argoexec", "resource", "create", **more),
    "parent": lambda **more: pod(labels=ROOT, owners=ACTION, **more),
    "helm-hook": lambda **more: job(annotations=HOOK, **more),
    "helm-test": lambda **more: pod(annotations={"helm.sh/hook": "test"}, **more),
    "argo-cd-hook": lambda **more: job(annotations={"argocd.argoproj.io/hook": "PreSync"}, **more),
    "solver": lambda **more: pod(labels={"acme.cert-manager.io/http01-solver": "true"}, **more),
}
each_chore = pytest.mark.parametrize("build", CHORES.values(), ids=CHORES)


def serve(*rules, **defaults):
    return Offline({"defaults": {"queue": "main", "maxRunTime": "1h"} | defaults, "rules": rules})


def is_queued(result):
    return QUEUED.items() <= result.labels.items()


@each_chore
def test_a_chore_is_left_alone_and_its_unmarked_twin_is_not(build):
    usher, manifest = serve(allowedRunTime="2h"), build()

    result = usher.create(manifest)

    assert (result.allowed, result.patch, result.warnings) == (True, [], [])
    assert is_queued(usher.create(manifest | {"metadata": {"name": "twin"}}))


@each_chore
@pytest.mark.parametrize(
    "device",
    [
        {"gpus": 1},
        {"initContainers": [{"name": "first", "resources": {"limits": {GPU: "1"}}}]},
        {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
    ],
    ids=["gpu", "init", "claim"],
)
def test_with_a_device_it_is_no_chore(build, device):
    assert serve().create(build(**device)).decision.choices.enabled.value


@each_chore
@pytest.mark.parametrize("user", ["dev", "system:serviceaccount:kube-system:cronjob-controller"])
def test_a_mark_is_no_way_to_opt_out_even_through_a_trusted_controller(build, user):
    assert is_queued(serve(allowOptOut=False).create(build(), user=user))
    assert is_queued(serve({"allowOptOut": False}).create(build(), user=user))


@each_chore
def test_a_rule_decides_either_way(build):
    assert is_queued(serve({"enabled": True}).create(build()))
    exempting = serve({"match": {"users": "deployer"}, "allowOptOut": True}, allowOptOut=False)
    assert exempting.create(build(), user="deployer").patch == []


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(argo_pod("train", "resource"), id="a-step"),
        pytest.param(pod(labels=ROOT, owners=ACTION, cpu="2100m"), id="a-large-first-task"),
        pytest.param(pod(labels=ROOT | {"flyte.org/is-root": "false"}, owners=ACTION), id="a-child-task"),
        pytest.param(pod(labels=ROOT, owners=owned_by("kubernetes.dask.org/v1", "DaskJob")), id="a-worker"),
        pytest.param(jobset(annotations=HOOK), id="a-jobset"),
    ],
)
def test_work_that_resembles_a_chore_is_queued(manifest):
    assert is_queued(serve().create(manifest))


@pytest.mark.parametrize(
    ("own", "defaults", "limit"),
    [({}, {}, None), (ours(max_run_time="1m"), {}, "60"), ({}, {"allowedRunTime": "2h"}, "7200")],
)
def test_a_chore_that_names_a_queue_gets_no_default_time_limit(own, defaults, limit):
    watcher = argo_pod("argoexec", "resource", labels=ours(queue="other") | own)

    labels = serve(**defaults).create(watcher).labels

    assert (labels[QUEUE_LABEL], labels.get(MAX_TIME_LABEL)) == ("other", limit)
