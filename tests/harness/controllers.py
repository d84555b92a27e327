"""The real Kueue, JobSet and LWS controllers as local processes, under the names of a real install."""

import base64
import json
import os
import socket
from contextlib import closing

import yaml

from tests.harness import crds, loopback
from tests.harness.client import Client
from tests.harness.loopback import LOCALHOST
from tests.harness.process import Process

_CONFIG_VERSIONS = {
    "kueue": f"config.kueue.x-k8s.io/{crds.KUEUE_VERSION}",
    "jobset": "config.jobset.x-k8s.io/v1alpha1",
    "lws": "config.lws.x-k8s.io/v1alpha1",
}
# A real install sends JobSet and LWS only their own pods.
_POD_LABELS = {"jobset": "jobset.sigs.k8s.io/jobset-name", "lws": "leaderworkerset.sigs.k8s.io/name"}


def find_binary(project):
    """Return the controller that USHER_TEST_<PROJECT> names. It is of no use without its real CRDs."""
    variable = f"USHER_TEST_{project.upper()}"
    if (binary := os.environ.get(variable)) and not crds.find_upstream(project):
        raise ValueError(f"{variable} is set, so USHER_TEST_UPSTREAM must be too")
    return binary


def encode_file(path):
    return base64.b64encode(path.read_bytes()).decode()


class Controller:
    def __init__(self, cluster, project):
        self._cluster, self._project = cluster, project
        self._namespace = f"{project}-system"
        self._health_port = loopback.pick_port()
        self.port = loopback.pick_port()
        self.process = None

    @property
    def is_running(self):
        return bool(self.process) and self.process.alive

    def build_client_config(self, path):
        return {
            "url": f"https://{LOCALHOST}:{self.port}{path}",
            "caBundle": encode_file(self._cluster.pki.ca),
        }

    def install(self):
        for configuration in self._build_webhook_configurations():
            self._cluster.apply(configuration)

    def uninstall(self):
        for configuration in self._build_webhook_configurations():
            self._cluster.delete(configuration)
        self.stop()

    def start(self, config=None):
        """Start with `config`, on top of which every port is put on loopback or switched off."""
        cluster, project = self._cluster, self._project
        config = {"internalCertManagement": {"enable": False}} | (config or {})
        config |= {
            "apiVersion": _CONFIG_VERSIONS[project],
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": f"{LOCALHOST}:{self._health_port}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": LOCALHOST, "port": self.port, "certDir": str(cluster.pki.folder)},
            "leaderElection": {"leaderElect": False},
        }
        path = cluster.folder / f"{project}.yaml"
        path.write_text(yaml.safe_dump(config))
        token = cluster.create_admin_token(f"{project}-controller-manager", self._namespace)
        self.process = Process(
            [find_binary(project), f"--config={path}", "--zap-log-level=info"],
            cluster.folder / f"{project}.log",
            {"KUBECONFIG": cluster.control_plane.write_kubeconfig(project, {"token": token})},
        )

    def wait_ready(self):
        self.process.wait_until(self._is_ready)

    def stop(self):
        if self.process:
            self.process.kill()

    def review(self, path, manifest):
        """Return its webhook's response to a create. A dry run would also reach the webhook under test."""
        request = {"uid": "probe", "operation": "CREATE", "object": manifest, "dryRun": True}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        with closing(Client(f"https://{LOCALHOST}:{self.port}", self._cluster.pki.ca, [])) as webhook:
            reply = webhook.request("POST", path, review)
        return json.loads(reply["message"])["response"]  # It is sent as plain text.

    def _is_ready(self):
        with socket.socket() as probe:  # LWS reports ready before its webhook listens.
            listening = probe.connect_ex((LOCALHOST, self.port)) == 0
        return listening and loopback.fetch(LOCALHOST, self._health_port, "/readyz")[0] == 200

    def _build_webhook_configurations(self):
        for configuration in crds.read_documents(crds.find_upstream(self._project) / "webhooks.yaml"):
            configuration["metadata"] = {"name": f"{self._project}-{configuration['metadata']['name']}"}
            for webhook in configuration["webhooks"]:
                webhook["clientConfig"] = self.build_client_config(webhook["clientConfig"]["service"]["path"])
                webhook |= self._build_selectors(webhook["rules"][0])
            yield configuration

    def _build_selectors(self, rule):
        if self._project == "kueue" and rule["apiGroups"] != [crds.KUEUE_GROUP]:
            exempt = ["kube-system", self._namespace]
            outside = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt}
            return {"namespaceSelector": {"matchExpressions": [outside]}}
        if self._project in _POD_LABELS and rule["resources"] == ["pods"]:
            owned = {"key": _POD_LABELS[self._project], "operator": "Exists"}
            return {"objectSelector": {"matchExpressions": [owned]}}
        return {}
