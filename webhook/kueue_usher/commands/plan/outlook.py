"""A cluster as it is and as it would be with new values, and the quotas that differ."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, LocalQueue, LocalQueueSpec
from kueue_usher.api.meta import Meta, Object, convert
from kueue_usher.api.quantity import format_quantity
from kueue_usher.api.view import TABLES, View
from kueue_usher.chart.objects import list_charted
from kueue_usher.chart.transition import Move, list_made, list_moves
from kueue_usher.cluster.files import list_opt_in_labels
from kueue_usher.cluster.release import Release
from kueue_usher.cluster.snapshot import Snapshot, known
from kueue_usher.diagnosis.pools import measure_pools
from kueue_usher.policy.compiled import CompiledPolicy, compile_patterns
from kueue_usher.policy.model import Values
from kueue_usher.policy.personal import find_shared


class QuotaChange(Struct, frozen=True, rename="camel"):
    """Amounts are Kubernetes quantities, and None is no limit."""

    name: str  # As in a queue's `quota`, such as `H100/reserved` or `cpu`.
    flavor: str
    resource: str
    before: str | None
    after: str | None
    in_use: str


class QueueChange(Struct, frozen=True):
    name: str
    change: Literal["added", "changed", "retired"]
    quotas: list[QuotaChange]


class Outlook:
    def __init__(self, present: Snapshot, release: Release, values: Values, opt_in: Sequence[str]) -> None:
        """`opt_in` are patterns. Before the first install, with no namespace opted in, it is all of them."""
        self.present, self.release, self.values = present, release, values
        self.installed, self.policy = known(present.policy, None), CompiledPolicy(values, release.namespace)
        self.assumes_all = not (opt_in or self.installed or self.policy.list_selected(present.view))
        self.made = list(list_made(present.view, values, release.name))
        self.moves = list_moves(present.view, values, release.name)
        self.view = present.view.copy()  # With the values installed.
        self._opt_in(["*"] if self.assumes_all else [*opt_in])
        self._install()
        self._move_local_queues()
        self.pool_names = name_pools(present.view, self.installed or self.policy)
        self.pool_names |= name_pools(self.view, self.policy)

    def _opt_in(self, patterns: list[str]) -> None:
        others = self.view.namespaces.keys() - self.policy.list_selected(self.view)
        for name in filter(compile_patterns(patterns), others):
            meta = self.view.namespaces[name].metadata
            labels = meta.labels | list_opt_in_labels(self.policy) | {keys.NAMESPACE_NAME_LABEL: name}
            self.view.namespaces[name] = Object(replace(meta, labels=labels))

    def _install(self) -> None:
        rendered = list_charted(self.installed.values, self.release.name) if self.installed else ()
        was_set = {it["metadata"]["name"]: it["spec"] for it in rendered if it["kind"] == "ClusterQueue"}
        for each in self.made:
            kind, name = each["kind"], each["metadata"]["name"]
            if isinstance(live := self.view.table(kind).get(name), ClusterQueue) and not live.is_retired:
                # Helm leaves alone a field that someone has set by hand, such as a hold.
                fields = to_builtins(live.spec).items()
                kept = {key: it for key, it in fields if key not in was_set.get(name, ())}
                each = each | {"spec": kept | each["spec"]}
            self.view.table(kind)[name] = convert(each, TABLES[kind].model)

    def _move_local_queues(self) -> None:
        view, policy, queues = self.view, self.policy, self.present.view.local_queues.items()
        scopes = {name: policy.scope(namespace) for name, namespace in view.namespaces.items()}
        tended = {name: scope for name, scope in scopes.items() if not policy.is_audited(scope)}
        kept = {key: it for key, it in queues if not (it.is_ours and it.metadata.namespace in tended)}
        for namespace, scope in tended.items():
            for name, target in policy.list_local_queues(scope).items():
                made = LocalQueue(Meta(name, namespace=namespace), spec=LocalQueueSpec(cluster_queue=target))
                kept.setdefault(made.key, made)
        for key, queue in queues:
            if key not in kept and (shared := kept.get(find_shared(key))):
                kept[key] = replace(queue, spec=replace(queue.spec, cluster_queue=shared.spec.cluster_queue))
        view.local_queues = kept

    def describe(self, move: Move) -> QuotaChange:
        _, flavor, resource, *amounts, in_use = move
        before, after = (None if it is None else format_quantity(it, resource) for it in amounts)
        name = self.pool_names.get((flavor, resource), resource)
        return QuotaChange(name, flavor, resource, before, after, format_quantity(in_use, resource))

    def compare_queues(self) -> Iterator[QueueChange]:
        for name, queue in sorted(self.view.cluster_queues.items()):
            quotas = [self.describe(move) for move in self.moves if move.queue == name]
            if not (old := self.present.view.cluster_queues.get(name)):
                yield QueueChange(name, "added", quotas)
            elif queue.is_retired and not old.is_retired:
                yield QueueChange(name, "retired", quotas)
            elif quotas:
                yield QueueChange(name, "changed", quotas)


def name_pools(view: View, policy: CompiledPolicy) -> dict[tuple[str, str], str]:
    """Return, by flavor and resource, the names that users know."""
    return {(it.flavor, it.resource): it.name for it in measure_pools(view, policy.catalog, (), None, None)}
