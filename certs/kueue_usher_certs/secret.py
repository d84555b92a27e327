"""The Secret: where it comes from, how it is read, and when it is written anew. See docs/security.md."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509 import Certificate

from kueue_usher_certs.issue import BACKDATE, Issued, issue_ca, issue_leaf
from kueue_usher_certs.trust import CertificateError, find_fault, is_ca, is_trusted, read_certificates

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


TLS_CERT = "tls.crt"
TLS_KEY = "tls.key"
CA_CERT = "ca.crt"
CA_KEY = "ca.key"

Data = Mapping[str, bytes]


@dataclass(frozen=True)
class Identity:
    """What a replica can serve: a chain with its key, and the CAs that came with it, if any."""

    chain: tuple[Certificate, ...]
    key_pem: bytes = field(repr=False)
    cas: tuple[Certificate, ...]

    @property
    def expires_at(self) -> datetime:
        return self.chain[0].not_valid_after_utc


def read_identity(data: Data, name: str, now: datetime) -> Identity:
    """Raise CertificateError unless the data can serve `name` now."""
    chain = _read_chain(data, TLS_CERT)
    _read_key(data, TLS_KEY, chain[0])
    if fault := find_fault(chain[0], name, now):
        raise CertificateError(f"{TLS_CERT} {fault}")
    cas = _read_chain(data, CA_CERT) if data.get(CA_CERT) else ()
    if cas and not is_trusted(chain, cas, now):
        raise CertificateError(f"no valid CA in {CA_CERT} signed {TLS_CERT}")
    return Identity(chain, data[TLS_KEY], cas)


def plan_renewal(data: Data, settings: CertificateSettings, now: datetime) -> tuple[Data, str] | None:
    """Return the data that a self-managed Secret needs now and why, or None if it is good as it is."""
    try:
        ca = _read_ca(data, now)
    except CertificateError as error:
        ca, reason = issue_ca(now, settings.ca_lifetime), str(error)
    else:
        try:
            _require_fresh(read_identity(data, settings.dns_name, now).chain[0], TLS_CERT, now)
            return None
        except CertificateError as error:
            reason = str(error)
    leaf = issue_leaf(ca, [settings.dns_name], now, settings.lifetime)
    renewed = {TLS_CERT: leaf.cert_pem, TLS_KEY: leaf.key_pem, CA_CERT: ca.cert_pem, CA_KEY: ca.key_pem}
    return renewed, reason if data else "it was empty"


def _read_ca(data: Data, now: datetime) -> Issued:
    certificate = _read_chain(data, CA_CERT)[0]
    key = _read_key(data, CA_KEY, certificate)
    if not isinstance(key, ec.EllipticCurvePrivateKey) or not is_ca(certificate):
        raise CertificateError(f"{CA_CERT} is not a CA with an ECDSA key")
    if now < certificate.not_valid_before_utc:
        raise CertificateError(f"{CA_CERT} is not valid yet")
    _require_fresh(certificate, CA_CERT, now)
    return Issued(certificate, key)


def _require_fresh(certificate: Certificate, entry: str, now: datetime) -> None:
    # By its own lifetime, not the setting: during an upgrade replicas differ in that, and would take turns.
    expiry = certificate.not_valid_after_utc
    lifetime = expiry - certificate.not_valid_before_utc - BACKDATE
    if expiry - now <= lifetime / 3 or expiry < now:
        raise CertificateError(f"{entry} is past two thirds of its lifetime")


def _read_chain(data: Data, entry: str) -> tuple[Certificate, ...]:
    if not (certificates := read_certificates(_require(data, entry))):
        raise CertificateError(f"{entry} holds no PEM certificate")
    return tuple(certificates)


def _read_key(data: Data, entry: str, certificate: Certificate) -> PrivateKeyTypes:
    pem = _require(data, entry)
    try:
        # Validating an RSA key would stall reviews for tens of milliseconds, and we never sign with one.
        key = load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        matches = key.public_key() == certificate.public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise CertificateError(f"{entry} is not an unencrypted PEM private key") from None
    if not matches:
        raise CertificateError(f"{entry} is the key of another certificate")
    return key


def _require(data: Data, entry: str) -> bytes:
    if not data.get(entry):
        raise CertificateError(f"{entry} is missing")
    return data[entry]
