"""What a workload asks of a queue, and what we answer."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher.objects.pods import Term, Toleration


class Created(Struct, frozen=True, gc=False):
    """What the API server makes of a template, which is what the scheduler goes by."""

    requests: tuple[tuple[str, int], ...]  # With a LimitRange's defaults and a RuntimeClass's overhead.
    node_selector: tuple[tuple[str, str], ...] = ()  # A RuntimeClass's, on top of the template's.
    tolerations: tuple[Toleration, ...] = ()  # Likewise.


class Demand(Struct, frozen=True, gc=False):
    """One of Kueue's pod sets, after our additions."""

    count: int
    requests: tuple[tuple[str, int], ...]  # For each pod, in thousandths.
    node_selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    min_count: int | None = None  # For partial admission.
    topology: str | None = None  # A level's node label, "" for unconstrained, or None for no request.
    group: str = ""  # Pod sets of one group share their flavors.
    exact: bool = True  # False: Kueue may count any of the requests differently.
    limit_only: tuple[str, ...] = ()  # Resources of which Kueue may count less: see `list_limit_only`.
    within: str = ""  # The level of which one domain must hold all the pods, and those of their group.
    slices: tuple[str, int] | None = (
        None  # A level, and how many pods at a time one of its domains must hold.
    )
    has_claims: bool = False
    devices: tuple[tuple[str, int], ...] = ()  # What Kueue charges for its claims. No node lists these.
    ruled_out: tuple[tuple[str, str], ...] = ()  # The flavors that fail `terms` because of us, and why.
    created: Created | None = None

    def as_created(self) -> "Demand":
        """Return it as the scheduler will see it."""
        if not (made := self.created):
            return self
        selector = tuple(dict(made.node_selector + self.node_selector).items())
        tolerations = self.tolerations + made.tolerations
        return replace(
            self, requests=made.requests, node_selector=selector, tolerations=tolerations, created=None
        )


def list_groups(demands: Iterable[Demand]) -> list[list[int]]:
    """Return the indexes of the pod sets that share their flavors."""
    groups: dict[str | int, list[int]] = {}
    for index, demand in enumerate(demands):
        groups.setdefault(demand.group or index, []).append(index)
    return [*groups.values()]


def count_spare(demands: tuple[Demand, ...]) -> int:
    """Return how many pods a partial admission may leave out."""
    return max((each.count - each.min_count for each in demands if each.min_count), default=0)


def shrink(demands: tuple[Demand, ...], cut: int) -> tuple[Demand, ...]:
    return tuple(
        replace(each, count=max(each.min_count, each.count - cut)) if each.min_count else each
        for each in demands
    )


class Reason(StrEnum):
    CLUSTER_QUEUE_MISSING = "ClusterQueueMissing"
    NAMESPACE_NOT_ADMITTED = "NamespaceNotAdmitted"
    TOO_MANY_POD_SETS = "TooManyPodSets"
    RESOURCE_NOT_COVERED = "ResourceNotCovered"
    NO_MATCHING_FLAVOR = "NoMatchingFlavor"
    EXCEEDS_QUOTA = "ExceedsQuota"
    QUEUE_STOPPED = "QueueStopped"
    QUEUE_INACTIVE = "QueueInactive"
    POD_TOO_LARGE = "PodTooLarge"
    NO_MATCHING_NODE = "NoMatchingNode"
    GANG_TOO_LARGE = "GangTooLarge"
    TOPOLOGY_TOO_SMALL = "TopologyTooSmall"
    FLAVORS_CONTRADICT = "FlavorsContradict"
    EXCEEDS_RESOURCE_QUOTA = "ExceedsResourceQuota"
    VIOLATES_LIMIT_RANGE = "ViolatesLimitRange"
    RUNTIME_CLASS_UNUSABLE = "RuntimeClassUnusable"


class Finding(Struct, frozen=True, gc=False):
    """Why a workload would not start. Only a certain finding justifies a refusal."""

    reason: str
    message: str
    certain: bool = True
