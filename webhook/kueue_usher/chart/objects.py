"""The Kueue objects that the chart makes of its values, so that the commands need no Helm.

They follow the templates to the letter, since `plan` sends them as dry runs. A test compares the two.
"""

from collections.abc import Iterator, Mapping

import msgspec

from kueue_usher import keys
from kueue_usher.api.kueue import BY_USAGE
from kueue_usher.api.meta import Json
from kueue_usher.api.quantity import IN_BYTES, Quantity, parse_quantity
from kueue_usher.chart.flavors import (
    NAME,
    ChartFlavor,
    list_covered,
    list_node_flavors,
    list_remote_flavors,
    spell_flavor_name,
    spell_fullname,
    spell_topology_name,
)
from kueue_usher.policy.accelerators import RESOURCES
from kueue_usher.policy.model import REMOTE_QUEUE, TAS_QUEUE, Values
from kueue_usher.policy.parse import merge_values


def list_charted(values: Values, release: str = NAME) -> Iterator[Json]:
    kueue, fullname, topology = values.kueue, spell_fullname(values, release), spell_topology_name(values)
    for name, value in kueue.priority_classes.items():
        yield _build(values, "WorkloadPriorityClass", name, value=value)
    if topology:
        levels = [{"nodeLabel": each} for each in values.tas.levels or kueue.topology_levels]
        yield _build(values, "Topology", topology, spec={"levels": levels})
    local = [each._replace(name=spell_flavor_name(values, each)) for each in list_node_flavors(values)]
    remote = list_remote_flavors(values) if kueue.remote.workers else []
    for flavor in local + remote:
        spec = {field: topology if field == "topologyName" else it for field, it in flavor.spec.items() if it}
        yield _build(values, "ResourceFlavor", flavor.name, spec=spec)
    covered = [*dict.fromkeys([*list_covered(values), *RESOURCES])]
    if values.tas.levels:
        spec = _allot(local, [*dict.fromkeys([*covered, "pods"])], {})
        yield _build(values, "ClusterQueue", TAS_QUEUE, spec=spec)
    else:
        yield from _list_teams(values, local, fullname)
    if remote:
        config = {"apiGroup": keys.KUEUE_GROUP, "kind": "MultiKueueConfig", "name": fullname}
        spec = {"controllerName": keys.MULTIKUEUE_CONTROLLER, "parameters": config}
        yield _build(values, "AdmissionCheck", fullname, spec=spec)
        spec = _allot(remote, covered, kueue.remote.quota)
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": fullname}]}
        yield _build(values, "ClusterQueue", REMOTE_QUEUE, spec=spec)


def spell_cohort_field(values: Values) -> str:
    return "cohort" if values.kueue.api_version == "v1beta1" else "cohortName"


def _list_teams(values: Values, flavors: list[ChartFlavor], fullname: str) -> Iterator[Json]:
    active, field, covered = values.kueue.active_queues, spell_cohort_field(values), list_covered(values)
    left: dict[str, Quantity] = {
        flavor.key: _count(flavor.total) - sum(_count(it.quota.get(flavor.key, 0)) for it in active.values())
        for flavor in flavors
        if flavor.total is not None
    }
    cohorts = {each.spec.get(field, fullname) for each in active.values()}
    # A retired queue's work must go on counting in the cohort that gets its share.
    common = cohorts.pop() if len(cohorts) == 1 else fullname
    for name, queue in values.kueue.cluster_queues.items():
        preemption = {"reclaimWithinCohort": "Any"}
        given: Json = {"preemption": preemption}
        if queue.retired:
            quota: Mapping[str, Quantity] = {flavor.key: 0 for flavor in flavors[1:]}
            given |= {field: queue.spec.get(field, common), "stopPolicy": "Hold"}
        else:
            quota = {**dict.fromkeys(left, 0), **queue.quota} if queue.quota else left
            preemption |= {"withinClusterQueue": "LowerPriority"} if queue.preempt_lower_priority else {}
            given |= {
                field: fullname,
                "namespaceSelector": msgspec.to_builtins(queue.namespace_selector or {}),
            }
            if any(each.per_user and each.cluster_queue == name for each in values.policy.local_queues):
                given["admissionScope"] = {"admissionMode": BY_USAGE}
            given = merge_values(given, queue.spec)
        borrowing = {} if queue.retired or queue.borrowing_limit is None else queue.borrowing_limit
        limits = borrowing if isinstance(borrowing, dict) else dict.fromkeys(quota, 0)
        spec = _allot(flavors, covered, quota, limits if given[field] else None) | given
        if not spec[field]:
            del spec[field]
        made = _build(values, "ClusterQueue", name, spec=spec)
        if queue.retired:
            made["metadata"]["annotations"] = {keys.RETIRED_ANNOTATION: "true"}
        yield made


def _allot(
    flavors: list[ChartFlavor],
    covered: list[str],
    quota: Mapping[str, Quantity],
    borrowing: Mapping[str, Quantity] | None = None,
) -> Json:
    """Return a ClusterQueue's spec, with one resource group. `borrowing` is None outside a cohort."""

    def limit(flavor: ChartFlavor, resource: str) -> Json:
        is_own = resource == flavor.resource
        key = flavor.key if is_own else resource
        if not is_own and any(resource == each.resource for each in flavors):
            return {"nominalQuota": "0"}
        if (is_own or not flavor.resource) and key in quota:
            amounts = {"nominalQuota": quota[key], "borrowingLimit": (borrowing or {}).get(key)}
            return {name: str(it).removesuffix(".0") for name, it in amounts.items() if it is not None}
        return {"nominalQuota": spell_unbounded(resource)} | (
            {} if borrowing is None else {"lendingLimit": "0"}
        )

    quotas = [
        {"name": flavor.name, "resources": [{"name": each, **limit(flavor, each)} for each in covered]}
        for flavor in flavors
    ]
    return {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": covered, "flavors": quotas}]}


def spell_unbounded(resource: str) -> str:
    """Return the quota that stands for no limit."""
    return "1E" if resource.startswith(IN_BYTES) else "1G"


def _count(amount: Quantity) -> int:
    return parse_quantity(amount) // 1000


def _build(values: Values, kind: str, name: str, **fields: object) -> Json:
    version = f"{keys.KUEUE_GROUP}/{values.kueue.api_version or 'v1beta2'}"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
