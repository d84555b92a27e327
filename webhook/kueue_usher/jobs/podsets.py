"""Pods made from one template, where in their object we can add to them, and how large they may be."""

from collections.abc import Sequence
from enum import Enum
from functools import reduce
from operator import getitem
from typing import Any

import msgspec

from kueue_usher.api.meta import Json, Meta
from kueue_usher.api.pods import PodSpec
from kueue_usher.jobs.layout import Path

NO_META = Meta()

MAX_POD_SETS = 100
MAX_ENTRIES = 2000
MAX_AFFINITY_VALUES = 5000  # Enough to list every node of the largest cluster.


class Form(Enum):
    """What is at a pod set's path."""

    TEMPLATE = "template"
    FLAT = "flat"  # Labels and placement side by side, and no containers.
    FLAT_WITHOUT_SELECTOR = "flat without selector"  # Likewise, but its node selector is the whole object's.
    ELSEWHERE = "elsewhere"  # Nothing: the template is in another object.


class JobPodSet(msgspec.Struct, gc=False):
    """Its spec is what Kueue counts, with what an operator will add. A Pod is its own template."""

    name: str
    path: Path
    meta: Meta  # NO_META if the template has none.
    spec: PodSpec
    count: int
    requests: dict[str, int] = {}
    form: Form = Form.TEMPLATE
    default: Json | None = None  # The template, if the object leaves it to its operator.
    inherited: Json = {}  # Fields that it has from elsewhere, and would lose once we write them at its path.
    uncounted: dict[str, str] = {}  # The resources, or "pods", that Kueue's integration misses, with the fix.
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


def check_size(specs: Sequence[PodSpec]) -> None:
    """Raise `ValueError` if the pod specs of one object are, together, too much to decide on."""
    if len(specs) > MAX_POD_SETS:
        raise ValueError(f"it has {len(specs)} pod templates; use at most {MAX_POD_SETS}")
    entries = values = 0
    for spec in specs:
        entries += len(spec.tolerations) + len(spec.scheduling_gates) + len(spec.overhead)
        containers = spec.containers + spec.init_containers
        for resources in (spec.resources, *[each.resources for each in containers]):
            entries += 1 + (len(resources.requests) + len(resources.limits) if resources else 0)
        entries += len(spec.node_selector) + len(spec.resource_claims)
        for term in spec.terms:  # Each is read together with the selector.
            entries += 1 + len(spec.node_selector) + len(term.match_expressions) + len(term.match_fields)
            values += sum([len(each.values) for each in term.match_expressions])
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"it has {entries} containers, resources, tolerations, gates and node requirements; "
            f"use at most {MAX_ENTRIES} in all"
        )
    if values > MAX_AFFINITY_VALUES:
        raise ValueError(f"its node affinity lists {values} values; use at most {MAX_AFFINITY_VALUES}")
