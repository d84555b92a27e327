"""Plant each of `FAULTS` in a namespace of its own, and ask `why` as an admin and as a viewer there.

With USHER_TEST_RECORD set, what the cluster held is recorded for tests/unit/commands/why/test_planted.py.
"""

import asyncio
import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from kueue_usher import keys
from kueue_usher.kube.api import connect
from tests.cluster.faults import FAULTS, RESERVED, SPOT
from tests.cluster.handed import SLOW, Installation
from tests.harness import ApiError, crds, eventually, manifests, queues
from tests.harness.manifests import ours
from tests.harness.waiting import repeating
from tests.unit.commands.why import planted

pytestmark = [pytest.mark.alone, pytest.mark.real_jobset, pytest.mark.real_lws]

GHOST = "no-kubelet"  # The tests cannot stop a kubelet, so the node that they lose never had one.
CONTROLLER_PODS = "app.kubernetes.io/name=kueue-usher-controller"
AT_ONCE = 20
MARK = {"example.com/planted": "true"}


def merge(base, more):
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: merge(base.get(key), value) for key, value in more.items()}
    return more


def make_patient(request):
    """So many runs at once can make a busy API server or webhook say "try again"."""

    def retry(*args, **options):
        for _ in range(30):
            try:
                return request(*args, **options)
            except ApiError as error:
                if error.status not in (429, 500, 503):
                    raise
            time.sleep(3)
        return request(*args, **options)

    return retry


def list_values(tree):
    """Yield the keys and texts in an object, and of its conditions the reasons and the types that hold."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            if key != "type" or tree.get("status") == "True":
                yield key
                yield from list_values(value)
    elif isinstance(tree, list):
        for each in tree:
            yield from list_values(each)
    else:
        yield tree


class Plot:
    """One fault's namespace, ClusterQueue and accelerator."""

    def __init__(self, field, name):
        self.field, self.cluster, self.fault = field, field.cluster, FAULTS[name]
        self.name, self.namespace = name, planted.name_namespace(name)
        self.accelerator = name.upper() if self.fault.devices else "H100"
        self.resource = f"example.com/{self.accelerator.lower()}"
        self.labels = {self.resource: "true"}
        self.pools = {"reserved": RESERVED, "spot": SPOT} if self.fault.has_pools else {"any": {}}
        self.undo = ExitStack()

    def describe_accelerator(self):
        pools = [{"name": name, "nodeLabels": labels} for name, labels in self.pools.items() if labels]
        return {"resource": self.resource, "nodeLabels": self.labels} | ({"pools": pools} if pools else {})

    def make_queue(self):
        flavors = {f"{self.accelerator.lower()}-{pool}": labels for pool, labels in self.pools.items()}
        quota = {name: {self.resource: self.fault.quota} for name in flavors}
        made = [queues.flavor(name, nodeLabels=self.labels | labels) for name, labels in flavors.items()]
        made += [
            queues.cluster_queue(self.namespace, quota, preemption={"withinClusterQueue": "LowerPriority"})
        ]
        for each in made:
            each = json.loads(json.dumps(each).replace(f'"{manifests.GPU}"', '"example.com/unused"'))
            self.cluster.apply(merge(each, {"metadata": {"labels": MARK}}))

    def plant(self):
        labels, notes = self.field.release.labels | MARK, ours(cluster_queue=self.namespace)
        self.cluster.make_namespace(self.namespace, labels=labels, annotations=notes)
        account = {"kind": "ServiceAccount", "name": "viewer"}
        binding = {"roleRef": {"kind": "ClusterRole", "name": "view"}, "subjects": [account]}
        binding |= {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding"}
        for each in ({"apiVersion": "v1", "kind": "ServiceAccount"}, binding):
            self.cluster.create(each | {"metadata": {"name": "viewer"}}, self.namespace)
        self.fault.plant(self)

    # What to submit. `main` and `pods` add to the container and the pod, and `spec` to the object.

    def build_template(self, devices=1, script="sleep inf", init=None, main=None, pods=None, volumes=()):
        template = self.cluster.runnable(manifests.template("1m", requests={self.resource: devices}), script)
        (container,), spec = template["spec"]["containers"], template["spec"]
        first = (
            [container | {"name": "setup", "command": ["sh", "-c", init], "resources": {}}] if init else []
        )
        more = {"containers": [merge(container, main or {})], "initContainers": first, "volumes": volumes}
        return {"spec": spec | more | {"automountServiceAccountToken": False} | (pods or {})}

    def _submit(self, build, place, name="run", labels=None, annotations=None, spec=None, **pods):
        labels = ours(accelerator=self.accelerator) | (labels or {})
        made = merge(build(name, labels, annotations), {"spec": place(self.build_template(**pods))})
        return self.cluster.create(merge(made, {"spec": spec or {}}), self.namespace)

    def pod(self, name="run", **more):
        return self._submit(manifests.pod, lambda template: template["spec"], name, **more)

    def group(self, annotations=None, **more):
        notes = {keys.GROUP_COUNT_ANNOTATION: "2"} | (annotations or {})
        return [
            self.pod(f"run-{n}", labels={keys.GROUP_LABEL: "run"}, annotations=notes, **more) for n in "01"
        ]

    def job(self, name="run", count=1, **more):
        shape = {"parallelism": count, "completions": count, "backoffLimit": 0}
        return self._submit(manifests.job, lambda template: shape | {"template": template}, name, **more)

    def jobset(self, **more):
        def place(template):
            job = {"spec": {"parallelism": 1, "completions": 1, "backoffLimit": 0, "template": template}}
            return {"replicatedJobs": [{"name": "worker", "replicas": 2, "template": job}]}

        return self._submit(manifests.jobset, place, **more)

    def lws(self, size=2, **more):
        def place(template):
            serving = merge(template, {"spec": {"restartPolicy": "Always"}})
            return {
                "leaderWorkerTemplate": {"size": size, "workerTemplate": serving, "restartPolicy": "None"}
            }

        return self._submit(manifests.lws, place, **more)

    def squat(self, devices):
        """Another tenant, who has not opted in, takes devices of the first node."""
        other = self.cluster.make_namespace(f"{self.namespace}-{planted.STRANGER}", labels=MARK)
        server = manifests.server("Deployment", planted.STRANGER, replicas=1)
        template = self.build_template(devices, pods={"restartPolicy": "Always", "nodeSelector": RESERVED})
        self.cluster.create(merge(server, {"spec": {"template": template}}), other)
        self.wait_for("Running", namespace=other)

    def orphan(self, job):
        self.wait_for("Running")
        self.cluster.request("DELETE", self.cluster.find_resource(job).build_path(job.namespace, job.name))
        find = self.cluster.list
        self._wait(lambda: all(each.has_condition("Finished") for each in find("Workload", self.namespace)))

    def limit_pods(self, count):
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
        made = self.cluster.create(quota | {"spec": {"hard": {"pods": count}}}, self.namespace)
        self._wait(lambda: self.cluster.get(made)["status"].get("used"))

    # The nodes.

    def label_node(self, number, labels):
        self.cluster.patch("Node", {"metadata": {"labels": labels}}, self.field.nodes[number])

    def change_node(self, number, change):
        name = self.field.nodes[number]
        self.cluster.patch("Node", change, name)
        self.undo.callback(self.cluster.patch, "Node", {"spec": dict.fromkeys(change["spec"])}, name)

    def offer(self, number, devices):
        amounts = {self.resource: str(devices)}
        self.cluster.set_status(
            "Node", {"capacity": amounts, "allocatable": amounts}, self.field.nodes[number]
        )

    def lose_node(self):
        self.field.is_ghost_lost.set()

    def wait_for_lost_node(self):
        self._wait(lambda: self.cluster.get("Node", GHOST).has_condition("Ready", "Unknown"))

    def wait_for(self, sign, count=1, kind="Pod", namespace=None):
        """Return the objects whose status, or whose reason, shows this sign."""

        def find():
            listed = self.cluster.list(kind, namespace or self.namespace)
            found = [each for each in listed if sign in list_values([each.get("status"), each.get("reason")])]
            return found if len(found) >= count else None

        return self._wait(find, f"fewer than {count} {kind}s show {sign}")

    def wait_until_gone(self):
        self.wait_for("Stopped", kind="Event")
        self._wait(
            lambda: not any(it.name.startswith("run") for it in self.cluster.list("Pod", self.namespace))
        )

    def _wait(self, check, message="it did not come about"):
        return eventually(check, SLOW, interval=3, message=f"{self.name}: {message}")

    # What we say of it.

    def wait_until_told(self):
        """Wait for the Event that its owner is owed. It may take a later survey to have the whole cause."""
        fault = self.fault
        words = fault.words if fault.event == fault.reason else ()

        def is_told():
            events = self.cluster.list("Event", self.namespace, fields="source=kueue-usher-controller")
            assert not any(planted.STRANGER in each["message"] for each in events)
            return any(
                it["reason"] == fault.event and all(w in it["message"] for w in words) for it in events
            )

        eventually(lambda: not fault.event or is_told(), 90, interval=3, message=f"no Event {fault.event}")

    def ask(self, kubeconfig):
        async def ask():
            async with connect(str(kubeconfig)) as api:
                return await planted.ask(api, self.name)

        return asyncio.run(ask())

    def examine(self):
        """Plant it, and return the answers of an admin and a viewer."""
        with self.undo:
            try:
                self.plant()
                self.wait_until_told()
                viewer = self.cluster.write_kubeconfig("viewer", self.namespace)
                with self.field.asking:
                    return self.ask(self.field.kubeconfig), self.ask(viewer)
            finally:
                spaces, find = [self.namespace, f"{self.namespace}-{planted.STRANGER}"], self.cluster.find
                held = [
                    it for kind in planted.LOCAL for each in spaces for it in self.cluster.list(kind, each)
                ]
                held += filter(
                    None, [find("ClusterQueue", spaces[0]), *(find("Namespace", it) for it in spaces)]
                )
                self.field.held[self.name] = [*held, *self.cluster.list("Node")], self.resource


class Field:
    """A release with an admin's own flavors, so that it claims none of the chart's names."""

    def __init__(self, cluster, stack, names):
        self.cluster, self.release = cluster, Installation(cluster, planted.RELEASE)
        self.nodes = [*sorted(each.name for each in cluster.list("Node"))[:2], GHOST]
        self.kubeconfig = cluster.write_kubeconfig("planter", "default", admin=True)
        self.is_ghost_lost, self.asking, self.held = threading.Event(), threading.Lock(), {}
        self.plots = [Plot(self, name) for name in names]
        stack.callback(self._clear)
        accelerators = {each.accelerator: each.describe_accelerator() for each in self.plots}
        policy = {"defaults": {"queue": "main", "priority": "normal"}, "accelerators": accelerators}
        self.release.deploy({"policy": policy, "controller": {"stuckAfter": "20s"}})
        self._let_viewers_see_kueue()
        cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": GHOST}})
        stack.enter_context(repeating(self._beat, 5))
        self._equip_nodes(stack)
        for each in self.plots:
            each.make_queue()

    def _let_viewers_see_kueue(self):
        """As the roles that come with Kueue do."""
        labels = MARK | {"rbac.authorization.k8s.io/aggregate-to-view": "true"}
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
        rule = {"apiGroups": ["*"], "resources": planted.VIEWED_CRDS, "verbs": ["get", "list"]}
        self.cluster.apply(role | {"metadata": {"name": "planted-viewer", "labels": labels}, "rules": [rule]})

    def _beat(self):
        if not self.is_ghost_lost.is_set():
            ready = queues.condition("Ready", "True", "KubeletReady")
            beat = {"conditions": [ready | {"lastHeartbeatTime": ready["lastTransitionTime"]}]}
            self.cluster.set_status("Node", beat, GHOST)

    def _equip_nodes(self, stack):
        for number, name in enumerate(self.nodes):
            counts = {it.resource: (*(it.fault.devices or (99, 99)), 0)[number] for it in self.plots}
            amounts = {resource: str(count) for resource, count in counts.items() if count}
            labels = dict.fromkeys(amounts, "true") | (RESERVED, SPOT, {})[number]
            amounts |= {"cpu": "4", "memory": "4Gi", "pods": "9"} if name == GHOST else {}
            self._equip(name, labels, amounts)
            stack.callback(self._equip, name, dict.fromkeys(labels), dict.fromkeys(amounts))

    def _equip(self, node, labels, amounts):
        self.cluster.patch("Node", {"metadata": {"labels": labels}}, node)
        self.cluster.set_status("Node", {"capacity": amounts, "allocatable": amounts}, node)

    def record(self):
        find = self.cluster.list
        shared = [*find("ResourceFlavor", labels=",".join(MARK)), *find("WorkloadPriorityClass")]
        shared += [it for it in find("ConfigMap", self.release.namespace) if it.name.endswith("-policy")]
        planted.write(crds.find_upstream("kueue").name.removeprefix("kueue-"), shared, self.held)

    def read_metrics(self):
        (pod,) = self.cluster.list("Pod", self.release.namespace, labels=CONTROLLER_PODS)
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}:8080/proxy/metrics"
        samples = (line.rpartition(" ") for line in self.cluster.request("GET", path)["message"].splitlines())
        return {name: value for name, _, value in samples}

    def _clear(self):
        selector = ",".join(MARK)
        for each in self.cluster.list("Namespace", labels=selector):
            self.cluster.remove_namespace(each.name)
        self.cluster.purge([*crds.KUEUE_KINDS, "ClusterRole"], labels=selector)
        self.cluster.delete("Node", GHOST, missing_ok=True)
        self.release.uninstall()


def check_books(field):
    def run(*command):
        flags = ("--output=json", f"--release-namespace={field.release.namespace}")
        return field.cluster.usher(*command, *flags, check=False).stdout

    unqueued = {(it["namespace"], it["kind"], it["reason"]) for it in json.loads(run("top"))["unqueued"]}
    assert {each for each in unqueued if each[0].startswith("p-")} == {
        ("p-held-by-orphans", "Pod", "Orphaned"),
        ("p-held-outside-stranger", "Deployment", "NotQueued"),
        ("p-held-while-stopping", "Pod", "Stopping"),
        ("p-orphaned", "Pod", "Orphaned"),
    }
    report = run("doctor", "--incomplete-for=20s")
    for words in (
        "outlived their Workload hold",
        "deployment/stranger",
        "some of its pods are down",
        "p-no-workload",
    ):
        assert words in report
    assert "p-long-init" not in re.sub("namespace/[a-z-]+", "", report)
    metrics = field.read_metrics()
    assert metrics["usher_leftover_devices"] == "3.0"
    assert float(metrics['usher_stuck_runs{reason="SomePodsDown"}']) >= 2


def test_why_names_each_fault_and_the_books_follow_the_pods(cluster, monkeypatch):
    monkeypatch.setattr(cluster, "request", make_patient(cluster.request))
    with ExitStack() as stack:
        field, outcomes, missed = Field(cluster, stack, FAULTS), {}, []
        for is_disruptive, threads in ((False, AT_ONCE), (True, 1)):
            with ThreadPoolExecutor(threads) as pool:
                plots = [each for each in field.plots if each.fault.is_disruptive == is_disruptive]
                plots.sort(key=lambda each: -len(each.fault.devices))  # One waits for another's lost node.
                outcomes |= {each.name: pool.submit(each.examine) for each in plots}
        if os.environ.get("USHER_TEST_RECORD"):
            field.record()
        for name, outcome in outcomes.items():
            try:
                planted.check_answers(name, *outcome.result())
            except Exception as error:
                missed.append(f"{name}: {error!r}")
        print(f"why named {len(FAULTS) - len(missed)} of {len(FAULTS)} causes", *missed, sep="\n")
        check_books(field)
        assert not missed
