"""A cluster as it is now, and the release that the values are for."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.cluster.source import Source
from kueue_usher.objects.meta import Json, Meta, Object
from kueue_usher.objects.nodes import Node
from kueue_usher.objects.view import View
from kueue_usher.objects.workloads import PriorityClass, Workload
from kueue_usher.offline.transition import HELM_RELEASE_ANNOTATION
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.waiting.pools import UnqueuedPod

HELM_NAMESPACE_ANNOTATION = "meta.helm.sh/release-namespace"


class Release(NamedTuple):
    name: str
    namespace: str

    def owns(self, meta: Meta) -> bool:
        """Helm goes by its annotations. Argo CD writes none, and then the chart's labels tell."""
        if name := meta.annotations.get(HELM_RELEASE_ANNOTATION):
            return (name, meta.annotations.get(HELM_NAMESPACE_ANNOTATION)) == self
        labels = meta.labels
        return (
            labels.get(keys.APP_NAME_LABEL) == "kueue-usher" and labels.get(keys.RELEASE_LABEL) == self.name
        )


@dataclass
class Present:
    release: Release
    installed: CompiledPolicy | None  # None: there is no policy yet, or no valid one.
    cluster: Source  # For the few objects that only a review names.
    objects: list[Json] = field(default_factory=list)  # Unfinished work of every kind.
    workloads: dict[str, Workload] = field(default_factory=dict)  # By the UIDs of their owners.
    services: list[Meta] = field(default_factory=list)  # SkyPilot's.
    unqueued: list[UnqueuedPod] = field(default_factory=list)
    nodes: list[Node] | None = None  # None: they may not be read.
    priority_classes: list[PriorityClass] = field(default_factory=list)
    workers: list[Object] = field(default_factory=list)  # MultiKueueClusters.
    flaw: str = ""  # What is wrong with the installed policy.

    @property
    def view(self) -> View:
        return self.cluster.view
