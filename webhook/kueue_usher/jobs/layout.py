"""Where a kind keeps what we read, as data, and the decoder that follows from it.

Places are dotted paths below `spec`. The decoder knows those fields alone, and skips the rest unbuilt.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from kueue_usher.api.meta import Meta, Model, decode
from kueue_usher.api.pods import PodTemplate

M = TypeVar("M", bound=Model)
Path = tuple[str | int, ...]
Fields = dict[str, tuple[Any, Any]]  # A type and a default, by dotted path.
PlacedTemplate = tuple[str, Path, PodTemplate | None, int]  # With its pod set's name, and its count.


class Factor(NamedTuple):
    """A number that goes into a count of pods. One that is absent is 1."""

    field: str
    at_most: str = ""  # Another number, which limits it if present.
    includes: str = ""  # Another role's template. If that is present, it makes one of these pods.
    at_least_one: bool = False

    def list_fields(self) -> Fields:
        return {self.field: (int, 1), self.at_most: (int | None, None)}

    def build_reader(self) -> Callable[[Any], int]:
        read: Callable[[Any], int] = attrgetter(self.field)
        other = attrgetter(self.at_most or self.includes)
        if self.at_most:
            return lambda item: read(item) if (limit := other(item)) is None else min(read(item), limit)
        if self.includes:
            return lambda item: read(item) - bool(other(item))
        return (lambda item: max(read(item), 1)) if self.at_least_one else read


@dataclass(frozen=True)
class Role:
    """One pod template. With `each`, one in every item of a list or map, where the other paths start."""

    template: str
    name: str = ""  # Of the pod set, if there is only one.
    each: str = ""
    key: str = ""  # The field that names an item of a list. Without it, `each` is a map.
    count: tuple[Factor, ...] = ()  # Multiplied together.
    is_flat: bool = False  # Whether labels and placement lie side by side there. It then needs an adapter.

    def list_fields(self) -> Fields:
        fields: Fields = {self.key: (str, ""), self.template: (PodTemplate | None, None)}
        for factor in self.count:
            fields |= factor.list_fields()
        if not self.each:
            return fields
        item = _build_model("Item", fields)
        return {self.each: (tuple[item, ...], ()) if self.key else (dict[str, item], {})}  # type: ignore[valid-type]

    def build_reader(self) -> Callable[[Any], list[PlacedTemplate]]:
        get_items, get_name, get_template = map(attrgetter, (self.each, self.key, self.template))
        outer, inner = ("spec", *self.each.split(".")), tuple(self.template.split("."))
        factors = [factor.build_reader() for factor in self.count]

        def place(name: str, path: Path, item: Any) -> PlacedTemplate:
            count = 1
            for read in factors:
                count *= read(item)
            return name, path + inner, get_template(item), count

        if not self.each:
            return lambda spec: [place(self.name, ("spec",), spec)]
        if self.key:
            return lambda spec: [place(get_name(it), (*outer, i), it) for i, it in enumerate(get_items(spec))]
        return lambda spec: [place(name, (*outer, name), it) for name, it in get_items(spec).items()]


JOB_PODS = Role("template", name="main", count=(Factor("parallelism", at_most="completions"),))
REPLICATED_JOBS = Role(
    "template.spec.template",
    each="replicatedJobs",
    key="name",
    count=(Factor("replicas"), Factor("template.spec.parallelism", at_most="template.spec.completions")),
)


class Spec(msgspec.Struct, frozen=True, gc=False):
    """What an object of any kind says besides its pods."""

    suspend: bool = False
    managed_by: str = ""
    workloads: int = 1
    priority_class: str = ""


@dataclass(frozen=True)
class Layout:
    """A path is empty where the kind has no such field."""

    roles: tuple[Role, ...]
    suspend: str = ""
    managed_by: str = ""
    workloads: str = ""  # How many Workloads Kueue makes of one object, each with all the roles.
    priority_class: str = ""  # A PriorityClass that Kueue prefers to those of the pods.

    def build_spec_model(self) -> type[Model]:
        fields = self._list_spec_fields()
        for role in self.roles:
            fields |= role.list_fields()
        return _build_model("Spec", fields)

    def list_templates(self, decoded: Model) -> list[PlacedTemplate]:
        return [each for read in self._role_readers for each in read(decoded)]

    def read_spec(self, decoded: Model) -> Spec:
        return Spec(*self._spec_reader(decoded))

    @cached_property
    def _role_readers(self) -> list[Callable[[Any], list[PlacedTemplate]]]:
        return [role.build_reader() for role in self.roles]

    @cached_property
    def _spec_reader(self) -> Callable[[Any], tuple[Any, ...]]:
        return attrgetter(*self._list_spec_fields())

    def _list_spec_fields(self) -> Fields:
        """Those of `Spec`. One that the kind lacks gets a name that no object has, and so its default."""
        return {
            getattr(self, field.name) or f"absent_{field.name}": (field.type, field.default)
            for field in msgspec.structs.fields(Spec)
        }


@cache
def build_object_model(spec: type[Model]) -> type[Any]:
    fields: Any = [("metadata", Meta | None, None), ("spec", spec | None, None)]
    return msgspec.defstruct("Object", fields, bases=(Model,), frozen=True)


def decode_spec(data: bytes | msgspec.Raw, model: type[M]) -> M:
    spec: M | None = decode(data, build_object_model(model)).spec
    return spec or model()


def _build_model(name: str, fields: Fields) -> type[Model]:
    """Nest a model for each step of the paths, so that a path is also one of attributes."""
    own: Fields = {}
    nested: dict[str, Fields] = {}
    for path, field in fields.items():
        step, _, rest = path.partition(".")
        if rest:
            nested.setdefault(step, {})[rest] = field
        elif step:
            own[step] = field
    for step, below in nested.items():
        model = _build_model(step, below)
        own[step] = model, model()
    described = [(step, *field) for step, field in own.items()]
    return msgspec.defstruct(name, described, bases=(Model,), frozen=True, rename=str)  # type: ignore[return-value]
