"""What all objects share: metadata, label selectors, and decoding."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, TypeVar

import msgspec

T = TypeVar("T")
Json = dict[str, Any]

LABEL_VALUE_PATTERN = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"
LABEL_KEY_PATTERN = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"


def is_label_value(text: str) -> bool:
    """Whether a selector could name it. An empty one does not count."""
    return 0 < len(text) <= 63 and bool(re.fullmatch(LABEL_VALUE_PATTERN, text))


class Model(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    """Part of an object. Fields that it does not name are skipped, never built."""


class Owner(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    controller: bool = False
    uid: str = ""

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.api_version.rpartition("/")[0], self.kind


class Meta(Model, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Object(Model, frozen=True):
    metadata: Meta = Meta()

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone for an object of the whole cluster."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class Condition(Model, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class Requirement(Model, frozen=True, forbid_unknown_fields=True):
    """One expression of a label selector or of a node selector term."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            number, bound = int(value or ""), int(self.values[0])
        except (ValueError, IndexError):
            return False
        return number > bound if self.operator == "Gt" else number < bound


class LabelSelector(Model, forbid_unknown_fields=True, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        for expression in self.match_expressions:
            if not expression.matches(labels):
                return False
        return self.match_labels.items() <= labels.items()


_build_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


def drop_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: drop_nulls(item) for key, item in value.items() if item is not None}
    return [drop_nulls(item) for item in value] if isinstance(value, list) else value


def convert(value: Any, model: type[T]) -> T:
    """Type a parsed object. As in Kubernetes, a null field is an absent one."""
    return msgspec.convert(drop_nulls(value), model)


def decode(data: bytes | msgspec.Raw, model: type[T]) -> T:
    """Like `convert`, from JSON. Nulls are rare, so only they pay for a second pass."""
    try:
        decoded: T = _build_decoder(model).decode(data)
    except msgspec.ValidationError:
        return convert(msgspec.json.decode(data), model)
    return decoded
