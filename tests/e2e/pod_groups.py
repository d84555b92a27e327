"""What SkyPilot does to a cluster, and what must come of a pod group with or without the real Kueue."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from kueue_usher import keys
from kueue_usher.cluster.groups import SHARE_SECONDS
from tests.harness import ApiError, NotFoundError, consistently, eventually
from tests.harness.manifests import GKE, GPU, sky_name, sky_pod, sky_services

PATIENCE = 120
SKYPILOT_THREADS = 16
H100 = "nvidia-h100-80gb"
VALUES = {
    "policy": {
        "defaults": {"queue": "main", "priority": "normal"},
        "accelerators": {"H100": {"nodeLabels": {GKE: H100}, "quota": 32}},
        "localQueues": [
            {"name": "main", "clusterQueue": "shared"},
            {"name": "other", "clusterQueue": "shared"},
        ],
    },
    "kueue": {"priorityClasses": {"normal": 100, "high": 1000}, "clusterQueues": {"shared": {}}},
}


def add_node(cluster):
    """One node with room for everything, so that only quota keeps a pod waiting."""
    cluster.kubelet.add_node("roomy", capacity={GPU: 256, "cpu": 4000, "pods": 1000}, labels={GKE: H100})


def read_group(pods):
    """Return the name and size of the one group that all these pods are in."""
    ((name, size),) = {
        (each.labels[keys.GROUP_LABEL], each.annotations[keys.GROUP_COUNT_ANNOTATION]) for each in pods
    }
    return name, int(size)


def is_alone(pod):
    return keys.QUEUE_LABEL in pod.labels and keys.GROUP_LABEL not in pod.labels


class Runs:
    """The work in one namespace."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        self.has_kueue = bool(cluster.kueue.controller)  # For setting up. Assertions ask `cluster.can_check`.

    def create(self, manifest, **options):
        return self.cluster.create(manifest, self.namespace, **options)

    def create_together(self, manifests, create=None):
        with ThreadPoolExecutor(SKYPILOT_THREADS) as threads:
            return list(threads.map(create or self.create, manifests))

    def fail(self, *pods):
        for pod in pods:
            with suppress(NotFoundError):
                self.cluster.kubelet.set_phase(pod, "Failed")

    def list_workloads(self):
        """Return the sizes of the unfinished Workloads, smallest first."""
        workloads = self.cluster.list("Workload", self.namespace)
        return sorted(
            sum(pod_set["count"] for pod_set in each["spec"]["podSets"])
            for each in workloads
            if not each.has_condition("Finished")
        )

    def list_declared_workloads(self):
        """Return the sizes of the Workloads that the live pods' labels ask Kueue for, smallest first."""
        sizes = {}
        live = "status.phase!=Failed,status.phase!=Succeeded"
        for each in self.cluster.list("Pod", self.namespace, labels=keys.QUEUE_LABEL, fields=live):
            if "deletionTimestamp" not in each["metadata"]:
                group = each.labels.get(keys.GROUP_LABEL, each["metadata"]["uid"])
                workload = (group, each.labels[keys.QUEUE_LABEL])
                size = int(each.annotations.get(keys.GROUP_COUNT_ANNOTATION, 1))
                sizes[workload] = max(size, sizes.get(workload, 0))  # A Workload never shrinks.
        return sorted(sizes.values())

    def assert_started(self, pods, workloads):
        """These very pods get nodes, and the namespace's pods ask for Workloads of exactly these sizes.

        That Kueue makes those Workloads, and deletes none of the pods, is checked or reported as skipped.
        """

        def list_bound():
            found = self.cluster.list("Pod", self.namespace, fields="spec.nodeName!=")
            return {each["metadata"]["uid"] for each in found if "deletionTimestamp" not in each["metadata"]}

        uids = {each["metadata"]["uid"] for each in pods}
        eventually(lambda: uids <= list_bound(), PATIENCE, message="some pods have no node, or were deleted")
        assert self.list_declared_workloads() == sorted(workloads)
        if self.cluster.can_check("kueue"):
            eventually(lambda: self.list_workloads() == sorted(workloads), PATIENCE)
            consistently(lambda: uids <= list_bound(), 1, message="Kueue deleted a pod")

    def assert_waiting(self, pods):
        """Kueue has tried their Workload, and started none of them."""
        name, _ = read_group(pods)
        eventually(
            lambda: self.cluster.get("Workload", name, self.namespace).has_condition(
                "QuotaReserved", "False"
            ),
            PATIENCE,
        )
        consistently(lambda: all(self.cluster.get(each)["spec"].get("schedulingGates") for each in pods), 1)

    def wait_for_event(self, reason):
        def find():
            events = self.cluster.list("Event", self.namespace, fields=f"source=kueue-usher,reason={reason}")
            return events and events[0]["message"]

        return eventually(find, PATIENCE, message=f"no {reason} Event")

    def finish_workload(self, name):
        """Wait for Kueue to end a group whose pods have stopped, or leave the Workload that it would."""
        if not self.has_kueue:
            self.create(_build_workload(self.cluster, name))
            condition = {"type": "Finished", "status": "True", "reason": "Succeeded", "message": ""}
            condition["lastTransitionTime"] = "2026-01-01T00:00:00Z"
            self.cluster.set_status("Workload", {"conditions": [condition]}, name, self.namespace)
        eventually(
            lambda: self.cluster.get("Workload", name, self.namespace).has_condition("Finished"), PATIENCE
        )


def _build_workload(cluster, name):
    pod_set = {"name": "main", "count": 1, "template": {"spec": sky_pod("any")["spec"]}}
    return {
        "apiVersion": cluster.kueue.api_version,
        "kind": "Workload",
        "metadata": {"name": name},
        "spec": {"podSets": [pod_set]},
    }


class Sky(Runs):
    """The requests that SkyPilot makes for one of its clusters."""

    name = "train-1a2b3c4d"

    def launch(self, nodes, **pods):
        self.make_services(nodes)
        return self.make_pods(range(nodes), **pods)

    def make_services(self, nodes):
        return [self.create(each) for each in sky_services(self.name, nodes)]

    def make_pods(self, places, **pods):
        return self.create_together([sky_pod(self.name, each, **pods) for each in places], self._make_pod)

    def outlast_sharing(self):
        """Be as slow as SkyPilot, whose next command cannot come within a second of a launch's last read."""
        time.sleep(SHARE_SECONDS)

    def delete_services(self, places):
        for place in places:
            self.cluster.delete("Service", sky_name(self.name, place), self.namespace)

    def down(self):
        """With the real Kueue the pods stay for a while, held by its finalizer."""
        selector = f"{keys.SKYPILOT_CLUSTER_LABEL}={self.name}"
        for kind in ("Service", "Pod"):
            for each in self.cluster.list(kind, self.namespace, labels=selector):
                self.cluster.delete(each, grace=0, missing_ok=True)

    def remove(self, *pods):
        """How SkyPilot gets rid of a pod whose name it needs."""
        for pod in pods:
            with suppress(NotFoundError):
                self.cluster.patch(pod, {"metadata": {"finalizers": None}}, namespace=self.namespace)
                self.cluster.delete(pod, namespace=self.namespace, grace=0)

    def _make_pod(self, manifest):
        try:
            return self.create(manifest)
        except ApiError as error:
            if "object is being deleted" not in error.message:
                raise
        self.remove(manifest)
        return self.create(manifest)
