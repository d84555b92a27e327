"""Where a namespace finds its places and starts, and how it knows that they are still being kept."""

from datetime import UTC, datetime, timedelta

from kueue_usher.api.meta import Model
from kueue_usher.kube.api import LEASES, Api, DeniedError

BOARD_NAME = "kueue-usher-runs"  # A ConfigMap, whose annotation names its controller's Lease.
LEASE_SECONDS = 180


class _Term(Model, frozen=True):
    renew_time: datetime | None = None


class _Lease(Model, frozen=True):
    spec: _Term = _Term()


async def is_lease_held(api: Api, key: str) -> bool:
    """A tenant may have forged the key, so one that cannot be read is no error."""
    namespace, _, name = key.partition("/")
    try:
        lease = await api.find(LEASES.path(namespace, name), _Lease) if namespace and name else None
    except DeniedError:
        return False
    renewed = lease.spec.renew_time if lease else None
    return bool(renewed and datetime.now(UTC) - renewed < timedelta(seconds=LEASE_SECONDS))
