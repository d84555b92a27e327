"""The Kueue objects that the chart makes of its values, so that `explain` can check quota without Helm.

This follows the chart's templates, and a test compares the two. Names lack the chart's content hashes.
"""

from collections.abc import Iterator, Mapping

import msgspec

from kueue_usher import keys
from kueue_usher.objects.meta import Json
from kueue_usher.objects.quantity import Quantity, parse_quantity
from kueue_usher.policy.expand import REMOTE_QUEUE, TAS_QUEUE
from kueue_usher.policy.flavors import (
    NAME,
    ChartFlavor,
    build_tas_flavor,
    list_covered,
    list_local_flavors,
    list_remote_flavors,
)
from kueue_usher.policy.parse import merge_values
from kueue_usher.policy.spellings import RESOURCES
from kueue_usher.policy.values import Values

_RECLAIM = {"reclaimWithinCohort": "Any"}


def list_charted(values: Values) -> Iterator[Json]:
    kueue = values.kueue
    covered = list_covered(values)
    for name in kueue.priority_classes:
        yield _build("WorkloadPriorityClass", name, {})
    if levels := values.tas.levels or kueue.topology_levels:
        yield _build("Topology", NAME, {"levels": [{"nodeLabel": level} for level in levels]})
    if kueue.cluster_queues:
        yield from _list_local(values, covered)
    covered = list(dict.fromkeys([*covered, *RESOURCES]))
    if kueue.remote.workers:
        yield from _list_remote(values, covered)
    if values.tas.levels:
        yield from _list_tas(values, list(dict.fromkeys([*covered, "pods"])))


def _list_local(values: Values, covered: list[str]) -> Iterator[Json]:
    flavors = list_local_flavors(values)
    yield from (_build("ResourceFlavor", flavor.name, flavor.spec) for flavor in flavors)

    queues = values.kueue.active_queues
    left: dict[str, Quantity] = {
        flavor.key: _count(flavor.total)
        - sum(_count(each.quota.get(flavor.key, 0)) for each in queues.values())
        for flavor in flavors
        if flavor.total is not None
    }
    for name, queue in queues.items():
        quota = {**dict.fromkeys(left, 0), **queue.quota} if queue.quota else left
        spec = _allot(flavors, covered, quota, in_cohort=True) | {"cohortName": NAME, "preemption": _RECLAIM}
        spec["namespaceSelector"] = msgspec.to_builtins(queue.namespace_selector or {})
        if queue.preempt_lower_priority:
            spec["preemption"] = {**_RECLAIM, "withinClusterQueue": "LowerPriority"}
        yield _build("ClusterQueue", name, merge_values(spec, queue.spec))
    cohorts = {each.spec.get("cohortName", NAME) for each in queues.values()}
    common = cohorts.pop() if len(cohorts) == 1 else NAME
    for name in sorted(values.kueue.cluster_queues.keys() - queues.keys()):
        cohort = values.kueue.cluster_queues[name].spec.get("cohortName", common)
        spec = _allot(flavors, covered, {flavor.key: 0 for flavor in flavors[1:]}, in_cohort=True)
        spec |= {"cohortName": cohort, "preemption": _RECLAIM, "stopPolicy": "Hold"}
        retired = _build("ClusterQueue", name, spec)
        yield merge_values(retired, {"metadata": {"annotations": {keys.RETIRED_ANNOTATION: "true"}}})


def _list_remote(values: Values, covered: list[str]) -> Iterator[Json]:
    flavors, quota = list_remote_flavors(values), values.kueue.remote.quota
    yield from (_build("ResourceFlavor", flavor.name, flavor.spec) for flavor in flavors)
    yield _build("AdmissionCheck", NAME, {"controllerName": keys.MULTIKUEUE_CONTROLLER})
    checks = {"admissionChecksStrategy": {"admissionChecks": [{"name": NAME}]}}
    yield _build("ClusterQueue", REMOTE_QUEUE, _allot(flavors, covered, quota) | checks)


def _list_tas(values: Values, covered: list[str]) -> Iterator[Json]:
    flavor = build_tas_flavor(values)
    yield _build("ResourceFlavor", flavor.name, flavor.spec)
    yield _build("ClusterQueue", TAS_QUEUE, _allot([flavor], covered, {}))


def _allot(
    flavors: list[ChartFlavor], covered: list[str], quota: Mapping[str, Quantity], *, in_cohort: bool = False
) -> Json:
    """Return a ClusterQueue's spec, with one resource group."""

    def limit(flavor: ChartFlavor, resource: str) -> Json:
        is_own = resource == flavor.resource
        key = flavor.key if is_own else resource
        if not is_own and any(resource == each.resource for each in flavors):
            return {"nominalQuota": "0"}
        if (is_own or not flavor.resource) and key in quota:
            return {"nominalQuota": str(quota[key]).removesuffix(".0")}
        return {"nominalQuota": spell_unbounded(resource), "lendingLimit": "0" if in_cohort else None}

    quotas = [
        {"name": flavor.name, "resources": [{"name": each, **limit(flavor, each)} for each in covered]}
        for flavor in flavors
    ]
    return {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": covered, "flavors": quotas}]}


def spell_unbounded(resource: str) -> str:
    """Return the quota that stands for no limit."""
    return "1E" if resource.startswith(("memory", "ephemeral-storage", "hugepages-")) else "1G"


def _count(amount: Quantity) -> int:
    return parse_quantity(amount) // 1000


def _build(kind: str, name: str, spec: Json) -> Json:
    return {
        "apiVersion": f"{keys.KUEUE_GROUP}/v1beta2",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }
