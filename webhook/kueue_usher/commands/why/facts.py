"""What goes into an answer: the cluster at one moment, and the run that is asked about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Self

from kueue_usher.api.meta import Condition, Json, Meta, Model, Owner
from kueue_usher.api.nodes import Node
from kueue_usher.api.pods import Pod
from kueue_usher.api.view import View
from kueue_usher.api.workloads import PriorityClass, Workload
from kueue_usher.decision.case import User
from kueue_usher.diagnosis.owners import Submitter, find_submitter, find_topmost, read_submitter
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.scheduler.usage import list_lines


@dataclass
class Facts:
    """None stands for what the caller may not read, or what no answer needed."""

    view: View
    workloads: Sequence[Workload]
    now: datetime
    policy: CompiledPolicy | None = None
    caller: User = field(default_factory=User)
    sees_all: bool = True  # False: the Workloads and LocalQueues are only those of the run's namespace.
    positions: Mapping[str, int] = field(default_factory=dict)  # Kueue's own, by `Workload.key`.
    pod_priorities: Sequence[PriorityClass] | None = None
    nodes: Sequence[Node] | None = None
    live_pods: Sequence[Pod] | None = None  # Of every namespace.
    unchecked: list[str] = field(default_factory=list)

    @property
    def can_replay(self) -> bool:
        return self.sees_all and self.view.unknown.isdisjoint(
            ("LocalQueue", "ClusterQueue", "ResourceFlavor")
        )

    @cached_property
    def lines(self) -> dict[str, list[Workload]]:
        return list_lines(self.view, self.workloads)

    @cached_property
    def places(self) -> dict[str, int]:
        """Among the Workloads that can be seen."""
        return {each.key: place for line in self.lines.values() for place, each in enumerate(line, 1)}

    def find_position(self, workload: Workload) -> int | None:
        return (self.places if self.sees_all else self.positions).get(workload.key)


class Event(Model, frozen=True):
    """One that our webhook or controller wrote."""

    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    involved_object: Owner = Owner()

    @property
    def time(self) -> float:
        return self.last_timestamp.timestamp() if self.last_timestamp else 0

    @property
    def text(self) -> str:
        """Without the advice to run this very command."""
        return self.message.partition(" For more, run: ")[0]


class Run(NamedTuple):
    """What a user thinks of as one thing: a Workload and what it stands for, or work that has none."""

    top: Owner
    namespace: str
    workload: Workload | None = None
    pods: Sequence[Pod] | None = None
    meta: Meta | None = None  # The topmost object's.
    ending: Condition | None = None  # The topmost object's own word that it has succeeded or failed.
    names: frozenset[tuple[str, str]] = frozenset()  # All that it answers to, each with its lower-case kind.
    stored: Sequence[Json] = ()  # What the webhook reviewed, whole. Of a group, one pod of each shape.
    events: Sequence[Event] = ()  # The controller's, on the topmost object.

    @classmethod
    def of(cls, workload: Workload, stored: Sequence[Json] = (), pods: Sequence[Pod] | None = None) -> Self:
        return cls(find_topmost(workload), workload.metadata.namespace, workload, pods, stored=stored)

    @property
    def title(self) -> str:
        return f"{self.top.kind}/{self.top.name}"

    def find_submitter(self) -> Submitter:
        written = (each.get("metadata", {}) for each in self.stored)
        metas = [Meta(labels=it.get("labels", {}), annotations=it.get("annotations", {})) for it in written]
        metas += [self.meta] if self.meta else []
        return find_submitter(self.workload, *metas) if self.workload else read_submitter(metas)
