"""What we asked for a namespace's work, and what the real Kueue and scheduler made of it."""

from kueue_usher import keys
from tests.harness import eventually
from tests.harness.manifests import GPU

BLOCK, RACK = "example.com/block", "example.com/rack"
LEVELS = [BLOCK, RACK, keys.HOSTNAME_LABEL]


def add_gpu_nodes(cluster, racks, labels, *, resource=GPU, taint=None):
    """`racks` maps a rack's name to its number of nodes. Each is tainted, and has 8 accelerators."""
    for rack, count in racks.items():
        for index in range(count):
            cluster.kubelet.add_node(
                f"{rack}-{index}",
                capacity={resource: 8},
                labels={BLOCK: "one", RACK: rack} | labels,
                taints=[taint or f"{resource}=present:NoSchedule"],
            )


def wait_for_queues(cluster):
    """Wait until the real Kueue, if it runs, can admit work to every ClusterQueue."""
    if cluster.kueue.controller:
        eventually(lambda: all(queue.has_condition("Active") for queue in cluster.list("ClusterQueue")))


def wait_until_idle(cluster):
    def list_busy():
        return [q for q in cluster.list("ClusterQueue") if q.get("status", {}).get("reservingWorkloads")]

    eventually(lambda: not list_busy())


def list_templates(obj):
    """Return the pod templates of a Pod, Job, JobSet or LeaderWorkerSet, with a leader's first."""
    spec = obj["spec"]
    if group := spec.get("leaderWorkerTemplate"):
        return [group[role] for role in ("leaderTemplate", "workerTemplate") if role in group]
    if "replicatedJobs" in spec:
        return [each["template"]["spec"]["template"] for each in spec["replicatedJobs"]]
    return [spec.get("template", obj)]


def list_selectors(obj):
    return [each["spec"].get("nodeSelector", {}) for each in list_templates(obj)]


def list_annotations(obj, key):
    return [each.get("metadata", {}).get("annotations", {}).get(key) for each in list_templates(obj)]


def wait_for_nodes(cluster, namespace, count, labels=None):
    """Wait until that many pods are bound, and return their nodes by the pod's name."""

    def read_nodes():
        pods = cluster.list("Pod", namespace, labels=labels)
        nodes = {pod.name: pod["spec"]["nodeName"] for pod in pods if "nodeName" in pod["spec"]}
        assert len(nodes) == count, [each.get("status") for each in cluster.list("Workload", namespace)]
        return nodes

    return eventually(read_nodes, 60)


def list_racks(nodes):
    return {node.rpartition("-")[0] for node in nodes.values()}


def wait_for_refusal(cluster, namespace, words=""):
    """Wait until Kueue has tried a Workload and found no room for it, and says so in these words.

    Ask only for words that last. When a topology has no room, Kueue goes on to the queue's later flavors, and
    at once replaces its message with one that is only about those.
    """

    def has_refused():
        messages = [
            condition["message"]
            for workload in cluster.list("Workload", namespace)
            for condition in workload.get("status", {}).get("conditions", [])
            if (condition["type"], condition["status"]) == ("QuotaReserved", "False")
            if condition["reason"] != "PendingEvaluation"
        ]
        assert any(words in each for each in messages), messages
        return True

    eventually(has_refused, 60)
