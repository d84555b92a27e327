"""Checks that the accelerators, claims and topologies on paper are those of the nodes and flavors."""

from kueue_usher.api.kueue import ResourceFlavor, list_flavor_names
from kueue_usher.api.nodes import select_nodes
from kueue_usher.api.view import UnknownError, View
from kueue_usher.cluster.snapshot import need
from kueue_usher.commands.doctor.facts import Checkup, Findings, fault, warning
from kueue_usher.commands.doctor.queues import list_named
from kueue_usher.policy.accelerators import Entry
from kueue_usher.scheduler.checks import is_multikueue
from kueue_usher.scheduler.claims import GATE, Treatment, find_mapping, find_treatment
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import list_flavors
from kueue_usher.text import list_names, offer_names

_COMPARE = "compare the labels with `kueue-usher discover`"


def check_accelerator_nodes(facts: Checkup) -> Findings:
    policy = need(facts.policy)
    if policy.values.tas.levels:
        key, _, value = policy.values.tas.accelerator.partition("=")
        if not select_nodes(need(facts.nodes), {key: value}):
            yield fault(f"no node has {key}={value}, which is tas.accelerator", _COMPARE)
    for entry in policy.catalog.entries.values():
        settings = policy.defaults | entry.layer
        if settings["placement"].value != "remote":
            yield from _check_pools(facts, entry, may_be_remote="remote_queue" in settings)


def _check_pools(facts: Checkup, entry: Entry, *, may_be_remote: bool) -> Findings:
    pools = [(labels, select_nodes(need(facts.nodes), labels)) for labels in entry.pools]
    report = warning if may_be_remote or any(nodes for _, nodes in pools) else fault
    for labels, nodes in pools:
        if not nodes and not entry.autoscales:
            spelled = ",".join(f"{key}={value}" for key, value in labels.items()) or "any labels"
            fix = f"{_COMPARE}; if the nodes scale from zero, set `autoscales: true`"
            yield report(f"accelerator {entry.name} matches no node with {spelled}", fix)
        elif nodes and not entry.device_class and not any(node.count(entry.resource) for node in nodes):
            yield fault(
                f"the nodes of accelerator {entry.name} offer no {entry.resource}",
                "see that their device plugin runs, or correct the entry's resource",
                *(f"node/{node.key}" for node in nodes),
            )


def check_accelerator_flavors(facts: Checkup) -> Findings:
    for entry in (entries := need(facts.policy).catalog.entries.values()):
        view = facts.need_view("ClusterQueue", "ResourceFlavor", "Cohort")
        demand = Demand(
            count=1,
            requests=((entry.resource, 1000),),
            node_selector=tuple(entry.node_labels.items()),
            tolerations=(entry.marker, *entry.tolerations),
        )
        if not any(list_flavors(view, queue, demand) for queue in view.cluster_queues.values()):
            yield fault(
                f"accelerator {entry.name} matches no ResourceFlavor that has quota for {entry.resource}",
                "give a ClusterQueue quota on a flavor with the entry's nodeLabels, and tolerate its taints",
            )
    if claimed := [each for each in entries if each.device_class]:
        yield from _check_device_classes(facts, claimed)


def check_topology(facts: Checkup) -> Findings:
    view = facts.need_view("ClusterQueue", "ResourceFlavor", "Topology")
    levels = {name: [each.node_label for each in it.spec.levels] for name, it in view.topologies.items()}
    for flavor in _list_local_flavors(view):
        wanted = levels.get(flavor.spec.topology_name, [])
        for node in select_nodes(need(facts.nodes), flavor.spec.node_labels) if wanted else ():
            if lacking := [level for level in wanted if level not in node.metadata.labels]:
                yield fault(
                    f"Kueue places nothing on nodes that lack the topology label {list_names(lacking)}",
                    "label the nodes, or take that level out of the topology",
                    f"node/{node.key}",
                )
    offered = {level for each in levels.values() for level in each}
    spellings = offered | {level.rpartition("/")[2] for level in offered} | {"none"}
    for choice, subjects in list_named(facts, "topology"):
        if choice.value not in spellings:
            yield fault(
                f"{choice.describe('topology')} is not a level of any Topology, so it has no effect",
                f"add it to kueue.topologyLevels{offer_names(offered)}",
                *subjects,
            )


def _list_local_flavors(view: View) -> list[ResourceFlavor]:
    """The chart keeps flavors that are no longer used, and a MultiKueue queue's stand for other clusters."""
    local = (queue for queue in view.cluster_queues.values() if not is_multikueue(view, queue))
    used = {name for queue in local for name in list_flavor_names(queue.resource_groups)}
    return [view.flavors[name] for name in sorted(used & view.flavors.keys())]


def _check_device_classes(facts: Checkup, entries: list[Entry]) -> Findings:
    facts.need_config()
    for entry in entries:
        if not (mapping := find_mapping(facts.view, entry.device_class)):
            yield fault(
                f"Kueue has no mapping for DeviceClass {entry.device_class}, so it cannot count its claims",
                f"add {{name: {entry.resource}, deviceClassNames: [{entry.device_class}]}} to "
                "resources.deviceClassMappings in Kueue's configuration, and restart Kueue",
            )
        elif mapping.name != entry.resource:
            yield fault(
                f"Kueue counts DeviceClass {entry.device_class} as {mapping.name}, "
                f"but the quota of accelerator {entry.name} is of {entry.resource}",
                f"set the entry's resource to {mapping.name}, or rename the mapping and restart Kueue",
            )
    treatment = find_treatment(facts.view)
    if treatment is Treatment.UNKNOWN:
        raise UnknownError(
            "cannot tell whether Kueue counts claims: that takes 0.18 or a feature gate, "
            "and permission to get the CustomResourceDefinition of Workloads"
        )
    if treatment is not Treatment.COUNTED:
        effect = "run outside the quota" if treatment is Treatment.IGNORED else "are never admitted"
        yield fault(
            f"Kueue does not count claims, so workloads with one {effect}",
            f"use Kueue 0.18 or later, with the feature gate {GATE} on",
        )
