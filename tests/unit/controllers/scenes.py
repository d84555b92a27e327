"""A cluster of two H100 pools, and the Workloads, pods and nodes to put in it."""

from datetime import UTC, datetime, timedelta

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import Object, convert
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import Workload
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.model import Values
from tests.unit.scheduler.builders import GPU, flavor, group, make_view, queue

START = datetime(2030, 1, 1, tzinfo=UTC)
RESERVED, SPOT = {"gpu": "h100", "pool": "reserved"}, {"gpu": "h100", "pool": "spot"}
POOLS = [{"name": name, "nodeLabels": {"pool": name}} for name in ("reserved", "spot")]
POLICY = CompiledPolicy(
    convert({"policy": {"accelerators": {"H100": {"nodeLabels": {"gpu": "h100"}, "pools": POOLS}}}}, Values)
)


def at(seconds):
    return START + timedelta(seconds=seconds)


def stamp(seconds):
    return at(seconds).strftime("%Y-%m-%dT%H:%M:%SZ")


def team(name="team", reserved=16, spot=8, **spec):
    quotas = group(plain={"gpu": 0}, reserved={"gpu": reserved}, spot={"gpu": spot})
    return queue(quotas, name=name, **spec)


def build_view(*objects):
    """The namespaces `lab` and `shop` have opted in, and `other` has not. Each has a queue `main`."""
    flavors = (flavor("reserved", nodeLabels=RESERVED), flavor("spot", nodeLabels=SPOT))
    view = make_view(*flavors, team(), *objects)
    for name in ("lab", "shop", "other"):
        labels = {} if name == "other" else {keys.MANAGED_LABEL: "true"}
        view.namespaces[name] = convert({"metadata": {"name": name, "labels": labels}}, Object)
        local = {"metadata": {"name": "main", "namespace": name}, "spec": {"clusterQueue": "team"}}
        view.local_queues[f"{name}/main"] = convert(local, LocalQueue)
    return view


def condition(name, reason="", seconds=0, status="True", message=""):
    fields = {"type": name, "status": status, "reason": reason, "message": message}
    return fields | {"lastTransitionTime": stamp(seconds)}


def workload(
    name,
    gpus=8,
    *,
    namespace="lab",
    on="",
    selector=None,
    count=1,
    user="",
    conditions=(),
    owners=None,
    **more,
):
    """It belongs to the Job of its name, and is admitted if `on` names a flavor."""
    pod = {"containers": [{"resources": {"requests": {GPU: gpus}}}], "nodeSelector": selector}
    template = {"metadata": {"labels": {"skypilot-user": user} if user else {}}, "spec": pod}
    status = {"conditions": list(conditions)} | more.pop("status", {})
    if on:
        assignment = {"count": count, "flavors": {GPU: on}, "resourceUsage": {GPU: gpus * count}}
        status["admission"] = {"clusterQueue": more.pop("held_in", "team"), "podSetAssignments": [assignment]}
        status["conditions"] += [condition("QuotaReserved"), condition("Admitted")]
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"uid-{name}"}
    meta = {"name": name, "namespace": namespace, "creationTimestamp": stamp(0), "uid": f"of-{name}"}
    return convert(
        {
            "metadata": meta | {"ownerReferences": owners or [job]},
            "spec": {"queueName": "main", "podSets": [{"count": count, "template": template}], **more},
            "status": status,
        },
        Workload,
    )


def pod(name, phase="Running", *, job="", gated=False, seconds=0, status=None, **meta):
    """One that Kueue has admitted, unless it is `gated`."""
    labels = {keys.KUEUE_MANAGED_LABEL: "true"} if gated else {keys.PODSET_LABEL: "main"}
    meta |= {"name": name, "namespace": "lab", "uid": f"uid-{name}", "creationTimestamp": stamp(seconds)}
    meta |= {
        "labels": labels | meta.get("labels", {}),
        "ownerReferences": [{"uid": f"uid-{job}"}] * bool(job),
    }
    spec = {"schedulingGates": [{"name": keys.ADMISSION_GATE}] * gated}
    status = {"phase": "Pending" if gated else phase} | (status or {})
    return convert({"metadata": meta, "spec": spec, "status": status}, Pod)


def node(name, labels, gpus=8, **spec):
    status = {"allocatable": {GPU: gpus}}
    return convert({"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}, Node)
