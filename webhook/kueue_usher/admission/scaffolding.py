"""What an object must be given before an edit has somewhere to go."""

from typing import Any

import msgspec

from kueue_usher.decision.edit import Edit, Restored
from kueue_usher.workloads.job import GenericJob
from kueue_usher.workloads.layout import Path
from kueue_usher.workloads.podsets import Form


def list_scaffolding(workload: GenericJob, edit: Edit, restored: Restored) -> list[tuple[Path, Any]]:
    """Return values to add first. Few kinds need any, and only they pay for decoding the whole object."""
    wanted: list[tuple[Path, Any]] = []
    for pod_set in workload.pod_sets:
        added = edit.pods.get(pod_set.name)
        if pod_set.default and (added or pod_set.name in restored):
            wanted.append((pod_set.path, pod_set.default))
        if added and pod_set.form is not Form.TEMPLATE:
            maps = {"labels": added.labels, "annotations": added.annotations}
            wanted += [((*pod_set.path, name), {}) for name, entries in maps.items() if entries]
    if edit.managed_by and len(parent := workload.kind.managed_by_path[:-1]) > 1:
        wanted.append((parent, {}))
    if workload.kind.group == "ray.io":
        # Kueue's webhook writes an absent one back as null, which the API server then refuses.
        groups = (each.path[:-1] for each in workload.pod_sets if each.path[-1] == "template")
        wanted += [((*group, "rayStartParams"), {}) for group in groups]
    document = msgspec.json.decode(workload.data) if wanted else None
    return [(path, value) for path, value in wanted if _is_lacking(document, path, value)]


def _is_lacking(document: Any, path: Path, value: Any) -> bool:
    for step in path:
        if not document:
            return True
        document = document[step] if isinstance(step, int) else document.get(step)
    return not document and document != value
