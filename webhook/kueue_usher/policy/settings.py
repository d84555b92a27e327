"""The settings: one vocabulary for the policy, a namespace and a workload."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, get_type_hints

import msgspec

from kueue_usher import keys
from kueue_usher.policy import scalars
from kueue_usher.policy.model import Settings
from kueue_usher.policy.personal import find_shared
from kueue_usher.text import quote, suggest

T = TypeVar("T")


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


class Choice(NamedTuple, Generic[T]):
    value: T
    source: str
    level: Level

    @property
    def is_own(self) -> bool:
        """Whether the workload itself asked for it."""
        return self.level <= Level.WORKLOAD

    @property
    def is_override(self) -> bool:
        """Whether the workload or its namespace asked for it."""
        return self.is_own or self.level is Level.NAMESPACE

    def describe(self, setting: str) -> str:
        return f"{setting} {quote(self.value)} (from {self.describe_source()})"

    def describe_source(self) -> str:
        in_policy = self.level in (Level.RULE, Level.ACCELERATOR, Level.DEFAULTS)
        return f"the policy's {self.source}" if in_policy else f"the {self.source}"


Layer = dict[str, Choice[Any]]  # What one source says, by the setting's field.


class Setting(NamedTuple):
    """How a setting is read from its `kueue-usher.io/` key, and where that key counts."""

    parse: Callable[[str], Any]
    on_workload: bool = True
    on_namespace: bool = True
    field: str = ""  # Of `Choices`.

    @property
    def name(self) -> str:
        return self.field.replace("_", "-")

    @property
    def key(self) -> str:
        return keys.PREFIX + self.name


def _build_in(value: T) -> Choice[T]:
    return Choice(value, "built in", Level.BUILT_IN)


def _one_of(*words: str, on_workload: bool = True) -> Setting:
    return Setting(scalars.make_choice_parser(*words), on_workload)


class Choices(msgspec.Struct, frozen=True, gc=False):
    """The value of each setting for one workload. One with no `Setting` can be set only in the policy."""

    enabled: Annotated[Choice[bool], Setting(scalars.parse_boolean)] = _build_in(True)
    queue: Annotated[Choice[str] | None, Setting(lambda text: find_shared(scalars.parse_name(text)))] = None
    priority: Annotated[Choice[str] | None, Setting(scalars.parse_name)] = None
    max_run_time: Annotated[Choice[int] | None, Setting(scalars.parse_duration)] = None
    accelerator: Annotated[Choice[str] | None, Setting(str.strip)] = None
    pool: Annotated[Choice[tuple[str, ...]] | None, Setting(scalars.parse_names)] = None
    topology: Annotated[Choice[str] | None, Setting(scalars.parse_level)] = None
    topology_mode: Annotated[Choice[str], _one_of("preferred", "required")] = _build_in("preferred")
    remote_queue: Annotated[Choice[str] | None, Setting(scalars.parse_name)] = None
    placement: Annotated[Choice[str], _one_of("auto", "local", "remote")] = _build_in("auto")
    on_problem: Annotated[Choice[str], _one_of("deny", "warn")] = _build_in("deny")
    mode: Annotated[Choice[str], _one_of("enforce", "audit", on_workload=False)] = _build_in("enforce")
    allowed_queues: Choice[list[str]] | None = None
    allowed_priorities: Choice[list[str]] | None = None
    allowed_run_time: Choice[int] | None = None
    allow_opt_out: Choice[bool] = _build_in(True)
    fixed_nodes: Choice[bool] = _build_in(False)
    group: Annotated[Choice[str] | None, Setting(scalars.parse_name, on_namespace=False)] = None
    group_size: Annotated[Choice[int] | None, Setting(scalars.parse_count, on_namespace=False)] = None
    cluster_queue: Annotated[
        Choice[str] | None, Setting(partial(scalars.parse_name, limit=253), on_workload=False)
    ] = None

    def find(self, field: str) -> Choice[Any] | None:
        """For code that treats several settings alike."""
        choice: Choice[Any] | None = getattr(self, field)
        return choice


SETTINGS = tuple(
    setting._replace(field=field)
    for field, hint in get_type_hints(Choices, include_extras=True).items()
    for setting in getattr(hint, "__metadata__", ())
)
WORKLOAD_KEYS = {setting.key: setting for setting in SETTINGS if setting.on_workload}
NAMESPACE_KEYS = {setting.key: setting for setting in SETTINGS if setting.on_namespace}
BUILT_IN: Layer = {field: choice for field, choice in msgspec.structs.asdict(Choices()).items() if choice}
MAX_IGNORED = 10  # Finding the nearest spelling is slow.
_OTHER_KEYS = (keys.DECISION_ANNOTATION, keys.MANAGED_LABEL, keys.USER_KEY)


class Overrides(msgspec.Struct):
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


def drop_forbidden_audit(merged: Layer, given: Layer) -> None:
    """An audit lifts every limit, so a namespace that may not opt out has the mode that the policy gives."""
    mode = merged["mode"]
    if mode.is_override and mode.value == "audit" and not merged["allow_opt_out"].value:
        merged["mode"] = given["mode"]


def as_tuple(written: str | Sequence[str] | None) -> tuple[str, ...]:
    """For a field that takes one name or several."""
    return (written,) if isinstance(written, str) else tuple(written or ())


def build_layer(settings: Settings, source: str, level: Level) -> Layer:
    """Return what a part of the policy says."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "max_run_time": scalars.parse_duration,
        "allowed_run_time": scalars.parse_duration,
        "pool": as_tuple,
        "topology": scalars.parse_level,
    }
    return {
        field: Choice(parsers[field](value) if field in parsers else value, source, level)
        for field in Settings.__struct_fields__
        if (value := getattr(settings, field)) is not None
    }
