"""Plays Kueue's part: makes Workloads of the runs that were admitted, so that `why` has a line to look at."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import msgspec

from kueue_usher import keys
from kueue_usher.demo.examples import NAMESPACE, Run
from kueue_usher.demo.stage import Submitted
from kueue_usher.objects.meta import Json, convert
from kueue_usher.objects.workloads import Workload
from kueue_usher.offline.files import FileSource
from kueue_usher.policy.flavors import name_flavor
from kueue_usher.why import facts
from kueue_usher.why.answer import Answer
from kueue_usher.why.answers import Answers
from kueue_usher.workloads.job import GenericJob, read_workload
from kueue_usher.workloads.kinds import KINDS

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)  # Fixed, so that the demo always prints the same.
_STARTED = NOW - timedelta(hours=5, minutes=40)


def read_job(manifest: Json) -> GenericJob:
    kind = KINDS[manifest["apiVersion"].rpartition("/")[0], manifest["kind"]]
    return read_workload(kind, msgspec.json.encode(manifest))


def ask_why(source: FileSource, runs: Sequence[tuple[Run, list[Submitted]]]) -> Answer:
    """Of the runs that use GPUs, the first has them all, and the last is asked about."""
    admitted = [[each.after for each in results] for _, results in runs if not results[0].refusal]
    on_gpus = [
        each for each in admitted if any("nvidia.com/gpu" in it.requests for it in read_job(each[0]).pod_sets)
    ]
    workloads = [_build_workload(source, objects, place) for place, objects in enumerate(on_gpus)]
    answers = Answers(facts.Facts(source.view, workloads, NOW, source.policy))
    return answers.find(facts.Run.of(workloads[-1], on_gpus[-1]))


def _build_workload(source: FileSource, objects: list[Json], place: int) -> Workload:
    job = read_job(objects[0])
    (pods,), labels = job.pod_sets, job.meta.labels
    count, priority = pods.count * len(objects), labels[keys.PRIORITY_LABEL]
    used = {resource: f"{amount * count}m" for resource, amount in pods.requests.items()}
    assignment = {"flavors": dict.fromkeys(used, name_flavor("H100")), "resourceUsage": used}
    held = {
        "admission": {"clusterQueue": "shared", "podSetAssignments": [assignment]},
        "conditions": [{"type": "Admitted", "status": "True", "lastTransitionTime": _STARTED.isoformat()}],
    }
    metadata = {
        "name": job.name,
        "namespace": NAMESPACE,
        "creationTimestamp": (_STARTED + timedelta(hours=place)).isoformat(),
        "annotations": job.meta.annotations,
        "ownerReferences": [{"kind": job.kind.name, "name": job.name}],
    }
    spec = {
        "queueName": labels[keys.QUEUE_LABEL],
        "podSets": [{"count": count, "template": {"spec": pods.find_written_spec(objects[0])}}],
        "priority": source.view.priority_classes[priority].value,
        "priorityClassRef": {"name": priority},
        "maximumExecutionTimeSeconds": int(labels.get(keys.MAX_TIME_LABEL, 0)) or None,
    }
    return convert({"metadata": metadata, "spec": spec, "status": None if place else held}, Workload)
