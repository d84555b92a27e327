"""A pod that exists, as far as it tells whether it runs and what keeps it from running."""

from msgspec import field

from kueue_usher.objects.meta import Condition, Model, Object
from kueue_usher.objects.pods import PodSpec


class Waiting(Model, frozen=True):
    reason: str = ""


class ContainerState(Model, frozen=True):
    waiting: Waiting | None = None
    terminated: Model | None = None


class ContainerStatus(Model, frozen=True):
    state: ContainerState = field(default_factory=ContainerState)


class PodStatus(Model, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def unschedulable(self) -> Condition | None:
        """The scheduler's report that no node can take it."""
        found = (each for each in self.status.conditions if each.type == "PodScheduled")
        return next((each for each in found if each.reason == "Unschedulable"), None)

    @property
    def waiting_reasons(self) -> list[str]:
        statuses = self.status.init_container_statuses + self.status.container_statuses
        return [each.state.waiting.reason for each in statuses if each.state.waiting]
