"""The TLS context that the server listens with, whose certificate can change while it listens."""

import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kueue_usher_certs.trust import CertificateError


class ServingContext:
    """Listen with `context`. Handshakes fail until the first `load`.

    With `client_ca`, which is PEM text, clients must show a certificate that it signed.
    """

    def __init__(self, client_ca: str = "") -> None:
        self._client_ca = client_ca
        self._current: ssl.SSLContext | None = None
        self.context = self._build_context()
        # Loading into the live context would break it on a bad pair, and would keep an old RSA
        # certificate beside a new ECDSA one. The callback runs for clients that send no name, too.
        self.context.sni_callback = self._choose_context

    def load(self, cert_pem: bytes, key_pem: bytes) -> None:
        """Use this pair for new handshakes. A bad one raises CertificateError and changes nothing."""
        context = self._build_context()
        try:
            with _hold_in_file(cert_pem + b"\n" + key_pem) as path:
                # With no password, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(path, password=b"")
        except OSError as error:
            raise CertificateError(f"cannot load the certificate and its key: {error}") from error
        self._current = context

    def _choose_context(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self._current:
            connection.context = self._current

    def _build_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self._client_ca:
            try:
                context.load_verify_locations(cadata=self._client_ca)
            except (ssl.SSLError, TypeError) as error:
                raise CertificateError("the client CA must be the PEM text of a certificate") from error
            context.verify_mode = ssl.CERT_REQUIRED
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # It may be an intermediate CA.
        return context


@contextmanager
def _hold_in_file(content: bytes) -> Iterator[str]:
    """`ssl` reads keys only from paths, and the container has no folder to write to."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("tls"), "wb") as file:
            file.write(content)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as folder:  # Only its owner may enter it.
            path = Path(folder, "tls.pem")
            path.write_bytes(content)
            yield str(path)
