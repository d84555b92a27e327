"""From what a pod requests to what Kueue charges for it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from kueue_usher.objects.kueue_config import ResourceConfig, Transformation
from kueue_usher.objects.pods import PodSpec
from kueue_usher.objects.quantity import parse_exact

ONE = 1000  # Amounts are in thousandths.

# A request for anything else must equal its limit, which leaves a default nothing to lower.
OVERCOMMITTABLE = ("cpu", "memory", "ephemeral-storage")


def list_limit_only(spec: PodSpec) -> tuple[str, ...]:
    """Name the resources for which a container of a pod template has a limit and no request.

    The pod will request the limit, but Kueue charges a LimitRange's default request if there is one.
    """
    parts = [spec.resources, *(container.resources for container in spec.containers + spec.init_containers)]
    found = {name for part in parts if part for name in part.limits if name not in part.requests}
    return tuple(name for name in OVERCOMMITTABLE if name in found)


def charge_pod(
    requests: Iterable[tuple[str, int]], config: ResourceConfig, devices: Iterable[tuple[str, int]] = ()
) -> dict[str, int]:
    """Apply Kueue's exclusions and transformations, which spare claimed devices. Leave out zeros."""
    asked = {
        name: amount for name, amount in requests if not name.startswith(config.exclude_resource_prefixes)
    }
    if config.transformations:
        asked = _transform(asked, config.transformations)
    for name, amount in devices:
        asked[name] = asked.get(name, 0) + amount
    return {name: round_up(name, amount) for name, amount in asked.items() if amount > 0}


def round_up(resource: str, amount: int) -> int:
    """Kueue counts everything but CPU in whole units."""
    return amount if resource == "cpu" else -(-amount // ONE) * ONE


def _transform(asked: dict[str, int], rules: tuple[Transformation, ...]) -> dict[str, int]:
    charged = dict(asked)
    outputs: dict[str, Fraction] = defaultdict(Fraction)
    for rule in rules:
        if rule.input in asked:
            amount = asked[rule.input] * Fraction(asked.get(rule.multiply_by, ONE), ONE)
            for name, factor in rule.outputs.items():
                outputs[name] += amount * parse_exact(factor)
            if rule.strategy == "Replace":
                charged.pop(rule.input, None)
    for name, total in outputs.items():
        # A negative factor is an allowance against other outputs, never against a request.
        charged[name] = charged.get(name, 0) + max(0, math.ceil(total))
    return charged
