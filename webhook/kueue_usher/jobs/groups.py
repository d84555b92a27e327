"""Which pod group a pod belongs to, and what has to be looked up about it.

A SkyPilot pod does not say how many there are. But its launch first makes the Services `<cluster>-head`
and `<cluster>-worker1` to `<cluster>-worker<N-1>`, and its pods have the same names.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api import workloads
from kueue_usher.api.meta import Meta, is_label_value
from kueue_usher.jobs.job import GenericJob
from kueue_usher.text import quote

_GROUP_KEY = keys.PREFIX + "group"
_match_role = re.compile(r"head|worker([1-9][0-9]{0,5})").fullmatch


class GroupKey(NamedTuple):
    namespace: str
    name: str  # Empty where we name the group ourselves, after the launch's Services.
    launch: str  # SkyPilot's cluster, if the group is one.

    @property
    def title(self) -> str:
        return f"SkyPilot cluster {quote(self.launch)}" if self.launch else f"group {quote(self.name)}"

    @property
    def selector(self) -> tuple[str, str]:
        """The label that finds its pods, and its Services."""
        return (keys.GROUP_LABEL, self.name) if self.name else (keys.SKYPILOT_CLUSTER_LABEL, self.launch)


class GroupFacts(NamedTuple):
    services: dict[int, Meta] = {}  # The launch's, by place.
    pods: tuple[Meta, ...] = ()  # Those that have not ended and are not being deleted.
    workload: workloads.Workload | None = None  # Not looked up for a launch that has members.
    # Pods that have succeeded or are still stopping keep their place. Not for a launch, which reuses names.
    lingering: tuple[Meta, ...] = ()

    @property
    def orphan(self) -> workloads.Workload | None:
        """The Workload, if it has outlived all its pods."""
        return None if has_members(self.pods) else self.workload


class Founding(NamedTuple):
    """The terms on which a pod that sees no sibling starts its group. Kueue needs all its pods alike."""

    namespace: str
    group: str
    terms: str
    is_binding: bool  # Whether pods on other terms have to wait for this one.
    pod: str = ""  # Its name or `generateName`, if a user named the group, and so may name it again.


def find_group_key(namespace: str, workload: GenericJob) -> GroupKey | None:
    if not workload.is_pod:
        return None
    labels, annotations = workload.meta.labels, workload.meta.annotations
    if keys.GROUP_LABEL in annotations and keys.GROUP_LABEL not in labels:
        return None  # An annotation cannot be searched for.
    launch = "" if workload.owner else labels.get(keys.SKYPILOT_CLUSTER_LABEL, "")
    if own := (annotations.get(_GROUP_KEY, "").strip() or labels.get(_GROUP_KEY)):
        key = GroupKey(namespace, labels.get(keys.GROUP_LABEL) or own, "")
    else:
        key = GroupKey(namespace, labels.get(keys.GROUP_LABEL, ""), launch)
    return key if is_label_value(key.selector[1]) else None


def find_place(launch: str, name: str) -> int | None:
    """Return 0 for a launch's head and K for its worker K, given the name of a pod or Service."""
    found = _match_role(name, len(launch) + 1) if name.startswith(launch + "-") else None
    return int(found[1] or 0) if found else None


def place_services(launch: str, services: Iterable[Meta]) -> dict[int, Meta]:
    places = ((find_place(launch, each.name), each) for each in services if not each.deletion_timestamp)
    return {place: service for place, service in places if place is not None}


def measure_age(services: dict[int, Meta], now: float) -> float:
    """Return the seconds since a launch's last Service was made. One from a file may not say, and is new."""
    made = [each.creation_timestamp for each in services.values()]
    try:
        return now - max(datetime.fromisoformat(each or "").timestamp() for each in made)
    except ValueError:
        return 0


def has_members(pods: Iterable[Meta]) -> bool:
    """A launch's pods beyond its size are queued alone, and say nothing of its group."""
    return any(keys.GROUP_LABEL in each.labels for each in pods)


def name_group(key: GroupKey, services: dict[int, Meta]) -> str:
    """Every replica computes the same name, and a relaunch gets a new one: Kueue would delete its pods."""
    if key.name or 0 not in services:
        return key.name
    stem = re.sub(r"[^a-z0-9]", "-", key.launch.lower())[:54]
    return f"{stem}-{services[0].uid[:8] or '00000000'}"


def put_head_first(name: str) -> tuple[bool, str]:
    """A key for sorting pods. A group is known by its head pod, or else by its first."""
    return not name.endswith("-head"), name
