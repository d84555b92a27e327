"""How each submitter is recognised. A new one is a row in `MARKS`, and a name in the policy's model."""

from typing import Literal, NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import Meta


class Mark(NamedTuple):
    submitter: str
    field: Literal["labels", "annotations"]
    key: str
    value: str = ""  # Empty for any.
    beside: str = ""  # A second key that must be there.


MARKS = (
    Mark("skypilot", "labels", keys.SKYPILOT_CLUSTER_LABEL),
    Mark("metaflow", "annotations", "metaflow/flow_name"),
    Mark("metaflow", "labels", "app.kubernetes.io/part-of", "metaflow"),
    Mark("flyte", "labels", "flyte.org/managed"),  # From 2.0.41.
    Mark("flyte", "labels", "flyte.org/run"),
    Mark("flyte", "labels", "execution-id", beside="node-id"),
    Mark("argo", "labels", "workflows.argoproj.io/workflow"),
)


def detect_submitters(meta: Meta) -> tuple[str, ...]:
    """A Metaflow step that Argo runs has two."""
    found: tuple[str, ...] = ()
    for submitter, field, key, value, beside in MARKS:
        entries = meta.labels if field == "labels" else meta.annotations
        if key in entries and value in ("", entries[key]) and (beside or key) in entries:
            found += () if submitter in found else (submitter,)
    return found or ("other",)
