"""Steering an object that Argo CD keeps in sync.

It overlooks a field that we add. But an item in a list that the user wrote is drift, which it heals for ever.
So such items go into a note: a preferred node affinity, which Kueue copies to the Workload and ignores. Our
check of each admission then holds Kueue to it.
"""

import msgspec
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.kueue import ClusterQueue, FlavorSpec, list_flavor_names
from kueue_usher.api.pods import PodSpec, write_note
from kueue_usher.api.view import View
from kueue_usher.decision.case import Case
from kueue_usher.decision.edit import NO_POD_EDIT, Edit, PodEdit
from kueue_usher.decision.report import CLEAN, Report, warn
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import TRAIN_JOB
from kueue_usher.jobs.podsets import Form
from kueue_usher.scheduler.demand import Demand
from kueue_usher.scheduler.needs import check_nodes


def is_synced(job: GenericJob) -> bool:
    return keys.ARGO_CD_ANNOTATION in job.meta.annotations and job.kind is not TRAIN_JOB


def spare_lists(case: Case, queue: ClusterQueue | None, edit: Edit) -> tuple[Edit, Report]:
    """Return the edit with no more in the user's lists than must be there, and say what that is."""
    if not is_synced(case.workload):
        return edit, CLEAN
    pods, found, layout = dict(edit.pods), CLEAN, case.workload.kind.layout
    for each in case.workload.pod_sets:
        if each.name not in pods or each.form is not Form.TEMPLATE:
            continue
        flavors = _list_flavors(case.view, queue, pods[each.name].apply(each.spec))
        added = pods[each.name] = _move_to_note(each.spec, pods[each.name], flavors)
        # Kueue writes a flavor's tolerations into the templates of what it resumes.
        kueues = (it for flavor in flavors for it in flavor.tolerations if layout and layout.suspend)
        lacking = [
            it for it in dict.fromkeys((*added.tolerations, *kueues)) if it not in each.spec.tolerations
        ]
        drift = {
            "tolerations": each.spec.tolerations and lacking,
            "every node affinity term": each.spec.terms and added.excluded,
        }
        for field, items in drift.items():
            if items:
                text = f"Argo CD will see this as drift until you add it to {field}"
                found += warn("SyncDrift", f"{text}: {msgspec.json.encode(items).decode()}")
    pods = {name: each for name, each in pods.items() if each != NO_POD_EDIT}
    return replace(edit, pods=pods), found


def _list_flavors(view: View, queue: ClusterQueue | None, spec: PodSpec) -> list[FlavorSpec]:
    """Return those with nodes of their own that the pods could get."""
    names = list_flavor_names(queue.resource_groups) if queue else view.flavors
    specs = (view.flavors[name].spec for name in names if name in view.flavors)
    return [each for each in specs if each.node_labels and not check_nodes(each, Demand.of(spec))]


def _move_to_note(spec: PodSpec, edit: PodEdit, flavors: list[FlavorSpec]) -> PodEdit:
    if not spec.has_room_for_note:
        return edit
    # Even an empty list of tolerations is spared, since the user may yet write one.
    taints = [taint for each in flavors for taint in each.node_taints]
    idle = [each for each in edit.tolerations if not any(map(each.tolerates, taints))]
    markers = [each for each in idle if each.key.startswith(keys.PREFIX)]
    given = [each for each in edit.tolerations if flavors and all(each in it.tolerations for it in flavors)]
    kept = tuple(each for each in edit.tolerations if each not in (*markers, *given))
    excluded = edit.excluded if spec.terms else ()
    note = edit.note or spec.note
    if markers or excluded:
        note = tuple(dict.fromkeys((*note, *write_note(markers, excluded))))
    left = () if excluded else edit.excluded
    return replace(edit, tolerations=kept, excluded=left, note=() if note == spec.note else note)
