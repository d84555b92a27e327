"""Pods made from one template, and where in their object we can add to them."""

from enum import Enum
from functools import reduce
from operator import getitem
from typing import Any

import msgspec

from kueue_usher.objects.meta import Json, Meta
from kueue_usher.objects.pods import PodSpec
from kueue_usher.workloads.layout import Path

NO_META = Meta()


class Form(Enum):
    """What is at a pod set's path."""

    TEMPLATE = "template"
    FLAT = "flat"  # Labels and placement side by side, and no containers.
    FLAT_WITHOUT_SELECTOR = "flat without selector"  # Likewise, but its node selector is the whole object's.
    ELSEWHERE = "elsewhere"  # Nothing: the template is in another object.


class PodSet(msgspec.Struct, gc=False):
    """Its spec is what Kueue counts, with what an operator will add. A Pod is its own template."""

    name: str
    path: Path
    meta: Meta  # NO_META if the template has none.
    spec: PodSpec
    count: int
    requests: dict[str, int] = {}
    form: Form = Form.TEMPLATE
    default: Json | None = None  # The template, if the object leaves it to its operator.
    is_auxiliary: bool = False  # Whether it only starts the others, and so need not be near them.
    follows_another: bool = False  # Whether its runtime starts it only once other pods have completed.

    def find_written_spec(self, document: Any) -> Json:
        """Return its placement as the object has it, with the fields that `spec` skips."""
        if self.default or self.form is Form.ELSEWHERE:
            return {}
        found: Json = reduce(getitem, self.path, document)
        return found["spec"] if self.form is Form.TEMPLATE else found

    @property
    def takes_topology(self) -> bool:
        """Kueue fits only pods that request something, and only a template can be given a request."""
        return not self.is_auxiliary and (self.form is Form.TEMPLATE or not self.spec.names_no_resource)
