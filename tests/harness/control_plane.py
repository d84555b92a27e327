"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler as local processes."""

import base64
import http.client
import json
import secrets
from typing import NamedTuple

from tests.harness import loopback
from tests.harness.client import ApiError, Client
from tests.harness.controllers import find_binary
from tests.harness.loopback import LOCALHOST
from tests.harness.pki import Pki
from tests.harness.process import Process

MUTATING_ADMISSION_POLICY = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)

_CONTROLLERS = (
    "cronjob,daemonset,deployment,garbagecollector,job,namespace,podgc,replicaset,serviceaccount,statefulset"
)
_UNAUDITED_NAMESPACES = ("kube-system", "kueue-system", "jobset-system", "lws-system")
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "userGroups": [f"system:serviceaccounts:{ns}" for ns in _UNAUDITED_NAMESPACES]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}


class AuditedRequest(NamedTuple):
    verb: str
    resource: str | None
    namespace: str | None
    name: str | None
    status: int | None
    uri: str


class ControlPlane:
    names = ()  # That the API server has besides loopback.

    def __init__(self, tools, folder, apiserver_flags=()):
        self._tools, self._folder, self._extra_flags = tools, folder, apiserver_flags
        # Only Kueue needs RSA, whose handshakes are up to a tenth of the API server's work.
        self.pki = Pki(folder / "pki", *self.names, elliptic=not find_binary("kueue"))
        self.port = loopback.pick_port()
        self.url = f"https://{LOCALHOST}:{self.port}"
        self.token = secrets.token_hex(16)
        self.headers = [("Authorization", f"Bearer {self.token}")]
        self.kubeconfig = self.write_kubeconfig("admin", {"token": self.token})
        self.audit_log = folder / "audit.jsonl"
        self.audit_log.touch()
        self.processes = {}
        self.etcd_url = f"http://{LOCALHOST}:{loopback.pick_port()}"
        self._service_range = loopback.pick_service_range()
        # The real users, since the chart's matchConditions and the policy's trustedUsers name them.
        self._component_tokens = {
            name: secrets.token_hex(16) for name in ("kube-controller-manager", "kube-scheduler")
        }
        users = [f"{self.token},admin,admin,system:masters"]
        users += [f"{token},system:{name},{name}" for name, token in self._component_tokens.items()]
        (folder / "tokens.csv").write_text("\n".join(users))
        (folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))

    def write_kubeconfig(self, name, user, server=None):
        ca = base64.b64encode(self.pki.ca.read_bytes()).decode()
        cluster = {"server": server or self.url, "certificate-authority-data": ca}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self._folder / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def build_network_flags(self):
        return [
            f"--bind-address={LOCALHOST}",
            f"--advertise-address={LOCALHOST}",
            # On loopback, so that a local process can listen on a Service's own address.
            f"--service-cluster-ip-range={self._service_range}",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        ]

    def build_manager_flags(self):
        return [f"--controllers={_CONTROLLERS}"]

    def start_etcd(self):
        peer = f"http://{LOCALHOST}:{loopback.pick_port()}"
        self._start(
            self._tools.etcd,
            f"--data-dir={self._folder / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )

    def start_apiserver(self):
        process = self._start(
            self._tools.kube_apiserver,
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.pki.cert}",
            f"--tls-private-key-file={self.pki.key}",
            f"--token-auth-file={self._folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.pki.key}",
            f"--service-account-signing-key-file={self.pki.key}",
            "--feature-gates=WatchList=false",  # This etcd cannot stream lists.
            "--allow-privileged",
            f"--audit-policy-file={self._folder / 'audit-policy.json'}",
            f"--audit-log-path={self.audit_log}",
            "--audit-log-maxsize=10000",
            *self.build_network_flags(),
            *self._extra_flags,
        )
        probe = Client(self.url, self.pki.ca, self.headers)

        def is_ready():
            try:
                return probe.request("GET", "/readyz")
            except (OSError, http.client.HTTPException, ApiError):
                return False

        process.wait_until(is_ready)
        probe.close()

    def stop_apiserver(self):
        self.processes["kube-apiserver"].kill()

    def restart_apiserver(self):
        self.stop_apiserver()
        self.start_apiserver()

    def start_controllers(self):
        manager_flags = [*self.build_manager_flags(), "--use-service-account-credentials"]
        for program, flags in (
            (self._tools.kube_controller_manager, manager_flags),
            (self._tools.kube_scheduler, []),
        ):
            kubeconfig = self.write_kubeconfig(program.name, {"token": self._component_tokens[program.name]})
            self._start(
                program,
                f"--kubeconfig={kubeconfig}",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
                *flags,
            )

    def stop(self):
        for process in reversed(self.processes.values()):
            process.kill()

    def read_requests(self, user, offset=0):
        """Return what a service account has asked of the API server, oldest first. A watch counts once."""
        requests = {}
        for line in self.audit_log.read_bytes()[offset:].split(b"\n")[:-1]:
            event = json.loads(line)
            if event["user"]["username"] == user:
                about = event.get("objectRef", {})
                requests[event["auditID"]] = AuditedRequest(
                    event["verb"],
                    about.get("resource"),
                    about.get("namespace"),
                    about.get("name"),
                    event.get("responseStatus", {}).get("code"),
                    event["requestURI"],
                )
        return list(requests.values())

    def _start(self, program, *flags):
        self.processes[program.name] = Process([program, *flags], self._folder / f"{program.name}.log")
        return self.processes[program.name]
