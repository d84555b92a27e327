"""The Kubernetes objects in a file's documents."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from kueue_usher.api.meta import Json, drop_nulls
from kueue_usher.documents import Document, FieldPath, InputError
from kueue_usher.policy.shape import FieldError, check_shape
from kueue_usher.text import quote

T = TypeVar("T")

_describe = cache(msgspec.inspect.type_info)


@dataclass(frozen=True)
class Manifest:
    """An object with an `apiVersion` and a `kind`, and its place in a document."""

    value: Json
    document: Document
    path: FieldPath = ()

    @property
    def kind(self) -> str:
        return str(self.value["kind"])

    @property
    def group(self) -> str:
        return str(self.value["apiVersion"]).rpartition("/")[0]

    @property
    def name(self) -> str:
        metadata = self.value.get("metadata")
        return str(metadata.get("name") or "") if isinstance(metadata, dict) else ""

    def blame(self, path: FieldPath, reason: str) -> InputError:
        return self.document.blame((*self.path, *path), reason)

    def read_part(self, path: tuple[str, ...], model: type[Any]) -> Json:
        """Return the map at `path`, which the object needs, once it is known to fit the model."""
        part: Any = drop_nulls(self.value)
        for step in path:
            if not isinstance(part := part.get(step), dict):
                raise self.blame(path, f"is missing; a {self.kind} needs it")
        self._check(part, model, path)
        return dict(part)

    def convert(self, model: type[T]) -> T:
        """A mistake is an InputError."""
        return self._check(drop_nulls(self.value), model, ())

    def _check(self, value: Json, model: type[T], path: FieldPath) -> T:
        try:
            check_shape(value, _describe(model), path)  # type: ignore[arg-type]
            return msgspec.convert(value, model)
        except FieldError as error:
            raise self.blame(error.path, str(error)) from None
        except msgspec.ValidationError as error:
            raise self.blame(path, str(error)) from None


def describe_stray(document: Document) -> str:
    """Return why a document that was found in a folder is left out, or "" if it is meant as a manifest."""
    if PurePath(document.name).stem == "kustomization":
        return "it is not applied; to see its result, pipe `kubectl kustomize` into this command"
    items = document.value if isinstance(document.value, list) else [document.value]
    is_meant = any(isinstance(each, dict) and {"kind", "metadata"} & each.keys() for each in items)
    return "" if is_meant else "it is not a Kubernetes object"


def list_manifests(documents: Iterable[Document]) -> list[Manifest]:
    """Return the objects in order, with the items of each list in its place."""
    return [manifest for document in documents for manifest in _unpack(document.value, document, (), {})]


def _unpack(value: Any, document: Document, path: FieldPath, implied: Json) -> Iterator[Manifest]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unpack(item, document, (*path, index), implied)
        return
    if not isinstance(value, dict):
        raise document.blame(path, f"expected a Kubernetes object, found {quote(value)}; give a manifest")
    value = implied | value
    for key in ("apiVersion", "kind"):
        if not isinstance(value.get(key), str) or not value[key]:
            raise document.blame(path, f"not a Kubernetes object, since it has no {key}; add it")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9-]*", value["kind"]):
        raise document.blame((*path, "kind"), f"{quote(value['kind'])} is not a kind; write one such as Job")
    if value["kind"].casefold().endswith("list") and "items" in value:
        # The API server leaves the kind out of a PodList's items.
        implied = {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
        yield from _unpack(value["items"] or [], document, (*path, "items"), implied)
    else:
        yield Manifest(value, document, path)
