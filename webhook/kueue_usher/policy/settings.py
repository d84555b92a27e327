"""The settings: one vocabulary for the policy, a namespace and a workload."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec

from kueue_usher import keys
from kueue_usher.policy import scalars
from kueue_usher.policy.model import Settings
from kueue_usher.text import quote, suggest


class Level(IntEnum):
    """Where a value came from. The lowest wins."""

    KUEUE = 1
    WORKLOAD = 2
    RULE = 3
    KIND = 4  # Pods that are queued only on request.
    NAMESPACE = 5
    ACCELERATOR = 6
    DEFAULTS = 7
    BUILT_IN = 8


class Choice(NamedTuple):
    value: Any
    source: str
    level: Level

    @property
    def is_own(self) -> bool:
        """Whether the workload itself asked for it."""
        return self.level <= Level.WORKLOAD

    def describe_source(self) -> str:
        in_policy = self.level in (Level.RULE, Level.ACCELERATOR, Level.DEFAULTS)
        return f"the policy's {self.source}" if in_policy else f"the {self.source}"


Layer = dict[str, Choice]  # What one source says, by the setting's field.


class Setting(NamedTuple):
    field: str
    parse: Callable[[str], Any]
    on_workload: bool = True
    on_namespace: bool = True

    @property
    def name(self) -> str:
        return self.field.replace("_", "-")

    @property
    def key(self) -> str:
        return keys.PREFIX + self.name


SETTINGS = (
    Setting("enabled", scalars.parse_boolean),
    Setting("queue", scalars.parse_name),
    Setting("priority", scalars.parse_name),
    Setting("max_run_time", scalars.parse_duration),
    Setting("accelerator", str.strip),
    Setting("topology", scalars.parse_level),
    Setting("topology_mode", scalars.make_choice_parser("preferred", "required")),
    Setting("remote_queue", scalars.parse_name),
    Setting("placement", scalars.make_choice_parser("auto", "local", "remote")),
    Setting("on_problem", scalars.make_choice_parser("deny", "warn")),
    Setting("mode", scalars.make_choice_parser("enforce", "audit"), on_workload=False),
    Setting("group", scalars.parse_name, on_namespace=False),
    Setting("group_size", scalars.parse_count, on_namespace=False),
    Setting("cluster_queue", lambda text: scalars.parse_name(text, limit=253), on_workload=False),
)
WORKLOAD_KEYS = {setting.key: setting for setting in SETTINGS if setting.on_workload}
NAMESPACE_KEYS = {setting.key: setting for setting in SETTINGS if setting.on_namespace}
MAX_IGNORED = 10  # Finding the nearest spelling is slow.
_OTHER_KEYS = (keys.DECISION_ANNOTATION, keys.MANAGED_LABEL)

BUILT_IN: Layer = {
    field: Choice(value, "built in", Level.BUILT_IN)
    for field, value in {
        "enabled": True,
        "topology_mode": "preferred",
        "placement": "auto",
        "on_problem": "deny",
        "mode": "enforce",
        "allow_opt_out": True,
    }.items()
}


class Asks(msgspec.Struct):
    """What a workload or a namespace says with its keys, and what is wrong with them."""

    layer: Layer = {}
    invalid: Layer = {}  # The value is the complaint.
    ignored: list[str] = []

    def read(self, setting: Setting, text: str, source: str, level: Level) -> None:
        """Note one key. The first source of a setting stays."""
        try:
            self.layer.setdefault(setting.field, Choice(setting.parse(text), source, level))
        except ValueError as error:
            if setting.field not in self.layer:
                complaint = f"{quote(text)} in the {source} is not valid; {error}"
                self.invalid.setdefault(setting.field, Choice(complaint, source, level))

    def read_ours(self, entries: Mapping[str, str], place: str, level: Level) -> None:
        """Note the `kueue-usher.io/` keys among labels or annotations. An empty value says nothing."""
        known = WORKLOAD_KEYS if level is Level.WORKLOAD else NAMESPACE_KEYS
        for key, text in entries.items():
            if not key.startswith(keys.PREFIX) or key in _OTHER_KEYS or not text.strip():
                continue
            if key in known:
                self.read(known[key], text, f"{place} {key}", level)
            elif len(self.ignored) < MAX_IGNORED:
                self.ignored.append(f"the {place} {quote(key)} is ignored: {_explain_unknown(key, known)}")


def _explain_unknown(key: str, known: Mapping[str, Setting]) -> str:
    if key in WORKLOAD_KEYS:
        return "it works only on a workload"
    if key in NAMESPACE_KEYS:
        return "it works only on a namespace"
    return "there is no such key" + suggest(key, known, prefix=keys.PREFIX)


def build_layer(settings: Settings, source: str, level: Level) -> Layer:
    """Return what a part of the policy says."""
    parsers = {"max_run_time": scalars.parse_duration, "topology": scalars.parse_level}
    return {
        field: Choice(parsers[field](value) if field in parsers else value, source, level)
        for field in Settings.__struct_fields__
        if (value := getattr(settings, field)) is not None
    }
