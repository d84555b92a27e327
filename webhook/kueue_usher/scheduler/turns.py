"""Kueue's admission fair sharing: the LocalQueue with the least recent use for its weight goes first."""

from collections.abc import Mapping

from kueue_usher.api.kueue import BY_USAGE, ClusterQueue, LocalQueue
from kueue_usher.api.quantity import parse_exact
from kueue_usher.api.view import View
from kueue_usher.policy.personal import is_for_priority
from kueue_usher.policy.scalars import parse_duration


def takes_turns(view: View, queue: ClusterQueue) -> bool:
    """Where Kueue's configuration cannot be read, the queue's word is taken."""
    config = view.kueue_config
    return queue.spec.admission_scope.admission_mode == BY_USAGE and (not config or config.records_use)


def measure_use(view: View, queue: LocalQueue) -> float:
    """Return its recent use, as Kueue last wrote it down. A resource with no weight counts in full."""
    used = queue.status.fair_sharing.admission_fair_sharing_status.consumed_resources
    return _weigh(view, {name: float(parse_exact(amount)) for name, amount in used.items()})


def price_start(view: View, amounts: Mapping[str, int]) -> float:
    """Return what Kueue adds to the use as it admits these thousandths: that of one sampling interval."""
    config = view.config.admission_fair_sharing
    try:
        halvings = parse_duration(config.usage_sampling_interval) / parse_duration(
            config.usage_half_life_time
        )
    except ValueError:
        return 0
    return float(1 - 0.5**halvings) * _weigh(view, amounts) / 1000


def _weigh(view: View, amounts: Mapping[str, float]) -> float:
    weights = view.config.admission_fair_sharing.resource_weights
    return sum(weights.get(name, 1) * amount for name, amount in amounts.items())


def choose_weight(view: View, name: str, usual_priority: str | None) -> str:
    """Kueue puts use before priority, so each step up in priority makes a queue's use count a millionth.

    The usual priority has the weight of the shared queue, whose work then takes its turn with the rest.
    """
    values = {key: each.value for key, each in view.priority_classes.items()}
    steps = sorted({0, *values.values()})
    own = next((value for key, value in values.items() if is_for_priority(name, key)), 0)
    rank = steps.index(own) - steps.index(values.get(usual_priority or "", 0))
    return f"1e{min(max(6 * rank, -9), 96)}" if rank else "1"  # Kueue reads no less than 1e-9.
