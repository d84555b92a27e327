"""A TrainJob's pods are in its runtime. We read them there, and steer them with a runtime patch of ours."""

from msgspec import to_builtins
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.api.meta import Json, Meta
from kueue_usher.api.pods import PodSpec, PodTemplate
from kueue_usher.api.view import RUNTIME_KINDS, Ref
from kueue_usher.decision.case import Case
from kueue_usher.decision.draft import Draft
from kueue_usher.decision.edit import OWN_SPEC, Edit, PodEdit, Restored
from kueue_usher.decision.report import CLEAN, Report, Severity, doubt, leave_unchecked, report, warn
from kueue_usher.jobs.job import GenericJob, measure
from kueue_usher.jobs.kinds import TRAIN_JOB
from kueue_usher.jobs.trainjob import KUEUE_MANAGER, OUR_MANAGER, build_pod_sets, overlay, read_train_job
from kueue_usher.scheduler.needs import list_needs
from kueue_usher.scheduler.wording import Wording
from kueue_usher.text import quote


def add_runtime_pods(case: Case) -> tuple[Case, Report]:
    """Give a TrainJob its pod sets. Runtimes are not cached, so the first answer is a doubt."""
    if case.workload.kind is not TRAIN_JOB:
        return case, CLEAN
    job = read_train_job(case.workload.data)
    kind, name = job.runtime_ref.kind, job.runtime_ref.name
    if kind not in RUNTIME_KINDS or not name or "/" in name:
        text = f"runtimeRef must name a {' or a '.join(RUNTIME_KINDS)}, or Kueue makes no Workload"
        return case, report("RuntimeMissing", text)
    ref = Ref(kind, f"{case.namespace}/{name}" if kind == "TrainingRuntime" else name)
    if not (runtime := case.view.table(kind).get(ref.key)):
        return case, _report_absent(case, ref, f"{kind} {quote(name)}") + doubt(ref)
    try:
        pod_sets = measure(build_pod_sets(job, runtime.spec))
    except ValueError as error:
        text = f"cannot read the pods of {kind} {quote(name)} with this TrainJob: {str(error)[:300]}"
        return case, report("InvalidObject", text, Severity.REFUSAL)
    return replace(case, workload=replace(case.workload, pod_sets=pod_sets)), CLEAN


def _report_absent(case: Case, ref: Ref, title: str) -> Report:
    if ref in case.unread:
        return report("Unavailable", f"cannot read {title} now; try again", Severity.FAILURE)
    if ref.kind in case.view.unknown or case.view.kueue_version is None:
        return leave_unchecked(f"its pods, which were not steered either: {title} was not given")
    text = f"{title} does not exist, so Kueue could make no Workload; create it first, or correct runtimeRef"
    return report("RuntimeMissing", text)


def check_tolerations(draft: Draft) -> Report:
    """Kueue's patch comes after ours, and a flavor's tolerations in it replace all others.

    Jobs that were made before the admission keep theirs, since JobSet only adds to them.
    """
    case, queue = draft.case, draft.plan.cluster_queue
    if case.workload.kind is not TRAIN_JOB or not queue:
        return CLEAN
    for pod_set, placed in zip(case.workload.pod_sets, draft.plan.pods, strict=True):
        own = {each.key for each in pod_set.spec.tolerations} - {keys.ACCELERATOR_TAINT}
        for need in list_needs(case.view, queue, [placed.demand]).parts if own else ():
            for name in need.flavors[: None if placed.uses_accelerator else 1]:
                flavor = case.view.flavors.get(name)
                kept = {each.key for each in flavor.spec.tolerations} if flavor else set()
                if kept and (lost := own - kept):
                    pool = Wording(case.view, case.policy.catalog).name_pool(name)
                    text = (
                        f"in pool {quote(pool)} Kueue may take the toleration {quote(min(lost))} from a "
                        "TrainJob's pods; if its nodes have that taint, ask an admin to add it to the pool"
                    )
                    return warn("TolerationLost", text)
    return CLEAN


def write_runtime_patch(workload: GenericJob, edit: Edit | None) -> Restored:
    """Return the TrainJob's patches with ours last, where it outranks the others."""
    if workload.kind is not TRAIN_JOB or not edit or not edit.pods:
        return {}
    job = read_train_job(workload.data)
    templates = {each.name: each.template.spec.template for each in job.list_job_patches(OUR_MANAGER)}
    for pod_set in workload.pod_sets:
        if added := edit.pods.get(pod_set.name):
            templates[pod_set.name] = overlay(templates.get(pod_set.name), _describe(pod_set.spec, added))
    jobs = [{"name": name, "template": {"spec": {"template": each}}} for name, each in templates.items()]
    ours = {"manager": OUR_MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}
    others = [each for each in job.runtime_patches if each.get("manager") != OUR_MANAGER]
    return {OWN_SPEC: {"runtimePatches": [*others, ours]}}


def _describe(spec: PodSpec, added: PodEdit) -> Json:
    """A list in a patch replaces the runtime's, so it repeats what that has."""
    placed = added.apply(spec)
    placement = PodSpec(
        node_selector=added.node_selector,
        affinity=placed.affinity if placed.terms not in ((), spec.terms) else None,
        tolerations=placed.tolerations if added.tolerations else (),
    )
    meta = Meta(labels=added.labels, annotations=added.annotations)
    described: Json = to_builtins(PodTemplate(meta if meta != Meta() else None, placement))
    return described


def restore_runtime_patches(old: GenericJob, new: GenericJob) -> Restored:
    """Kueue's comes back too: it adds that only at creation, and cannot start the TrainJob without it."""
    if new.kind is not TRAIN_JOB:
        return {}
    was, now = (
        {str(each.get("manager")): each for each in read_train_job(job.data).runtime_patches}
        for job in (old, new)
    )
    kept = {name: each for name, each in was.items() if name in now or name in (OUR_MANAGER, KUEUE_MANAGER)}
    return {} if kept.keys() <= now.keys() else {OWN_SPEC: {"runtimePatches": [*(kept | now).values()]}}
