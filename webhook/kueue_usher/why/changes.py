"""A run as it would be written with one change."""

from collections.abc import Container

from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.objects.pods import Container as PodContainer
from kueue_usher.objects.pods import PodSpec, Resources
from kueue_usher.policy.accelerators import Catalog
from kueue_usher.why.answer import Change
from kueue_usher.why.submission import require_terms
from kueue_usher.workloads.job import GenericJob, measure
from kueue_usher.workloads.podsets import PodSet

_KUEUE_LABELS = {"queue": keys.QUEUE_LABEL, "priority": keys.PRIORITY_LABEL}


def set_key(job: GenericJob, setting: str, value: str) -> Change:
    """A key that the run already has for that setting is the one to change, since it may outrank ours."""
    key = _KUEUE_LABELS[setting] if _KUEUE_LABELS.get(setting) in job.meta.labels else keys.PREFIX + setting
    return Change(annotations={key: value}) if key in job.meta.annotations else Change({key: value})


def find_largest(jobs: list[GenericJob]) -> PodSet:
    """The first wins a tie, so a leader is never preferred to workers that are more."""
    return max((each for job in jobs for each in job.pod_sets), key=lambda each: each.count)


def apply_change(catalog: Catalog, jobs: list[GenericJob], change: Change) -> list[GenericJob]:
    largest, changed = find_largest(jobs), []
    for job in jobs:
        labels, annotations = job.meta.labels | change.labels, job.meta.annotations | change.annotations
        meta = replace(job.meta, labels=labels, annotations=annotations)
        pod_sets = [
            replace(
                each,
                meta=meta if job.is_pod else each.meta,
                spec=_change_spec(catalog, each.spec, change),
                count=change.pods if change.pods and each is largest else each.count,
            )
            for each in job.pod_sets
        ]
        changed.append(replace(job, meta=meta, pod_sets=measure(pod_sets)))
    return changed


def drop_selectors(spec: PodSpec, unwanted: Container[str]) -> PodSpec:
    selector = {key: value for key, value in spec.node_selector.items() if key not in unwanted}
    terms = tuple(
        replace(each, match_expressions=tuple(it for it in each.match_expressions if it.key not in unwanted))
        for each in spec.terms
    )
    if terms == spec.terms:
        return replace(spec, node_selector=selector)
    # A term that asked only for the type now accepts every node, and so does the whole affinity.
    is_narrow = all(each.match_expressions or each.match_fields for each in terms)
    return replace(spec, node_selector=selector, affinity=require_terms(terms if is_narrow else ()))


def _change_spec(catalog: Catalog, spec: PodSpec, change: Change) -> PodSpec:
    if change.drops_type:
        spec = drop_selectors(spec, catalog.type_keys)
    if devices := change.devices:
        spec = replace(spec, containers=tuple(_resize(catalog, each, devices) for each in spec.containers))
    return spec


def _resize(catalog: Catalog, container: PodContainer, devices: int) -> PodContainer:
    if not (old := container.resources):
        return container
    requests, limits = (
        {name: devices if catalog.is_accelerator(name) else amount for name, amount in each.items()}
        for each in (old.requests, old.limits)
    )
    return replace(container, resources=Resources(requests, limits))
