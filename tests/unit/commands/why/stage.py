"""Runs that went through the real decision, with the Workloads that Kueue would make of them."""

import asyncio
import itertools
import json
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.answers.answers import Answers
from kueue_usher.answers.runs import list_runs, match_runs
from kueue_usher.api.kueue import Preemption
from kueue_usher.api.meta import convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import Work, Workload
from kueue_usher.chart.flavors import name_flavor
from kueue_usher.cluster.snapshot import ForbiddenError, Snapshot
from kueue_usher.commands.why.table import list_rows, write_headline
from kueue_usher.decision.case import User
from kueue_usher.jobs.job import read_workload
from kueue_usher.jobs.kinds import KINDS
from tests.harness import queues
from tests.harness.manifests import job, ours
from tests.harness.offline import NAMESPACE, Offline, take_as_whole

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
GPU = "nvidia.com/gpu"
POOLS = [
    {"name": "reserved", "nodeLabels": {"bought": "reserved"}, "quota": 16},
    {"name": "spot", "nodeLabels": {"bought": "spot"}, "quota": 8},
]
TYPE = "skypilot.co/accelerator"
ACCELERATORS = {
    "H100": {"nodeLabels": {TYPE: "h100"}, "pools": POOLS},
    "A100": {"nodeLabels": {TYPE: "a100"}, "quota": 16},
}
PRIORITIES = {"low": 10, "normal": 100, "high": 1000, "urgent": 5000}
NO = ForbiddenError("you may not")


def stamp(minutes=0):
    return f"{NOW + timedelta(minutes=minutes):%FT%TZ}"


def find_kind(obj):
    return KINDS[obj["apiVersion"].rpartition("/")[0], obj["kind"]]


def train(name="train", count=2, gpus=8, labels=None, **settings):
    return job(name, ours(**settings) | (labels or {}), count=count, gpus=gpus)


class Stage:
    def __init__(self, objects=(), preempts=False, rules=(), **defaults):
        defaults = {"queue": "main", "priority": "normal", "accelerator": "H100"} | defaults
        self.usher = Offline(
            {"defaults": defaults, "accelerators": ACCELERATORS, "rules": list(rules)},
            [*(queues.priority_class(*each) for each in PRIORITIES.items()), *objects],
            kueue={"clusterQueues": {"shared": {}}},
        )
        self.view = self.usher.source.view
        take_as_whole(self.view)
        if preempts:
            shared = self.view.cluster_queues["shared"]
            spec = replace(shared.spec, preemption=Preemption("LowerPriority"))
            self.view.cluster_queues["shared"] = replace(shared, spec=spec)
        self.objects, self.workloads, self._numbers = [], [], itertools.count()

    def store(self, manifest, **status):
        """Keep an object as it is, with no Workload."""
        placed = {"namespace": NAMESPACE, "uid": f"uid-{manifest['metadata']['name']}"}
        self.objects.append(manifest | {"metadata": manifest["metadata"] | placed, "status": status})
        return self.objects[-1]

    def submit(self, *manifests, user="dev", holds="", since=0, **status):
        """Several are a group. `holds` is a pool, and `since` the minutes for which it has had that."""
        results = [self.usher.create(each, user=user, keep=True) for each in manifests]
        assert [each.message for each in results if not each.allowed] == []
        stored = [self.store(each.object) for each in results]
        first, number = (
            read_workload(find_kind(stored[0]), json.dumps(stored[0]).encode()),
            next(self._numbers),
        )
        labels, pod_sets, assignments = first.meta.labels, [], []
        for each in first.pod_sets:
            count, spec = each.count * len(stored), each.find_written_spec(stored[0])
            template = {"metadata": {"annotations": each.meta.annotations}, "spec": spec}
            pod_sets.append({"name": each.name, "count": count, "template": template})
            used = {name: f"{amount * count}m" for name, amount in each.requests.items()}
            assignments.append(
                {
                    "name": each.name,
                    "count": count,
                    "flavors": dict.fromkeys(used, holds and name_flavor(holds)),
                    "resourceUsage": used,
                }
            )
        if holds:
            admitted = {"type": "Admitted", "status": "True", "lastTransitionTime": stamp(-since)}
            status["conditions"] = [admitted, *status.get("conditions", ())]
            status["admission"] = {"clusterQueue": "shared", "podSetAssignments": assignments}
        workload = {
            "metadata": {
                "name": labels.get(keys.GROUP_LABEL, f"{first.kind.name.lower()}-{first.name}-1a2b3"),
                "namespace": NAMESPACE,
                "uid": f"workload-{number:05}",
                "creationTimestamp": stamp(-60),
                "ownerReferences": [refer(each) for each in stored],
            },
            "spec": {
                "queueName": labels[keys.QUEUE_LABEL],
                "podSets": pod_sets,
                "priority": PRIORITIES[labels[keys.PRIORITY_LABEL]],
                "priorityClassRef": {"name": labels[keys.PRIORITY_LABEL]},
                "maximumExecutionTimeSeconds": int(labels.get(keys.MAX_TIME_LABEL, 0)) or None,
            },
            "status": status,
        }
        self.workloads.append(convert(workload, Workload))
        return stored[0]

    def list_runs(self):
        pods = [convert(each, Pod) for each in self.objects if each["kind"] == "Pod"]
        parents = {}
        for each in self.objects:
            if each["kind"] != "Pod":
                parents.setdefault(find_kind(each), []).append(convert(each, Work))
        return list_runs(NAMESPACE, self.workloads, pods, parents)

    def build_facts(self, **facts):
        usual = {"policy": self.usher.source.policy, "caller": User("dev")}
        return Snapshot(view=self.view, workloads=self.workloads, now=NOW, **usual | facts)

    def ask(self, target="train", events=(), **facts):
        (run,) = match_runs(self.list_runs(), target)
        stored = [each for each in self.objects if each["metadata"]["uid"] == run.top.uid]
        return asyncio.run(
            Answers(self.build_facts(**facts)).find(run._replace(stored=stored, events=events))
        )


def refer(obj):
    named = {key: obj["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "controller": True, **named}


def show(answer):
    return "\n".join(
        [write_headline(answer), *(f"  {label:9}{text}" for label, text in list_rows(answer, NOW))]
    )
