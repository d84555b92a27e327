"""The policy that the chart's shorthands, `tas` and `kueue.remote`, stand for."""

from msgspec.structs import replace

from kueue_usher.keys import HOSTNAME_LABEL
from kueue_usher.policy.model import LocalQueueEntry, Match, Policy, Rule
from kueue_usher.policy.values import Tas, Values

# The chart makes ClusterQueues of these names, and each gets LocalQueues of the same.
TAS_QUEUE = "tas"
REMOTE_QUEUE = "remote"
TAS_RULE = "tas"


def expand_policy(values: Values) -> Policy:
    """Return the policy in force. What the admin wrote in `policy` comes before what a shorthand adds."""
    policy = values.policy
    if values.tas.levels:
        policy = _expand_tas(policy, values.tas)
    if values.kueue.remote.workers:
        policy = _add_defaults(_add_local_queue(policy, REMOTE_QUEUE), remote_queue=REMOTE_QUEUE)
    return policy


def _expand_tas(policy: Policy, tas: Tas) -> Policy:
    above_host = [level for level in tas.levels if level != HOSTNAME_LABEL]
    policy = _add_defaults(
        _add_local_queue(policy, TAS_QUEUE),
        enabled=False,
        queue=TAS_QUEUE,
        topology=tas.topology or (above_host or tas.levels)[-1],
        topology_mode=tas.topology_mode,
    )
    return replace(
        policy, rules=[*policy.rules, Rule(name=TAS_RULE, match=Match(accelerators="*"), enabled=True)]
    )


def _add_local_queue(policy: Policy, name: str) -> Policy:
    return replace(
        policy, local_queues=[*policy.local_queues, LocalQueueEntry(name=name, cluster_queue=name)]
    )


def _add_defaults(policy: Policy, **settings: object) -> Policy:
    unset = {name: value for name, value in settings.items() if getattr(policy.defaults, name) is None}
    return replace(policy, defaults=replace(policy.defaults, **unset))
