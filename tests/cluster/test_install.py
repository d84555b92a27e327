"""The README's install, typed as it stands, with default values. Kueue need not run."""

import itertools
import os
import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from kueue_usher import keys
from tests.cluster.handed import SLOW
from tests.harness import ApiError, crds, eventually
from tests.harness.images import ROOT
from tests.harness.manifests import pod
from tests.harness.process import run
from tests.harness.waiting import repeating

SYSTEM, RESEARCH = "usher-system", "research"


def build_queues():
    """What the README expects to find."""
    group = {
        "coveredResources": ["cpu"],
        "flavors": [{"name": "any", "resources": [{"name": "cpu", "nominalQuota": 8}]}],
    }
    specs = {
        ("ResourceFlavor", "any"): {},
        ("ClusterQueue", "research"): {"namespaceSelector": {}, "resourceGroups": [group]},
        ("LocalQueue", "main"): {"clusterQueue": "research"},
    }
    version = f"{crds.KUEUE_GROUP}/{crds.KUEUE_VERSION}"
    return [
        {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for (kind, name), spec in specs.items()
    ]


@pytest.fixture(scope="module", autouse=True)
def installed_at(cluster):
    cluster.make_namespace(RESEARCH)
    queues = [cluster.apply(each, RESEARCH) for each in build_queues()]
    typed = re.search(r"## Install\n.*?```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    # The image is on the nodes already, in place of a registry.
    repository, tag = cluster.product.split(":")
    typed = re.sub(r"^docker .*\n", "", typed, flags=re.MULTILINE)
    typed = re.sub(r"image\.repository=\S+", f"image.repository={repository},image.tag={tag}", typed)
    path = os.pathsep.join([str(cluster.tools.helm.parent), str(cluster.tools.kubectl.parent), os.defpath])
    env = {"PATH": path, "KUBECONFIG": cluster.kubeconfig, "HOME": cluster.folder}
    run(["sh", "-ec", f"cd {shlex.quote(str(ROOT))}\n{typed}"], env=env, timeout=SLOW + 60)
    yield datetime.now(UTC)
    cluster.helm("uninstall", "usher", "--namespace", SYSTEM)
    cluster.remove_namespace(RESEARCH)
    for each in (*queues[:2], cluster.get("Namespace", SYSTEM)):
        cluster.delete(each)


def test_the_charts_pods_are_ready_and_the_replicas_are_on_different_nodes(cluster):
    pods = cluster.list("Pod", SYSTEM)

    assert [each.has_condition("Ready") for each in pods] == [True] * 3
    assert [each["status"]["containerStatuses"][0]["restartCount"] for each in pods] == [0] * 3
    replicas = cluster.list("Pod", SYSTEM, labels="app.kubernetes.io/name=kueue-usher")
    assert len({each["spec"]["nodeName"] for each in replicas}) == 2


def test_the_install_leaves_kube_proxy_time_to_hear_of_the_replicas(cluster, installed_at):
    """Otherwise the next test's pod is refused, but only when kube-proxy happens to be behind."""
    replicas = cluster.list("Pod", SYSTEM, labels="app.kubernetes.io/name=kueue-usher")
    conditions = (each for replica in replicas for each in replica["status"]["conditions"])
    ready_at = max(each["lastTransitionTime"] for each in conditions if each["type"] == "Ready")

    assert installed_at - datetime.fromisoformat(ready_at) >= timedelta(seconds=5)


def test_a_pod_is_labelled_and_completes(cluster):
    # The namespace's annotation takes a moment to reach the replicas. A refusal is not waited out.
    eventually(lambda: keys.PRIORITY_LABEL in cluster.create(pod(), RESEARCH, dry_run=True).labels)
    made = cluster.create(cluster.runnable(pod(cpu="10m"), "echo done"), RESEARCH)

    assert (made.labels[keys.QUEUE_LABEL], made.labels[keys.PRIORITY_LABEL]) == ("main", "low")
    eventually(lambda: cluster.get(made)["status"]["phase"] == "Succeeded", SLOW, interval=0.5)
    assert cluster.read_logs(made) == "done\n"


@pytest.mark.parametrize(("namespace", "sees_hours"), [("default", True), (RESEARCH, False)])
def test_only_a_pod_that_is_no_tenants_can_scrape_the_gpu_hours(cluster, namespace, sees_hours):
    service = cluster.get("Service", "usher-kueue-usher-controller", SYSTEM)
    made = cluster.create(cluster.runnable(pod("scraper", cpu="10m")), namespace)
    # The controller knows a scraper by its pod's status, and remembers its first verdict.
    eventually(lambda: cluster.get(made)["status"]["phase"] == "Running", SLOW, interval=0.5)

    def scrape():
        wget = ("wget", "-qO-", f"http://{service['spec']['clusterIP']}:8080/metrics")
        result = cluster.kubectl("exec", made.name, "--namespace", namespace, "--", *wget, check=False)
        assert not result.returncode, result.stderr
        return result.stdout

    scraped = eventually(scrape, SLOW, interval=0.5)  # No install waits for a route to the controller.
    cluster.delete(made)
    assert "usher_controller_ready 1" in scraped
    assert ("usher_device_seconds" in scraped) == sees_hours


def test_a_rolling_restart_fails_no_create(cluster):
    selector = "app.kubernetes.io/name=kueue-usher"
    old = {each.name for each in cluster.list("Pod", SYSTEM, labels=selector)}
    numbers, answers = itertools.count(), []

    def create():
        try:
            made = cluster.create(pod(f"run-{next(numbers)}"), RESEARCH, dry_run=True)
            answers.append(made.labels.get(keys.QUEUE_LABEL))
        except ApiError as error:
            answers.append(error.message)

    with repeating(create, 0.05):
        cluster.kubectl("rollout", "restart", "deployment/usher-kueue-usher", "--namespace", SYSTEM)
        eventually(lambda: not old & {each.name for each in cluster.list("Pod", SYSTEM)}, SLOW, interval=0.5)

    assert len(answers) > 20
    assert set(answers) == {"main"}
