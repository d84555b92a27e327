"""The policy in the form that a review uses: all that can be worked out beforehand is."""

from dataclasses import dataclass

from kueue_usher import keys
from kueue_usher.api.meta import LabelSelector, Object
from kueue_usher.memo import Memo
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.rules import RuleIndex, compile_patterns
from kueue_usher.policy.settings import (
    BUILT_IN,
    NAMESPACE_KEYS,
    Layer,
    Level,
    Overrides,
    build_layer,
    drop_forbidden_audit,
)
from kueue_usher.policy.values import Values, expand_policy

MAX_SCOPES = 50_000


@dataclass(frozen=True, slots=True)
class Scope:
    """What the policy makes of one namespace."""

    namespace: Object
    selected: bool
    rules: int  # Those that the namespace does not rule out.
    overrides: Overrides


class CompiledPolicy:
    def __init__(self, values: Values, own_namespace: str = "") -> None:
        self.values = values
        self.source = policy = expand_policy(values)
        self.kinds = frozenset(values.kinds)
        external = [each.describe() for each in values.webhook.external_kinds]
        self.external_kinds = {(kind.group, kind.name): kind for kind in external}
        self.defaults = BUILT_IN | build_layer(policy.defaults, "defaults", Level.DEFAULTS)
        self.catalog = Catalog(policy)
        self.rules = RuleIndex(policy.rules, lambda name: [entry.name for entry in self.catalog.find(name)])
        # The rule that `tas` stands for is the last. Unlike an admin's, it gives way.
        self._tas_rule = 1 << (len(policy.rules) - 1) if values.tas.levels else 0
        self.enabled_by_tas = self.rules.stack_layers(self._tas_rule)[1].get("enabled")
        self.is_trusted = compile_patterns(policy.trusted_users)
        self.is_shared = compile_patterns(policy.shared_with_workers)
        self.memo = Memo()  # For what follows from this policy alone.
        self.selector = policy.namespace_selector or LabelSelector({keys.MANAGED_LABEL: "true"})
        self._excluded = {"kube-system", values.kueue.namespace, own_namespace}
        self._scopes: dict[str, Scope] = {}

    def scope(self, namespace: Object) -> Scope:
        meta = namespace.metadata
        scope = self._scopes.get(meta.name)
        if scope is None or scope.namespace is not namespace:
            labels = {keys.NAMESPACE_NAME_LABEL: meta.name} | meta.labels
            selected = meta.name not in self._excluded and self.selector.matches(labels)
            overrides = Overrides()
            overrides.read_ours(meta.annotations, "namespace annotation", Level.NAMESPACE)
            overrides.ignored += [
                f"the namespace label {key} is ignored: on a namespace it must be an annotation"
                for key in NAMESPACE_KEYS
                if key in meta.labels
            ]
            if len(self._scopes) >= MAX_SCOPES:
                self._scopes.clear()
            rules = self.rules.select_by_namespace(meta.name, labels)
            if (enabled := overrides.layer.get("enabled")) and not enabled.value:
                rules &= ~self._tas_rule
            scope = self._scopes[meta.name] = Scope(namespace, selected, rules, overrides)
        return scope

    def resolve_namespace(self, scope: Scope) -> Layer:
        """Return the settings of a namespace as such: rules that ask about a workload play no part."""
        rules = self.rules
        mask = (
            scope.rules & rules.select_by_workload() & rules.select_by_user() & rules.select_by_accelerators()
        )
        _, from_rules = rules.stack_layers(mask)
        merged = self.defaults | scope.overrides.layer | from_rules
        drop_forbidden_audit(merged, self.defaults)
        return merged

    def is_audited(self, scope: Scope) -> bool:
        """Whether nothing may be made or removed in a namespace."""
        return bool(self.resolve_namespace(scope)["mode"].value == "audit")

    def list_local_queues(self, scope: Scope) -> dict[str, str]:
        """Return the LocalQueues that the policy calls for in a namespace, each with its ClusterQueue."""
        if not scope.selected:
            return {}
        wanted: dict[str, str] = {}
        for entry in self.source.local_queues:
            if compile_patterns(entry.namespaces or "*")(scope.namespace.metadata.name):
                wanted.setdefault(entry.name, entry.cluster_queue)
        if target := scope.overrides.layer.get("cluster_queue"):
            settings = self.resolve_namespace(scope)
            queue, allowed = settings.get("queue"), settings.get("allowed_queues")
            if queue and (
                queue.level is not Level.NAMESPACE
                or not allowed
                or compile_patterns(allowed.value)(queue.value)
            ):
                wanted[queue.value] = target.value
        return wanted
