"""An Event, as far as it tells what was said of which object, and when."""

from datetime import datetime

from kueue_usher.api.meta import Model, Object, Owner

WEBHOOK, CONTROLLER = "kueue-usher", "kueue-usher-controller"  # As the sources of our Events.
# The reasons of what the controller tells a run besides its state.
ASIDES = SLIPPED, ENDING, BORROWING = "StartDelayed", "TimeLimitNear", "OnBorrowedQuota"


class Series(Model, frozen=True):
    last_observed_time: datetime | None = None


class Event(Object, frozen=True):
    involved_object: Owner = Owner()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: datetime | None = None
    # The newer API, which Kueue and the scheduler use, leaves that out.
    event_time: datetime | None = None
    series: Series | None = None

    @property
    def time(self) -> float:
        time = self.last_timestamp or (self.series and self.series.last_observed_time) or self.event_time
        return time.timestamp() if time else 0
