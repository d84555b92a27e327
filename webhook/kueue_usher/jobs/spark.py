"""A SparkApplication's two pod sets, which Kueue puts together from fields that are no pod templates."""

import re

from msgspec import Raw

from kueue_usher.api.meta import Json, Meta, Model, convert
from kueue_usher.api.pods import (
    Affinity,
    Container,
    PodSpec,
    PodTemplate,
    Resources,
    Toleration,
    sum_requests,
)
from kueue_usher.api.quantity import Quantity
from kueue_usher.jobs.layout import decode_spec
from kueue_usher.jobs.podsets import NO_META, Form, JobPodSet

OPERATOR_LABEL = "sparkoperator.k8s.io/launched-by-spark-operator"


class _Gpu(Model, frozen=True):
    name: str = ""
    quantity: int = 0


class _SparkPod(Model, frozen=True):
    """Kueue counts neither `cores`, nor `memoryOverhead`, nor the containers of a `template`."""

    instances: int | None = None  # The operator makes that 1.
    core_request: Quantity | None = None
    core_limit: Quantity | None = None
    memory: str | None = None
    memory_limit: str | None = None
    gpu: _Gpu = _Gpu()
    sidecars: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    priority_class_name: str = ""
    template: Json = {}


class _SparkSpec(Model, frozen=True):
    driver: _SparkPod | None = None
    executor: _SparkPod | None = None
    spark_conf: dict[str, str] = {}
    node_selector: dict[str, str] = {}


def adapt_spark(data: bytes | Raw, pod_sets: list[JobPodSet]) -> list[JobPodSet]:
    spec = decode_spec(data, _SparkSpec)
    roles = (("driver", spec.driver), ("executor", spec.executor))
    return [_build_pod_set(spec, name, role) for name, role in roles if role]


def _build_pod_set(spec: _SparkSpec, name: str, role: _SparkPod) -> JobPodSet:
    template = convert(role.template, PodTemplate)
    base, base_meta = template.spec or PodSpec(), template.metadata or NO_META
    requests = _list_amounts(role.core_request, role.memory)
    limits = _list_amounts(role.core_limit, role.memory_limit)
    if role.gpu.name and role.gpu.quantity > 0:
        limits[role.gpu.name] = role.gpu.quantity
    devices = _list_other_devices(spec.spark_conf, name, base)
    uncounted = {each: f"ask for it in {name}.gpu" for each in devices if each not in limits}
    if "cpu" not in requests | limits:
        uncounted["cpu"] = f"set {name}.coreRequest"
    if name == "executor" and role.instances is None and "spark.executor.instances" in spec.spark_conf:
        uncounted["pods"] = "move spark.executor.instances to executor.instances"
    pods = PodSpec(
        containers=(Container(Resources(requests, devices | limits)), *role.sidecars),
        init_containers=role.init_containers,
        node_selector=spec.node_selector or role.node_selector,
        affinity=role.affinity or base.affinity,
        tolerations=role.tolerations,
        priority_class_name=role.priority_class_name,
    )
    return JobPodSet(
        name,
        ("spec", name),
        Meta(labels=base_meta.labels | role.labels, annotations=base_meta.annotations | role.annotations),
        pods,
        1 if name == "driver" or role.instances is None else max(role.instances, 0),
        # The operator refuses a role's selector beside the application's.
        form=Form.FLAT_WITHOUT_SELECTOR if spec.node_selector else Form.FLAT,
        inherited={"affinity": role.template["spec"]["affinity"]}
        if pods.affinity is not role.affinity
        else {},
        uncounted=uncounted,
    )


def _list_other_devices(conf: dict[str, str], role: str, template: PodSpec) -> dict[str, Quantity]:
    """Return those that Spark itself gives a pod, from its template and from `sparkConf`."""
    devices: dict[str, Quantity] = {
        name: n // 1000 for name, n in sum_requests(template).items() if "/" in name
    }
    for key, vendor in conf.items():
        found = re.fullmatch(rf"(spark\.{role}\.resource\.([^.]+))\.vendor", key)
        if found and (amount := conf.get(f"{found[1]}.amount", "0")) != "0":
            devices[f"{vendor}/{found[2]}"] = amount
    return devices


def _list_amounts(cpu: Quantity | None, memory: str | None) -> dict[str, Quantity]:
    """Memory is in Java's notation, where `512m` and `512MB` are 512Mi."""
    memory = memory and re.sub(r"(?i)([kmgtp])b?$", lambda unit: unit[1].upper() + "i", memory).rstrip("bB")
    return {name: amount for name, amount in (("cpu", cpu), ("memory", memory)) if amount is not None}
