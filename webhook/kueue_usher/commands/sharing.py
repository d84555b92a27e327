"""What would keep people from taking turns in a queue with `perUser`, for `plan` and `doctor`."""

from collections.abc import Iterator

from kueue_usher.api.kueue import BY_USAGE
from kueue_usher.api.quantity import IN_BYTES
from kueue_usher.api.view import View
from kueue_usher.policy.compiled import CompiledPolicy
from kueue_usher.policy.personal import MAX_SHARED_NAME
from kueue_usher.text import list_names, quote

_MAX_BYTE_WEIGHT = 1e-9  # A gigabyte then counts as much as a device.
RESTART = "then restart Kueue, which reads this only when it starts"


def list_sharing_mistakes(view: View, policy: CompiledPolicy) -> Iterator[tuple[str, str]]:
    """Yield what is wrong, and the fix."""
    entries = [each for each in policy.source.local_queues if each.per_user]
    targets = {each.cluster_queue for each in entries}
    for namespace in view.namespaces.values():
        found = (
            view.local_queues.get(f"{namespace.key}/{it}")
            for it in policy.list_per_user(policy.scope(namespace))
        )
        targets.update(each.spec.cluster_queue for each in found if each)
    for name in sorted({each.name for each in entries if len(each.name) > MAX_SHARED_NAME}):
        text = f"the name of LocalQueue {quote(name)} leaves no room for a user's, so perUser does nothing"
        yield text, f"give it a name of at most {MAX_SHARED_NAME} characters"
    queues = [view.cluster_queues[name] for name in sorted(targets & view.cluster_queues.keys())]
    for queue in queues:
        if queue.spec.admission_scope.admission_mode != BY_USAGE:
            text = (
                f"ClusterQueue {quote(queue.key)} does not order by past use, so perUser does nothing there"
            )
            yield text, f"add admissionScope: {{admissionMode: {BY_USAGE}}} to its spec; {RESTART}"
    if not queues or not (config := view.kueue_config):
        return
    covered = sorted(
        {it for each in queues for group in each.resource_groups for it in group.covered_resources}
    )
    weights = ", ".join(f"{each}: {int(policy.catalog.is_accelerator(each))}" for each in covered)
    given = config.admission_fair_sharing.resource_weights
    heavy = [it for it in covered if it.startswith(IN_BYTES) and given.get(it, 1) > _MAX_BYTE_WEIGHT]
    if not config.records_use:
        times = "usageHalfLifeTime: 168h, usageSamplingInterval: 5m"
        gate = "" if config.allows("AdmissionFairSharing") else ", and turn its gate AdmissionFairSharing on"
        yield (
            "Kueue keeps no record of past use, so with perUser the order is still first come, first served",
            f"add admissionFairSharing: {{{times}, resourceWeights: {{{weights}}}}} "
            f"to Kueue's configuration{gate}; {RESTART}",
        )
    elif heavy:
        yield (
            f"Kueue counts each byte of {list_names(heavy)} as use, so bytes decide whose turn it is",
            f"set resourceWeights: {{{weights}}} in admissionFairSharing in Kueue's configuration; {RESTART}",
        )
