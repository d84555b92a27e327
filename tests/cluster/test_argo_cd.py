"""An unmodified Argo CD installs the chart, and keeps a user's Deployment and JobSet in sync."""

import json
import os
import secrets
import shutil
from pathlib import Path

import pytest

from tests.cluster.handed import SLOW, Installation
from tests.cluster.operators import Operator, find_program
from tests.harness import CHART, consistently, eventually
from tests.harness.loopback import pick_port
from tests.harness.manifests import GPU, jobset, ours, require, server
from tests.harness.process import run

ARGO, VERSION = "argocd", "argoproj.io/v1alpha1"
TOLERATION = {"key": GPU, "operator": "Exists", "effect": "NoSchedule"}
A100 = {"example.com/gpu": "a100"}
# Labels of its own: another module may take those that it uses off the nodes between two tests of this one.
POOLS = {name: {f"example.com/synced-{name}": "true"} for name in ("reserved", "spot")}
VALUES = {
    "policy": {
        "defaults": {"queue": "main"},
        "localQueues": [{"name": "main", "clusterQueue": "synced"}],
        "accelerators": {
            "A100": {
                "nodeLabels": A100,
                "tolerations": [TOLERATION],
                "pools": [{"name": name, "nodeLabels": each, "quota": 4} for name, each in POOLS.items()],
            }
        },
    },
    # The API server spells these amounts otherwise.
    "kueue": {
        "clusterQueues": {
            "synced": {"quota": {"A100/reserved": 4, "A100/spot": 4, "cpu": 2000, "memory": "2048Gi"}}
        }
    },
}
SHARED = "usher-cpu"  # The other tests' release has this flavor already.


class ArgoCd(Operator):
    def launch(self):
        program, redis = find_program("ARGOCD"), find_program("REDIS")
        cluster, self.repository = self.cluster, self.folder / "repository"
        self.install()
        cluster.ensure_namespace(ARGO)
        anything = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
        anything["clusterResourceWhitelist"] = [{"group": "*", "kind": "*"}]
        for version, kind, name, fields in (
            ("v1", "ConfigMap", "argocd-cm", {}),
            ("v1", "Secret", "argocd-secret", {"stringData": {"server.secretkey": secrets.token_hex()}}),
            (VERSION, "AppProject", "default", {"spec": anything}),
        ):
            metadata = {"name": name, "labels": {"app.kubernetes.io/part-of": ARGO}}
            cluster.apply({"apiVersion": version, "kind": kind, "metadata": metadata} | fields, ARGO)
        cache, repositories = pick_port(), pick_port()
        self.start(redis, "--port", cache, "--bind", "127.0.0.1", "--save", "")
        env = {
            # Its own git-verify-wrapper.sh lies beside it, as in its image.
            "PATH": os.pathsep.join(map(str, [Path(program).parent, cluster.tools.helm.parent, os.defpath])),
            "ARGOCD_FAKE_IN_CLUSTER": "true",
            "ARGOCD_GPG_ENABLED": "false",
            "ARGOCD_ASK_PASS_SOCK": self.folder / "ask.sock",
            "ARGOCD_PLUGINSOCKFILEPATH": self.repository,  # Any folder with no socket.
        }
        for name, *flags in (
            ("repo-server", f"--port={repositories}"),
            ("application-controller", f"--repo-server=127.0.0.1:{repositories}", "--app-resync=10"),
        ):
            flags += [f"--redis=127.0.0.1:{cache}", f"--metrics-port={pick_port()}"]
            self.start(program, *flags, env=env | {"ARGOCD_BINARY_NAME": f"argocd-{name}"})
        self.callback(cluster.purge, ["Application"], ARGO)
        run(["git", "init", "--quiet", self.repository])

    def commit(self, path, *manifests):
        (self.repository / path).mkdir(exist_ok=True)
        for each in manifests:
            (self.repository / path / f"{each['kind']}.json").write_text(json.dumps(each))
        git = ["git", "-C", self.repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        run([*git, "add", "."])
        run([*git, "commit", "--quiet", "--message", path])

    def add_application(self, name, namespace, source=None, **spec):
        spec |= {
            "project": "default",
            "source": {"repoURL": self.repository.as_uri(), "path": name} | (source or {}),
            "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
        }
        return self.cluster.create(
            {"apiVersion": VERSION, "kind": "Application", "metadata": {"name": name}, "spec": spec}, ARGO
        )

    def read_status(self, application):
        return self.cluster.get(application)["status"]

    def list_drifted(self, application):
        return [
            each["name"] for each in self.read_status(application)["resources"] if each["status"] != "Synced"
        ]


@pytest.fixture(scope="module")
def argo(cluster, release):
    with ArgoCd(cluster, "argo-cd", f"{ARGO}/argocd-application-controller") as argo:
        argo.launch()
        yield argo


@pytest.fixture(scope="module")
def synced(cluster, argo):
    """The chart, installed by Argo CD. Yields the Installation and the Application."""
    release = Installation(cluster, "synced")
    for node, labels in zip(cluster.list_real_nodes()[-2:], POOLS.values(), strict=True):
        cluster.patch(node, {"metadata": {"labels": A100 | labels}})
        argo.callback(cluster.patch, node, {"metadata": {"labels": dict.fromkeys(A100 | labels)}})
    cluster.ensure_namespace(release.namespace)
    shutil.copytree(CHART, argo.repository / release.name)
    argo.commit(release.name)
    source = {"helm": {"valuesObject": release.complete(VALUES)}}
    application = argo.add_application(release.name, release.namespace, source)
    listed = eventually(lambda: argo.read_status(application)["resources"], SLOW, interval=1)
    own = [{key: each.get(key, "") for key in ("group", "kind", "name", "namespace")} for each in listed]
    own = [each for each in own if each["name"] != SHARED]
    cluster.patch(application, {"operation": {"sync": {"resources": own}}})
    try:
        for name in ("synced-kueue-usher", "synced-kueue-usher-controller"):
            deployment = ("Deployment", name, release.namespace)
            eventually(lambda it=deployment: cluster.get(*it).has_condition("Available"), SLOW, interval=1)
        yield release, application
    finally:
        for each in own:
            cluster.delete(each["kind"], each["name"], each["namespace"], missing_ok=True)
        release.uninstall()


def test_the_chart_stays_in_sync_after_the_webhook_has_written_its_certificate(cluster, argo, synced):
    _, application = synced
    configuration = ("MutatingWebhookConfiguration", "00-synced-kueue-usher")
    eventually(lambda: cluster.get(*configuration)["webhooks"][0]["clientConfig"]["caBundle"], SLOW)

    eventually(lambda: argo.read_status(application)["operationState"]["phase"] == "Succeeded", SLOW)
    eventually(lambda: argo.list_drifted(application) == [SHARED], 60, interval=1)
    consistently(lambda: argo.list_drifted(application) == [SHARED], 25, interval=1)


def test_a_users_work_gets_its_pool_and_is_not_healed(cluster, argo, synced):
    namespace = cluster.make_namespace("synced-user", labels=synced[0].labels)
    argo.callback(cluster.remove_namespace, namespace)
    eventually(lambda: cluster.find("LocalQueue", "main", namespace), SLOW)
    pods = {"cpu": "10m", "gpus": 1, "affinity": require({"kubernetes.io/os": "linux"})}
    dedicated, spot = {"key": "dedicated", "operator": "Exists"}, ours(pool="spot")
    deployment = server("Deployment", "serve", spot, replicas=1, tolerations=[dedicated], **pods)
    train = jobset("train", spot, tolerations=[dedicated, TOLERATION], **pods)
    for each in train["spec"]["replicatedJobs"]:
        # JobSet fills this in only at creation, and so refuses a second sync of a manifest that lacks it.
        each["replicas"], each["template"]["spec"]["completionMode"] = 1, "Indexed"

    def list_running(script):
        found = cluster.list("Pod", namespace, fields="status.phase=Running")
        return [each for each in found if each["spec"]["containers"][0]["command"][-1] == script]

    argo.commit("work", *cluster.runnable([deployment, train], "sleep 1d"))
    application = argo.add_application("work", namespace, syncPolicy={"automated": {"selfHeal": True}})
    eventually(lambda: len(list_running("sleep 1d")) == 3, SLOW, interval=1)
    argo.commit("work", cluster.runnable(deployment, "sleep 2d"))
    cluster.patch(application, {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "hard"}}})
    eventually(lambda: list_running("sleep 2d"), SLOW, interval=1)

    for each in cluster.list("Pod", namespace):
        assert POOLS["spot"].items() <= each["spec"]["nodeSelector"].items()
    eventually(lambda: argo.read_status(application)["operationState"]["phase"] == "Succeeded", SLOW)
    eventually(lambda: not argo.list_drifted(application), 60, interval=1)
    synced_at = argo.read_status(application)["operationState"]["startedAt"]
    consistently(lambda: not argo.list_drifted(application), 25, interval=1)
    assert argo.read_status(application)["operationState"]["startedAt"] == synced_at


def test_a_refusal_is_shown_on_the_application(cluster, argo, synced):
    namespace = cluster.make_namespace("synced-typo", labels=synced[0].labels)
    argo.callback(cluster.remove_namespace, namespace)
    argo.commit("typo", jobset(labels=ours(queue="mian")))
    application = argo.add_application("typo", namespace, syncPolicy={"automated": {}})

    eventually(
        lambda: 'did you mean "main"' in argo.read_status(application)["operationState"]["message"],
        SLOW,
        interval=1,
    )
