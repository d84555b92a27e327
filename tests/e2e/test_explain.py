"""`explain` against a cluster: it foresees what the webhook then does, and creates nothing."""

import json

import pytest

from kueue_usher.documents import read_document
from tests.harness import eventually
from tests.unit.commands.explain import commands
from tests.unit.commands.explain.commands import QUEUE, build, build_job, build_launch, read_labels

VALUES = read_document(commands.VALUES, "values")
VALUES["policy"]["rules"].append(
    {"name": "admins", "match": {"groups": "system:masters"}, "maxRunTime": "1h"}
)


def explain(cluster, manifests, *args, env=None):
    result = cluster.usher(
        "explain", "-", "-o", "json", *args, input=json.dumps(manifests), check=False, env=env
    )
    assert result.returncode != 2, result.stderr
    return json.loads(result.stdout)


def test_it_foresees_the_webhooks_patch_and_its_denial(cluster, release, make_namespace):
    namespace = make_namespace(annotations={"kueue-usher.io/accelerator": "h100"})
    small, large = explain(cluster, [build_job(gpus=8), build_job("large", 64)], "-n", namespace)
    assert cluster.list("Job", namespace) == []
    assert (small["unchecked"], small["settings"]["maxRunTime"]["source"]) == ([], "rule admins")

    created = cluster.create(build_job(gpus=8), namespace)
    assert created.labels == read_labels(small)
    assert created.annotations.items() >= small["object"]["metadata"]["annotations"].items()
    refusal = cluster.kubectl("create", "-f", "-", "-n", namespace, input=build_job("large", 64), check=False)
    assert large["message"].startswith("kueue-usher: ")
    assert large["message"] in refusal.stderr


def test_a_launch_is_sized_by_the_clusters_services(cluster, release, namespace):
    *services, pod = build_launch(["head", "worker1"], ["head"])
    for service in services:
        cluster.create(service | {"spec": {"clusterIP": "None"}}, namespace)
    (entry,) = explain(cluster, [pod], "-n", namespace)
    assert entry["settings"]["groupSize"]["value"] == 2
    assert cluster.create(pod, namespace).labels.items() >= read_labels(entry).items()


def test_the_files_are_laid_over_the_cluster(cluster, release, namespace):
    queue = build("LocalQueue", "new", {"clusterQueue": "main"}, cluster.kueue.api_version)
    job = build_job(labels={QUEUE: "new"})
    assert not explain(cluster, [job], "-n", namespace)[0]["allowed"]
    annotated = build("Namespace", namespace, annotations={"kueue-usher.io/priority": "low"})
    (entry,) = explain(cluster, [annotated, queue, job], "-n", namespace)
    assert (entry["allowed"], entry["settings"]["priority"]["value"]) == (True, "low")


def test_an_absent_namespace_is_not_assumed(cluster, release):
    (entry,) = explain(cluster, [build_job()], "-n", "absent")
    assert (entry["patch"], entry["notes"]) == ([], ['namespace "absent" does not exist'])


def test_an_absent_installation_is_one_line(cluster, release):
    result = cluster.usher("explain", "-", "--release-namespace", "default", input=build_job(), check=False)
    assert result.returncode == 2
    assert result.stderr.startswith("error: namespace default: kueue-usher is not installed here")


@pytest.fixture
def researcher(cluster, namespace):
    """The environment of a user with no rights, whose context names the namespace."""
    cluster.create(build("ServiceAccount", "researcher"), namespace)
    token = cluster.create_token("researcher", namespace)
    env = {"KUBECONFIG": cluster.control_plane.write_kubeconfig("researcher", {"token": token})}
    cluster.kubectl(
        "config", "set-context", "--current", "--namespace", namespace, "--kubeconfig", env["KUBECONFIG"]
    )
    return env


def test_a_user_needs_only_the_policy_and_the_namespace(cluster, release, namespace, researcher):
    refused = cluster.usher("explain", "-", input=build_job(), check=False, env=researcher)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert 'cannot list resource "configmaps"' in refused.stderr

    account = f"--serviceaccount={namespace}:researcher"
    for where, verb, resource in (
        (release.namespace, "list", "configmaps"),
        (namespace, "get", "namespaces"),
    ):
        cluster.kubectl("create", "role", "explain", "-n", where, f"--verb={verb}", f"--resource={resource}")
        cluster.kubectl("create", "rolebinding", "explain", "-n", where, "--role=explain", account)
    eventually(
        lambda: cluster.usher("explain", "-", input=build_job(), check=False, env=researcher).returncode == 0
    )
    (entry,) = explain(cluster, [build_job()], env=researcher)
    assert (entry["namespace"], read_labels(entry)[QUEUE]) == (namespace, "main")
    assert any("priority" in line and "you may not read" in line for line in entry["unchecked"])
