"""Seeded cases on the real Kueue and kube-scheduler: what becomes of a run when its cluster is empty.

Many cases share the control plane. A label on a case's nodes and flavors keeps it to itself, and a taint on
each flavor lets a trial choose among them. The webhook sees neither: it is asked elsewhere, case by case.
"""

import copy
import itertools
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.e2e.scheduling import list_templates
from tests.harness import NotFoundError, queues
from tests.harness.client import Object
from tests.harness.manifests import GPU, pod
from tests.unit.decision.placement.comparison import ALONE, PLACED, STRANDED, WAITING, name_trial
from tests.unit.decision.placement.seeded_clusters import HOST, tolerate
from tests.unit.decision.placement.seeded_runs import KUEUE, UNCONSTRAINED

CLUSTER_OPTIONS = {
    "kueue_config": {"clientConnection": {"qps": 500, "burst": 1000}},
    # Events would be a fifth of all writes.
    "apiserver_flags": ["--runtime-config=events.k8s.io/v1=false,/v1/events=false"],
}
CASE_LABEL = "example.com/case"
NAMESPACE = "trials"
UNMANAGED = "kube-system"  # Kueue's webhooks leave its pods alone.
AT_ONCE = 40
POLL_SECONDS = 0.5
# Kueue and the scheduler both try again within a second when their caches were behind.
SETTLE_SECONDS = 4
STEP_SECONDS = 300


class Trials:
    """Each case is played by a generator, which yields whenever it needs a later look at the cluster."""

    def __init__(self, cluster, *, tries_flavors):
        self.cluster, self.tries_flavors = cluster, tries_flavors
        self.seen = defaultdict(list)  # By kind and case.
        self.topologies = set()
        self.results = defaultdict(dict)  # By case and trial.
        self.fates = {}  # By case: of the run as the webhook answered it.
        cluster.ensure_namespace(NAMESPACE)
        drop_queue_status(cluster)

    def run(self, cases, answers):
        waiting, playing = [self.play(case, answers[case.name].objects) for case in cases], []
        with ThreadPoolExecutor(8) as pool:
            while waiting or playing:
                room = min(AT_ONCE - len(playing), 10)
                playing, waiting = playing + waiting[:room], waiting[room:]
                self.look()
                steps = list(pool.map(lambda play: next(play, "done"), playing))
                playing = [play for play, step in zip(playing, steps, strict=True) if step != "done"]
                time.sleep(POLL_SECONDS)

    def look(self):
        self.seen.clear()
        for kind in ("Pod", "Workload", "DaemonSet"):
            resource = self.cluster.find_resource(kind)
            # From the API server's cache, at a fraction of the cost.
            for item in self.cluster.request("GET", resource.build_path(), resourceVersion="0")["items"]:
                each = Object(item, apiVersion=resource.api_version, kind=kind)
                name = each["spec"]["queueName"] if kind == "Workload" else each.name
                is_daemon = kind == "Pod" and "app" in each.labels
                self.seen["daemon" if is_daemon else kind, name.partition("-")[0]].append(each)

    def play(self, case, answered):
        """`answered` is the run as the webhook let it through, or empty."""
        if not (answered or self.tries_flavors):
            return
        objects = [self.cluster.create(each) for each in self.build_cluster(case)]
        yield from self.wait(case, self.is_ready)
        if self.tries_flavors:
            yield from self.try_flavors(case)
        run = [self.cluster.create(move(each, case), NAMESPACE) for each in answered]
        if run:
            self.fates[case.name] = yield from self.settle(case, self.read_fate)
            for each in run:
                self.cluster.delete(each)
            yield from self.wait(case, self.clear)
        for each in reversed(objects):
            self.cluster.delete(each)

    def try_flavors(self, case):
        """Let Kueue choose, and then offer it each other assignment of flavors.

        The Workloads and their pods are made here. Their controllers would take three times as long.
        """
        results = self.results[case.name]
        results[ALONE] = WAITING
        self.offer(case, "alone", None)
        if (yield from self.settle(case, self.read_admission)) != WAITING:
            results[ALONE] = yield from self.start_pods(case)
        has_topology = {"topologyName" in flavors[0].spec for flavors in case.assignments.values()}
        is_chosen_apart = len(results) > 1 and results.keys().isdisjoint(case.assignments)
        if len(case.run.pod_sets) == 1 and len(has_topology) == 1 and not is_chosen_apart:
            # It has already turned down each flavor before the one that it chose.
            passed = itertools.takewhile(lambda trial: trial not in results, case.assignments)
            results |= dict.fromkeys(passed, WAITING)
        untried = [flavors for trial, flavors in case.assignments.items() if trial not in results]
        yield from self.wait(case, self.clear)
        # They may hold each other up, so one waits for good only if it does when no admitted one is left.
        for index, flavors in enumerate(untried):
            self.offer(case, index, flavors)
        while any(trial not in results for trial in case.assignments):
            if (yield from self.settle(case, self.read_admission)) == WAITING:
                results |= {trial: WAITING for trial in case.assignments if trial not in results}
            else:
                yield from self.start_pods(case)
        yield from self.wait(case, self.clear)

    def offer(self, case, name, flavors):
        pod_sets = list(case.run.build_pod_sets(flavors))
        for index, each in enumerate(pod_sets):
            allow(each["template"], [flavors[index]] if flavors else case.cluster.flavors)
        spec = {"queueName": case.name, "podSets": pod_sets}
        self.cluster.create(queues.kueue_object("Workload", f"{case.name}-{name}", spec=spec), NAMESPACE)

    def start_pods(self, case):
        """Give the scheduler the pods of an admitted Workload, note what comes of them, and remove it all."""
        workload = next(each for each in self.seen["Workload", case.name] if each.has_condition("Admitted"))
        assignments, given, pods = workload["status"]["admission"]["podSetAssignments"], [], []
        for pod_set, assignment in zip(workload["spec"]["podSets"], assignments, strict=True):
            chosen = assignment["flavors"].get(GPU, assignment["flavors"]["cpu"])
            given += [each for each in case.cluster.flavors if f"{case.name}-{each.name}" == chosen]
            pods += build_pods(case, pod_set, given[-1], assignment)
        self.cluster.delete(workload)
        pods = [
            self.cluster.create(each | {"metadata": each["metadata"] | {"name": f"{workload.name}-{index}"}})
            for index, each in enumerate(pods)
        ]
        fate = self.results[case.name][name_trial(given)] = yield from self.settle(case, self.read_pods)
        for each in pods:
            self.cluster.delete(each)
        yield from self.wait(case, lambda case: not self.seen["Pod", case.name])
        return fate

    def build_cluster(self, case):
        cluster, own = case.cluster, {CASE_LABEL: case.name}
        topology = f"levels-{len(cluster.levels)}"
        if cluster.levels and topology not in self.topologies:
            self.topologies.add(self.cluster.apply(cluster.build_topology(topology)).name)
        yield from cluster.build_nodes(case.name, own)
        yield from cluster.build_daemon_sets(case.name, own)
        for flavor in cluster.flavors:
            spec = flavor.spec | {"nodeLabels": flavor.spec.get("nodeLabels", {}) | own}
            if "topologyName" in spec:
                spec["topologyName"] = topology
            if flavor.pool or not cluster.is_split:
                spec["nodeTaints"] = [*spec.get("nodeTaints", []), build_taint(flavor)]
            yield queues.flavor(f"{case.name}-{flavor.name}", **spec)
        yield cluster.build_cluster_queue(case.name, f"{case.name}-")
        yield queues.local_queue(case.name, case.name, NAMESPACE)

    def wait(self, case, check):
        deadline = time.monotonic() + STEP_SECONDS
        yield
        while not (result := check(case)):
            left = self.seen["Workload", case.name] + self.seen["Pod", case.name]
            assert time.monotonic() < deadline, [(each.name, each.get("status")) for each in left]
            yield
        return result

    def settle(self, case, read):
        """Return what `read` gives: good news at once, and bad news once it has lasted."""
        last, since = None, 0

        def read_lasting(case):
            nonlocal last, since
            if (found := read(case)) != last:
                last, since = found, time.monotonic()
            return (found not in (WAITING, STRANDED) or time.monotonic() - since > SETTLE_SECONDS) and found

        return (yield from self.wait(case, read_lasting))

    def is_ready(self, case):
        daemon_sets = [each["status"] for each in self.seen["DaemonSet", case.name]]
        bound = [each for each in self.seen["daemon", case.name] if "nodeName" in each["spec"]]
        return sum("observedGeneration" in each for each in daemon_sets) == len(
            case.cluster.daemon_sets
        ) and len(bound) == sum(each["desiredNumberScheduled"] for each in daemon_sets)

    def read_admission(self, case):
        workloads = self.seen["Workload", case.name]
        if any(each.has_condition("Admitted") for each in workloads):
            return "admitted"
        return WAITING if workloads and all(map(is_turned_down, workloads)) else None

    def read_pods(self, case):
        """Return None until the scheduler has judged each pod."""
        pods, count = self.seen["Pod", case.name], case.run.count_pods()
        bound = sum("nodeName" in each["spec"] for each in pods)
        if bound + sum(is_unschedulable(each) for each in pods) == count:
            return PLACED if bound == count else STRANDED
        return None

    def read_fate(self, case):
        return WAITING if self.read_admission(case) == WAITING else self.read_pods(case)

    def clear(self, case):
        """Return whether the last run is gone, and else hasten it."""
        left = self.seen["Workload", case.name] + self.seen["Pod", case.name]
        for each in left:
            with suppress(NotFoundError):
                if "deletionTimestamp" not in each["metadata"]:
                    self.cluster.delete(each, grace=0)
                elif each["metadata"].get("finalizers"):
                    self.cluster.patch(each, {"metadata": {"finalizers": None}})
        return not left


def drop_queue_status(cluster):
    """Kueue admits from its cache. The queues' status would be a third of the API server's work."""
    for plural in ("clusterqueues", "localqueues"):
        crd = cluster.get("CustomResourceDefinition", f"{plural}.kueue.x-k8s.io")
        for version in crd["spec"]["versions"]:
            del version["subresources"]
        cluster.replace(crd)


def is_turned_down(workload):
    conditions = workload.get("status", {}).get("conditions", [])
    return any("couldn't assign flavors" in each["message"] for each in conditions)


def is_unschedulable(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))


def build_taint(flavor):
    return {"key": f"example.com/only-{flavor.name}", "value": "true", "effect": "NoSchedule"}


def allow(template, flavors):
    spec = template["spec"]
    spec["tolerations"] = [*spec.get("tolerations", []), *(tolerate(build_taint(each)) for each in flavors)]


def build_pods(case, pod_set, flavor, assignment):
    """Yield the pods as Kueue starts them: with the flavor's labels and tolerations, and on their hosts."""
    spec = pod_set["template"]["spec"]
    selector = spec.get("nodeSelector", {}) | flavor.spec.get("nodeLabels", {}) | {CASE_LABEL: case.name}
    tolerations = spec["tolerations"] + flavor.spec.get("tolerations", [])
    hosts = list(list_hosts(assignment.get("topologyAssignment", {})))
    for place in [{HOST: each} for each in hosts] or [{}] * pod_set["count"]:
        # With this annotation Kueue does not count them against their nodes, so it cannot be late to forget.
        yield pod() | {
            "metadata": {"namespace": UNMANAGED, "annotations": {UNCONSTRAINED: "true"}},
            "spec": spec | {"nodeSelector": selector | place, "tolerations": tolerations},
        }


def list_hosts(assignment):
    """Yield each pod's node, from the packed form of a topologyAssignment."""
    for each in assignment.get("slices", []):
        hosts, counts = each["valuesPerLevel"][-1], each["podCounts"]
        packed = hosts.get("individual") or {"roots": [hosts["universal"]] * each["domainCount"]}
        for index, root in enumerate(packed["roots"]):
            count = counts.get("universal") or counts["individual"][index]
            yield from [packed.get("prefix", "") + root + packed.get("suffix", "")] * count


def move(answered, case):
    """Return an object that another API server has admitted, under this case's names and for its queue."""
    moved = copy.deepcopy({key: answered[key] for key in ("apiVersion", "kind", "spec")})
    labels = answered.labels | {f"{KUEUE}queue-name": case.name}
    if moved["kind"] == "Pod":
        labels[f"{KUEUE}pod-group-name"] = f"{case.name}-run"
    if moved["kind"] == "Job":  # These hold the UID that it had there.
        del moved["spec"]["selector"], list_templates(moved)[0]["metadata"]["labels"]
    for each in list_templates(moved):
        allow(each, case.cluster.flavors)
    name = f"{case.name}-{answered.name}"
    return moved | {"metadata": {"name": name, "labels": labels, "annotations": answered.annotations}}
