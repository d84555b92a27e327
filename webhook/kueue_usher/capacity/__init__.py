"""Kueue's quota arithmetic: can a workload ever start in a queue, and does it fit there now?"""

from kueue_usher.capacity.checks import check_pod_set_count, check_queue, is_multikueue
from kueue_usher.capacity.demand import Demand, Finding, Reason
from kueue_usher.capacity.ledger import Claim, Ledger
from kueue_usher.capacity.needs import list_flavors
from kueue_usher.capacity.requests import list_limit_only

__all__ = [
    "Claim",
    "Demand",
    "Finding",
    "Ledger",
    "Reason",
    "check_pod_set_count",
    "check_queue",
    "is_multikueue",
    "list_flavors",
    "list_limit_only",
]
