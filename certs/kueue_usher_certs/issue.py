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
    key = ec.generate_private_key(ec.SECP256R1())
    # CAs share a bundle during a rotation, and some clients try only the first of a name.
    name = _build_name(f"kueue-usher CA {secrets.token_hex(4)}")
    builder = (
        _start_certificate(name, key, now, now + lifetime, signs_certificates=True)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    )
    return Issued(builder.sign(key, hashes.SHA256()), key)


def issue_leaf(ca: Issued, names: list[str], now: datetime, lifetime: timedelta) -> Issued:
    """Make a serving certificate for DNS names or IP addresses. It never outlives its CA."""
    key = ec.generate_private_key(ec.SECP256R1())
    expiry = min(now + lifetime, ca.certificate.not_valid_after_utc)
    builder = (
        _start_certificate(_build_name("kueue-usher"), key, now, expiry, signs_certificates=False)
        .issuer_name(ca.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_build_alternative_name, names)), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca.key.public_key()), critical=False
        )
    )
    return Issued(builder.sign(ca.key, hashes.SHA256()), key)


def issue_standalone(names: list[str]) -> tuple[bytes, bytes, bytes]:
    """Return the PEM of a throwaway CA, a certificate and its key, for a server with no cluster."""
    now = datetime.now(UTC)
    ca = issue_ca(now, STANDALONE_LIFETIME)
    leaf = issue_leaf(ca, names, now, STANDALONE_LIFETIME)
    return ca.cert_pem, leaf.cert_pem, leaf.key_pem


def _start_certificate(
    name: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    expiry: datetime,
    *,
    signs_certificates: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(expiry)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _build_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _build_alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
