"""Which accelerator and pool a ResourceFlavor stands for, whoever wrote it."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.policy.accelerators import Catalog, Entry
from kueue_usher.policy.flavors import name_flavor
from kueue_usher.policy.spellings import ACCELERATOR_KEYS, find_models


class Identity(NamedTuple):
    accelerators: tuple[str, ...] = ()  # Entries, or else a type that the policy lacks. None: not known.
    pool: str = ""
    is_stated: bool = False  # Whether the flavor says so itself, rather than the nodes that it has today.


def identify_flavor(
    catalog: Catalog,
    name: str,
    labels: Mapping[str, str],
    resources: Container[str],
    nodes: Sequence[Mapping[str, str]],
) -> Identity:
    entries = [each for each in catalog.entries.values() if each.resource in resources]
    for entry in entries:
        for pool in entry.node_pools:
            # Its name is all that tells the chart's flavor for a pool with no labels.
            if not labels and name == name_flavor(f"{entry.name}/{pool.name}".rstrip("/")):
                return Identity((entry.name,), pool.name, is_stated=True)
    if (stated := _read_labels(entries, labels)).accelerators:
        return stated
    return Identity(tuple(sorted({it for each in nodes for it in _read_labels(entries, each).accelerators})))


def _read_labels(entries: Sequence[Entry], labels: Mapping[str, str]) -> Identity:
    places = [(entry.name, pool.name, pool.labels) for entry in entries for pool in entry.node_pools]
    places += [(entry.name, "", entry.node_labels) for entry in entries]
    places += [(entry.name, "", {keys.ACCELERATOR_LABEL: entry.name}) for entry in entries]
    if around := [each for each in places if each[2] and each[2].items() <= labels.items()]:
        most = max(len(each[2]) for each in around)
        narrowest = [each for each in around if len(each[2]) == most]
        pools = {pool for _, pool, _ in narrowest if pool}
        names = tuple(dict.fromkeys(name for name, _, _ in narrowest))
        return Identity(names, pools.pop() if len(pools) == 1 else "", is_stated=True)
    for key in ACCELERATOR_KEYS:
        if value := labels.get(key):
            names = tuple(entry.name for entry in entries if entry.answers_to(value, key))
            return Identity(names or (value,), is_stated=bool(names or find_models(value, key)))
    return Identity()
