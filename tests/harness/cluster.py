"""A whole test cluster, which is also its administrator's client."""

import secrets
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from tests.harness import crds, etcd
from tests.harness.admin import USHER, Admin
from tests.harness.client import TESTERS_GROUP, NotFoundError
from tests.harness.control_plane import ControlPlane
from tests.harness.controllers import Controller, find_binary
from tests.harness.kubelet import Kubelet
from tests.harness.kueue import Kueue
from tests.harness.process import read_tail
from tests.harness.tools import Tools
from tests.harness.waiting import eventually

MANAGED_LABEL = "kueue-usher.io/managed"

running = []
missed = set()  # The controllers for want of which the current test has left something unchecked.

WORKER_LABEL = "multikueue-worker"  # On the Secrets that `reset` removes.


class Cluster(Admin):
    """Starts when made; `stop()` it, or use it in a `with`.

    `kueue` is the API version to install, or None. With `real=False` no upstream controller runs, whatever
    the variables say. With `controllers=False` nothing runs but etcd and the API server. `program`
    is what runs as `kueue-usher`.
    """

    plane_type = ControlPlane

    def __init__(
        self,
        tools=None,
        *,
        kueue=crds.KUEUE_VERSION,
        kueue_config=None,
        real=True,
        controllers=True,
        apiserver_flags=(),
        program=USHER,
    ):
        self.tools, self.program = tools or Tools(), program
        self.folder = Path(tempfile.mkdtemp(prefix="usher-cluster-"))
        self.control_plane = plane = self.plane_type(self.tools, self.folder, apiserver_flags)
        super().__init__(plane.url, plane.pki.ca, plane.headers)
        self.pki, self.kubeconfig = plane.pki, plane.kubeconfig
        self.kubelet = Kubelet(self)
        self.kueue = Kueue(self, real=real and controllers)
        self.controllers = {
            project: Controller(self, project)
            for project in ("jobset", "lws")
            if real and controllers and find_binary(project)
        }
        self.releases = []
        self.namespaces = []
        self._initial_kueue = (kueue, kueue_config or {})
        running.append(self)
        try:
            self._start(controllers)
        except BaseException:
            self.stop()
            raise

    def _start(self, controllers):
        self.control_plane.start_etcd()
        self.control_plane.start_apiserver()
        self._make_admin(TESTERS_GROUP, {"kind": "Group", "name": TESTERS_GROUP})
        self.install_crds(crds.build_workload_crds())
        for controller in self.controllers.values():
            controller.install()
            controller.start()
        self._restore_kueue()
        for controller in self.controllers.values():
            controller.wait_ready()
        if controllers:
            # Last, since the garbage collector looks for new kinds only twice a minute.
            self.control_plane.start_controllers()
            manager = self.control_plane.processes["kube-controller-manager"]
            manager.wait_until(lambda: self.find("ServiceAccount", "default"))

    def stop(self):
        if self in running:
            running.remove(self)
            for part in (*self.releases, self.kueue.controller, *self.controllers.values()):
                if part:
                    part.stop()
            self.control_plane.stop()
            self.close()
            shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def has_upstream(self):
        """Whether the real Kueue, JobSet or LWS runs here."""
        return bool(self.kueue.controller or self.controllers)

    def can_check(self, *projects):
        """Return whether these real controllers run. If not, a skip is reported beside the test's result."""
        started = self.controllers | {"kueue": self.kueue.controller}
        absent = {project for project in projects if not started.get(project)}
        missed.update(absent)
        return not absent

    def make_namespace(self, name="test", *, managed=True, labels=None, annotations=None):
        """Create the namespace `<random>-<name>`, or put the random part where `name` has `{}`."""
        unique = (name if "{}" in name else "{}-" + name).format("n" + secrets.token_hex(3))
        labels = ({MANAGED_LABEL: "true"} if managed else {}) | (labels or {})
        metadata = {"name": unique, "labels": labels, "annotations": annotations}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        self.namespaces.append(unique)
        self.kueue.wait_for_namespace(unique)
        return unique

    def ensure_namespace(self, name):
        super().ensure_namespace(name)
        self.kueue.wait_for_namespace(name)

    def remove_namespace(self, name):
        """Remove a namespace at once and free its quota, where Kubernetes would take many seconds."""
        if name in self.namespaces:
            self.namespaces.remove(name)
        with suppress(NotFoundError):
            self.delete("Namespace", name)
            self._empty(name)
            released = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {}}
            self.replace(released, subresource="finalize")

    def reset(self):
        """Remove the releases, the namespaces from `make_namespace`, the nodes and Kueue's objects."""
        for release in list(self.releases):
            release.discard(purge=False)
        for name in list(self.namespaces):
            self.remove_namespace(name)
        for secret in self.list("Secret", "kueue-system", labels=WORKER_LABEL):
            self.delete(secret)
        self.purge(["Node", *crds.KUEUE_KINDS])
        self._restore_kueue()

    def connect_worker(self, worker, secret="worker-kubeconfig"):
        """Store the kubeconfig with which this cluster's MultiKueue reaches `worker`, in a Secret."""
        token = worker.create_admin_token("multikueue-sa", "kueue-system")
        kubeconfig = worker.control_plane.write_kubeconfig("multikueue", {"token": token})
        metadata = {"name": secret, "namespace": "kueue-system", "labels": {WORKER_LABEL: "true"}}
        data = {"kubeconfig": kubeconfig.read_text()}
        return self.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}
        ).name

    def read_log_tails(self):
        """Return the end of each log by program: more of our replicas' than of the rest."""
        return {
            log.stem: read_tail(log, 25 if log.stem.startswith("replica") else 4)
            for log in sorted(self.folder.glob("*.log"))
        }

    def _empty(self, namespace):
        for each in self.list("Service", namespace):  # Only the API server can free a Service's address.
            self.delete(each, missing_ok=True)
        kinds = [kind for kind in crds.CONTENT_KINDS if (None, kind) in self._resources]
        erase = partial(etcd.erase, self.control_plane.etcd_url, [*map(self.find_resource, kinds)], namespace)
        eventually(lambda: not erase(), 120, interval=0.02, message=f"{namespace} is not empty")

    def _restore_kueue(self):
        version, config = self._initial_kueue
        if self.kueue.version != version:
            if self.kueue.version:
                self.kueue.remove()
            if version:
                self.kueue.install(version, config)
        elif version and self.kueue.overrides != config:
            self.kueue.configure(config)
