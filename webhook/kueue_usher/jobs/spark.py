"""A SparkApplication's two pod sets, which Kueue puts together from fields that are no pod templates."""

import re

from msgspec import Raw, field

from kueue_usher.api.meta import Meta, Model
from kueue_usher.api.pods import Affinity, Container, PodSpec, PodTemplate, Resources, Toleration
from kueue_usher.api.quantity import Quantity
from kueue_usher.jobs.layout import decode_spec
from kueue_usher.jobs.podsets import NO_META, Form, JobPodSet


class _Gpu(Model, frozen=True):
    name: str = ""
    quantity: int = 0


class _SparkPod(Model, frozen=True):
    """Kueue counts neither `cores`, nor `memoryOverhead`, nor the containers of a `template`."""

    instances: int = 0
    core_request: Quantity | None = None
    core_limit: Quantity | None = None
    memory: str | None = None
    memory_limit: str | None = None
    gpu: _Gpu = field(default_factory=_Gpu)
    sidecars: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    priority_class_name: str = ""
    template: PodTemplate = field(default_factory=PodTemplate)


class _SparkSpec(Model, frozen=True):
    driver: _SparkPod | None = None
    executor: _SparkPod | None = None
    node_selector: dict[str, str] = {}


def adapt_spark(data: bytes | Raw, pod_sets: list[JobPodSet]) -> list[JobPodSet]:
    spec = decode_spec(data, _SparkSpec)
    # The operator refuses a role's selector beside the application's.
    form = Form.FLAT_WITHOUT_SELECTOR if spec.node_selector else Form.FLAT
    return [
        JobPodSet(
            name,
            ("spec", name),
            _build_meta(role),
            _build_pod_spec(role, spec.node_selector),
            max(role.instances, 0) if name == "executor" else 1,
            form=form,
        )
        for name, role in (("driver", spec.driver), ("executor", spec.executor))
        if role
    ]


def _build_meta(role: _SparkPod) -> Meta:
    base = role.template.metadata or NO_META
    return Meta(labels=base.labels | role.labels, annotations=base.annotations | role.annotations)


def _build_pod_spec(role: _SparkPod, shared_selector: dict[str, str]) -> PodSpec:
    requests = _list_amounts(role.core_request, role.memory)
    limits = _list_amounts(role.core_limit, role.memory_limit)
    if role.gpu.name and role.gpu.quantity > 0:
        limits[role.gpu.name] = role.gpu.quantity
    return PodSpec(
        containers=(Container(Resources(requests, limits)), *role.sidecars),
        init_containers=role.init_containers,
        node_selector=shared_selector or role.node_selector,
        affinity=role.affinity,
        tolerations=role.tolerations,
        priority_class_name=role.priority_class_name,
    )


def _list_amounts(cpu: Quantity | None, memory: str | None) -> dict[str, Quantity]:
    """Memory is in Java's notation, where `512m` and `512MB` are 512Mi."""
    memory = memory and re.sub(r"(?i)([kmgtp])b?$", lambda unit: unit[1].upper() + "i", memory).rstrip("bB")
    return {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount is not None}
