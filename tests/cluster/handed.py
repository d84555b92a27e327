"""The cluster that these tests are handed, and the chart installed on it."""

import base64
import json
import os
import secrets
import time
from contextlib import contextmanager, suppress
from functools import cached_property

from tests.harness import CHART, ApiError, crds, eventually, images
from tests.harness.admin import Admin
from tests.harness.client import NotFoundError
from tests.harness.manifests import pod
from tests.harness.process import run

SLOW = 300  # Seconds for anything that involves a kubelet.
OUTAGE = 30


class HandedCluster(Admin):
    """Knows only what the variables say, so any cluster will do."""

    def __init__(self, tools, folder):
        self.tools, self.folder, self.kubeconfig = tools, folder, os.environ["USHER_TEST_KUBECONFIG"]
        self.host = os.environ["USHER_TEST_HOST"]  # Where the cluster reaches a process of ours.
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "tests"}}
        binding = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "tests"},
            "roleRef": {
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": "cluster-admin",
            },
            "subjects": [{"kind": "ServiceAccount", "name": "tests", "namespace": "default"}],
        }
        both = {"apiVersion": "v1", "kind": "List", "items": [account, binding]}
        flags = ["--server-side", "--validate=false"]  # With the operators' CRDs, the schema is huge.
        self.kubectl("apply", *flags, "--namespace=default", "--filename=-", input=both)
        token = self.kubectl("create", "token", "tests", "--namespace=default", "--duration=24h").stdout
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "--output=json").stdout)
        self._server = config["clusters"][0]["cluster"]
        ca = folder / "ca.crt"
        ca.write_bytes(base64.b64decode(self._server["certificate-authority-data"]))
        super().__init__(self._server["server"], ca, [("Authorization", f"Bearer {token.strip()}")])

    def request(self, *args, **options):
        """Like kubectl, come again when a busy API server says so."""
        for _ in range(10):
            try:
                return super().request(*args, **options)
            except ApiError as error:
                if error.status != 429:
                    raise
            time.sleep(2)
        return super().request(*args, **options)

    @cached_property
    def has_kueue(self):
        return bool(self.find("MutatingWebhookConfiguration", "kueue-mutating-webhook-configuration"))

    @cached_property
    def busybox(self):
        return self.load(images.build_busybox())

    @cached_property
    def product(self):
        return self.load(os.environ.get("USHER_TEST_IMAGE") or images.build_product())

    def list_real_nodes(self):
        """Another test may have added one that has no kubelet."""
        return [each for each in self.list("Node") if each["status"]["nodeInfo"]["kubeletVersion"]]

    def load(self, image):
        """Put an image from `images` on every node, and return its name. Its tag makes no pod pull it."""
        held = [each["status"].get("images", []) for each in self.list_real_nodes()]
        if not all(any(image in each.get("names", []) for each in node) for node in held):
            run([*os.environ["USHER_TEST_LOAD_IMAGE"].split(), images.find_archive(image)], timeout=900)
        return image

    def runnable(self, manifest, script="sleep inf"):
        """Return the manifest with this shell script in every container, and a short grace period."""
        match manifest:
            case {"containers": containers}:
                program = {"image": self.busybox, "command": ["sh", "-c", script]}
                more = {"containers": [each | program for each in containers]}
                return {"terminationGracePeriodSeconds": 1} | manifest | more
            case dict():
                return {key: self.runnable(value, script) for key, value in manifest.items()}
            case list():
                return [self.runnable(each, script) for each in manifest]
        return manifest

    def write_kubeconfig(self, service_account, namespace, *, admin=False, default_namespace=None):
        """Return the path of a kubeconfig for a service account. With `admin` it is made, with all rights."""
        token = (self.create_admin_token if admin else self.create_token)(service_account, namespace)
        context = {"cluster": "test", "user": "test", "namespace": default_namespace or namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": self._server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        path = self.folder / f"{service_account}-{secrets.token_hex(3)}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def make_namespace(self, name, *, labels=None, annotations=None):
        """Return the name once a pod could be created there."""
        metadata = {"name": name, "labels": labels, "annotations": annotations}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        eventually(lambda: self.accepts(pod(), name), SLOW, interval=0.5)
        return name

    def remove_namespace(self, name):
        """Free its quota at once, and leave the rest to Kubernetes."""
        with suppress(NotFoundError):
            self.delete("Namespace", name)
        self.purge(crds.CONTENT_KINDS, name)

    def accepts(self, manifest, namespace):
        try:
            return self.create(manifest, namespace, dry_run=True)
        except ApiError:
            return None

    def read_logs(self, pod, container=None):
        path = self.find_resource("Pod").build_path(pod.namespace, pod.name, "log")
        return self.request("GET", path, container=container)["message"]

    def describe(self, namespace):
        """Return what a failed test's reader wants to know."""
        kinds = "pods,jobs,workloads.kueue.x-k8s.io,events"
        return self.kubectl("get", kinds, "--namespace", namespace, check=False).stdout[-12_000:]


class Installation:
    """A release that runs as pods in `<name>-system`, and serves the namespaces that have its `labels`."""

    def __init__(self, cluster, name):
        self.cluster, self.name, self.namespace = cluster, name, f"{name}-system"
        self.labels = {"example.com/release": name}

    def complete(self, values):
        """Return the values with the image and the release's own namespaces."""
        repository, tag = self.cluster.product.split(":")
        policy = values["policy"] | {"namespaceSelector": {"matchLabels": self.labels}}
        return values | {"policy": policy, "image": {"repository": repository, "tag": tag}}

    def deploy(self, values, *flags):
        """Install or upgrade, and wait until the pods are ready."""
        options = ["--create-namespace", "--values=-", "--wait", f"--timeout={SLOW}s", *flags]
        self._helm("upgrade", "--install", self.name, CHART, *options, input=self.complete(values))
        return self

    def exists(self):
        return not self._helm("status", self.name, check=False).returncode

    def uninstall(self):
        self._helm("uninstall", self.name, "--ignore-not-found")
        self.cluster.purge(crds.KUEUE_KINDS, labels=f"app.kubernetes.io/instance={self.name}")
        self.cluster.delete("Namespace", self.namespace, missing_ok=True)

    @contextmanager
    def outage(self, namespace):
        """No replica answers during the block, nor until `OUTAGE` seconds after its end."""
        self._scale(0)
        try:
            eventually(lambda: not self.cluster.accepts(pod(), namespace), SLOW, interval=0.5)
            yield
            time.sleep(OUTAGE)
        finally:
            self._scale(2)
        eventually(lambda: self.cluster.accepts(pod(), namespace), SLOW, interval=0.5)

    def _scale(self, replicas):
        change = {"spec": {"replicas": replicas}}
        self.cluster.patch("Deployment", change, f"{self.name}-kueue-usher", self.namespace)

    def _helm(self, *args, **options):
        return self.cluster.helm(*args, "--namespace", self.namespace, **options)
