"""The cluster once the values are installed, and the webhook has made and moved its LocalQueues."""

from collections.abc import Callable
from dataclasses import replace as replace_view

from msgspec import to_builtins
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue, LocalQueueSpec
from kueue_usher.api.meta import Meta, Object, convert
from kueue_usher.api.view import TABLES, View
from kueue_usher.chart.objects import list_charted
from kueue_usher.chart.transition import list_made
from kueue_usher.cluster.files import list_opt_in_labels
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.memo import Memo
from kueue_usher.policy.compiled import CompiledPolicy


def foresee(
    present: Snapshot, release: str, policy: CompiledPolicy, opts_in: Callable[[str], object]
) -> View:
    """`opts_in` says, by name, which further namespaces are to be taken as opted in."""
    view = copy_view(present.view)
    for name, namespace in view.namespaces.items():
        if opts_in(name) and not policy.scope(namespace).selected:
            labels = (
                namespace.metadata.labels | list_opt_in_labels(policy) | {keys.NAMESPACE_NAME_LABEL: name}
            )
            view.namespaces[name] = Object(replace(namespace.metadata, labels=labels))
    installed = known(present.policy, None)
    rendered = list_charted(installed.values, release) if installed else ()
    was_set = {(each["kind"], each["metadata"]["name"]): each.get("spec", {}) for each in rendered}
    for each in list_made(present.view, policy.values, release):
        kind, name = each["kind"], each["metadata"]["name"]
        if kind == "ClusterQueue" and (live := view.cluster_queues.get(name)):
            # Helm leaves alone a field that someone has set by hand, such as a hold.
            fields = to_builtins(live.spec).items()
            kept = {key: it for key, it in fields if key not in was_set.get((kind, name), ())}
            each["spec"] = ({} if live.is_retired else kept) | each["spec"]
        view.table(kind)[name] = convert(each, TABLES[kind].model)
    _move_local_queues(view, policy)
    return view


def copy_view(view: View) -> View:
    copy = replace_view(view, derived=Memo())
    for kind, table in TABLES.items():
        setattr(copy, table.attribute, dict(view.table(kind)))
    return copy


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
