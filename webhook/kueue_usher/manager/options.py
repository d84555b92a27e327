"""The controller's flags, as its parts take them."""

from dataclasses import dataclass
from datetime import timedelta

from kueue_usher.cluster.live import ObjectName


@dataclass(frozen=True, kw_only=True)
class ManagerOptions:
    host: str | None
    metrics_port: int
    policy: ObjectName
    kueue_config: ObjectName
    stuck_after: timedelta
    fail_timed_out_jobs: bool
