"""A cluster with the chart installed, and the floor beside it."""

import base64
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import yaml

from bench.load import Server, WrongAnswerError
from bench.samples import LAUNCH_NODES, SKYPILOT, name_launch
from kueue_usher import keys
from tests.harness import Cluster, Release, eventually, loopback, manifests
from tests.harness.process import Process

HERE = Path(__file__).parent
ADMISSION = "admissionregistration.k8s.io"
THREADS = 8


def read_values():
    return yaml.safe_load((HERE / "values.yaml").read_bytes())


def select_namespace(name):
    return {"matchLabels": {"kubernetes.io/metadata.name": name}}


@contextmanager
def set_stage(values=None, *, replicas=1, controllers=False, **options):
    with Cluster(controllers=controllers, **options) as cluster:
        stage = Stage(cluster, Release(cluster, values or read_values(), replicas=replicas))
        try:
            yield stage
        except WrongAnswerError as error:  # The log is about to go with the cluster.
            failures = [line["exception"] for line in stage.release.read_logs() if "exception" in line]
            for failure in failures[:1]:
                error.add_note(f"The server logged: {failure}")
            raise
        finally:
            stage.stop()


class Stage:
    def __init__(self, cluster, release):
        self.cluster, self.release = cluster, release
        release.patch_entries("service/path", "/mutate")  # A secret one might be replaced amid a trial.
        eventually(lambda: not release.read_metric("usher_path_secret"))
        self._client_config = release.find("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]
        self._floor_process = None
        self._head = SKYPILOT.load()

    @property
    def ours(self):
        name = "{name}.{namespace}.svc".format(**self._client_config["service"])
        ca = base64.b64decode(self._client_config["caBundle"]).decode()
        return Server(self.release.replica.pid, *self.release.address, name, ca)

    @property
    def kueue(self):
        if controller := self.cluster.kueue.controller:
            host, ca = loopback.LOCALHOST, self.cluster.pki.ca.read_text()
            return Server(controller.process.pid, host, controller.port, host, ca)
        return None

    @cached_property
    def floor(self):
        """It starts on first use, on another port of our Service and with our certificate."""
        host, port, folder = self.release.address[0], loopback.pick_port(), self.cluster.folder
        secret = self.release.find("Secret")["data"]
        for name in ("tls.crt", "tls.key"):
            (folder / name).write_bytes(base64.b64decode(secret[name]))
        addition = {"op": "add", "path": "/spec/ports/-", "value": {"name": "floor", "port": port}}
        self.cluster.patch(
            "Service", [addition], self._client_config["service"]["name"], self.release.namespace
        )

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex((host, port)) == 0

        self._floor_process = Process(
            [sys.executable, "-P", HERE / "floor.py", host, port], folder / "floor.log"
        )
        self._floor_process.wait_until(is_listening)
        return self.ours._replace(pid=self._floor_process.pid, port=port)

    def stop(self):
        if self._floor_process:
            self._floor_process.kill()

    def make_namespaces(self, count):
        """Return opted-in namespaces, once they have their LocalQueues."""
        patterns = ("vision-{}-production", "search-{}-development")
        names = [self.cluster.make_namespace(patterns[i % 2]) for i in range(count)]
        eventually(lambda: all(self.cluster.find("LocalQueue", "main", name) for name in names))
        return names

    def make_floor_namespace(self, path="/mutate", probe=None, **more):
        """Return a namespace whose new objects go to this route of the floor. `more` is for its webhook."""
        namespace = self.cluster.make_namespace(managed=False)
        service = self._client_config["service"] | {"port": self.floor.port, "path": path}
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["pods", "jobs", "jobsets"]}
        webhook = {
            "name": "floor.example.com",
            "clientConfig": self._client_config | {"service": service},
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": select_namespace(namespace),
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        } | more
        header = {"apiVersion": f"{ADMISSION}/v1", "kind": "MutatingWebhookConfiguration"}
        self.cluster.create(header | {"metadata": {"name": f"00-{namespace}"}, "webhooks": [webhook]})
        eventually(lambda: self.is_admitting(namespace, probe))
        return namespace

    def is_admitting(self, namespace, probe=None):
        pod = probe or manifests.pod(labels={"probe": "true"})
        return keys.QUEUE_LABEL in self.cluster.create(pod, namespace, dry_run=True).labels

    def record_review(self, manifest):
        """Return the AdmissionReview that the API server makes of this manifest."""
        self.cluster.create(manifest, self._recording_namespace, dry_run=True)
        return json.loads((self.cluster.folder / "review.json").read_bytes())

    @cached_property
    def _recording_namespace(self):
        return self.make_floor_namespace("/record")

    def create_services(self, namespace, run, nodes=LAUNCH_NODES):
        """Do what a SkyPilot launch does before it makes its pods."""
        for service in manifests.sky_services(name_launch(self._head, run), nodes):
            self.cluster.create(service, namespace)

    def create_all(self, objects, namespace=None, threads=THREADS):
        return self.for_each(lambda each: self.cluster.create(each, namespace), objects, threads)

    def for_each(self, act, items, threads=THREADS):
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(act, items))
