"""An Event, as far as it tells what was said of which object, and when."""

from datetime import datetime

from kueue_usher.api.meta import Object, Owner

WEBHOOK, CONTROLLER = "kueue-usher", "kueue-usher-controller"  # As the sources of our Events.


class Event(Object, frozen=True):
    involved_object: Owner = Owner()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: datetime | None = None

    @property
    def time(self) -> float:
        return self.last_timestamp.timestamp() if self.last_timestamp else 0
