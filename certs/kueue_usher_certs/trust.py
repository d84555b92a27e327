"""Reads certificates, and judges them as the API server's TLS client would.

cryptography's own verifier follows the rules of the public web. It refuses what Kubernetes accepts and
cert-manager issues, such as an Ed25519 key, and a replica that wrongly distrusts itself is never ready.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import Certificate
from cryptography.x509.oid import ExtendedKeyUsageOID

E = TypeVar("E", bound=x509.ExtensionType)

_PEM_BLOCK = re.compile(rb"^-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", re.MULTILINE)
_MALFORMED = (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType)
_MAX_LISTED = 8
_SERVER_USAGES = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}


class CertificateError(ValueError):
    """A certificate, a key or a setting cannot be used. The message never holds key material."""


class Trust(NamedTuple):
    problem: str  # Why the API server would refuse the certificate. Empty if it would not.
    expires_at: datetime | None  # None if there is no certificate to read.


def check_trust(ca_bundle: bytes, cert_pem: bytes, name: str, now: datetime) -> Trust:
    """Say whether a caBundle trusts a certificate for a DNS name. Both are PEM, not base64."""
    if not (chain := read_certificates(cert_pem)):
        return Trust("there is no PEM certificate", None)
    expires_at = chain[0].not_valid_after_utc
    if fault := find_fault(chain[0], name, now):
        return Trust(f"the certificate {fault}", expires_at)
    if not (cas := read_certificates(ca_bundle)):
        return Trust("the caBundle holds no certificate", expires_at)
    if not is_trusted(chain, cas, now):
        return Trust("no valid CA in the caBundle signed the certificate", expires_at)
    return Trust("", expires_at)


def read_certificates(pem: bytes) -> list[Certificate]:
    """Return the readable certificates. Like the API server, skip the rest."""
    certificates = []
    for block in _PEM_BLOCK.findall(pem):
        with suppress(*_MALFORMED):
            certificate = x509.load_pem_x509_certificate(block)
            _ = certificate.extensions  # They are parsed on first use, and must not fail later.
            certificates.append(certificate)
    return certificates


def write_certificates(certificates: Iterable[Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def find_fault(leaf: Certificate, name: str, now: datetime) -> str:
    """Say what makes a certificate unfit to serve `name`, whoever signed it: "expired at ..."."""
    alternatives = _find_extension(leaf, x509.SubjectAlternativeName)
    names = alternatives.get_values_for_type(x509.DNSName) if alternatives else []
    if not {name, "*." + name.partition(".")[2]} & {each.lower() for each in names}:
        return f"is not for {name} (its DNS names: {_list_names(names)})"
    usages = _find_extension(leaf, x509.ExtendedKeyUsage)
    if usages and _SERVER_USAGES.isdisjoint(usages):
        return "lacks the extended key usage serverAuth"
    if now > leaf.not_valid_after_utc:
        return f"expired at {leaf.not_valid_after_utc.isoformat()}"
    if now < leaf.not_valid_before_utc:
        return f"is not valid until {leaf.not_valid_before_utc.isoformat()}"
    return ""


def is_trusted(chain: Sequence[Certificate], cas: Collection[Certificate], now: datetime) -> bool:
    """Whether valid certificates lead from the first of `chain`, through any of the rest, to one of `cas`."""
    reached = list(chain[:1])
    for certificate in reached:  # Grows as issuers are found.
        if not certificate.not_valid_before_utc <= now <= certificate.not_valid_after_utc:
            continue
        if certificate in cas:
            return True
        reached += [ca for ca in {*chain, *cas} if ca not in reached and _has_signed(ca, certificate)]
    return False


def is_ca(certificate: Certificate) -> bool:
    constraints = _find_extension(certificate, x509.BasicConstraints)
    # The first version of X.509 has no extensions, and `openssl x509 -req` still makes such roots.
    return constraints.ca if constraints else certificate.version is x509.Version.v1


def _list_names(names: Collection[str]) -> str:
    """A certificate may hold any text, and a log line must stay one short line."""
    shown = ", ".join(json.dumps(each[:80]) for each in sorted(names)[:_MAX_LISTED]) or "none"
    return f"{shown} and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else shown


def _has_signed(ca: Certificate, certificate: Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return is_ca(ca)


def _find_extension(certificate: Certificate, kind: type[E]) -> E | None:
    try:
        return certificate.extensions.get_extension_for_class(kind).value
    except x509.ExtensionNotFound:
        return None
