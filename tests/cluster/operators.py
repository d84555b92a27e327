"""An upstream operator, run as a local process beside the tests.

    with Operator(cluster, "trainer", "kubeflow-system/kubeflow-trainer-controller-manager") as trainer:
        program = find_program("TRAINER")
        trainer.install()
        trainer.start(program, f"--webhook-port={trainer.port}", f"--probe-port={pick_port()}")
        trainer.wait_for_port()
        yield trainer

Leaving the block stops its processes and removes its webhooks. Its CRDs stay, since Kueue may watch them.
"""

import os
import secrets
import socket
from contextlib import ExitStack
from functools import cached_property

import pytest

from tests.cluster.handed import SLOW
from tests.harness import crds, eventually
from tests.harness.controllers import encode_file
from tests.harness.loopback import pick_port
from tests.harness.pki import Pki
from tests.harness.process import Process


def find_program(name):
    """Return what USHER_TEST_<name> names, or skip the test."""
    variable = f"USHER_TEST_{name}"
    if not (os.environ.get(variable) and os.environ.get("USHER_TEST_UPSTREAM")):
        pytest.skip(f"opt-in: set {variable} and USHER_TEST_UPSTREAM")
    return os.environ[variable]


class Operator(ExitStack):
    """`account` is the namespace/name that it has in a real install, which `trustedUsers` goes by."""

    def __init__(self, cluster, project, account):
        super().__init__()
        self.cluster, self.project = cluster, project
        self.namespace, self.account = account.split("/")
        self.folder = cluster.folder / f"{project}-{secrets.token_hex(3)}"
        self.folder.mkdir()
        self.port = pick_port()  # For its webhook.
        self.processes = []

    @cached_property
    def kubeconfig(self):
        return self.cluster.write_kubeconfig(self.account, self.namespace, admin=True)

    @cached_property
    def pki(self):
        """A certificate for `cluster.host`, where controller-runtime looks for one by default."""
        parent = self.folder / "k8s-webhook-server"
        parent.mkdir()
        return Pki(parent / "serving-certs", self.cluster.host)

    def install(self, **fields):
        """Install the CRDs and webhook configurations in USHER_TEST_UPSTREAM/<project>-v*/*.yaml.

        `fields` go on every webhook, as `namespaceSelector=` might.
        """
        for path in sorted(crds.find_upstream(self.project).glob("*.yaml")):
            for document in filter(None, crds.read_documents(path)):
                if document["kind"] == "CustomResourceDefinition":
                    self._install_crd(document)
                elif document["kind"].endswith("WebhookConfiguration"):
                    self.install_webhooks(document, **fields)

    def install_webhooks(self, configuration, **fields):
        """Point a configuration at `port`. It keeps its name, which decides whether it is called after us."""
        for webhook in configuration["webhooks"]:
            url = f"https://{self.cluster.host}:{self.port}{webhook['clientConfig']['service']['path']}"
            webhook |= {"clientConfig": {"url": url, "caBundle": encode_file(self.pki.ca)}} | fields
        self.callback(self.cluster.delete, self.cluster.apply(configuration), missing_ok=True)

    def start(self, *command, env=None):
        """Return the Process, which has the operator's account. Its log is in `folder`."""
        env = {"KUBECONFIG": self.kubeconfig, "TMPDIR": self.folder, "HOME": self.folder} | (env or {})
        process = Process(command, self.folder / f"{self.project}-{len(self.processes)}.log", env)
        self.processes.append(process)
        self.callback(process.kill)
        return process

    def wait_for_port(self, port=None):
        """Wait until the last process started listens there, by default for its webhook."""

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex((self.cluster.host, port or self.port)) == 0

        self.processes[-1].wait_until(listens, SLOW)

    def _install_crd(self, crd):
        """One that is there already may be a stand-in, and is replaced."""
        if not (old := self.cluster.find(crd)):
            self.cluster.create(crd)
        elif old["spec"]["versions"] != crd["spec"]["versions"]:
            self.cluster.patch(old, [{"op": "replace", "path": "/spec", "value": crd["spec"]}])
        eventually(lambda: crd["spec"]["names"]["kind"] in self.cluster.discover(), SLOW, interval=0.5)
