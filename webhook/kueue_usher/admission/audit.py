"""What an audit says in the place of a patch or a denial. `doctor` reads these words back."""

from kueue_usher.decision.edit import Edit
from kueue_usher.policy.scalars import format_duration
from kueue_usher.policy.settings import Choices
from kueue_usher.text import quote

PREFIX = "kueue-usher: audit: "
WOULD_ADD = "would add "
WOULD_DENY = "would deny: "


def describe_edit(kind: str, choices: Choices, edit: Edit) -> str:
    """Name what a user would notice. The log and the API server's audit log have the whole edit."""
    extras = []
    if choices.priority:
        extras.append(f"priority {quote(choices.priority.value)}")
    if choices.max_run_time:
        extras.append(f"a time limit of {format_duration(choices.max_run_time.value)}")
    if choices.accelerator and "accelerator" in edit.sources:
        extras.append(f"accelerator {quote(choices.accelerator.value)}")
    if choices.topology and "topology" in edit.sources:
        extras.append(f"topology {quote(choices.topology.value)}")
    text = f"{WOULD_ADD}this {kind} to " + (
        f"queue {quote(choices.queue.value)}" if choices.queue else "a queue"
    )
    if choices.group and choices.group_size:
        text += f" as one of a group of {choices.group_size.value}"
    if extras:
        text += f", with {', '.join(extras[:-1])}{' and ' * (len(extras) > 1)}{extras[-1]}"
    return f"{text}; nothing was changed"
