"""What a workload asks for itself, with Kueue's keys and with ours."""

from typing import NamedTuple

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Meta
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.podsets import NO_META
from kueue_usher.policy import scalars
from kueue_usher.policy.settings import Choice, Level, Overrides, Setting
from kueue_usher.text import quote


def _parse_label_name(text: str) -> str:
    """We may not tidy Kueue's own label, so it has to be right as it stands."""
    if not text:
        raise ValueError("remove it, or give it a value")
    if scalars.parse_name(text) != text:
        raise ValueError("remove the spaces")
    return text


_KUEUE_LABELS = {
    keys.QUEUE_LABEL: Setting(_parse_label_name, field="queue"),
    keys.PRIORITY_LABEL: Setting(_parse_label_name, field="priority"),
    keys.MAX_TIME_LABEL: Setting(scalars.parse_count, field="max_run_time"),
    keys.GROUP_LABEL: Setting(_parse_label_name, field="group"),
}
_KUEUE_ANNOTATIONS = _KUEUE_LABELS | {
    keys.GROUP_LABEL: Setting(lambda text: scalars.parse_name(text, limit=253), field="group"),
    keys.GROUP_COUNT_ANNOTATION: Setting(scalars.parse_count, field="group_size"),
}
_TOPOLOGY_MODES = {
    keys.REQUIRED_TOPOLOGY_ANNOTATION: "required",
    keys.PREFERRED_TOPOLOGY_ANNOTATION: "preferred",
}
_TOPOLOGY = Setting(scalars.parse_level, field="topology")
_SHARED_PREFIX = "kueue"  # Of Kueue's keys and of ours.


class OwnOverrides(NamedTuple):
    kueue: Overrides
    ours: Overrides
    disagreements: dict[str, str]  # Complaints about pod templates, by setting.


_NO_OVERRIDES = OwnOverrides(Overrides(), Overrides(), {})


def read_overrides(workload: GenericJob) -> OwnOverrides:
    """The object's keys come before its templates', and an annotation before a label."""
    templates = [] if workload.is_pod else [each for each in workload.pod_sets if _has_keys(each.meta)]
    if not templates and not _has_keys(workload.meta):
        return _NO_OVERRIDES
    own = OwnOverrides(*_read_keys(workload.meta, ""), {})
    # What the object says settles a disagreement only if it outranks the templates' keys.
    settled = (set(own.kueue.layer), own.kueue.layer.keys() | own.ours.layer.keys())
    for pod_set in templates:
        from_template = _read_keys(pod_set.meta, "pod template ")
        for overrides, found, on_object in zip(own[:2], from_template, settled, strict=True):
            for field, choice in found.layer.items():
                first = overrides.layer.setdefault(field, choice)
                # Kueue takes a topology for each pod set, so there they may differ.
                per_pod_set = overrides is own.kueue and field.startswith("topology")
                if first.value != choice.value and field not in on_object and not per_pod_set:
                    own.disagreements[field] = (
                        f"the pod templates disagree in the {choice.source.removeprefix('pod template ')}: "
                        f"{quote(first.value)} and {quote(choice.value)}; "
                        f"make them equal, or set that key on the {workload.kind.name}"
                    )
            overrides.invalid = found.invalid | overrides.invalid
            overrides.ignored += [each for each in found.ignored if each not in overrides.ignored]
    return own


def read_written(old: GenericJob, new: GenericJob) -> OwnOverrides:
    """Read only the keys that an update adds or changes, which no key that it leaves alone can outrank."""
    before = {each.name: each.meta for each in old.pod_sets}
    pod_sets = [replace(it, meta=_subtract(it.meta, before.get(it.name, NO_META))) for it in new.pod_sets]
    return read_overrides(replace(new, meta=_subtract(new.meta, old.meta), pod_sets=pod_sets))


def _subtract(new: Meta, old: Meta) -> Meta:
    return Meta(
        labels={key: text for key, text in new.labels.items() if old.labels.get(key) != text},
        annotations={key: text for key, text in new.annotations.items() if old.annotations.get(key) != text},
    )


def read_template_labels(labels: dict[str, str]) -> Overrides:
    return _read_keys(Meta(labels=labels), "pod template ")[0]


def _has_keys(meta: Meta) -> bool:
    """Most objects have none, and one search finds that out."""
    return _SHARED_PREFIX in " ".join([*meta.labels, *meta.annotations])


def _read_keys(meta: Meta, where: str) -> tuple[Overrides, Overrides]:
    kueue, ours = Overrides(), Overrides()
    for place, entries, settings in (
        (where + "label", meta.labels, _KUEUE_LABELS),
        (where + "annotation", meta.annotations, _KUEUE_ANNOTATIONS),
    ):
        for key, setting in settings.items():
            if key in entries:
                kueue.read(setting, entries[key], f"{place} {key}", Level.KUEUE)
    for key, mode in _TOPOLOGY_MODES.items():
        if key in meta.annotations:
            source = f"{where}annotation {key}"
            kueue.read(_TOPOLOGY, meta.annotations[key], source, Level.KUEUE)
            kueue.layer.setdefault("topology_mode", Choice(mode, source, Level.KUEUE))
    ours.read_ours(meta.annotations, where + "annotation", Level.WORKLOAD)
    ours.read_ours(meta.labels, where + "label", Level.WORKLOAD)
    return kueue, ours
