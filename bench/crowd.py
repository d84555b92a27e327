"""A cluster whose queues are full, with nine runs waiting for each that runs, as Kueue would leave it."""

import copy
import itertools
import uuid

from bench.samples import JOB, SKYPILOT, fill
from kueue_usher import keys
from tests.harness import eventually, manifests, queues
from tests.harness.manifests import GKE, GPU

TEAMS, NAMESPACES_PER_TEAM = 10, 5
SKYPILOT_ONE_IN, ADMITTED_ONE_IN, LAUNCH_PODS = 20, 10, 2
WORKLOADS_CRD = f"workloads.{keys.KUEUE_GROUP}"


def name_namespace(team, number):
    return f"team{team}-{number % NAMESPACES_PER_TEAM}"


def is_skypilot(number):
    return number % SKYPILOT_ONE_IN == 1


class Crowd:
    """The teams' runs are numbered from the head of the line. Each has a time limit, so `why` must replay."""

    def __init__(self, workloads):
        self.per_team = workloads // TEAMS
        self.admitted = self.per_team // ADMITTED_ONE_IN
        self.waiting = (self.per_team - self.admitted) * TEAMS
        self._later_numbers = itertools.filterfalse(is_skypilot, itertools.count(self.per_team))
        self._quota = sum(8 * LAUNCH_PODS if is_skypilot(number) else 1 for number in range(self.admitted))

    @property
    def values(self):
        teams = [f"team{team}" for team in range(TEAMS)]
        h100 = {"nodeLabels": {GKE: "nvidia-h100-80gb"}, "quota": self._quota * TEAMS}
        local_queues = [{"name": "main", "clusterQueue": it, "namespaces": [f"{it}-*"]} for it in teams]
        return {
            "policy": {
                "defaults": {"queue": "main", "accelerator": "H100"},
                "accelerators": {"H100": h100},
                "localQueues": local_queues,
            },
            "kueue": {"clusterQueues": {each: {"quota": {"H100": self._quota}} for each in teams}},
            "controller": {"stuckAfter": "1d"},  # No kubelet runs the pods.
        }

    def prepare(self, stage):
        """No create is reviewed from here on, so that the objects are stored as they are built here."""
        cluster, configuration = stage.cluster, stage.release.find("MutatingWebhookConfiguration")
        cluster.patch(configuration, [{"op": "replace", "path": "/webhooks/0/rules", "value": []}])
        names = [name_namespace(team, each) for team in range(TEAMS) for each in range(NAMESPACES_PER_TEAM)]
        for name in names:
            cluster.ensure_namespace(name)
            cluster.patch("Namespace", {"metadata": {"labels": {keys.MANAGED_LABEL: "true"}}}, name)
        self._flavor = next(it.name for it in cluster.list("ResourceFlavor") if it["spec"].get("nodeLabels"))
        self._job, self._head = JOB.load(), SKYPILOT.load()
        self._allow_status_at_creation(cluster, names[0])
        eventually(lambda: len(cluster.list("LocalQueue")) == len(names), 300, interval=1)
        admitted, waiting = (each // len(names) for each in (self.admitted * TEAMS, self.waiting))
        counts = {"pendingWorkloads": waiting, "reservingWorkloads": admitted, "admittedWorkloads": admitted}
        for name in names:
            cluster.set_status("LocalQueue", counts, "main", name)

    def populate(self, stage):
        runs = [(team, number) for number in range(self.per_team) for team in range(TEAMS)]
        stage.for_each(lambda run: self._add_run(stage.cluster, *run).name, runs)

    def add_job(self, cluster):
        """Put one more at the end of a line, and return its Workload."""
        return self._add_run(cluster, 1, next(self._later_numbers))

    def move_up(self, cluster):
        """End one run, and admit the first in its line that fits in its place."""
        line = [
            it for n in range(NAMESPACES_PER_TEAM) for it in cluster.list("Workload", name_namespace(2, n))
        ]
        waiting = (
            it for it in line if "admission" not in it["status"] and it["spec"]["podSets"][0]["count"] == 1
        )
        head = min(waiting, key=lambda it: (it["metadata"]["creationTimestamp"], it["metadata"]["uid"]))
        cluster.delete("Workload", "run-0", name_namespace(2, 0))
        cluster.delete("Pod", "run-0-0", name_namespace(2, 0))
        cluster.replace(head | {"status": self._build_status(2, 1, 1, is_admitted=True)})

    def _add_run(self, cluster, team, number):
        """Make its Workload, and the pods that it would have. Only the first team's Jobs are stored."""
        namespace, name, is_admitted = name_namespace(team, number), f"run-{number}", number < self.admitted
        if is_skypilot(number):
            template, count = fill(self._head, f"{number:06x}"), LAUNCH_PODS
            template = {"metadata": template["metadata"], "spec": template["spec"]}
            pods = [_build_pod(template, name, f"{name}-{it}", is_admitted) for it in ("head", "worker1")]
            owners = [cluster.create(each, namespace) for each in pods]
        else:
            job = fill(self._job, f"{number:06x}")
            job["metadata"] |= {"name": name, "uid": str(uuid.uuid4())}
            template, count = job["spec"]["template"], 1
            owners = [job if team else cluster.create(job, namespace)]
            if is_admitted:
                cluster.create(_build_pod(template, name, f"{name}-0", is_admitted), namespace)
        pod_set = {"name": "main", "count": count, "template": template}
        spec = {"queueName": "main", "podSets": [pod_set], "maximumExecutionTimeSeconds": 7200 + number}
        gpus = 8 * count if is_skypilot(number) else 1
        status = self._build_status(team, count, gpus, is_admitted)
        workload = queues.kueue_object("Workload", name, spec=spec, status=status)
        workload["metadata"]["ownerReferences"] = [
            {key: (each | each["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}
            for each in owners
        ]
        return cluster.create(workload, namespace)

    def _build_status(self, team, count, gpus, is_admitted):
        usage = {"cpu": str(4 * gpus), "memory": f"{16 * gpus}Gi", GPU: str(gpus)}
        if not is_admitted:
            message = f"couldn't assign flavors to pod set main: insufficient unused quota for {GPU}"
            condition = queues.condition("QuotaReserved", "False", "Pending", message)
            return {"conditions": [condition], "resourceRequests": [{"name": "main", "resources": usage}]}
        assignment = {"name": "main", "count": count, "flavors": dict.fromkeys(usage, self._flavor)}
        return {
            "admission": {
                "clusterQueue": f"team{team}",
                "podSetAssignments": [assignment | {"resourceUsage": usage}],
            },
            "conditions": [queues.condition(each, "True", each) for each in ("QuotaReserved", "Admitted")],
        }

    def _allow_status_at_creation(self, cluster, namespace):
        """It halves the writes."""
        versions = cluster.get("CustomResourceDefinition", WORKLOADS_CRD)["spec"]["versions"]
        patch = [{"op": "remove", "path": f"/spec/versions/{n}/subresources"} for n in range(len(versions))]
        cluster.patch("CustomResourceDefinition", patch, WORKLOADS_CRD)
        spec = {"podSets": [{"name": "main", "count": 1, "template": manifests.template()}]}
        probe = queues.kueue_object("Workload", "probe", spec=spec, status={"clusterName": "x"})
        eventually(lambda: "status" in cluster.create(probe, namespace, dry_run=True))


def _build_pod(template, workload, name, is_admitted):
    meta, spec = copy.deepcopy(template["metadata"]), template["spec"]
    meta["name"] = name
    if is_admitted:
        meta["labels"][keys.PODSET_LABEL] = "main"
        meta["annotations"][keys.WORKLOAD_ANNOTATION] = workload
    else:
        meta["labels"] |= {keys.KUEUE_MANAGED_LABEL: "true", keys.GROUP_LABEL: workload}
        spec = spec | {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
