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


def _identify_card(node: Node, fallback: str) -> Device:
    named = node.pick(*spellings.ACCELERATOR_KEYS)
    instance = node.pick(schemes.INSTANCE_TYPE_KEY)
    instance_type = instance.get(schemes.INSTANCE_TYPE_KEY, "")
    built_with = _find_instance_model(instance_type)
    if not named:
        return Device(built_with or instance_type or fallback, instance)
    key, value = next(iter(named.items()))
    models = spellings.find_models(value, key)
    if not models:
        name = spellings.normalize(value)
        return Device(name if name.startswith("tpu") else name.upper(), {key: value}, tuple(named.values()))
    if len(models) > 1:
        memory = node.pick(spellings.GPU_MEMORY_KEY)
        if model := spellings.A100_BY_MEMORY.get(memory.get(spellings.GPU_MEMORY_KEY, "")):
            return Device(model, {key: value} | memory)
        if built_with in models:
            return Device(built_with, {key: value} | instance)
    return Device(models[0], {key: value})


def _find_instance_model(instance_type: str) -> str:
    text = instance_type.casefold()
    listed = [model for start, model in schemes.MODEL_BY_INSTANCE_TYPE.items() if text.startswith(start)]
    spelled = [model for word in re.split("[-_.]", text) for model in spellings.find_models(word)]
    return next(iter(listed + spelled), "")
