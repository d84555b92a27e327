"""The way out for a workload that Kueue can never admit."""

from kueue_usher import keys
from kueue_usher.decision.case import Case
from kueue_usher.policy.settings import Choices


def offer_opt_out(case: Case, choices: Choices) -> str:
    """Return the end of a message, where opting out is allowed and would help."""
    config = case.view.kueue_config
    may_leave = choices.allow_opt_out.value and not (config and config.manage_jobs_without_queue_name)
    return f', or run it unqueued with the label {keys.PREFIX}enabled: "false"' if may_leave else ""
