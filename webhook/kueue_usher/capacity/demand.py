"""What a workload asks of a queue, and what we answer."""

from enum import StrEnum

from msgspec import Struct

from kueue_usher.objects.pods import Term, Toleration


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
    ruled_out: tuple[tuple[str, str], ...] = ()  # The flavors that fail `terms` because of us, and why.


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
