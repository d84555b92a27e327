"""The cluster once the values are installed, and the webhook has made and moved its LocalQueues."""

from collections.abc import Callable, Iterator
from dataclasses import replace as replace_view

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.capacity import is_multikueue
from kueue_usher.memo import Memo
from kueue_usher.objects.kueue import LocalQueue, LocalQueueSpec
from kueue_usher.objects.meta import Json, Meta, Object, convert
from kueue_usher.objects.view import TABLES, View
from kueue_usher.offline.charted import list_charted
from kueue_usher.offline.files import list_opt_in_labels
from kueue_usher.plan.present import Present, Release
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.flavors import (
    NAME,
    list_node_flavors,
    spell_flavor_name,
    spell_fullname,
    spell_topology_name,
)
from kueue_usher.policy.values import ClusterQueue, Values


def foresee(present: Present, policy: CompiledPolicy, opts_in: Callable[[str], object]) -> View:
    """`opts_in` says, by name, which further namespaces are to be taken as opted in."""
    view = copy_view(present.view)
    for name, namespace in view.namespaces.items():
        if opts_in(name) and not policy.scope(namespace).selected:
            labels = (
                namespace.metadata.labels | list_opt_in_labels(policy) | {keys.NAMESPACE_NAME_LABEL: name}
            )
            view.namespaces[name] = Object(replace(namespace.metadata, labels=labels))
    for each in list_made(_retire_dropped(present, policy.values), present.release):
        obj = convert(each, TABLES[each["kind"]].model)
        view.table(each["kind"])[obj.key] = obj
    _move_local_queues(view, policy)
    return view


def copy_view(view: View) -> View:
    copy = replace_view(view, derived=Memo())
    for kind, table in TABLES.items():
        setattr(copy, table.attribute, dict(view.table(kind)))
    return copy


def list_made(values: Values, release: Release) -> Iterator[Json]:
    """Return the chart's objects under the names that they get in a cluster."""
    flavors = {each.name: spell_flavor_name(values, each) for each in list_node_flavors(values)}
    fullname = spell_fullname(values, release.name)
    for each in list_charted(values):
        meta, spec = each["metadata"], each["spec"]
        match each["kind"]:
            case "ResourceFlavor":
                meta["name"] = flavors.get(meta["name"], meta["name"])
                if spec.get("topologyName"):
                    spec["topologyName"] = spell_topology_name(values)
            case "Topology":
                meta["name"] = spell_topology_name(values)
            case "AdmissionCheck":
                meta["name"] = fullname
            case "ClusterQueue":
                _rename_within(spec, flavors, fullname)
        yield each


def _rename_within(spec: Json, flavors: dict[str, str], fullname: str) -> None:
    for group in spec["resourceGroups"]:
        for flavor in group["flavors"]:
            flavor["name"] = flavors.get(flavor["name"], flavor["name"])
    for check in spec.get("admissionChecksStrategy", {}).get("admissionChecks", ()):
        check["name"] = fullname if check["name"] == NAME else check["name"]
    if spec.get("cohortName") == NAME:
        spec["cohortName"] = fullname


def _retire_dropped(present: Present, values: Values) -> Values:
    """Helm deletes none of Kueue's objects. If the values have no queue left, the old ones go on working."""
    if not (queues := values.kueue.cluster_queues):
        return values
    dropped = {
        name: ClusterQueue(retired=True)
        for name, queue in present.view.cluster_queues.items()
        if present.release.owns(queue.metadata) and not is_multikueue(present.view, queue)
    }
    return replace(values, kueue=replace(values.kueue, cluster_queues=dropped | queues))


def _move_local_queues(view: View, policy: CompiledPolicy) -> None:
    scopes = {name: policy.scope(namespace) for name, namespace in view.namespaces.items()}
    tended = {name: scope for name, scope in scopes.items() if not policy.is_audited(scope)}
    queues = view.local_queues.items()
    view.local_queues = {
        key: it for key, it in queues if not (it.is_ours and it.metadata.namespace in tended)
    }
    for namespace, scope in tended.items():
        for name, target in policy.list_local_queues(scope).items():
            made = LocalQueue(Meta(name=name, namespace=namespace), spec=LocalQueueSpec(cluster_queue=target))
            view.local_queues.setdefault(made.key, made)
