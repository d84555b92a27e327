"""Makes CAs and serving certificates."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# An API server whose clock is behind must accept a new certificate. Renewal subtracts this again from
# stored certificates, so it is part of the Secret's format.
BACKDATE = timedelta(hours=1)
STANDALONE_LIFETIME = timedelta(days=7)


class Issued(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def cert_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def issue_ca(now: datetime, lifetime: timedelta) -> Issued:
    # CAs share a bundle during a rotation, and some clients try only the first of a name.
    return _issue(None, f"kueue-usher CA {secrets.token_hex(4)}", now, now + lifetime)


def issue_leaf(ca: Issued, names: list[str], now: datetime, lifetime: timedelta) -> Issued:
    """Make a serving certificate for DNS names or IP addresses. It never outlives its CA."""
    extensions = (
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.SubjectAlternativeName(map(_build_alternative_name, names)),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key()),
    )
    expiry = min(now + lifetime, ca.certificate.not_valid_after_utc)
    return _issue(ca, "kueue-usher", now, expiry, *extensions)


def issue_standalone(names: list[str]) -> tuple[bytes, bytes, bytes]:
    """Return the PEM of a throwaway CA, a certificate and its key, for a server with no cluster."""
    now = datetime.now(UTC)
    ca = issue_ca(now, STANDALONE_LIFETIME)
    leaf = issue_leaf(ca, names, now, STANDALONE_LIFETIME)
    return ca.cert_pem, leaf.cert_pem, leaf.key_pem


def _issue(ca: Issued | None, name: str, now: datetime, end: datetime, *more: x509.ExtensionType) -> Issued:
    """With no CA to sign it, it is one itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=not ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(ca.certificate.subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(end)
        .add_extension(usage, critical=True)
        .add_extension(x509.BasicConstraints(ca=not ca, path_length=None if ca else 0), critical=True)
    )
    for extension in (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), *more):
        builder = builder.add_extension(extension, critical=False)
    return Issued(builder.sign(ca.key if ca else key, hashes.SHA256()), key)


def _build_alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
