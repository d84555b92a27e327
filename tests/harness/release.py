"""The product under test: the chart installed by Helm, and its Deployment run as local processes."""

import base64
import gzip
import http.client
import json
import ssl
from contextlib import closing, suppress
from pathlib import Path

from tests.harness import crds, loopback
from tests.harness.balancer import Balancer
from tests.harness.replica import Replica
from tests.harness.waiting import eventually

CHART = Path(__file__).parents[2] / "charts" / "kueue-usher"
COMPONENT_LABEL = "app.kubernetes.io/component"


class Release:
    """Installs when made, and waits until its replicas are ready unless `wait` is false.

    `replicas` is the number of processes, whatever the Deployment asks for. One listens on the Service's own
    address, and more share it through a balancer. Helm checks the objects against OpenAPI only with
    `validate`, as that doubles its work. Other keywords are passed to each Replica.
    """

    def __init__(
        self,
        cluster,
        values=None,
        *,
        replicas=1,
        helm=4,
        name="usher",
        namespace="usher-system",
        chart=CHART,
        wait=True,
        validate=False,
        **replica_options,
    ):
        self.cluster, self.name, self.namespace = cluster, name, namespace
        self._helm_version, self._chart, self._replica_options = helm, chart, replica_options
        self._flags = ["--values=-", f"--disable-openapi-validation={not validate}"]
        self._selector = f"app.kubernetes.io/name=kueue-usher,app.kubernetes.io/instance={name}"
        self._balancer = None
        self.replicas = []
        self.controller = None
        self._audit_start = cluster.control_plane.audit_log.stat().st_size
        cluster.releases.append(self)
        try:
            self._deploy("install", values, "--create-namespace")
            if replicas > 1:
                self._balancer = Balancer(self.address, self.replicas)
            for _ in range(replicas):
                self.add_replica(wait=False)
            if wait:
                self.wait_ready()
        except BaseException:
            self.discard()
            raise

    @property
    def replica(self):
        (only,) = self.replicas
        return only

    @property
    def user(self):
        """The name under which the replicas call the API server."""
        return f"system:serviceaccount:{self.namespace}:{self.find('ServiceAccount').name}"

    @property
    def path(self):
        """Where the API server posts reviews now. The replicas replace it from time to time."""
        return self.find("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["service"].get("path")

    def patch_entries(self, field, value=None):
        """Set a field of each webhook entry's `clientConfig`, or with no value remove it."""
        configuration = self.find("MutatingWebhookConfiguration")
        change = {"op": "remove"} if value is None else {"op": "add", "value": value}
        paths = [f"/webhooks/{n}/clientConfig/{field}" for n in range(len(configuration["webhooks"]))]
        self.cluster.patch(configuration, [change | {"path": path} for path in paths])

    def post(self, body, path=None, replica=None):
        """Send this straight to the Service or a replica, as a pod could. Return the status and the text."""
        entry = self.find("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]
        tls = ssl.create_default_context(cadata=base64.b64decode(entry["caBundle"]).decode())
        tls.check_hostname = False  # The certificate has the Service's name, and this is an address.
        address = (replica.host, replica.port) if replica else self.address
        with closing(http.client.HTTPSConnection(*address, context=tls, timeout=60)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", path or entry["service"]["path"], json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def find(self, kind, component=None):
        """Return the webhook's one object of this kind as it is now, or that of the "controller"."""
        part = f"{COMPONENT_LABEL}={component}" if component else f"!{COMPONENT_LABEL}"
        (only,) = self.cluster.list(kind, self.namespace, labels=f"{self._selector},{part}")
        return only

    def find_policy(self):
        """Return the policy's ConfigMap."""
        configmaps = self.cluster.list("ConfigMap", self.namespace, labels=self._selector)
        return next(each for each in configmaps if "policy.yaml" in each.get("data", {}))

    def add_replica(self, *, wait=True, **options):
        if not self._balancer and any(replica.process.alive for replica in self.replicas):
            raise ValueError("one replica has the Service's address: install with replicas=2 to run more")
        host = loopback.pick_pod_address() if self._balancer else self.address[0]
        replica = Replica(self, host, **(self._replica_options | options))
        self.replicas.append(replica)
        return replica.wait_ready() if wait else replica

    def start_controller(self, *, wait=True, **options):
        """Run the controller's Deployment, in place of any earlier process. Keywords go to its Replica."""
        if self.controller:
            self.controller.kill()
        self.controller = Replica(self, loopback.pick_pod_address(), component="controller", **options)
        return self.controller.wait_ready() if wait else self.controller

    def wait_ready(self):
        for replica in self.replicas:
            replica.wait_ready()

    def wait_for_policy(self):
        """Wait until every running replica has the ConfigMap's current version in force."""
        version = self.find_policy()["metadata"]["resourceVersion"]
        eventually(
            lambda: all(
                replica.read_metric("usher_policy_info", resource_version=version)
                for replica in self._running()
            ),
            message=f"policy version {version} is not in force",
        )

    def upgrade(self, values, *flags, wait=True, chart=None, roll=True):
        """`helm upgrade` to exactly these values. A changed pod template rolls the replicas, if `roll`."""
        self._chart = chart or self._chart
        self._change(lambda: self._deploy("upgrade", values, "--reset-values", *flags), wait, roll)

    def rollback(self, *args, wait=True, roll=True):
        """`helm rollback` to the revision before this one, unless `args` name another."""
        self._change(lambda: self._helm("rollback", self.name, *args), wait, roll)

    def roll(self, **options):
        """Replace each replica. Behind the balancer, a new one is ready before an old one gets SIGTERM."""
        for old in self._running():
            if self._balancer:
                self.add_replica(**old.options | options)
                old.stop()
                self.replicas.remove(old)
            else:
                old.kill()
                old.options |= options
                old.start().wait_ready()

    def read_metric(self, name, /, **labels):
        """Return `Replica.read_metric`, summed over those that run."""
        return sum(replica.read_metric(name, **labels) for replica in self._running())

    def read_logs(self):
        return [line for replica in self.replicas for line in replica.read_logs()]

    def wait_for_reviews(self, count=1, **fields):
        """Return the logged reviews that have these fields. A replica answers first, and logs afterwards."""

        def read():
            wanted = {"message": "review", **fields}
            reviews = [line for line in self.read_logs() if wanted.items() <= line.items()]
            assert len(reviews) >= count, reviews
            return reviews

        return eventually(read)

    def read_requests(self, component=None):
        """Return the replicas' or the controller's requests since the install, less the probe's dry runs."""
        user = f"system:serviceaccount:{self.namespace}:{self.find('ServiceAccount', component).name}"
        requests = self.cluster.control_plane.read_requests(user, self._audit_start)
        return [each for each in requests if not each.uri.endswith("/leases?dryRun=All")]

    def stop(self):
        """Kill the replicas and the controller, and leave the chart installed."""
        for replica in filter(None, [*self.replicas, self.controller]):
            replica.kill()
        if self._balancer:
            self._balancer.stop()
            self._balancer = None

    def uninstall(self, *, purge=True):
        """`helm uninstall`. With `purge`, also remove the Kueue objects that the chart made and keeps."""
        self._remove(lambda: self._helm("uninstall", self.name, "--ignore-not-found"), purge)

    def discard(self, *, purge=True):
        """Clean up as `uninstall` would, at a fraction of Helm's cost."""
        self._remove(self._delete_objects, purge)

    def _remove(self, delete, purge):
        self.stop()
        if self in self.cluster.releases:
            self.cluster.releases.remove(self)
            delete()
            pods = f"app.kubernetes.io/instance={self.name}"
            self.cluster.purge(["ReplicaSet", "Pod"], self.namespace, labels=pods)
            if purge:
                self.cluster.purge(crds.KUEUE_KINDS, labels=self._selector)

    def _delete_objects(self):
        # The API server takes a moment to forget a webhook or a policy, so those go first.
        for each in sorted(self._list_objects(), key=lambda it: not it["apiVersion"].startswith("admission")):
            if each["kind"] not in crds.KUEUE_KINDS:
                with suppress(LookupError):  # The object is gone, or its CRD is.
                    self.cluster.delete(each)

    def _list_objects(self):
        """Return the objects of the last revision, and the Secrets in which Helm keeps the revisions."""
        revisions = self.cluster.list("Secret", self.namespace, labels=f"owner=helm,name={self.name}")
        if not revisions:
            return []
        last = max(revisions, key=lambda each: int(each.labels["version"]))
        packed = base64.b64decode(base64.b64decode(last["data"]["release"]))
        return [*crds.parse_documents(json.loads(gzip.decompress(packed))["manifest"]), *revisions]

    def _running(self):
        return [replica for replica in self.replicas if replica.is_running]

    def _change(self, run_helm, wait, roll):
        template = self.find("Deployment")["spec"]["template"]
        run_helm()
        if roll and self.find("Deployment")["spec"]["template"] != template:
            self.roll()
        if wait:
            self.wait_for_policy()

    def _deploy(self, verb, values, *flags):
        result = self._helm(verb, self.name, self._chart, *self._flags, *flags, input=values or {})
        self.notes = result.stdout.partition("NOTES:\n")[2]
        service = self.find("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]["service"]
        cluster_ip = self.cluster.get("Service", service["name"], service["namespace"])["spec"]["clusterIP"]
        self.address = (cluster_ip, service["port"])

    def _helm(self, *args, input=None):
        return self.cluster.helm(*args, "-n", self.namespace, input=input, version=self._helm_version)
