"""The sizes past which Kueue refuses the chart's objects. They are the same from 0.14 to 0.19."""

from kueue_usher.policy.flavors import (
    ChartFlavor,
    build_tas_flavor,
    list_covered,
    list_local_flavors,
    list_remote_flavors,
)
from kueue_usher.policy.shape import FieldError
from kueue_usher.policy.spellings import RESOURCES
from kueue_usher.policy.values import Values

MAX_PER_FLAVOR = 8  # Node labels, and tolerations.
# Of a resource group.
MAX_FLAVORS = 64
MAX_RESOURCES = 64
MAX_PAIRS = 512


def check_limits(values: Values) -> None:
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
