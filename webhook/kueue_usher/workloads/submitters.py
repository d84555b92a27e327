"""How each submitter is recognised. A new one is a row in `_SIGNS`, and a name in the policy's model."""

from collections.abc import Callable

from kueue_usher import keys
from kueue_usher.objects.meta import Meta

_SIGNS: dict[str, Callable[[Meta], bool]] = {
    "skypilot": lambda meta: keys.SKYPILOT_CLUSTER_LABEL in meta.labels,
    "metaflow": lambda meta: (
        "metaflow/flow_name" in meta.annotations or meta.labels.get("app.kubernetes.io/part-of") == "metaflow"
    ),
    "flyte": lambda meta: (
        "flyte.org/managed" in meta.labels or ("execution-id" in meta.labels and "node-id" in meta.labels)
    ),
    "argo": lambda meta: "workflows.argoproj.io/workflow" in meta.labels,
}
_SKYPILOT_CONTROLLERS = ("sky-jobs-controller-", "sky-serve-controller-")


def detect_submitters(meta: Meta) -> tuple[str, ...]:
    """A Metaflow step that Argo runs has two."""
    return tuple([name for name, is_theirs in _SIGNS.items() if is_theirs(meta)]) or ("other",)


def describe_launcher(meta: Meta) -> str:
    """Name a pod whose job is to start other work, and return nothing for any other."""
    if meta.labels.get(keys.SKYPILOT_CLUSTER_LABEL, "").startswith(_SKYPILOT_CONTROLLERS):
        return "a SkyPilot controller"
    return "a Spark driver" if meta.labels.get("spark-role") == "driver" else ""
