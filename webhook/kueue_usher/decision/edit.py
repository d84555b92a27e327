"""What we add to an object, and the annotation that records it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta, Requirement
from kueue_usher.api.pods import Affinity, NodeAffinity, NodeSelector, PodSpec, Term, Toleration, narrow_terms

FORMAT_VERSION = 1


class PodEdit(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    """Additions to one pod template."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    zero_request: bool = False  # Kueue's topology-aware scheduling never fits a pod that requests nothing.
    # `replaceLabels`: what goes, and the required node affinity that stands in for `replaced_terms`.
    replaced_selector: dict[str, str] = {}
    replaced_terms: tuple[Term, ...] = ()
    terms: tuple[Term, ...] = ()
    excluded: tuple[Requirement, ...] = ()  # For every term of the required node affinity.
    note: tuple[Requirement, ...] = ()  # See `placement.syncing`.

    def apply(self, spec: PodSpec) -> PodSpec:
        """Return the spec with this placement."""
        kept = {key: value for key, value in spec.node_selector.items() if key not in self.replaced_selector}
        terms = narrow_terms(self.terms if self.replaced_terms else spec.terms, self.excluded)
        return replace(
            spec,
            node_selector=kept | self.node_selector,
            affinity=spec.affinity if terms == spec.terms else Affinity(NodeAffinity(NodeSelector(terms))),
            tolerations=spec.tolerations + self.tolerations,
        )


NO_POD_EDIT = PodEdit()


class Edit(
    msgspec.Struct,
    rename={"version": "v", "sources": "from", "managed_by": "managedBy", "self_declared": "selfDeclared"},
    omit_defaults=True,
    frozen=True,
):
    """The decision annotation is this, as JSON. Every later release has to read it."""

    version: int
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    managed_by: str = ""
    pods: dict[str, PodEdit] = {}  # By pod set.
    sources: dict[str, str] = {}  # By setting.
    why: str = ""  # The reason for a choice between the local and the remote queue.
    role: str = ""  # Equal for the pods of a group that must be placed alike.
    user: str = ""  # Who submitted it.
    self_declared: bool = False  # Whether that is only the word of a submitter behind a service account.

    def or_none(self) -> "Edit | None":
        """None if it adds nothing."""
        return self if self.labels or self.annotations or self.managed_by or self.pods else None

    def annotate(self, annotations: dict[str, str]) -> "Edit":
        return replace(self, annotations=self.annotations | annotations)


NO_EDIT = Edit(FORMAT_VERSION)


# Fields of a pod spec, by pod set, that an update gets back whole because their order matters.
Restored = dict[str, dict[str, Any]]
OWN_SPEC = "/"  # In the place of a pod set: fields of the object's own spec, written at creation too.

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Edit).decode


def list_common(terms: Sequence[Term], excluded: Sequence[Requirement]) -> tuple[Requirement, ...]:
    """Return those of the requirements that hold for every node which the affinity accepts."""
    return tuple(each for each in excluded if terms and all(each in it.match_expressions for it in terms))


def pick_lacking(wanted: dict[str, str], present: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in wanted.items() if key not in present}


def write_record(edit: Edit) -> str:
    return _encode(edit).decode()


def read_record(meta: Meta) -> Edit | None:
    """Return what the annotation says that we added. Anyone can write one, so trust it with nothing."""
    try:
        return _decode(text) if (text := meta.annotations.get(keys.DECISION_ANNOTATION)) else None
    except (msgspec.DecodeError, RecursionError):
        return None
