"""A node: whether it takes work, and what it offers."""

import re

from msgspec import field

from kueue_usher.objects.meta import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, Condition, Model, Object
from kueue_usher.objects.pods import Taint
from kueue_usher.objects.quantity import Quantity, parse_quantity

# Starts of the taints that say a node is starting, failing or leaving. No workload should tolerate one.
PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "karpenter.sh/disrupt",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/unregistered",
    "cloud.google.com/impending-node-termination",
    "ToBeDeletedByClusterAutoscaler",
)


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Model, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def is_up(self) -> bool:
        return not (
            self.spec.unschedulable
            or any(each.type == "Ready" and each.status != "True" for each in self.status.conditions)
            or any(taint.key.startswith(PASSING_TAINTS) for taint in self._barriers)
        )

    @property
    def taints(self) -> frozenset[Taint]:
        """The taints that a pod must tolerate once the node is up."""
        return frozenset(each for each in self._barriers if not each.key.startswith(PASSING_TAINTS))

    @property
    def resources(self) -> list[str]:
        """Those that it has some of, under a name that a pod can request."""
        names = self.status.allocatable
        return [name for name in names if self.count(name) > 0 and re.fullmatch(LABEL_KEY_PATTERN, name)]

    @property
    def _barriers(self) -> list[Taint]:
        return [taint for taint in self.spec.taints if taint.effect in ("NoSchedule", "NoExecute")]

    def count(self, resource: str) -> int:
        """In thousandths."""
        return parse_quantity(self.status.allocatable.get(resource, 0))

    def pick(self, *keys: str) -> dict[str, str]:
        """Return those of these labels that the node has, with a value on which a pod can select."""
        found = {key: self.metadata.labels.get(key, "") for key in keys}
        return {
            key: value
            for key, value in found.items()
            if 0 < len(value) <= 63 and re.fullmatch(LABEL_VALUE_PATTERN, value)
        }

    def pick_first(self, *keys: str) -> dict[str, str]:
        return dict(list(self.pick(*keys).items())[:1])
