"""What a namespace's LimitRanges add to a pod, and what they and its ResourceQuotas forbid."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher.api.inventory import Limit, LimitRangeSpec, ResourceQuotaSpec, ScopeRequirement
from kueue_usher.api.meta import Model
from kueue_usher.api.pods import Container, PodSpec, Resources, sum_requests
from kueue_usher.api.quantity import Quantity, format_quantity, parse_exact, parse_quantity
from kueue_usher.scheduler.demand import ONE, Finding, Reason
from kueue_usher.text import quote

LimitRanges = Mapping[str, LimitRangeSpec]
Amounts = Mapping[str, int]

# Under a quota on one of these, every container has to state it.
_COMPULSORY = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


def add_defaults(spec: PodSpec, ranges: LimitRanges) -> PodSpec:
    """Return the pod as the API server stores it. One that has been through that stays as it is."""
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}
    for _, limit in _list_limits(ranges, "Container"):
        # A stored LimitRange has these fallbacks filled in, and one from a file has not.
        limits = limit.max | limit.default | limits
        requests = limit.min | limit.max | limit.default | limit.default_request | requests

    def complete(container: Container) -> Container:
        own = container.resources or Resources()
        return replace(
            container, resources=Resources(requests | own.limits | own.requests, limits | own.limits)
        )

    return replace(
        spec,
        containers=tuple(map(complete, spec.containers)),
        init_containers=tuple(map(complete, spec.init_containers)),
    )


def _list_resources(spec: PodSpec) -> list[Resources]:
    return [each.resources or Resources() for each in spec.containers + spec.init_containers]


def _sum_limits(spec: PodSpec) -> dict[str, int]:
    """Limits add up as requests do, but overhead counts only where there is one."""

    def keep(container: Container) -> Container:
        return replace(container, resources=container.resources and Resources(container.resources.limits))

    whole = spec.resources and Resources(spec.resources.limits)
    total = sum_requests(
        PodSpec(tuple(map(keep, spec.containers)), tuple(map(keep, spec.init_containers)), whole)
    )
    return {name: amount + parse_quantity(spec.overhead.get(name, 0)) for name, amount in total.items()}


def check_limit_ranges(spec: PodSpec, ranges: LimitRanges) -> Finding | None:
    """`spec` has its defaults."""
    containers = [(_parse(each.requests), _parse(each.limits)) for each in _list_resources(spec)]
    bare = replace(spec, overhead={})
    for kind, parts in (("Container", containers), ("Pod", [(sum_requests(bare), _sum_limits(bare))])):
        for name, limit in _list_limits(ranges, kind):
            if breach := next((text for part in parts for text in _list_breaches(limit, *part)), ""):
                message = (
                    f"LimitRange {quote(name)} {breach} for a {kind.lower()}, so the pods cannot be created; "
                    "change their requests and limits, or ask an admin to change it"
                )
                return Finding(Reason.VIOLATES_LIMIT_RANGE, message, certain=False)
    return None


def _list_limits(ranges: LimitRanges, kind: str) -> list[tuple[str, Limit]]:
    return [(name, each) for name in sorted(ranges) for each in ranges[name].limits if each.type == kind]


def _parse(amounts: Mapping[str, Quantity]) -> dict[str, int]:
    return {name: parse_quantity(amount) for name, amount in amounts.items()}


def _list_breaches(limit: Limit, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for name, least in _parse(limit.min).items():
        if min(requests.get(name, 0), limits.get(name, least)) < least:
            yield f"needs at least {format_quantity(least, name)} {name}"
    for name, most in _parse(limit.max).items():
        if name not in limits or max(requests.get(name, 0), limits[name]) > most:
            yield f"needs a limit of at most {format_quantity(most, name)} {name}"
    for name, ratio in limit.max_limit_request_ratio.items():
        if not limits.get(name) or limits[name] > requests.get(name, 0) * parse_exact(ratio):
            yield f"needs a {name} limit of at most {ratio} times the request"
    for name, default in _parse(limit.default).items():
        if limits.get(name) == default < requests.get(name, 0):
            yield f"sets a default limit of {format_quantity(default, name)} {name}, below the request,"


class Traits(Model, frozen=True):
    """What a scope may ask about a pod, besides its resources."""

    priority_class_name: str = ""
    is_terminating: bool = False


class Charged(NamedTuple):
    pods: int
    spec: PodSpec  # With its defaults and overhead.
    traits: Traits = Traits()


def check_resource_quotas(
    pod_sets: Sequence[Charged], quotas: Mapping[str, ResourceQuotaSpec], *, knows_defaults: bool
) -> Finding | None:
    for name, quota in sorted(quotas.items()):
        scopes = [*map(ScopeRequirement, quota.scopes), *quota.scope_selector.match_expressions]
        covered = [each for each in pod_sets if each.pods and all(_is_in(scope, each) for scope in scopes)]
        used = sum(map(_measure, covered), Counter[str]())
        for key, hard in quota.hard.items():
            resource = key.removeprefix("requests.").removeprefix("limits.")
            if used[key] > (most := parse_quantity(hard)):
                breach = (
                    f"allows {format_quantity(most, resource)} {key} and this run needs "
                    f"{format_quantity(used[key], resource)}, so not all its pods can be created; "
                    "ask for less, or ask an admin to raise it"
                )
            elif (
                knows_defaults and key in _COMPULSORY and not all(_states(each.spec, key) for each in covered)
            ):
                what = "limit" if key.startswith("limits.") else "request"
                breach = (
                    f"covers {key}, so the pods cannot be created; give every container a {resource} {what}"
                )
            else:
                continue
            return Finding(
                Reason.EXCEEDS_RESOURCE_QUOTA, f"ResourceQuota {quote(name)} {breach}", certain=False
            )
    return None


def _measure(pod_set: Charged) -> Counter[str]:
    each = {"pods": ONE, "count/pods": ONE}
    for name, amount in sum_requests(pod_set.spec).items():
        each |= {f"requests.{name}": amount} | ({} if "/" in name else {name: amount})
    each |= {
        f"limits.{name}": amount for name, amount in _sum_limits(pod_set.spec).items() if "/" not in name
    }
    return Counter({key: amount * pod_set.pods for key, amount in each.items()})


def _states(spec: PodSpec, key: str) -> bool:
    side, _, resource = key.rpartition(".")
    stated = (each.limits if side == "limits" else each.requests for each in _list_resources(spec))
    return bool(spec.resources) or all(resource in each for each in stated)


def _is_in(scope: ScopeRequirement, pod_set: Charged) -> bool:
    """False also where it cannot be known."""
    traits = pod_set.traits
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return traits.is_terminating == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asked = sum_requests(pod_set.spec) | _sum_limits(pod_set.spec)
            return asked.keys().isdisjoint(("cpu", "memory")) == (scope.scope_name == "BestEffort")
        case "PriorityClass" if name := traits.priority_class_name:  # With none, it may get a default one.
            is_named = name in scope.values
            return {"Exists": True, "In": is_named, "NotIn": not is_named}.get(scope.operator, False)
    return False
