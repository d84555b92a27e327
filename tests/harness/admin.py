"""What an administrator can do to any cluster, whoever started it."""

import json
import sys
from contextlib import suppress
from pathlib import Path

from tests.harness.client import Client, NotFoundError
from tests.harness.process import run
from tests.harness.waiting import eventually

USHER = Path(sys.executable).with_name("kueue-usher")


class Admin(Client):
    """A subclass sets `tools`, `kubeconfig` and a scratch `folder`."""

    program = USHER

    def ensure_namespace(self, name):
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    def kubectl(self, *args, input=None, check=True):
        """Return the CompletedProcess. `input` is text, or a manifest for `-f -`."""
        return self._run([self.tools.kubectl, *args], input, check)

    def helm(self, *args, input=None, check=True, version=4):
        return self._run([self.tools.helm3 if version == 3 else self.tools.helm, *args], input, check)

    def usher(self, *args, input=None, check=True, env=None):
        """Run a `kueue-usher` command against this cluster, as its administrator."""
        return self._run([self.program, *args], input, check, env)

    def purge(self, kinds, namespace=None, *, labels=None):
        """Delete every object of these kinds, finalizers or not, and wait until none is left.

        Owners come before what they own, so nothing brings back a kind that is before the first one found.
        """
        served = self.discover()
        left = [kind for kind in kinds if kind in served]

        def is_clean():
            found = [each for kind in left for each in self.list(kind, namespace, labels=labels)]
            if found:
                del left[: left.index(found[0]["kind"])]
            for each in found:
                with suppress(NotFoundError):
                    self.delete(each, grace=0)
                    if each["metadata"].get("finalizers"):
                        self.patch(each, {"metadata": {"finalizers": None}})
            return not found

        eventually(is_clean, 120, interval=0.02, message=f"some of {kinds} remain")

    def install_crds(self, definitions):
        for crd in definitions:
            self.create(crd)
        kinds = {crd["spec"]["names"]["kind"] for crd in definitions}
        eventually(lambda: kinds <= self.discover(), 120, message="the CRDs are not served")

    def remove_crds(self, definitions):
        kinds = {crd["spec"]["names"]["kind"] for crd in definitions}
        self.purge(kinds)
        for crd in definitions:
            self.delete(crd, missing_ok=True)
        eventually(lambda: not any(map(self.find, definitions)) and not kinds & self.discover(), 120)

    def create_token(self, service_account, namespace):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return self.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]

    def create_admin_token(self, service_account, namespace):
        """Create a service account that may do anything, and return a token for it."""
        self.ensure_namespace(namespace)
        account = {"name": service_account, "namespace": namespace}
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
        self._make_admin(service_account, {"kind": "ServiceAccount", **account})
        return self.create_token(service_account, namespace)

    def _make_admin(self, name, subject):
        self.apply(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": f"test-{name}"},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [subject],
            }
        )

    def _run(self, command, input, check, env=None):
        folders = {
            name: self.folder / name for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME")
        }
        text = json.dumps(input) if isinstance(input, dict) else input
        env = {"KUBECONFIG": self.kubeconfig, **folders, **(env or {})}
        return run(command, env=env, input=text, check=check, timeout=360)
