"""Chores: pods and Jobs that only wait for other work, or serve a deployment.

In a queue, a chore would hold quota while its work waits for that quota, or stall behind batch work, or
expire while it is still needed.
"""

from itertools import pairwise
from typing import NamedTuple

from kueue_usher import keys
from kueue_usher.api.meta import decode
from kueue_usher.api.pods import ProgramPod
from kueue_usher.jobs.job import GenericJob
from kueue_usher.jobs.kinds import JOB

_SKYPILOT_CONTROLLERS = ("sky-jobs-controller-", "sky-serve-controller-")
_HOOK_ANNOTATIONS = ("helm.sh/hook", "argocd.argoproj.io/hook")
# Flyte 2 marks a run's first task, but not whether it starts others. A large one does the work itself.
_MAX_PARENT_MILLICORES = 2000


class Chore(NamedTuple):
    title: str
    # Anyone can write a mark, so `allowOptOut: false` disregards it, unless whole runs would then be lost.
    is_opt_out: bool = True


def find_chore(job: GenericJob) -> Chore | None:
    """Say what its marks make it. With an accelerator it is no chore, which is for the caller to see."""
    labels, annotations = job.meta.labels, job.meta.annotations
    if (job.is_pod or job.kind is JOB) and any(key in annotations for key in _HOOK_ANNOTATIONS):
        return Chore("a hook")
    if not job.is_pod or not job.pod_sets:
        return None
    if labels.get(keys.SKYPILOT_CLUSTER_LABEL, "").startswith(_SKYPILOT_CONTROLLERS):
        return Chore("a SkyPilot controller", is_opt_out=False)
    if labels.get("spark-role") == "driver":
        return Chore("a Spark driver", is_opt_out=False)
    if "acme.cert-manager.io/http01-solver" in labels:
        return Chore("a solver of cert-manager")
    if "argo" in job.submitters and _serves_workflow(job):
        return Chore("a pod that Argo runs for itself")
    # A plugin's operator copies the label to pods of its own.
    is_root = labels.get("flyte.org/is-root") == "true" and job.owner and job.owner.kind == "TaskAction"
    if is_root and job.pod_sets[0].requests.get("cpu", 0) <= _MAX_PARENT_MILLICORES:
        return Chore("the first task of a Flyte run")
    return None


def _serves_workflow(pod: GenericJob) -> bool:
    if pod.meta.labels.get("workflows.argoproj.io/component") in ("agent", "artifact-gc"):
        return True
    # Only its command gives away the pod of a `resource` template.
    commands = (each.command for each in decode(pod.data, ProgramPod).spec.containers)
    return any(("argoexec", "resource") in pairwise(each) for each in commands)
