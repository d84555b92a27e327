"""The accelerator map, ready to be asked which entry a name or a node label means."""

from collections.abc import Container, Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.api.meta import Requirement
from kueue_usher.api.pods import Toleration
from kueue_usher.api.quantity import parse_quantity
from kueue_usher.policy import spellings
from kueue_usher.policy.model import Accelerator, Policy, Pool
from kueue_usher.policy.settings import Level, build_layer
from kueue_usher.policy.spellings import find_models, normalize


class NodePool(NamedTuple):
    """A pool with what it inherits. An accelerator with no pools is one pool with no name."""

    accelerator: str
    name: str
    labels: dict[str, str]
    node: dict[str, int]  # What its largest node is declared to have, in thousandths.

    @property
    def marker(self) -> Toleration:
        """Has its name and a digest of its labels, since a later change of values may alter either."""
        digest = sha256(msgspec.json.encode(self.labels, order="sorted")).hexdigest()[:6]
        name = (self.name or self.accelerator)[:56]
        return Toleration(keys.POOL_TAINT, "Equal", f"{name}.{digest}", "NoSchedule")

    def answers_to(self, marker: Toleration) -> bool:
        own, given = self.marker.value.rpartition("."), marker.value.rpartition(".")
        return own[0] == given[0] or own[2] == given[2]


class Entry:
    def __init__(self, name: str, accelerator: Accelerator) -> None:
        self.name = name
        self.resource = accelerator.resource
        self.device_class = accelerator.device_class or ""
        self.autoscales = accelerator.autoscales
        self.node_labels = accelerator.node_labels
        self.layer = build_layer(accelerator, f"accelerator {name}", Level.ACCELERATOR)
        self.layer.pop("accelerator", None)
        self.tolerations = tuple(each.read() for each in accelerator.tolerations)
        self.marker = Toleration(keys.ACCELERATOR_TAINT, "Equal", name, "NoSchedule")
        node = {key: parse_quantity(amount) for key, amount in accelerator.node.items()}
        self.whole = NodePool(name, "", self.node_labels, node)
        self.node_pools = [
            NodePool(
                name,
                pool.name,
                self.node_labels | pool.node_labels,
                node | {key: parse_quantity(amount) for key, amount in pool.node.items()},
            )
            for pool in accelerator.pools or [Pool(name="")]
        ]
        self.pools = [pool.labels for pool in self.node_pools]
        self.names = {normalize(each) for each in (name, *accelerator.aliases)}
        labels = [
            (key, pool[key]) for pool in self.pools for key in spellings.ACCELERATOR_KEYS if key in pool
        ]
        self.label_values = {normalize(value) for _, value in labels}
        # An entry that is called A100 is the 40 GB one, as in SkyPilot.
        meanings = [find_models(each, spellings.SKYPILOT_KEY) for each in self.names]
        meanings += [find_models(value, key) for key, value in labels]
        self.models = {models[0] for models in meanings if len(models) == 1}

    def answers_to(self, spelling: str, key: str = "") -> bool:
        name = normalize(spelling)
        return (
            name in self.names
            or name in self.label_values
            or not self.models.isdisjoint(find_models(name, key))
        )

    def could_meet(self, requirements: Iterable[Requirement]) -> bool:
        """Whether some pool's labels contradict none of the requirements."""
        wanted = list(requirements)
        return any(all(each.matches(pool) for each in wanted if each.key in pool) for pool in self.pools)


class Catalog:
    def __init__(self, policy: Policy) -> None:
        self.entries: Mapping[str, Entry] = {
            name: Entry(name, each) for name, each in policy.accelerators.items()
        }
        self.digest = hash(msgspec.json.encode(policy.accelerators))  # For keys of caches that outlive it.
        self.replaced_keys = frozenset(policy.replace_labels)
        self.type_keys = self.replaced_keys | frozenset(spellings.ACCELERATOR_KEYS)
        # The resource that Kueue is meant to count each DeviceClass as.
        self.device_classes = {
            it.device_class: it.resource for it in self.entries.values() if it.device_class
        }
        self._resources = {entry.resource for entry in self.entries.values()}

    def is_accelerator(self, resource: str) -> bool:
        return resource in self._resources or spellings.is_accelerator(resource)

    def find_pool(self, labels: Mapping[str, str], resources: Container[str]) -> NodePool | None:
        """Return the narrowest pool that has every node with these labels, for one of these resources."""
        around = [pool for pool in self._list_pools(resources) if pool.labels.items() <= labels.items()]
        return max(around, key=lambda pool: len(pool.labels), default=None)

    def find_node(self, labels: Mapping[str, str], resources: Container[str]) -> dict[str, int]:
        """Return the most that a node with these labels is declared to have. The rest is not known."""
        # A flavor may span all an accelerator's pools.
        wholes = [each.whole for each in self.entries.values() if each.resource in resources]
        spanned = (each for each in wholes if each.labels and each.labels.items() <= labels.items())
        if not (pool := self.find_pool(labels, resources) or next(spanned, None)):
            return {}
        # The labels also select any pool that only adds to them.
        within = [each.node for each in self._list_pools(resources) if labels.items() <= each.labels.items()]
        nodes = [pool.node, *within]
        return {
            name: max(node[name] for node in nodes)
            for name in pool.node
            if all(name in node for node in nodes)
        }

    def _list_pools(self, resources: Container[str]) -> list[NodePool]:
        entries = self.entries.values()
        return [pool for entry in entries if entry.resource in resources for pool in entry.node_pools]

    def find(self, spelling: str) -> list[Entry]:
        """Return the entries that a setting's value can mean. An entry's own name or alias means only it."""
        name = normalize(spelling)
        entries = self.entries.values()
        return [each for each in entries if name in each.names] or [
            each for each in entries if each.answers_to(name)
        ]
