"""Real handshakes on loopback."""

import asyncio
import os
import ssl
import tempfile
from contextlib import asynccontextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from kueue_usher_certs.issue import issue_standalone
from kueue_usher_certs.serving import ServingContext
from kueue_usher_certs.trust import CertificateError
from tests.unit.certs.builders import NAME, sign

CA = sign(ca=True)
FIRST, SECOND = sign(CA), sign(CA)
ENCRYPTED = SECOND.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"password"))


def build_serving(leaf=FIRST, **options):
    serving = ServingContext(**options)
    serving.load(leaf.cert_pem, leaf.key_pem)
    return serving


def build_client(ca_pem=CA.cert_pem):
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(cadata=ca_pem.decode())
    return client


async def echo(reader, writer):
    writer.write(await reader.read(4))
    writer.close()


@asynccontextmanager
async def connect(serving, client=None, name=NAME):
    """Yield a function that makes one exchange, and returns the certificate that the server showed."""
    async with await asyncio.start_server(echo, "127.0.0.1", 0, ssl=serving.context) as server:
        address = server.sockets[0].getsockname()
        reader, writer = await asyncio.open_connection(
            *address, ssl=client or build_client(), server_hostname=name
        )
        shown = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)

        async def exchange():
            writer.write(b"ping")
            if await reader.read(4) != b"ping":
                raise ConnectionResetError
            return x509.load_der_x509_certificate(shown)

        try:
            yield exchange
        finally:
            writer.close()


async def handshake(*args):
    async with connect(*args) as exchange:
        return await exchange()


async def test_a_new_pair_serves_new_connections_and_leaves_open_ones():
    serving = build_serving()
    async with connect(serving) as exchange:
        serving.load(SECOND.cert_pem, SECOND.key_pem)
        assert await handshake(serving) == SECOND.certificate
        assert await exchange() == FIRST.certificate


async def test_a_new_kind_of_key_leaves_nothing_of_the_old_pair():
    serving, with_rsa = build_serving(), sign(CA, key=rsa.generate_private_key(65537, 2048))
    serving.load(with_rsa.cert_pem, with_rsa.key_pem)
    assert await handshake(serving) == with_rsa.certificate


BAD_PAIRS = {
    "mismatched": (SECOND.cert_pem, FIRST.key_pem),
    "junk": (b"junk", b"junk"),
    "no key": (SECOND.cert_pem, b""),
    "encrypted key": (SECOND.cert_pem, ENCRYPTED),
}


@pytest.mark.parametrize("pair", BAD_PAIRS.values(), ids=BAD_PAIRS)
async def test_a_bad_pair_leaves_the_last_good_one(pair):
    serving = build_serving()
    with pytest.raises(CertificateError, match="cannot load"):
        serving.load(*pair)
    assert await handshake(serving) == FIRST.certificate


async def test_handshakes_fail_until_a_pair_is_loaded():
    with pytest.raises((ssl.SSLError, ConnectionError)):
        await handshake(ServingContext())


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1"], ids=["DNS name", "address, so no SNI"])
async def test_a_standalone_certificate_passes_strict_verification(name):
    ca_pem, cert_pem, key_pem = issue_standalone(["localhost", "127.0.0.1"])
    serving, client = ServingContext(), build_client(ca_pem)
    serving.load(cert_pem, key_pem)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    assert await handshake(serving, client, name) == x509.load_pem_x509_certificate(cert_pem)


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
async def test_the_oldest_protocol_is_tls_1_2():
    serving, client = build_serving(), build_client()
    client.set_ciphers("ALL:@SECLEVEL=0")
    client.minimum_version, client.maximum_version = ssl.TLSVersion.TLSv1, ssl.TLSVersion.TLSv1_2
    assert await handshake(serving, client) == FIRST.certificate
    client.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises((ssl.SSLError, ConnectionError)):
        await handshake(serving, client)


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memfd_create")
async def test_loading_needs_no_writable_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert await handshake(build_serving()) == FIRST.certificate


async def test_without_memfd_the_key_is_not_left_on_disk(monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert await handshake(build_serving()) == FIRST.certificate
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
async def test_with_a_client_ca_only_its_clients_get_through(version, tmp_path):
    client_ca = sign(sign(ca=True), ca=True)
    serving = build_serving(client_ca=client_ca.cert_pem.decode())

    async def call_as(identity):
        client = build_client()
        client.maximum_version = version
        if identity:
            (tmp_path / "client.pem").write_bytes(identity.cert_pem + identity.key_pem)
            client.load_cert_chain(tmp_path / "client.pem")
        return await handshake(serving, client)

    assert await call_as(sign(client_ca)) == FIRST.certificate
    for stranger in (None, sign(CA)):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            await call_as(stranger)


@pytest.mark.parametrize("text", ["/etc/ca.crt", "\N{SNOWMAN}"], ids=["a path", "not ASCII"])
def test_a_client_ca_that_is_not_pem_is_refused_at_once(text):
    with pytest.raises(CertificateError, match="must be the PEM text"):
        ServingContext(text)
