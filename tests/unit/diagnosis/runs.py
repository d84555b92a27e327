"""A small cluster, and Workloads and pods in each of the states that Kueue leaves them in."""

from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import Object, convert
from kueue_usher.api.pods import Pod
from kueue_usher.api.workloads import Workload
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import Policy
from tests.unit.scheduler.builders import GPU, flavor, group, make_view, queue

NOON = "2030-01-01T12:00:00Z"
POOLS = [{"name": name, "nodeLabels": {"bought": name}} for name in ("reserved", "spot")]
CATALOG = Catalog(
    convert({"accelerators": {"H100": {"nodeLabels": {"gpu": "h100"}, "pools": POOLS}}}, Policy)
)


def team(reserved=16, spot=0, name="team", **spec):
    amounts = {"plain": 0, "f-reserved": reserved, "f-spot": spot}
    return queue(group(**{each: {"gpu": n, "cpu": 64} for each, n in amounts.items()}), name=name, **spec)


def cluster(*objects, local=(), topology="", **fields):
    """Namespace `lab` has the queue `main` for ClusterQueue `team`, and `rival` has one for `other`."""
    flavors = [
        flavor(f"f-{each}", nodeLabels={"gpu": "h100", "bought": each}, topologyName=topology)
        for each in ("reserved", "spot")
    ]
    view = make_view(*flavors, *objects, **fields)
    for namespace, target in (("lab", "team"), ("rival", "other")):
        view.namespaces[namespace] = convert({"metadata": {"name": namespace}}, Object)
        made = {
            "metadata": {"name": "main", "namespace": namespace},
            "spec": {"clusterQueue": target, **dict(local)},
        }
        view.local_queues[f"{namespace}/main"] = convert(made, LocalQueue)
    return view


def condition(name, reason="", message="", status="True"):
    return {"type": name, "status": status, "reason": reason, "message": message, "lastTransitionTime": NOON}


def unreserved(message, reason="Pending"):
    return condition("QuotaReserved", reason, message, "False")


def run(name, gpus=8, pods=1, *conditions, namespace="lab", kind="Job", cpu=1, held="", **more):
    """`held` is the flavor of which it has quota. `spec`, `status`, `pod_set` and `pod` add fields."""
    requests = {"cpu": cpu} | ({GPU: gpus} if gpus else {})
    template = {"spec": {"containers": [{"resources": {"requests": requests}}], **more.get("pod", {})}}
    status = {"conditions": conditions, **more.get("status", {})}
    if held:
        usage = {each: amount * pods for each, amount in requests.items()}
        assignment = {"count": pods, "flavors": dict.fromkeys(requests, held), "resourceUsage": usage}
        target = "team" if namespace == "lab" else "other"
        status["admission"] = {"clusterQueue": target, "podSetAssignments": [assignment]}
    metadata = {
        "name": f"{kind.lower()}-{name}-1a2b3",
        "namespace": namespace,
        "uid": f"uid-{name}",
        "creationTimestamp": NOON,
        "ownerReferences": [{"kind": kind, "name": name, "uid": f"owner-{name}"}],
    }
    pod_sets = [{"count": pods, "template": template, **more.get("pod_set", {})}]
    spec = {"queueName": "main", "podSets": pod_sets, **more.get("spec", {})}
    return convert({"metadata": metadata, "spec": spec, "status": status}, Workload)


def holder(name, gpus=8, pods=1, *conditions, held="f-reserved", **more):
    return run(name, gpus, pods, condition("Admitted"), *conditions, held=held, **more)


def pod(name="p", phase="Pending", *, unschedulable="", waiting="", spec=None, **metadata):
    status = {
        "phase": phase,
        "conditions": [condition("PodScheduled", "Unschedulable", unschedulable, "False")]
        * bool(unschedulable),
        "containerStatuses": [{"state": {"waiting": {"reason": waiting}}}] * bool(waiting),
    }
    return convert(
        {"metadata": {"name": name, "namespace": "lab", **metadata}, "spec": spec, "status": status}, Pod
    )
