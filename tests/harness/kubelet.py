"""Nodes that exist only in the API, and what their kubelets would do to pods."""

from contextlib import suppress
from datetime import UTC, datetime

from tests.harness.client import NotFoundError
from tests.harness.waiting import repeating

_CAPACITY = {"cpu": "256", "memory": "2Ti", "ephemeral-storage": "10Ti", "pods": "110"}


class Kubelet:
    def __init__(self, client):
        self._client = client

    def add_node(self, name, *, capacity=None, labels=None, taints=()):
        """Add a Ready node. A taint is a dict, or `key[=value]:Effect` as for kubectl."""
        resources = _CAPACITY | {resource: str(amount) for resource, amount in (capacity or {}).items()}
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"} | (labels or {})
        return self._client.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": labels},
                "spec": {
                    "taints": [_parse_taint(each) if isinstance(each, str) else each for each in taints]
                },
                "status": {
                    "capacity": resources,
                    "allocatable": resources,
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            }
        )

    def set_phase(self, pod, phase):
        """Make a pod Running (and Ready), Succeeded or Failed."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": now}
        others = self._client.get(pod)["status"].get("conditions", [])
        conditions = [*(each for each in others if each["type"] != "Ready"), ready]
        return self._client.set_status(pod, {"phase": phase, "conditions": conditions})

    def sync(self, namespace=None):
        """Start the pods that have a node, and finish those that are terminating."""
        for pod in self._client.list("Pod", namespace, fields="spec.nodeName!=,status.phase=Pending"):
            if "deletionTimestamp" not in pod["metadata"]:
                with suppress(NotFoundError):
                    self.set_phase(pod, "Running")
        self.finish_terminating(namespace)

    def finish_terminating(self, namespace=None):
        """Let deleted pods go. Their finalizers stay, for whoever owns them to remove."""
        for pod in self._client.list("Pod", namespace, fields="spec.nodeName!="):
            if "deletionTimestamp" in pod["metadata"]:
                with suppress(NotFoundError):
                    if pod["status"]["phase"] not in ("Succeeded", "Failed"):
                        self.set_phase(pod, "Failed")
                    self._client.delete(pod, grace=0)

    def running(self, namespace=None):
        """Keep calling `sync` in the background."""
        return repeating(lambda: self.sync(namespace), 0.25)


def _parse_taint(text):
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}
