"""Values read as strictly as Helm reads them. The chart's `_check-*.tpl` and this share one table of tests.

The server does without these checks, since a ConfigMap that an earlier release loaded must still load.
"""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from msgspec import inspect

from kueue_usher.api.quantity import Quantity
from kueue_usher.chart.flavors import (
    ChartFlavor,
    build_tas_flavor,
    list_covered,
    list_local_flavors,
    list_node_flavors,
    list_remote_flavors,
    spell_flavor_name,
)
from kueue_usher.documents import Document, FieldPath, format_path
from kueue_usher.keys import HOSTNAME_LABEL
from kueue_usher.policy.accelerators import RESOURCES
from kueue_usher.policy.model import REMOTE_QUEUE, Values
from kueue_usher.policy.parse import blame_field, build_values, describe_values, merge_values
from kueue_usher.policy.scalars import parse_duration
from kueue_usher.policy.shape import FieldError, check_shape
from kueue_usher.text import list_names, quote

MAX_PER_FLAVOR = 8  # Node labels, and tolerations.
# Of a resource group.
MAX_FLAVORS = 64
MAX_RESOURCES = 64
MAX_PAIRS = 512


def build_installable_values(documents: Sequence[Document]) -> Values:
    """Like `build_values`, with an InputError for whatever `helm install` would refuse."""
    values = build_values(documents)
    given: Any = reduce(merge_values, (document.value for document in documents), {})
    try:
        check_shape(_unset_defaults(given, describe_values(), ()), describe_values())
        for check in (
            _check_pools,
            _check_server,
            _check_topology,
            _check_shares,
            _check_retired,
            _check_remote,
            _check_flavors,
            _check_limits,
        ):
            check(values)
    except FieldError as error:
        raise blame_field(documents, error) from None
    return values


def _unset_defaults(given: Any, expected: inspect.Type, path: FieldPath) -> Any:
    """A null takes away a default of values.yaml. Anywhere else it stays, for the schema to judge."""
    if not isinstance(expected, inspect.StructType) or not isinstance(given, dict):
        return given
    types = {field.encode_name: field.type for field in expected.fields}
    for key, value in given.items():
        if value is None and (*path, key) == ("policy", "trustedUsers"):
            raise FieldError((*path, key), "is empty; write [] to trust nobody, or leave it out")
        if value is None and isinstance(types.get(key), inspect.StructType) and key != "defaults":
            raise FieldError((*path, key), "is empty; fill it in, or leave it out")
    return {
        key: _unset_defaults(value, types[key], (*path, key)) if key in types else value
        for key, value in given.items()
        if value is not None or key not in types
    }


def _count_devices(path: FieldPath, amount: Quantity) -> int:
    if not re.fullmatch("[0-9]{1,9}", amount if isinstance(amount, str) else f"{amount:.10g}"):
        raise FieldError(path, f"{amount} is not a number of accelerators; write a whole number such as 64")
    return int(amount)


def _check_pools(values: Values) -> None:
    for name, entry in values.policy.accelerators.items():
        if entry.pools and entry.quota is not None:
            reason = "an accelerator with pools has its quota in each pool; move it there"
            raise FieldError(("policy", "accelerators", name, "quota"), reason)
    for flavor in list_local_flavors(values):
        if flavor.total is not None:
            _count_devices((*flavor.path, "quota"), flavor.total)


def _check_server(values: Values) -> None:
    webhook, certs = values.webhook, values.certificates
    for field, duration in (("lifetime", certs.lifetime), ("caLifetime", certs.ca_lifetime)):
        if parse_duration(duration) < 3:
            reason = f"{quote(duration)} leaves no time to renew; write 3s or more"
            raise FieldError(("certificates", field), reason)
    if certs.source == "secret" and not certs.secret_name:
        reason = "is missing; the source `secret` needs the name of your Secret"
        raise FieldError(("certificates", "secretName"), reason)
    if certs.source == "self" and certs.secret_name:
        reason = "is for a Secret of your own; set certificates.source to `secret`, or remove it"
        raise FieldError(("certificates", "secretName"), reason)
    if certs.source != "cert-manager" and certs.issuer_ref:
        reason = "is for cert-manager; set certificates.source to `cert-manager`, or remove it"
        raise FieldError(("certificates", "issuerRef"), reason)
    if webhook.client_names and not webhook.client_ca:
        reason = "needs webhook.clientCA, the CA that signs those certificates"
        raise FieldError(("webhook", "clientNames"), reason)
    if webhook.client_ca and "-----BEGIN CERTIFICATE-----" not in webhook.client_ca:
        reason = "is not a certificate in PEM; pass the file with --set-file webhook.clientCA=ca.crt"
        raise FieldError(("webhook", "clientCA"), reason)
    if webhook.port == values.metrics.port:
        raise FieldError(("metrics", "port"), "is the same as webhook.port; change one of them")


def _check_topology(values: Values) -> None:
    tas, kueue = values.tas, values.kueue
    for path, levels in {
        ("tas", "levels"): tas.levels,
        ("kueue", "topologyLevels"): kueue.topology_levels,
    }.items():
        if HOSTNAME_LABEL in levels[:-1]:
            raise FieldError(path, f"{HOSTNAME_LABEL} must come last; list the levels widest first")
    if not tas.levels:
        if tas.accelerator or tas.topology or tas.tolerations:
            raise FieldError(("tas", "levels"), "is missing; list the nodes' topology labels, widest first")
        return
    if not tas.accelerator:
        reason = "is missing; give a label of the accelerator nodes, as key=value"
        raise FieldError(("tas", "accelerator"), reason)
    others = {
        "clusterQueues": kueue.cluster_queues,
        "remote": kueue.remote.workers,
        "topologyLevels": kueue.topology_levels,
    }
    if other := next((name for name, value in others.items() if value), ""):
        reason = "cannot go with `tas`, which has no quotas; for both, use kueue.topologyLevels and not `tas`"
        raise FieldError(("kueue", other), reason)
    if tas.topology not in ("", "none", *tas.levels, *(level.rpartition("/")[2] for level in tas.levels)):
        reason = f"{quote(tas.topology)} is not in tas.levels; use one of {', '.join(tas.levels)}"
        raise FieldError(("tas", "topology"), reason)


def _check_quota(
    path: FieldPath, quota: Mapping[str, Quantity], flavors: list[ChartFlavor], covered: list[str]
) -> None:
    pools = [flavor.key for flavor in flavors[1:]]
    resources = [each for each in covered if all(each != flavor.resource for flavor in flavors)]
    for key, amount in quota.items():
        if key in pools:
            _count_devices((*path, key), amount)
        elif key not in resources:
            reason = (
                f"no accelerator, pool or resource to limit has this name; use one of "
                f"{', '.join(pools + resources)}. More come from policy.accelerators and kueue.extraResources"
            )
            raise FieldError((*path, key), reason)


def _check_shares(values: Values) -> None:
    path, queues, flavors = ("kueue", "clusterQueues"), values.kueue.active_queues, list_local_flavors(values)
    for name, queue in queues.items():
        _check_quota((*path, name, "quota"), queue.quota, flavors, list_covered(values))
        if isinstance(limits := queue.borrowing_limit, dict):
            _check_quota((*path, name, "borrowingLimit"), limits, flavors, list_covered(values))
    if len(heirs := sorted(name for name, queue in queues.items() if not queue.quota)) > 1:
        first = format_path((*path, heirs[0]))
        reason = f"is missing, and {first} already gets what is left; give one of them a quota"
        raise FieldError((*path, heirs[1], "quota"), reason)
    for flavor in flavors:
        shared = sum(int(queue.quota.get(flavor.key, 0)) for queue in queues.values())
        if flavor.total is not None and shared > int(flavor.total):
            total = f"{format_path(flavor.path)}.quota is {flavor.total}"
            raise FieldError(
                path, f"the shares of {flavor.key} add up to {shared}, but {total}; lower a share"
            )


def _check_retired(values: Values) -> None:
    retired = values.kueue.cluster_queues.keys() - values.kueue.active_queues.keys()
    for index, entry in enumerate(values.policy.local_queues):
        if entry.cluster_queue in retired:
            reason = f"{quote(entry.cluster_queue)} is retired, and would start no work; name another queue"
            raise FieldError(("policy", "localQueues", index, "clusterQueue"), reason)


def _check_remote(values: Values) -> None:
    path, remote = ("kueue", "remote"), values.kueue.remote
    if remote.quota and not remote.workers:
        raise FieldError((*path, "workers"), "is empty; kueue.remote.quota needs at least one worker")
    if remote.workers and REMOTE_QUEUE in values.kueue.cluster_queues:
        reason = "kueue.remote makes the ClusterQueue of this name; rename yours"
        raise FieldError(("kueue", "clusterQueues", REMOTE_QUEUE), reason)
    _check_unique([(each.name, (*path, "workers", i, "name")) for i, each in enumerate(remote.workers)])
    covered = list(dict.fromkeys([*list_covered(values), *RESOURCES]))
    _check_quota((*path, "quota"), remote.quota, list_remote_flavors(values), covered)


def _check_flavors(values: Values) -> None:
    flavors = list_node_flavors(values)
    pools = [each.key for each in flavors if each.key]
    for key in sorted(values.kueue.flavor_names.keys() - pools):
        reason = f"the chart makes no flavor for a pool of this name; use one of: {list_names(pools)}"
        raise FieldError(("kueue", "flavorNames", key), reason)
    flavors += list_remote_flavors(values) if values.kueue.remote.workers else []
    flavors.sort(key=lambda each: bool(each.path))
    _check_unique([(spell_flavor_name(values, each), each.path) for each in flavors])
    for flavor in flavors:
        if flavor.spec.get("topologyName") and not flavor.spec["nodeLabels"]:
            reason = "is missing; with kueue.topologyLevels, Kueue needs a label to find the nodes by"
            raise FieldError((*flavor.path, "nodeLabels"), reason)


def _check_unique(named: list[tuple[str, FieldPath]]) -> None:
    firsts: dict[str, FieldPath] = {}
    for name, path in named:
        if (first := firsts.setdefault(name, path)) != path:
            other = format_path(first) or "a flavor of the chart's own"
            raise FieldError(path, f"{quote(name)} clashes with {other}; rename one of them")


def _check_limits(values: Values) -> None:
    queues, covered = values.kueue.cluster_queues.values(), {*list_covered(values)}
    if queues:
        flavors = list_local_flavors(values)
        for flavor in flavors:
            _check_flavor(flavor)
        if not all(queue.spec.get("resourceGroups") and not queue.retired for queue in queues):
            _check_group(len(flavors), len(covered))
    if values.kueue.remote.workers:
        _check_group(len(list_remote_flavors(values)), len({*covered, *RESOURCES}))
    if values.tas.levels:
        _check_flavor(build_tas_flavor(values))
        _check_group(1, len({*covered, *RESOURCES, "pods"}))


def _check_flavor(flavor: ChartFlavor) -> None:
    entry = flavor.path[:3]  # A pool has its accelerator's tolerations.
    for path, field, noun in (
        (flavor.path, "nodeLabels", "node labels"),
        (entry, "tolerations", "tolerations"),
    ):
        if (count := len(flavor.spec.get(field, ()))) > MAX_PER_FLAVOR:
            reason = f"gives a flavor {count} {noun}, and Kueue allows {MAX_PER_FLAVOR}"
            raise FieldError((*path, field), f"{reason}; remove {count - MAX_PER_FLAVOR}")


def _check_group(flavors: int, resources: int) -> None:
    if resources > MAX_RESOURCES:
        reason = f"a ClusterQueue would cover {resources} resources, and Kueue allows {MAX_RESOURCES}"
        raise FieldError(("kueue", "extraResources"), f"{reason}; remove {resources - MAX_RESOURCES}")
    if flavors > (most := min(MAX_FLAVORS, MAX_PAIRS // resources)):
        reason = (
            f"a ClusterQueue would have {flavors} flavors of {resources} resources, and Kueue allows "
            f"{MAX_FLAVORS} flavors and {MAX_PAIRS} flavor-resource pairs; "
            f"keep at most {most - 1} pools, or fewer kueue.extraResources"  # One flavor is the plain one.
        )
        raise FieldError(("policy", "accelerators"), reason)
