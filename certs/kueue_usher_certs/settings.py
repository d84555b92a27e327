"""Where the certificate comes from, and the timings that follow from its lifetime."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from kueue_usher_certs.trust import CertificateError

# Certificates count whole seconds, so a shorter one could be due for renewal as it is issued.
MIN_LIFETIME = timedelta(seconds=3)


@dataclass(frozen=True)
class CertificateSettings:
    source: Literal["self", "cert-manager", "secret"]
    namespace: str
    secret: str
    service: str
    webhook_configuration: str
    lifetime: timedelta = timedelta(days=90)
    ca_lifetime: timedelta = timedelta(days=3650)

    def __post_init__(self) -> None:
        if self._shortest < MIN_LIFETIME:
            raise CertificateError(f"a certificate's lifetime must be at least {MIN_LIFETIME.seconds}s")

    @property
    def dns_name(self) -> str:
        """The name that the API server expects in the certificate."""
        return f"{self.service}.{self.namespace}.svc"

    @property
    def propagation(self) -> timedelta:
        """How long a changed caBundle or path is given to reach every API server."""
        return min(timedelta(seconds=10), self._shortest / 8)

    @property
    def overlap(self) -> timedelta:
        """How long an unused CA stays trusted, for a replica that has not yet heard of its successor."""
        return min(timedelta(hours=1), self._shortest / 2)

    @property
    def _shortest(self) -> timedelta:
        return min(self.lifetime, self.ca_lifetime)
