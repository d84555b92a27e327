"""Whether a namespace's ResourceQuotas would let all of a run's pods exist, were it otherwise empty."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kueue_usher.capacity.demand import Finding, Reason
from kueue_usher.capacity.limit_ranges import list_resources, sum_limits
from kueue_usher.capacity.requests import ONE
from kueue_usher.objects.limits import ResourceQuotaSpec, ScopeRequirement
from kueue_usher.objects.meta import Model
from kueue_usher.objects.pods import PodSpec, sum_requests
from kueue_usher.objects.quantity import format_quantity, parse_quantity
from kueue_usher.text import quote

# Under a quota on one of these, every container has to state it.
_COMPULSORY = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")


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
    each |= {f"limits.{name}": amount for name, amount in sum_limits(pod_set.spec).items() if "/" not in name}
    return Counter({key: amount * pod_set.pods for key, amount in each.items()})


def _states(spec: PodSpec, key: str) -> bool:
    side, _, resource = key.rpartition(".")
    stated = (each.limits if side == "limits" else each.requests for each in list_resources(spec))
    return bool(spec.resources) or all(resource in each for each in stated)


def _is_in(scope: ScopeRequirement, pod_set: Charged) -> bool:
    """False also where it cannot be known."""
    traits = pod_set.traits
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            return traits.is_terminating == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            asked = sum_requests(pod_set.spec) | sum_limits(pod_set.spec)
            return asked.keys().isdisjoint(("cpu", "memory")) == (scope.scope_name == "BestEffort")
        case "PriorityClass" if name := traits.priority_class_name:  # With none, it may get a default one.
            is_named = name in scope.values
            return {"Exists": True, "In": is_named, "NotIn": not is_named}.get(scope.operator, False)
    return False
