"""Kueue's tests of a pod set against a ResourceFlavor. Each says why they do not match, or returns None."""

from collections.abc import Mapping

from kueue_usher import keys
from kueue_usher.capacity.demand import Demand
from kueue_usher.objects.kueue import FlavorSpec, Topology
from kueue_usher.objects.pods import Taint, Toleration

_REPELLING = ("NoSchedule", "NoExecute")


def check_nodes(flavor: FlavorSpec, demand: Demand) -> str | None:
    labels = flavor.node_labels
    # Kueue tests only the keys that the flavor has, so a term with none of them matches.
    for key, value in demand.node_selector:
        if labels.get(key, value) != value:
            return f"has {key}={labels[key]}, against the node selector"
    failed = [
        next(
            (rule.key for rule in term.match_expressions if rule.key in labels and not rule.matches(labels)),
            "",
        )
        for term in demand.terms
    ]
    if failed and all(failed):
        return f"has {failed[0]}={labels[failed[0]]}, against the node affinity"
    tolerations = demand.tolerations + flavor.tolerations
    for taint in flavor.node_taints:
        if taint.effect in _REPELLING and not any(may_tolerate(each, taint) for each in tolerations):
            if taint.key == keys.ACCELERATOR_TAINT:  # Ours to tolerate. By hand it would only mislead Kueue.
                return f"is only for accelerator {taint.value}"
            value = f"={taint.value}" if taint.value else ""
            return f"needs a toleration for {taint.key}{value}:{taint.effect}"
    return None


def check_topology(flavor: FlavorSpec, level: str | None, topologies: Mapping[str, Topology]) -> str | None:
    if level is None:
        return "takes only pods that ask for a topology" if flavor.topology_name else None
    if not flavor.topology_name:
        return "has no topology"
    topology = topologies.get(flavor.topology_name)
    if level and topology and all(each.node_label != level for each in topology.spec.levels):
        return "lacks the topology level that the pods ask for"
    return None


def may_tolerate(toleration: Toleration, taint: Taint) -> bool:
    # Only recent releases compare numbers, so such a toleration gets the benefit of the doubt.
    return toleration.tolerates(taint) or (
        toleration.operator in ("Gt", "Lt") and toleration.key == taint.key
    )
