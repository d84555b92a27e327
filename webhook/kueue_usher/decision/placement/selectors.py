"""Which accelerators a pod's own node selector and affinity accept, and how `replaceLabels` rewrites them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kueue_usher.api.meta import Requirement
from kueue_usher.api.pods import PodSpec, Term
from kueue_usher.nodefit.shapes import require_labels
from kueue_usher.policy import spellings
from kueue_usher.policy.accelerators import Catalog, Entry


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
            if each.key in spellings.GPU_MEMORY_KEYS and each.operator == "In":
                sizes = {size for size, model in spellings.A100_BY_MEMORY.items() if model in entry.models}
                if sizes and sizes.isdisjoint(each.values):
                    return False
        return entry.could_meet(each for each in requirements if each.key not in self.catalog.replaced_keys)

    def _knows(self, key: str, value: str) -> bool:
        return bool(spellings.find_models(value, key) or self.catalog.find(value))

    def _list_types(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [each for each in requirements if each.operator == "In" and each.key in self.catalog.type_keys]

    def _list_replaced(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [each for each in self._list_types(requirements) if each.key in self.catalog.replaced_keys]


def _pins(requirements: Iterable[Requirement], labels: dict[str, str], instead_of: dict[str, str]) -> bool:
    pinned = {each.key for each in requirements if each.matches(labels) and not each.matches(instead_of)}
    return labels.keys() <= pinned


def _selects_pool(requirements: Iterable[Requirement], entry: Entry) -> bool:
    telling = (each for each in requirements if each.key not in spellings.SHARED_KEYS)
    return any(each.operator == "In" and each.matches(pool) for each in telling for pool in entry.pools)


def _all_name(requirements: Iterable[Requirement], entry: Entry) -> bool:
    return all(any(entry.answers_to(value, each.key) for value in each.values) for each in requirements)


def _is_entry(key: str, value: str, entry: Entry) -> bool:
    """An H100 Mega is an H100, but not a node of an entry whose label says otherwise."""
    return entry.answers_to(value, key) and entry.could_meet(require_labels({key: value}))
