"""Settings, Secrets and other people's certificates for the certificate tests."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from kueue_usher_certs.issue import Issued
from kueue_usher_certs.secret import CertificateSettings, plan_renewal

NOW = datetime.now(UTC).replace(microsecond=0)
DAY = timedelta(days=1)
NAME = "usher.system.svc"


def build_settings(source="self", **lifetimes):
    return CertificateSettings(source, "system", "usher-tls", "usher", "00-usher", **lifetimes)


def build_data(now=NOW, **lifetimes):
    """The data of a self-managed Secret."""
    return dict(plan_renewal({}, build_settings(**lifetimes), now)[0])


def sign(issuer=None, *, names=(NAME,), ca=False, key=None, usage=None, start=NOW - DAY, end=NOW + DAY):
    """A bare certificate, as other tools make them. With no issuer it signs itself."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    subject = x509.Name.from_rfc4514_string(f"CN={serial:x}")
    issuer_name, signer = (issuer.certificate.subject, issuer.key) if issuer else (subject, key)
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), serial, None, None)
    builder = builder.not_valid_before(start).not_valid_after(end)
    builder = builder.add_extension(x509.BasicConstraints(ca, None), critical=True)
    if names and not ca:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), critical=False)
    if usage:
        builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
    digest = None if isinstance(signer, ed25519.Ed25519PrivateKey) else hashes.SHA256()
    return Issued(builder.sign(signer, digest), key)


def build_own_data(ca, **options):
    """The data of a Secret that an admin or cert-manager fills."""
    leaf = sign(ca, **options)
    return {"tls.crt": leaf.cert_pem, "tls.key": leaf.key_pem, "ca.crt": ca.cert_pem}
