"""Steering: which accelerators a pod accepts, and the labels and tolerations that take it to their pools."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Requirement
from kueue_usher.api.pods import PodSpec, Term, Toleration
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import NO_POD_EDIT, PodEdit
from kueue_usher.decision.report import Problem, Severity
from kueue_usher.jobs.podsets import JobPodSet
from kueue_usher.nodefit.shapes import require_labels
from kueue_usher.policy.accelerators import (
    A100_BY_MEMORY,
    GPU_MEMORY_KEYS,
    SHARED_KEYS,
    Catalog,
    Entry,
    NodePool,
    find_models,
)
from kueue_usher.policy.settings import Choice
from kueue_usher.text import list_names, offer_names, quote, suggest


class Accepted(NamedTuple):
    entries: list[Entry]
    typed: bool  # Whether it names a type at all.
    wider: bool  # Whether it also accepts nodes that are not in the map.


class Selection:
    """A pod's alternatives: its selector, together with any one term of its affinity."""

    def __init__(self, catalog: Catalog, spec: PodSpec) -> None:
        self.catalog = catalog
        self.spec = spec
        self._selector = require_labels(spec.node_selector)
        self._alternatives = [self._selector + term.match_expressions for term in spec.terms or [Term()]]

    def recognise(self, candidates: Sequence[Entry]) -> Accepted:
        found: list[Entry] = []
        wider = False
        for requirements in self._alternatives:
            types = self._list_types(requirements)
            named = [each for each in candidates if self._names(requirements, each)]
            if not types and not named:
                return Accepted([], typed=False, wider=True)
            found += [each for each in named if each not in found]
            unmapped = (
                not any(_is_entry(each.key, value, entry) for entry in named)
                for each in types
                if each.key not in self.catalog.replaced_keys
                for value in each.values
            )
            wider = wider or not named or any(unmapped)
        return Accepted(found, typed=True, wider=wider)

    def list_pooled(self, candidates: Sequence[Entry]) -> list[Entry]:
        """Return the entries of whose nodes the pod selects some other label, such as a pool's."""
        found = [
            [entry for entry in candidates if entry.could_meet(each) and _selects_pool(each, entry)]
            for each in self._alternatives
        ]
        return [entry for entry in candidates if any(entry in each for each in found)] if all(found) else []

    def find_stranded(self) -> Requirement | None:
        """Return a requirement on a key that these nodes lack, if every alternative has one."""
        found = [self._list_replaced(each) for each in self._alternatives]
        return found[0][0] if all(found) else None

    def admits(self, entry: Entry) -> bool:
        """Whether the pod could run on the entry's nodes. An unknown spelling contradicts nothing."""
        return any(
            self._fits(requirements, entry)
            and all(
                any(
                    entry.answers_to(value, each.key) or not self._knows(each.key, value)
                    for value in each.values
                )
                for each in self._list_types(requirements)
            )
            for requirements in self._alternatives
        )

    def admits_pool(self, labels: dict[str, str], others: Sequence[dict[str, str]]) -> bool:
        """Whether the pod could run in a pool, and does not ask for all that sets another apart."""
        apart = [dict(each.items() - labels.items()) for each in others]
        return any(
            all(each.matches(labels) for each in requirements if each.key in labels)
            and not any(each and _pins(requirements, each, labels) for each in apart)
            for requirements in self._alternatives
        )

    def find_ambiguity(self, entries: Sequence[Entry]) -> tuple[str, str] | None:
        """Return a label and its value that would have to be replaced, but means several of these."""
        for requirements in self._alternatives:
            for each in self._list_replaced(requirements):
                for value in each.values:
                    if sum(entry.answers_to(value, each.key) for entry in entries) > 1:
                        return each.key, value
        return None

    def list_replaced_selector(self, entry: Entry) -> dict[str, str]:
        replaced = self._list_replaced(self._selector)
        return {each.key: each.values[0] for each in replaced if entry.answers_to(each.values[0], each.key)}

    def translate_terms(self, entries: Sequence[Entry]) -> tuple[Term, ...]:
        """Return the affinity with the entries' own labels in place of the keys that these nodes lack."""
        terms: list[Term] = []
        for term in self.spec.terms:
            replaced = self._list_replaced(term.match_expressions)
            kept = tuple(each for each in term.match_expressions if each not in replaced)
            named = [entry for entry in entries if replaced and _all_name(replaced, entry)]
            terms += [
                Term(kept + require_labels(entry.node_labels), term.match_fields) for entry in named
            ] or [term]
        # The API reads an empty term as no node. Here it means any, which is to have no affinity.
        return () if Term() in terms and terms != list(self.spec.terms) else tuple(terms)

    def _names(self, requirements: Sequence[Requirement], entry: Entry) -> bool:
        if not self._fits(requirements, entry):
            return False
        if types := self._list_types(requirements):
            return _all_name(types, entry)
        # The admin's own labels name an accelerator only all together: one of them may be a zone.
        pinned = {each.key for each in requirements if each.operator == "In"}
        return bool(entry.node_labels) and entry.node_labels.keys() <= pinned

    def _fits(self, requirements: Sequence[Requirement], entry: Entry) -> bool:
        for each in requirements:
            if each.key in GPU_MEMORY_KEYS and each.operator == "In":
                sizes = {size for size, model in A100_BY_MEMORY.items() if model in entry.models}
                if sizes and sizes.isdisjoint(each.values):
                    return False
        return entry.could_meet(each for each in requirements if each.key not in self.catalog.replaced_keys)

    def _knows(self, key: str, value: str) -> bool:
        return bool(find_models(value, key) or self.catalog.find(value))

    def _list_types(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [each for each in requirements if each.operator == "In" and each.key in self.catalog.type_keys]

    def _list_replaced(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [each for each in self._list_types(requirements) if each.key in self.catalog.replaced_keys]


def _pins(requirements: Iterable[Requirement], labels: dict[str, str], instead_of: dict[str, str]) -> bool:
    pinned = {each.key for each in requirements if each.matches(labels) and not each.matches(instead_of)}
    return labels.keys() <= pinned


def _selects_pool(requirements: Iterable[Requirement], entry: Entry) -> bool:
    telling = (each for each in requirements if each.key not in SHARED_KEYS)
    return any(each.operator == "In" and each.matches(pool) for each in telling for pool in entry.pools)


def _all_name(requirements: Iterable[Requirement], entry: Entry) -> bool:
    return all(any(entry.answers_to(value, each.key) for value in each.values) for each in requirements)


def _is_entry(key: str, value: str, entry: Entry) -> bool:
    """An H100 Mega is an H100, but not a node of an entry whose label says otherwise."""
    return entry.answers_to(value, key) and entry.could_meet(require_labels({key: value}))


_ANY_ACCELERATOR = Toleration(keys.ACCELERATOR_TAINT, "Exists", effect="NoSchedule")
UNTYPED = ("",)
_UNKNOWN = ("?",)


class Steering(NamedTuple):
    names: tuple[str, ...] = ()  # The entries that the pods accept. None for pods with no accelerator.
    entry: Entry | None = None  # The one accelerator that they will run on.
    source: str = ""  # Where the pods themselves say so.
    edit: PodEdit = NO_POD_EDIT
    problem: Problem | None = None
    pools: tuple[NodePool, ...] = ()  # Those that `pool` keeps them to.


def steer_pods(case: Case, asked: Choice[str] | None) -> list[Steering]:
    """Return a steering for each pod set."""
    return [
        _steer_claims(case, each.spec, each.requests, asked)
        if each.spec.resource_claims
        else steer(case.policy.catalog, each.spec, each.requests, asked)
        for each in case.workload.pod_sets
    ]


def _steer_claims(case: Case, spec: PodSpec, requests: Iterable[str], asked: Choice[str] | None) -> Steering:
    """A claim of an entry's class is a request for its resource, which only that class's entries meet."""
    catalog, claimed = case.policy.catalog, case.count_claims(spec)
    classes = {*claimed.classes}
    if claimed.lacks_template and asked and asked.is_own:  # Take the user's word for what it will ask for.
        classes |= {each.device_class for each in catalog.find(asked.value) if each.device_class}
    able = [each for each in catalog.entries.values() if each.device_class in classes]
    resources = [*requests, *dict(claimed.devices), *(each.resource for each in able)]
    steering = steer(catalog, spec, resources, asked, able)
    if steering.names == UNTYPED and able and not steering.problem:
        others = (each for each in catalog.entries.values() if each not in able)
        if len(able) == 1 or any(each.resource in resources for each in others):
            steering = _steer_as_selected(Selection(catalog, spec), able, wider=False)
            return steering._replace(source="claim's DeviceClass")
    return steering


def steer(
    catalog: Catalog,
    spec: PodSpec,
    requests: Iterable[str],
    asked: Choice[str] | None,
    able: Sequence[Entry] = (),
) -> Steering:
    """`able` has the entries of the classes that the pods claim."""
    resources = [name for name in requests if catalog.is_accelerator(name)]
    candidates = [each for each in able or catalog.entries.values() if each.resource in resources]
    selection = Selection(catalog, spec)
    if asked and asked.is_own:
        return _steer_as_asked(selection, resources, asked, able)
    if not resources:
        return Steering()

    entries, typed, wider = selection.recognise(candidates)
    # Our marker says that the pods were steered before, as in a manifest that `explain` printed.
    markers = [each for each in spec.tolerations if each.key == keys.ACCELERATOR_TAINT]
    if marked := [each for each in (entries if typed else candidates) if each.marker in markers]:
        # Of several that they accepted, our own exclusions may have left one. That brings no settings.
        is_sole = sum(each.marker in markers for each in candidates) == 1
        only = marked[0] if is_sole and not (typed and wider) else None
        return Steering(tuple(each.name for each in marked), only)
    if typed:
        if not entries:
            return Steering(_UNKNOWN, problem=_describe_stranded(catalog, selection))
        return _steer_as_selected(selection, entries, wider=wider)
    # Kueue ignores the labels that a flavor lacks, so it would pick one whose nodes the pods reject.
    pooled = selection.list_pooled(candidates)
    if asked:
        steering = _steer_as_asked(selection, resources, asked, able)
        # A default gives way to the pod, but a misspelt one is still worth a word.
        is_misspelt = len(catalog.find(asked.value)) != 1
        if is_misspelt or (steering.entry and (steering.entry in pooled or not pooled)):
            return steering
    if 0 < len(pooled) < len(candidates):
        return _steer_as_selected(selection, pooled, wider=False)
    tolerations = [_ANY_ACCELERATOR, *(each for entry in candidates for each in entry.tolerations)]
    return Steering(UNTYPED, edit=PodEdit(tolerations=_list_lacking(spec, tolerations) if candidates else ()))


def _steer_as_asked(
    selection: Selection, resources: Sequence[str], asked: Choice[str], able: Sequence[Entry]
) -> Steering:
    catalog = selection.catalog
    found = catalog.find(asked.value)
    subject, offer = asked.describe("accelerator"), f"on offer: {list_names(catalog.entries)}"
    if not found:
        text = f"{subject} is not in the policy{suggest(asked.value, catalog.entries)}; {offer}"
        problem = Problem("AcceleratorUnknown", text)
    elif len(found) > 1:
        text = f"{subject} could be {' or '.join(each.name for each in found)}; name one of them"
        problem = Problem("AcceleratorAmbiguous", text)
    elif not resources:
        return Steering()
    elif able and found[0] not in able:
        text = f"{subject} is not of DeviceClass {able[0].device_class}, which the pods claim; {offer}"
        problem = Problem("AcceleratorConflict", text)
    elif found[0].resource not in resources:
        text = f"{subject} is requested as {found[0].resource}, but the pods request {resources[0]}; {offer}"
        problem = Problem("AcceleratorConflict", text)
    elif not selection.admits(found[0]):
        text = f"{subject} contradicts the pods' node selector or affinity; remove one of the two; {offer}"
        problem = Problem("AcceleratorConflict", text)
    else:
        return Steering((found[0].name,), found[0], edit=_build_edit(selection, found, found[0]))
    return Steering(UNTYPED if resources else (), problem=problem)


def _steer_as_selected(selection: Selection, entries: list[Entry], *, wider: bool) -> Steering:
    names = tuple(each.name for each in entries)
    if ambiguity := selection.find_ambiguity(entries):
        key, value = ambiguity
        text = f"{key}={quote(value)} could be {' or '.join(names)}; name one with {keys.PREFIX}accelerator"
        return Steering(names, problem=Problem("AcceleratorAmbiguous", text))
    only = entries[0] if len(entries) == 1 and not wider else None
    source = "node affinity" if selection.spec.terms else "node selector"
    return Steering(names, only, source, _build_edit(selection, entries, only))


def _describe_stranded(catalog: Catalog, selection: Selection) -> Problem | None:
    """A type that we do not know is left alone, unless it is under a key that no node has."""
    if not (stranded := selection.find_stranded()):
        return None
    text = (
        f"no node has the label {stranded.key}, and no accelerator in the policy can stand in for "
        f"{quote(' or '.join(stranded.values))} on these pods; on offer: {list_names(catalog.entries)}"
    )
    return Problem("AcceleratorUnknown", text)


def _build_edit(selection: Selection, entries: Sequence[Entry], only: Entry | None) -> PodEdit:
    tolerations = [each for entry in entries for each in (entry.marker, *entry.tolerations)]
    replaced = selection.list_replaced_selector(entries[0])
    spec, labels = selection.spec, only.node_labels if only else {}
    terms = selection.translate_terms(entries)
    translated = terms != spec.terms
    return PodEdit(
        node_selector={
            key: value for key, value in labels.items() if key not in spec.node_selector or key in replaced
        },
        tolerations=_list_lacking(spec, tolerations),
        replaced_selector={key: value for key, value in replaced.items() if labels.get(key) != value},
        replaced_terms=spec.terms if translated else (),
        terms=terms if translated else (),
    )


def _list_lacking(spec: PodSpec, tolerations: Iterable[Toleration]) -> tuple[Toleration, ...]:
    return tuple(each for each in dict.fromkeys(tolerations) if each not in spec.tolerations)


def keep_to_pools(
    case: Case, steerings: Sequence[Steering], asked: Choice[tuple[str, ...]]
) -> list[Steering]:
    return [
        _keep(case.policy.catalog, each, it, asked) if it.names and not it.problem else it
        for each, it in zip(case.workload.pod_sets, steerings, strict=True)
    ]


def _keep(catalog: Catalog, pods: JobPodSet, steering: Steering, asked: Choice[tuple[str, ...]]) -> Steering:
    spec = pods.spec
    entries = [
        entry
        for entry in catalog.entries.values()
        if (entry.resource in pods.requests or (entry.device_class and spec.resource_claims))
        and (steering.names == UNTYPED or entry.name in steering.names)
    ]
    offered = [pool for entry in entries for pool in entry.node_pools]
    named = [pool for pool in offered if pool.name in asked.value]
    unknown = [name for name in asked.value if all(pool.name != name for pool in named)]
    # A default may list the pools of several accelerators, so one that these pods have is enough.
    if unknown and (asked.is_own or not named):
        return steering._replace(problem=_describe_unknown(unknown[0], entries, asked))

    selection = Selection(catalog, spec)
    others = [pool.labels for pool in offered if pool.name and pool not in named]
    if not any(selection.admits_pool(pool.labels, others) for pool in named):
        text = (
            f"pool {quote(','.join(asked.value))} (from {asked.describe_source()}) contradicts the pods' "
            "node selector or affinity; remove one of the two"
        )
        return steering._replace(problem=Problem("PoolConflict", text)) if asked.is_own else steering
    # A default says nothing of the accelerators that have no pools.
    kept = [pool for pool in offered if pool in named or not (pool.name or asked.is_own)]
    markers = [each.marker for each in kept if each.marker not in spec.tolerations]
    edit = replace(steering.edit, tolerations=(*steering.edit.tolerations, *dict.fromkeys(markers)))
    return steering._replace(pools=tuple(kept), edit=edit)


def _describe_unknown(name: str, entries: Sequence[Entry], asked: Choice[tuple[str, ...]]) -> Problem:
    offered = {pool.name for entry in entries for pool in entry.node_pools if pool.name}
    owner = " or ".join(entry.name for entry in entries) or "these pods' accelerator"
    subject = f"pool {quote(name)} (from {asked.describe_source()})"
    text = f"{subject} is not a pool of {owner}{suggest(name, offered)}"
    if asked.is_own:
        return Problem("PoolUnknown", f"{text}; remove it{offer_names(offered)}")
    return Problem("KeyIgnored", f"{text}, so it is ignored", Severity.WARNING)
