"""Kueue in a test cluster: always its CRDs and ConfigMap, and its controller when one is named."""

import os

import yaml

from kueue_usher.jobs.kinds import KINDS
from tests.harness import crds
from tests.harness.controllers import Controller, encode_file, find_binary
from tests.harness.waiting import eventually

NAMESPACE = "kueue-system"
IS_OLDEST = crds.KUEUE_VERSION == "v1beta1"  # Kueue 0.14.
LACKED_KINDS = ("RayService", "SparkApplication") if IS_OLDEST else ()
_OFF = (*LACKED_KINDS, os.environ.get("USHER_TEST_INTEGRATION_OFF"))
FRAMEWORKS = tuple(kind.framework for kind in KINDS.values() if kind.name not in _OFF)
# Kueue does not start until it has put its CA into the conversion webhooks of these.
_CONVERTED_KINDS = {"ClusterQueue", "Cohort", "LocalQueue", "MultiKueueCluster", "Workload"}


class Kueue:
    def __init__(self, cluster, *, real):
        self._cluster = cluster
        self._may_be_real = real and find_binary("kueue")
        self._crds = []
        self.version = None
        self.overrides = {}
        self.controller = None

    @property
    def api_version(self):
        return f"{crds.KUEUE_GROUP}/{self.version}"

    def install(self, version=crds.KUEUE_VERSION, config=None):
        """Another version stands for another Kueue, and so never has the controller."""
        self.version = version
        self._crds = crds.build_kueue_crds(version)
        self._cluster.ensure_namespace(NAMESPACE)
        if self._may_be_real and version == crds.KUEUE_VERSION:
            self._install_controller()
        self._cluster.install_crds(self._crds)
        self.configure(config)

    def remove(self):
        """Remove Kueue with all of its objects."""
        if self.controller:
            # Its conversion webhook goes with it, and the objects could not be deleted without.
            self._cluster.purge(crds.KUEUE_KINDS)
            self.controller.uninstall()
        self._cluster.remove_crds(self._crds)
        self._cluster.delete(self._build_configmap({}), missing_ok=True)
        self.version = self.controller = None

    def configure(self, overrides=None):
        """Set Kueue's configuration to the default with these top-level keys replaced, and restart it."""
        self.overrides = overrides or {}
        config = {
            "apiVersion": f"config.{self.api_version}",
            "kind": "Configuration",
            "integrations": {"frameworks": list(FRAMEWORKS)},
        } | self.overrides
        self._cluster.apply(self._build_configmap(config))
        if self.controller:
            # The visibility server would listen on every interface. With its certificate management off,
            # Kueue reads a fixed folder under /etc, so that stays on and finds our certificate valid.
            gates = config.get("featureGates", {}) | {"VisibilityOnDemand": False}
            gates |= {} if IS_OLDEST else {"SparkApplicationIntegration": True}
            self.controller.stop()
            self.controller.start(
                config | {"featureGates": gates, "internalCertManagement": {"enable": True}}
            )
            self.controller.wait_ready()

    def wait_for_namespace(self, name):
        """Until a new namespace is in its cache, Kueue's webhook refuses every pod there."""
        if self.controller and self.controller.is_running:
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe", "namespace": name}}
            eventually(
                lambda: self.controller.review("/mutate--v1-pod", pod)["allowed"],
                60,
                interval=0.02,
                message=f"Kueue has not seen the namespace {name}",
            )

    def _install_controller(self):
        self.controller = Controller(self._cluster, "kueue")
        self.controller.install()
        self._cluster.apply(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "kueue-webhook-server-cert", "namespace": NAMESPACE},
                "data": {path.name: encode_file(path) for path in self._cluster.pki.folder.iterdir()},
            }
        )
        webhook = {
            "clientConfig": self.controller.build_client_config("/convert"),
            "conversionReviewVersions": ["v1"],
        }
        for crd in self._crds:
            if crd["spec"]["names"]["kind"] in _CONVERTED_KINDS and not IS_OLDEST:
                crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}

    def _build_configmap(self, config):
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "kueue-manager-config", "namespace": NAMESPACE},
            "data": {"controller_manager_config.yaml": yaml.safe_dump(config)},
        }
