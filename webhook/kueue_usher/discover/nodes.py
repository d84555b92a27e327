"""One node: whether it takes work, and which accelerators it has."""

import re
from typing import Annotated, NamedTuple

from msgspec import Meta, field

from kueue_usher.discover import schemes
from kueue_usher.objects.meta import Condition, Model, Object
from kueue_usher.objects.pods import Taint
from kueue_usher.objects.quantity import Quantity, parse_quantity
from kueue_usher.policy import spellings
from kueue_usher.policy.model import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN

_UNNAMED = {"google.com/tpu": "TPU", "amd.com/gpu": "AMD-GPU"}


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Model, frozen=True):
    allocatable: dict[Annotated[str, Meta(pattern=LABEL_KEY_PATTERN)], Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def is_up(self) -> bool:
        return not (
            self.spec.unschedulable
            or any(each.type == "Ready" and each.status != "True" for each in self.status.conditions)
            or any(taint.key.startswith(schemes.PASSING_TAINTS) for taint in self._barriers)
        )

    @property
    def taints(self) -> frozenset[Taint]:
        """The taints that a pod must tolerate once the node is up."""
        return frozenset(each for each in self._barriers if not each.key.startswith(schemes.PASSING_TAINTS))

    @property
    def resources(self) -> list[str]:
        return [name for name in self.status.allocatable if self.count(name) > 0]

    @property
    def _barriers(self) -> list[Taint]:
        return [taint for taint in self.spec.taints if taint.effect in ("NoSchedule", "NoExecute")]

    def count(self, resource: str) -> int:
        """In thousandths."""
        return parse_quantity(self.status.allocatable.get(resource, 0))

    def pick(self, *keys: str) -> dict[str, str]:
        """Return those of these labels that the node has, with a value on which a pod can select."""
        found = {key: self.metadata.labels.get(key, "") for key in keys}
        return {
            key: value
            for key, value in found.items()
            if 0 < len(value) <= 63 and re.fullmatch(LABEL_VALUE_PATTERN, value)
        }

    def pick_first(self, *keys: str) -> dict[str, str]:
        return dict(list(self.pick(*keys).items())[:1])


class Identity(NamedTuple):
    name: str
    labels: dict[str, str]  # They select the nodes that have it.
    spellings: tuple[str, ...] = ()  # What the node calls a model that is not a well-known one.


def identify(node: Node, resource: str) -> Identity:
    """Say which accelerator stands behind a resource of the node."""
    identity = _identify_card(node, _UNNAMED.get(resource, "GPU"))
    labels = identity.labels | node.pick(*schemes.SHAPE_KEYS)
    if resource.startswith(spellings.MIG_PREFIX):
        return Identity(f"{identity.name}-{resource.removeprefix(spellings.MIG_PREFIX)}", labels)
    return identity._replace(labels=labels)


def _identify_card(node: Node, fallback: str) -> Identity:
    named = node.pick(*spellings.ACCELERATOR_KEYS)
    instance = node.pick(schemes.INSTANCE_TYPE_KEY)
    instance_type = instance.get(schemes.INSTANCE_TYPE_KEY, "")
    built_with = _find_instance_model(instance_type)
    if not named:
        return Identity(built_with or instance_type or fallback, instance)
    key, value = next(iter(named.items()))
    models = spellings.find_models(value, key)
    if not models:
        name = spellings.normalize(value)
        return Identity(name if name.startswith("tpu") else name.upper(), {key: value}, tuple(named.values()))
    if len(models) > 1:
        memory = node.pick(spellings.GPU_MEMORY_KEY)
        if model := spellings.A100_BY_MEMORY.get(memory.get(spellings.GPU_MEMORY_KEY, "")):
            return Identity(model, {key: value} | memory)
        if built_with in models:
            return Identity(built_with, {key: value} | instance)
    return Identity(models[0], {key: value})


def _find_instance_model(instance_type: str) -> str:
    text = instance_type.casefold()
    listed = [model for start, model in schemes.MODEL_BY_INSTANCE_TYPE.items() if text.startswith(start)]
    spelled = [model for word in re.split("[-_.]", text) for model in spellings.find_models(word)]
    return next(iter(listed + spelled), "")
