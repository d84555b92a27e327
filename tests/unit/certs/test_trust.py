import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID
from hypothesis import given
from hypothesis import strategies as st

from kueue_usher_certs.trust import check_trust
from tests.unit.certs.builders import DAY, NAME, NOW, sign

CA = sign(ca=True)
LEAF = sign(CA)
INTERMEDIATE = sign(CA, ca=True)
EXPIRED_CA = sign(ca=True, start=NOW - 2 * DAY, end=NOW - DAY)
RSA_CA = sign(ca=True, key=rsa.generate_private_key(65537, 2048))
ED25519_CA = sign(ca=True, key=ed25519.Ed25519PrivateKey.generate())
SELF_SIGNED = sign()
BROKEN_BLOCK = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def join(*parts):
    return b"".join(part if isinstance(part, bytes) else part.cert_pem for part in parts)


TRUSTED = {
    "its CA": ([CA], [LEAF]),
    "among others": ([RSA_CA, CA, EXPIRED_CA], [LEAF]),
    "after a broken block": ([b"junk\n", BROKEN_BLOCK, CA], [LEAF]),
    "Windows line ends": ([CA.cert_pem.replace(b"\n", b"\r\n")], [LEAF]),
    "through an intermediate": ([CA], [sign(INTERMEDIATE), INTERMEDIATE]),
    "by the intermediate alone": ([INTERMEDIATE], [sign(INTERMEDIATE)]),
    "self-signed": ([SELF_SIGNED], [SELF_SIGNED]),
    "RSA": ([RSA_CA], [sign(RSA_CA)]),
    "Ed25519": ([ED25519_CA], [sign(ED25519_CA)]),
    "wildcard": ([CA], [sign(CA, names=["*.system.svc"])]),
    "upper case": ([CA], [sign(CA, names=[NAME.upper()])]),
}
REFUSED = {
    "no certificate": ([CA], [b"junk"], "no PEM certificate"),
    "empty bundle": ([], [LEAF], "holds no certificate"),
    "another CA": ([RSA_CA], [LEAF], "no valid CA"),
    "expired CA": ([EXPIRED_CA], [sign(EXPIRED_CA)], "no valid CA"),
    "missing intermediate": ([CA], [sign(INTERMEDIATE)], "no valid CA"),
    "signed by a leaf": ([CA], [sign(LEAF), LEAF], "no valid CA"),
    "its own root in the chain": ([RSA_CA], [LEAF, CA], "no valid CA"),
    "another name": ([CA], [sign(CA, names=["other.svc"])], f'not for {NAME} (its DNS names: "other.svc")'),
    "no name": ([CA], [sign(CA, names=[])], "its DNS names: none"),
    "wildcard too wide": ([CA], [sign(CA, names=["*.svc"])], "is not for"),
    "for clients": ([CA], [sign(CA, usage=ExtendedKeyUsageOID.CLIENT_AUTH)], "serverAuth"),
    "expired": ([CA], [sign(CA, start=NOW - 2 * DAY, end=NOW - DAY)], "expired at"),
    "too early": ([CA], [sign(CA, start=NOW + DAY, end=NOW + 2 * DAY)], "not valid until"),
}


@pytest.mark.parametrize(("bundle", "chain"), TRUSTED.values(), ids=TRUSTED)
def test_a_trusted_certificate_has_only_its_expiry_to_report(bundle, chain):
    assert check_trust(join(*bundle), join(*chain), NAME, NOW) == ("", NOW + DAY)


@pytest.mark.parametrize(("bundle", "chain", "problem"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_its_cause(bundle, chain, problem):
    assert problem in check_trust(join(*bundle), join(*chain), NAME, NOW).problem


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
@given(st.integers(28, len(LEAF.cert_pem) - 30), st.sampled_from(b"AQgw/9"))
def test_a_damaged_certificate_is_judged_without_a_crash(index, char):
    damaged = LEAF.cert_pem[:index] + bytes([char]) + LEAF.cert_pem[index + 1 :]
    trust = check_trust(CA.cert_pem, damaged, NAME, NOW)
    assert trust.problem or trust.expires_at == NOW + DAY
