"""Limits far above any real workload. Deciding compares lists with lists, and other reviews wait for it."""

from collections.abc import Sequence

from kueue_usher.objects.pods import PodSpec

MAX_POD_SETS = 100
MAX_ENTRIES = 2000
MAX_AFFINITY_VALUES = 5000  # Enough to list every node of the largest cluster.


def check_size(specs: Sequence[PodSpec]) -> None:
    """Raise `ValueError` if the pod specs of one object are, together, too much to decide on."""
    if len(specs) > MAX_POD_SETS:
        raise ValueError(f"it has {len(specs)} pod templates; use at most {MAX_POD_SETS}")
    entries = values = 0
    for spec in specs:
        entries += len(spec.tolerations) + len(spec.scheduling_gates) + len(spec.overhead)
        containers = spec.containers + spec.init_containers
        for resources in (spec.resources, *[each.resources for each in containers]):
            entries += 1 + (len(resources.requests) + len(resources.limits) if resources else 0)
        entries += len(spec.node_selector) + len(spec.resource_claims)
        for term in spec.terms:  # Each is read together with the selector.
            entries += 1 + len(spec.node_selector) + len(term.match_expressions) + len(term.match_fields)
            values += sum([len(each.values) for each in term.match_expressions])
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"it has {entries} containers, resources, tolerations, gates and node requirements; "
            f"use at most {MAX_ENTRIES} in all"
        )
    if values > MAX_AFFINITY_VALUES:
        raise ValueError(f"its node affinity lists {values} values; use at most {MAX_AFFINITY_VALUES}")
