"""The `NotIn` requirements that rule out some nodes, and with them a flavor, while sparing others."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kueue_usher.api.meta import Requirement
from kueue_usher.api.pods import PodSpec, Term
from kueue_usher.nodefit.shapes import require_labels
from kueue_usher.policy.accelerators import ACCELERATOR_KEYS, PLATFORM_KEYS, SHARED_KEYS
from kueue_usher.scheduler.demand import Demand

Labels = Mapping[str, str]
Label = tuple[str, str]


def list_alternatives(pods: Demand | PodSpec) -> list[tuple[Requirement, ...]]:
    """Return the ways in which a node's labels can suit the pods: the selector, with any one term."""
    selector = require_labels(dict(pods.node_selector))
    terms = [term for term in pods.terms if term != Term()]  # An empty term matches no node.
    return [selector + term.match_expressions for term in terms or [Term()]]


def choose_exclusions(
    unwanted: Sequence[Labels], spared: Sequence[Labels], demands: Sequence[Demand]
) -> tuple[Requirement, ...]:
    """Return requirements that fail as many of `unwanted` as can be, and none of `spared`."""
    taken = {label for labels in spared for label in labels.items()}
    shared = Counter(label for labels in unwanted for label in labels.items())
    alternatives = [list_alternatives(each) for each in demands]

    def rank(label: Label) -> tuple[bool, bool, int, Label]:
        # Nodes that we know nothing of are likelier to share a zone or a spot label than a type.
        return label[0] in SHARED_KEYS, label[0] not in ACCELERATOR_KEYS, -shared[label], label

    def is_safe(label: Label) -> bool:
        key = label[0]
        if label in taken or (key in PLATFORM_KEYS and not all(key in labels for labels in spared or [{}])):
            return False
        return all(
            _is_open(each, labels, {*chosen, label}) or not _is_open(each, labels, set())
            for each in alternatives
            for labels in spared or [{}]
        )

    chosen: list[Label] = []
    for labels in unwanted:
        if labels.items().isdisjoint(chosen):
            chosen += [*filter(is_safe, sorted(labels.items(), key=rank))][:1]
    return tuple(
        Requirement(key, "NotIn", tuple(sorted(value for each, value in chosen if each == key)))
        for key in sorted(dict(chosen))
    )


def find_contradiction(spec: PodSpec, excluded: Sequence[Requirement]) -> str:
    """Return a key by which the pods select only excluded nodes, if they do so in every alternative."""
    labels = {(each.key, value) for each in excluded for value in each.values}
    found = [
        next((rule.key for rule in each if not _is_open([[rule]], {}, labels)), "")
        for each in list_alternatives(spec)
    ]
    return found[0] if all(found) else ""


def _is_open(alternatives: Sequence[Sequence[Requirement]], labels: Labels, excluded: set[Label]) -> bool:
    """Whether a node with these labels, and any others that are not excluded, could suit the pods."""

    def can_meet(rule: Requirement) -> bool:
        if rule.key in labels:
            return rule.matches(labels)
        return rule.operator != "In" or any((rule.key, value) not in excluded for value in rule.values)

    return any(all(map(can_meet, each)) for each in alternatives)


def list_required(alternative: Sequence[Requirement], labels: Labels) -> Iterator[str]:
    """Yield the keys of those labels that an alternative asks for, and that a node without them fails."""
    return (rule.key for rule in alternative if rule.matches(labels) and not rule.matches({}))
