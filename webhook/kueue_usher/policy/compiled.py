"""The policy in the form that a review uses: all that can be worked out beforehand is."""

import fnmatch
import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from kueue_usher import keys
from kueue_usher.api.meta import LabelSelector, Object
from kueue_usher.api.view import View
from kueue_usher.memo import Memo
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.policy.model import LocalQueueEntry, Match, Rule, Values, expand_policy
from kueue_usher.policy.settings import (
    BUILT_IN,
    NAMESPACE_KEYS,
    Layer,
    Level,
    Overrides,
    as_tuple,
    build_layer,
    drop_forbidden_audit,
)

Globs = str | Sequence[str]
ALL = -1


def compile_patterns(patterns: Globs) -> Callable[[str], object]:
    """Return a test for any of these names, in which only `*` is special."""
    return _compile_patterns(as_tuple(patterns))


@lru_cache(maxsize=1024)
def _compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], object]:
    escaped = (re.sub(r"([?[])", r"[\1]", pattern) for pattern in patterns)
    return re.compile("|".join(map(fnmatch.translate, escaped)) or "(?!)").match


class _Field:
    """One fact that rules may ask about, such as the user or one label."""

    def __init__(self, patterns: Iterable[Globs | None]) -> None:
        self._tests = {1 << i: compile_patterns(each) for i, each in enumerate(patterns) if each is not None}
        self._indifferent = ~sum(self._tests)
        self._memo = Memo()

    def select(self, values: Sequence[str]) -> int:
        """Return the rules that accept one of these values, or do not ask."""
        if not self._tests or not values:
            return self._indifferent
        return self._memo.recall(
            values,
            lambda: (
                self._indifferent | sum(bit for bit, test in self._tests.items() if any(map(test, values)))
            ),
        )


class _Entries:
    """Labels or annotations that rules may ask about."""

    def __init__(self, wanted: Sequence[Mapping[str, Globs]]) -> None:
        asked = {key for entries in wanted for key in entries}
        self._fields = {key: _Field(entries.get(key) for entries in wanted) for key in asked}
        self._memo = Memo()

    def select(self, entries: Mapping[str, str]) -> int:
        if not self._fields:
            return ALL
        known = {key: value for key, value in entries.items() if key in self._fields}
        return self._memo.recall(known, lambda: self._select(known))

    def _select(self, entries: Mapping[str, str]) -> int:
        mask = ALL
        for key, field in self._fields.items():
            mask &= field.select((entries[key],) if key in entries else ())
        return mask


class RuleIndex:
    def __init__(self, rules: Sequence[Rule], spell_accelerator: Callable[[str], list[str]]) -> None:
        matches = [rule.match for rule in rules]
        self._layers = [
            build_layer(rule, f"rule {rule.name or position}", Level.RULE)
            for position, rule in enumerate(rules, 1)
        ]
        self._namespaces = _Field(match.namespaces for match in matches)
        self._namespace_labels = _Entries([match.namespace_labels for match in matches])
        self._kinds = _Field(match.kinds for match in matches)
        self._submitters = _Field(match.submitters for match in matches)
        self._users = _Field(match.users for match in matches)
        self._groups = _Field(match.groups for match in matches)
        self._priority_classes = _Field(match.priority_class_names for match in matches)
        # The rules whose priority is meant to stand for the pods' own class.
        self.priority_class_sources = {
            layer["priority"].source
            for layer, match in zip(self._layers, matches, strict=True)
            if match.priority_class_names and "priority" in layer
        }
        self._labels = _Entries([match.labels for match in matches])
        self._annotations = _Entries([match.annotations for match in matches])
        self.reads_metadata = any(match.labels or match.annotations for match in matches)
        self._accelerators = _Field(_spell_all(match, spell_accelerator) for match in matches)
        self._queues = _Field(match.queues for match in matches)
        self.reads_queue = any(match.queues is not None for match in matches)
        self.stack_layers = lru_cache(maxsize=1024)(self._stack_layers)

    def select_by_namespace(self, name: str, labels: Mapping[str, str]) -> int:
        everything = (1 << len(self._layers)) - 1
        return everything & self._namespaces.select((name,)) & self._namespace_labels.select(labels)

    def select_by_workload(
        self,
        kinds: Sequence[str] = (),
        submitters: Sequence[str] = (),
        labels: Mapping[str, str] = {},
        annotations: Mapping[str, str] = {},
        priority_class_name: str = "",
    ) -> int:
        return (
            self._kinds.select(kinds)
            & self._submitters.select(submitters)
            & self._labels.select(labels)
            & self._annotations.select(annotations)
            & self._priority_classes.select((priority_class_name,) if priority_class_name else ())
        )

    def select_by_user(self, name: str = "", groups: Sequence[str] = ()) -> int:
        return self._users.select((name,) if name else ()) & self._groups.select(groups)

    def select_by_accelerators(self, names: Sequence[str] = ()) -> int:
        """The name of a request with no type is empty, which only `*` matches."""
        return self._accelerators.select([name.casefold() for name in names])

    def select_by_queue(self, name: str = "") -> int:
        return self._queues.select((name,) if name else ())

    def _stack_layers(self, mask: int) -> tuple[tuple[Layer, ...], Layer]:
        """Return what each of these rules says, and what they say together."""
        layers = tuple(layer for i, layer in enumerate(self._layers) if mask >> i & 1)
        return layers, dict(ChainMap(*layers))


def _spell_all(match: Match, spell: Callable[[str], list[str]]) -> list[str] | None:
    if match.accelerators is None:
        return None
    return [name.casefold() for each in as_tuple(match.accelerators) for name in spell(each) or [each]]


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
        kueue_users = f"system:serviceaccount:{values.kueue.namespace}:*"
        self.is_controller = compile_patterns([*policy.trusted_users, kueue_users])
        self.is_shared = compile_patterns(policy.shared_with_workers)
        self.has_per_user = any(each.per_user for each in policy.local_queues)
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

    def find_scope(self, view: View, name: str) -> Scope | None:
        """Return None for a namespace that is not known, or has not opted in."""
        scope = self.scope(namespace) if (namespace := view.namespaces.get(name)) else None
        return scope if scope and scope.selected else None

    def list_selected(self, view: View) -> set[str]:
        return {name for name, namespace in view.namespaces.items() if self.scope(namespace).selected}

    def enforces(self, view: View, name: str) -> bool:
        scope = self.find_scope(view, name)
        return bool(scope and not self.is_audited(scope))

    def resolve_namespace(self, scope: Scope) -> Layer:
        """Return the settings of a namespace as such: rules that ask about a workload play no part."""
        rules = self.rules
        mask = scope.rules & rules.select_by_workload() & rules.select_by_user()
        _, from_rules = rules.stack_layers(mask & rules.select_by_accelerators() & rules.select_by_queue())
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
        wanted = {name: entry.cluster_queue for name, entry in self._find_entries(scope).items()}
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

    def list_per_user(self, scope: Scope) -> list[str]:
        entries = self._find_entries(scope) if self.has_per_user and scope.selected else {}
        return [name for name, entry in entries.items() if entry.per_user]

    def _find_entries(self, scope: Scope) -> dict[str, LocalQueueEntry]:
        entries: dict[str, LocalQueueEntry] = {}
        for entry in self.source.local_queues:
            if compile_patterns(entry.namespaces or "*")(scope.namespace.metadata.name):
                entries.setdefault(entry.name, entry)
        return entries
