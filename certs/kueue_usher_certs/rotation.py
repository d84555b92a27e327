"""One replica's part in a rotation: what to serve, and what the caBundle must hold. No I/O and no clock.

Replicas agree without talking. Each keeps the CA of the Secret and the CA of what it still serves in the
bundle, moves to the Secret's certificate only once that is trusted everywhere, and removes a CA only
after it has long had no use for it.
"""

from collections.abc import Collection, Sequence
from datetime import datetime

from cryptography.x509 import Certificate

from kueue_usher_certs.secret import CertificateSettings, Identity
from kueue_usher_certs.trust import is_trusted


class Rotation:
    """Call `observe`, then ask. Set `served` once a certificate is in use."""

    def __init__(self, settings: CertificateSettings) -> None:
        self.served: Identity | None = None
        self._settings = settings
        self._stored: Identity | None = None
        self._bundles: list[set[Certificate]] = []
        self._trusted_since: dict[Certificate, datetime] = {}
        self._unused_since: dict[Certificate, datetime] = {}

    def observe(
        self, stored: Identity | None, bundles: Sequence[Collection[Certificate]], now: datetime
    ) -> None:
        """Take in what the Secret holds, if that is usable, and the CAs of each webhook entry."""
        self._stored = stored
        self._bundles = [set(bundle) for bundle in bundles]
        everywhere = set.intersection(*self._bundles) if bundles else set()
        self._trusted_since = {ca: self._trusted_since.get(ca, now) for ca in everywhere}
        # While the Secret names no CA, there is no telling which ones other replicas rely on.
        unused = self._published - self._needed if stored and stored.cas else set()
        self._unused_since = {ca: self._unused_since.get(ca, now) for ca in unused}

    def choose_next(self, now: datetime) -> Identity | None:
        """Return the Secret's certificate if it is time to switch to it."""
        stored, served = self._stored, self.served
        if stored is None or stored == served:
            return None
        if served is None or served.expires_at < now or self._is_in_force(stored, now):
            return stored
        # Waiting protects a certificate that works. One that the bundle has dropped no longer does.
        return stored if self.is_trusted(stored, now) and not self.is_trusted(served, now) else None

    def plan_bundle(self, now: datetime) -> list[Certificate] | None:
        """Return the CAs for every entry, or None if they have them, or if we have none to publish."""
        needed = {ca for ca in self._needed if now <= ca.not_valid_after_utc}
        kept = {
            ca
            for ca in self._published
            if now <= ca.not_valid_after_utc
            and now - self._unused_since.get(ca, now) < self._settings.overlap
        }
        wanted = needed | kept
        if not needed or all(bundle == wanted for bundle in self._bundles):
            return None
        return sorted(wanted, key=lambda ca: (ca.not_valid_before_utc, ca.serial_number))

    def is_trusted(self, identity: Identity, now: datetime) -> bool:
        return is_trusted(identity.chain, self._trusted_since.keys(), now)

    def is_settled(self, identity: Identity, now: datetime) -> bool:
        """Whether to begin taking requests. Amid a rotation, a new replica waits as the others do."""
        return self._published <= set(identity.cas) or self._is_in_force(identity, now)

    @property
    def _published(self) -> set[Certificate]:
        return set().union(*self._bundles)

    @property
    def _needed(self) -> set[Certificate]:
        return {ca for identity in (self._stored, self.served) if identity for ca in identity.cas}

    def _is_in_force(self, identity: Identity, now: datetime) -> bool:
        cutoff = now - self._settings.propagation
        settled = {ca for ca, since in self._trusted_since.items() if since <= cutoff}
        return is_trusted(identity.chain, settled, now)
