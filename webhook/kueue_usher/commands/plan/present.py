"""A cluster as it is now, and the release that the values are for."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import Json, Meta, Object
from kueue_usher.api.nodes import Node
from kueue_usher.api.view import View
from kueue_usher.api.workloads import PriorityClass, Workload
from kueue_usher.chart.transition import HELM_RELEASE_ANNOTATION
from kueue_usher.cluster.source import Source
from kueue_usher.commands.plan.result import PlanProblem
from kueue_usher.diagnosis.pools import UnqueuedPod
from kueue_usher.policy.compiled import CompiledPolicy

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
    workloads: list[Workload] = field(default_factory=list)  # Of the whole cluster.
    services: list[Meta] = field(default_factory=list)  # SkyPilot's.
    unqueued: list[UnqueuedPod] = field(default_factory=list)
    nodes: list[Node] | None = None  # None: they may not be read.
    priority_classes: list[PriorityClass] = field(default_factory=list)
    workers: list[Object] = field(default_factory=list)  # MultiKueueClusters.
    flaw: str = ""  # What is wrong with the installed policy.
    failed_writes: list[PlanProblem] = field(default_factory=list)  # What came of dry runs of the new values.
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def view(self) -> View:
        return self.cluster.view

    @cached_property
    def workloads_by_owner(self) -> dict[str, Workload]:
        return {owner.uid: each for each in self.workloads for owner in each.metadata.owner_references}
