"""Whether a workload needs all its pods at once."""

from kueue_usher.workloads.job import GenericJob
from kueue_usher.workloads.kinds import APP_WRAPPER, JOB, JOB_SET
from kueue_usher.workloads.options import JobOptions, JobSetOptions, read_options


def may_take_turns(workload: GenericJob) -> bool:
    """Whether it can finish on nodes that hold only some of its pods at a time."""
    if workload.kind is JOB:
        job = read_options(workload, JobOptions)
        # Pods that each have a rank, and that all start together, are taken to work together.
        return not job or job.completion_mode != "Indexed" or job.completions > job.parallelism
    if workload.kind is JOB_SET:
        jobs = read_options(workload, JobSetOptions)
        return not jobs or any(each.follows_another for each in jobs.replicated_jobs)
    # An AppWrapper may hold anything, and its components need not work together.
    return workload.kind is APP_WRAPPER or any(each.follows_another for each in workload.pod_sets)
