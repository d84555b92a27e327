"""One throwaway CA and serving certificate, shared by a cluster's API server and controllers."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.harness.loopback import LOCALHOST

# Kueue replaces a certificate unless it has these names, and RSA keys in PKCS #1.
_CA_NAMES = [x509.DNSName("kueue-ca")]
_SERVER_NAMES = ("kueue-webhook-service.kueue-system.svc", LOCALHOST)


class Pki:
    """Writes `ca`, `cert` and `key` to `folder`, under the names that a TLS Secret's mount gives them."""

    def __init__(self, folder, *more_names, elliptic=False):
        self.folder = folder
        self.ca, self.cert, self.key = folder / "ca.crt", folder / "tls.crt", folder / "tls.key"
        ca_key, key = (_generate_key(elliptic) for _ in range(2))
        may_sign_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        ca = (
            _describe("test-ca", _CA_NAMES, ca_key, ca_key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(may_sign_certificates, critical=True)
        )
        names = [
            x509.IPAddress(ipaddress.ip_address(name)) if name[0].isdigit() else x509.DNSName(name)
            for name in (*_SERVER_NAMES, *more_names)
        ]
        cert = _describe("test-server", names, key, ca_key)
        folder.mkdir()
        for stem, builder, private in (("ca", ca, ca_key), ("tls", cert, key)):
            signed = builder.sign(ca_key, hashes.SHA256())
            (folder / f"{stem}.crt").write_bytes(signed.public_bytes(Encoding.PEM))
            (folder / f"{stem}.key").write_bytes(
                private.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
            )


def _generate_key(elliptic):
    return ec.generate_private_key(ec.SECP256R1()) if elliptic else rsa.generate_private_key(65537, 2048)


def _describe(name, alternative_names, key, ca_key):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=test-ca"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(alternative_names), False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), False)
    )
