"""Workloads for a replay. Times are in seconds from NOW, and each queue has a LocalQueue of its name."""

import itertools
from datetime import UTC, datetime, timedelta

from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import convert
from kueue_usher.api.workloads import Workload
from kueue_usher.diagnosis.forecast import Replay
from tests.unit.scheduler.builders import GPU, make_view

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
_arrivals = itertools.count(-(10**6))


def at(seconds):
    return (NOW + timedelta(seconds=seconds)).isoformat()


def condition(name, seconds=0, status="True", **fields):
    return {"type": name, "status": status, "lastTransitionTime": at(seconds), **fields}


def told(reason, message=""):
    """The status of a Workload that Kueue has passed over."""
    return {"conditions": [condition("QuotaReserved", status="False", reason=reason, message=message)]}


def waits(name, gpus, limit=None, *, to="team", priority=0, pods=1, owner="Job", **more):
    """It arrived after all that were built before it. `spec`, `status`, `pod_set` and `pod` add fields."""
    pod = {"containers": [{"resources": {"requests": {GPU: gpus}}}], **more.get("pod", {})}
    metadata = {
        "name": name,
        "namespace": "lab",
        "uid": name,
        "creationTimestamp": at(next(_arrivals)),
        "ownerReferences": [{"kind": owner, "name": name}],
    }
    spec = {
        "queueName": to,
        "priority": priority,
        "maximumExecutionTimeSeconds": limit,
        "podSets": [{"count": pods, "template": {"spec": pod}, **more.get("pod_set", {})}],
        **more.get("spec", {}),
    }
    return convert({"metadata": metadata, "spec": spec, "status": more.get("status")}, Workload)


def holds(name, gpus, left=None, *, to="team", flavor="H100", ran=0, pods=1, conditions=(), **more):
    assignment = {"count": pods, "flavors": {GPU: flavor}, "resourceUsage": {GPU: gpus * pods}}
    status = {
        "admission": {"clusterQueue": to, "podSetAssignments": [assignment]},
        "conditions": [condition("QuotaReserved", -ran), condition("Admitted", -ran), *conditions],
        **more.pop("status", {}),
    }
    return waits(name, gpus, left and left + ran, to=to, pods=pods, status=status, **more)


def build_view(*objects, **fields):
    view = make_view(*objects, **fields)
    for name in view.cluster_queues:
        local = {"metadata": {"name": name, "namespace": "lab"}, "spec": {"clusterQueue": name}}
        view.local_queues[f"lab/{name}"] = convert(local, LocalQueue)
    return view


def foresee(objects, workloads, **fields):
    """The forecast for the Workload named `mine`."""
    mine = next(each for each in workloads if each.metadata.name == "mine")
    return Replay(build_view(*objects, **fields), workloads, NOW).foresee(mine)


def seconds(time):
    return time and (time - NOW).total_seconds()


def names(workloads):
    return " ".join(each.metadata.name for each in workloads)
