"""The policy that the chart's shorthands, `tas` and `kueue.remote`, stand for."""

from kueue_usher.policy.model import Policy
from kueue_usher.policy.values import Values


def expand_policy(values: Values) -> Policy:
    return values.policy
