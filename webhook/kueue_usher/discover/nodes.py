"""Which accelerators a node has."""

import re
from typing import NamedTuple

from kueue_usher.discover import schemes
from kueue_usher.objects.nodes import Node
from kueue_usher.policy import spellings

_UNNAMED = {"google.com/tpu": "TPU", "amd.com/gpu": "AMD-GPU"}


class Device(NamedTuple):
    name: str
    labels: dict[str, str]  # They select the nodes that have it.
    spellings: tuple[str, ...] = ()  # What the node calls a model that is not a well-known one.


def identify(node: Node, resource: str) -> Device:
    """Say which accelerator stands behind a resource of the node."""
    device = _identify_card(node, _UNNAMED.get(resource, "GPU"))
    labels = device.labels | node.pick(*schemes.SHAPE_KEYS)
    if resource.startswith(spellings.MIG_PREFIX):
        return Device(f"{device.name}-{resource.removeprefix(spellings.MIG_PREFIX)}", labels)
    return device._replace(labels=labels)


def awaits_devices(node: Node) -> bool:
    """Whether it seems to have accelerators but offers none, as before its device plugin has started."""
    return not any(map(spellings.is_accelerator, node.resources)) and bool(
        node.pick(*spellings.ACCELERATOR_KEYS)
        or any(spellings.is_accelerator(taint.key) for taint in node.taints)
        or _find_instance_model(node.metadata.labels.get(schemes.INSTANCE_TYPE_KEY, ""))
    )


def find_autoscaler_sign(node: Node) -> str:
    """Return a label or taint which shows that an autoscaler manages the node, or nothing."""
    marks = {key for key, value in node.metadata.labels.items() if value != "false"}
    marks |= {taint.key for taint in node.spec.taints}
    return next((key for key in (*schemes.KARPENTER_SIGNS, *schemes.AUTOSCALER_SIGNS) if key in marks), "")


def _identify_card(node: Node, fallback: str) -> Device:
    named = node.pick(*spellings.KARPENTER_KEYS, *spellings.ACCELERATOR_KEYS)
    instance = node.pick(schemes.INSTANCE_TYPE_KEY)
    instance_type = instance.get(schemes.INSTANCE_TYPE_KEY, "")
    built_with = _find_instance_model(instance_type)
    if not named:
        return Device(built_with or instance_type or fallback, instance)
    key, value = next(iter(named.items()))
    models = spellings.find_models(value, key)
    comes_late = key in schemes.LATE_KEYS and node.pick(*schemes.KARPENTER_SIGNS)
    labels = instance if comes_late and instance else {key: value}
    if not models:
        name = spellings.normalize(value)
        return Device(name if name.startswith("tpu") else name.upper(), labels, tuple(named.values()))
    if len(models) > 1:
        memory = node.pick_first(*spellings.GPU_MEMORY_KEYS)
        if model := spellings.A100_BY_MEMORY.get(next(iter(memory.values()), "")):
            return Device(model, labels | memory)
        if built_with in models:
            return Device(built_with, labels | instance)
    return Device(models[0], labels)


def _find_instance_model(instance_type: str) -> str:
    text = instance_type.casefold()
    listed = [model for start, model in schemes.MODEL_BY_INSTANCE_TYPE.items() if text.startswith(start)]
    spelled = [model for word in re.split("[-_.]", text) for model in spellings.find_models(word)]
    return next(iter(listed + spelled), "")
