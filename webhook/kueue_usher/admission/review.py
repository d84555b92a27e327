"""The AdmissionReview, as the API server sends it and as it wants it back."""

from typing import Literal

import msgspec

from kueue_usher.api.meta import Model
from kueue_usher.decision.case import User

_ABSENT = msgspec.Raw(b"null")


class GroupKind(Model, frozen=True):
    kind: str
    group: str = ""


class Request(Model, frozen=True):
    uid: str
    kind: GroupKind
    operation: str
    namespace: str = ""
    name: str = ""
    sub_resource: str = ""
    user_info: User = msgspec.field(default_factory=User)
    dry_run: bool | None = False
    # Left as JSON until the kind says which few fields to read.
    object: msgspec.Raw = _ABSENT
    old_object: msgspec.Raw = _ABSENT


class Review(Model, frozen=True):
    request: Request


class Status(Model, frozen=True):
    code: int
    reason: str
    message: str


class Response(Model, frozen=True):
    uid: str
    allowed: bool
    status: Status | None = None
    patch: bytes | None = None  # msgspec writes it in base64.
    patch_type: Literal["JSONPatch"] | None = None
    warnings: tuple[str, ...] = ()
    audit_annotations: dict[str, str] | None = None


_decode = msgspec.json.Decoder(Review).decode
_encode = msgspec.json.Encoder().encode


def read_request(body: bytes) -> Request:
    """Raise `ValueError` for anything but a review."""
    try:
        return _decode(body).request
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_response(response: Response) -> bytes:
    return _encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
