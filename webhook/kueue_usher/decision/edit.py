"""What we add to an object, and the annotation that records it."""

from typing import Any

import msgspec

from kueue_usher import keys
from kueue_usher.objects.meta import Meta
from kueue_usher.objects.pods import Term, Toleration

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


NO_POD_EDIT = PodEdit()


class Edit(
    msgspec.Struct,
    rename={"version": "v", "sources": "from", "managed_by": "managedBy"},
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

    def adds_anything(self) -> bool:
        return bool(self.labels or self.annotations or self.managed_by or self.pods)


# Fields of a pod spec, by pod set, that an update gets back whole because their order matters.
Restored = dict[str, dict[str, Any]]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Edit).decode


def write_record(edit: Edit) -> str:
    return _encode(edit).decode()


def read_record(meta: Meta) -> Edit | None:
    """Return what the annotation says that we added. Anyone can write one, so trust it with nothing."""
    try:
        return _decode(meta.annotations[keys.DECISION_ANNOTATION])
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None
