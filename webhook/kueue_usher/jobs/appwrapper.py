"""An AppWrapper's pod sets: those that its components declare, or else those that Kueue infers."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from kueue_usher.api.meta import Json, Model, convert
from kueue_usher.api.pods import PodTemplate
from kueue_usher.jobs.layout import JOB_PODS, REPLICATED_JOBS, Factor, Layout, Path, Role, decode_spec
from kueue_usher.jobs.podsets import MAX_POD_SETS, NO_META, JobPodSet
from kueue_usher.text import quote

_REPLICAS = (Factor("replicas"),)


def _lay_out_ray(cluster: str) -> Layout:
    workers = Role("template", each=f"{cluster}workerGroupSpecs", key="groupName", count=_REPLICAS)
    return Layout((Role(f"{cluster}headGroupSpec.template"), workers))


# Not the kinds' own layouts: a wrapped Ray has no submitter, and its `numOfHosts` is not counted.
_INFERRED = {
    "apps/v1 Deployment": Layout((Role("template", count=_REPLICAS),)),
    "apps/v1 StatefulSet": Layout((Role("template", count=_REPLICAS),)),
    "batch/v1 Job": Layout((JOB_PODS,)),
    "jobset.x-k8s.io/v1alpha2 JobSet": Layout((REPLICATED_JOBS,)),
    "kubeflow.org/v1 PyTorchJob": Layout((Role("template", each="pytorchReplicaSpecs", count=_REPLICAS),)),
    "ray.io/v1 RayCluster": _lay_out_ray(""),
    "ray.io/v1 RayJob": _lay_out_ray("rayClusterSpec."),
}
_MODELS = {name: layout.build_spec_model() for name, layout in _INFERRED.items()}


class _Declared(Model, frozen=True):
    path: str = ""
    replicas: int = 1


class _Component(Model, frozen=True):
    template: Json = {}
    pod_sets: tuple[_Declared, ...] = ()


class _WrapperSpec(Model, frozen=True):
    components: tuple[_Component, ...] = ()


def adapt_app_wrapper(data: bytes | Raw, pod_sets: list[JobPodSet]) -> list[JobPodSet]:
    found: list[JobPodSet] = []
    for index, component in enumerate(decode_spec(data, _WrapperSpec).components):
        if len(found) + len(component.pod_sets) > MAX_POD_SETS:
            raise ValueError(f"it has more than {MAX_POD_SETS} pod sets")
        for path, template, count in _list_templates(component):
            if template and (spec := template.spec):
                # Kueue's copy of a wrapped pod has no `restartPolicy` on its containers, so no sidecars.
                plain = tuple(replace(each, restart_policy="") for each in spec.init_containers)
                # Kueue puts the AppWrapper's name before the number, but a new one may have none yet.
                name, place = f"wrapped-{len(found)}", ("spec", "components", index, "template", *path)
                spec = replace(spec, init_containers=plain, resources=None)
                found.append(JobPodSet(name, place, template.metadata or NO_META, spec, max(count, 0)))
    return found


def list_uncounted(data: bytes | Raw) -> Iterator[tuple[str, str]]:
    """Yield the API group and the kind of each component in which Kueue finds no pod template."""
    for each in decode_spec(data, _WrapperSpec).components:
        if not any(template for _, template, _ in _list_templates(each)):
            yield str(each.template.get("apiVersion")).rpartition("/")[0], str(each.template.get("kind"))


def _list_templates(component: _Component) -> Iterator[tuple[Path, PodTemplate | None, int]]:
    wrapped = component.template
    kind = f"{wrapped.get('apiVersion')} {wrapped.get('kind')}"
    if declared := component.pod_sets or ((_Declared("template"),) if kind == "v1 Pod" else ()):
        for each in declared:
            path, template = _follow(wrapped, each.path)
            yield path, convert(template, PodTemplate), each.replicas
    elif kind in _INFERRED:
        spec = convert(wrapped.get("spec") or {}, _MODELS[kind])
        for _, path, template, count in _INFERRED[kind].list_templates(spec):
            yield path, template, count


def _follow(wrapped: Json, text: str) -> tuple[Path, Any]:
    """A path is written like `template.spec.jobs[0].template`, where the first step is the component."""
    steps = re.findall(r"\.([^.\[]+)|\[([0-9]{1,9})\]", text.removeprefix("template"))
    path = tuple(key or int(index) for key, index in steps)
    found: Any = wrapped
    try:
        for step in path:
            found = found[step]
    except (LookupError, TypeError):
        raise ValueError(f"its component has nothing at the pod set's path {quote(text)}") from None
    return path, found
