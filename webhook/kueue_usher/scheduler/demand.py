"""What a workload asks of a queue, what Kueue charges for it, and why it would not start."""

import math
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from fractions import Fraction
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from kueue_usher.api.kueue import ResourceConfig, Transformation
from kueue_usher.api.pods import PodSpec, Term, Toleration
from kueue_usher.api.quantity import parse_exact

ONE = 1000  # Amounts are in thousandths.

# A request for anything else must equal its limit, which leaves a default nothing to lower.
OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")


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
    slices: tuple[str, int] | None = None  # A level, and how many pods at a time a domain of it must hold.
    has_claims: bool = False
    devices: tuple[tuple[str, int], ...] = ()  # What Kueue charges for its claims. No node lists these.
    ruled_out: tuple[tuple[str, str], ...] = ()  # The flavors that fail `terms` because of us, and why.
    created: Created | None = None

    @classmethod
    def of(cls, spec: PodSpec, requests: Iterable[tuple[str, int]] = (), **fields: Any) -> Self:
        """One pod that may run where this spec may."""
        return cls(1, (*requests,), (*spec.node_selector.items(),), spec.terms, spec.tolerations, **fields)

    def drop_amounts(self) -> "Demand":
        """Return what the runs of a sweep share. What follows from this alone is worth caching."""
        return replace(self, count=0, requests=(), limit_only=(), created=None)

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


def list_limit_only(spec: PodSpec) -> tuple[str, ...]:
    """Name the resources for which a container of a pod template has a limit and no request.

    The pod will request the limit, but Kueue charges a LimitRange's default request if there is one.
    """
    parts = [spec.resources, *(container.resources for container in spec.containers + spec.init_containers)]
    found = {name for part in parts if part for name in part.limits if name not in part.requests}
    return tuple(name for name in OVERCOMMITTABLE if name in found)


def charge_pod(
    requests: Iterable[tuple[str, int]], config: ResourceConfig, devices: Iterable[tuple[str, int]] = ()
) -> dict[str, int]:
    """Apply Kueue's exclusions and transformations, which spare claimed devices. Leave out zeros."""
    asked = {
        name: amount for name, amount in requests if not name.startswith(config.exclude_resource_prefixes)
    }
    if config.transformations:
        asked = _transform(asked, config.transformations)
    for name, amount in devices:
        asked[name] = asked.get(name, 0) + amount
    return {name: round_up(name, amount) for name, amount in asked.items() if amount > 0}


def round_up(resource: str, amount: int) -> int:
    """Kueue counts everything but CPU in whole units."""
    return amount if resource == "cpu" else -(-amount // ONE) * ONE


def _transform(asked: dict[str, int], rules: tuple[Transformation, ...]) -> dict[str, int]:
    charged = dict(asked)
    outputs: dict[str, Fraction] = defaultdict(Fraction)
    for rule in rules:
        if rule.input in asked:
            amount = asked[rule.input] * Fraction(asked.get(rule.multiply_by, ONE), ONE)
            for name, factor in rule.outputs.items():
                outputs[name] += amount * parse_exact(factor)
            if rule.strategy == "Replace":
                charged.pop(rule.input, None)
    for name, total in outputs.items():
        # A negative factor is an allowance against other outputs, never against a request.
        charged[name] = charged.get(name, 0) + max(0, math.ceil(total))
    return charged
