"""What the real Kueue and scheduler made of a namespace's work."""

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
    eventually(lambda: all(queue.has_condition("Active") for queue in cluster.list("ClusterQueue")))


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


def wait_for_refusal(cluster, namespace):
    """Wait until Kueue has tried a Workload and found no room, and return what it said."""

    def read_message():
        for workload in cluster.list("Workload", namespace):
            for condition in workload.get("status", {}).get("conditions", []):
                if (condition["type"], condition["status"]) == ("QuotaReserved", "False"):
                    return condition["message"]
        return None

    return eventually(read_message)
