"""One shape for an object of any kind, so that the rules are written once."""

import msgspec

from kueue_usher.objects.meta import Meta, Owner, decode
from kueue_usher.objects.pods import PodSpec, sum_requests
from kueue_usher.workloads.kinds import LEADER_WORKER_SET, POD, SERVING_OWNERS, Kind, Path, Spec
from kueue_usher.workloads.submitters import detect_submitters

NO_META = Meta()
NO_SPEC = Spec()


class PodSet(msgspec.Struct, gc=False):
    """Pods made from one template. A Pod is its own template."""

    name: str
    path: Path
    meta: Meta  # NO_META if the template has none.
    spec: PodSpec
    count: int
    requests: dict[str, int]


class Workload(msgspec.Struct, gc=False):
    kind: Kind
    meta: Meta
    spec: Spec
    pod_sets: list[PodSet]
    owner: Owner | None  # Its controller.
    serving_owner: str  # Deployment or StatefulSet, for one of their pods.
    submitters: tuple[str, ...]
    data: bytes | msgspec.Raw

    @property
    def name(self) -> str:
        return self.meta.name or self.meta.generate_name

    @property
    def is_pod(self) -> bool:
        return self.kind is POD

    @property
    def is_serving(self) -> bool:
        """Whether it is meant to run for ever."""
        return self.kind is LEADER_WORKER_SET or bool(self.serving_owner)

    def merge_metadata(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return the object's labels and annotations, over those of its pod templates."""
        labels, annotations = self.meta.labels, self.meta.annotations
        for pod_set in () if self.is_pod else self.pod_sets:
            labels, annotations = pod_set.meta.labels | labels, pod_set.meta.annotations | annotations
        return labels, annotations


def read_workload(kind: Kind, data: bytes | msgspec.Raw) -> Workload:
    """Raise `ValueError`, which names the field or the quantity, for an object that is not of its kind."""
    manifest = decode(data, kind.model)
    meta, spec = manifest.metadata or NO_META, manifest.spec or NO_SPEC
    if isinstance(spec, PodSpec):
        pod_sets, spec = [PodSet("pod", (), meta, spec, 1, sum_requests(spec))], NO_SPEC
    else:
        pod_sets = [
            PodSet(
                name,
                ("spec", *path),
                each.metadata or NO_META,
                each.spec,
                max(count, 0),
                sum_requests(each.spec),
            )
            for name, path, each, count in (() if spec is NO_SPEC else spec.list_templates())
            if each and each.spec
        ]
    owner = next((each for each in meta.owner_references if each.controller), None)
    serving_owner = SERVING_OWNERS.get(owner.group_kind, "") if owner and kind is POD else ""
    return Workload(kind, meta, spec, pod_sets, owner, serving_owner, detect_submitters(meta), data)
