from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from kueue_usher_certs.secret import plan_renewal, read_identity
from kueue_usher_certs.trust import CertificateError, check_trust
from tests.unit.certs.builders import DAY, NAME, NOW, build_data, build_own_data, build_settings, sign

SETTINGS = build_settings()
DATA, OTHER = build_data(), build_data()
CA = sign(ca=True)
LEAF = sign(CA)
ENCRYPTED = CA.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"password"))


def check(data, now):
    return check_trust(data["ca.crt"], data["tls.crt"], NAME, now)


def test_an_empty_secret_gets_a_ca_and_a_certificate_for_the_service():
    assert DATA.keys() == {"tls.crt", "tls.key", "ca.crt", "ca.key"}
    assert check(DATA, NOW) == ("", NOW + 90 * DAY)


def test_an_api_server_whose_clock_is_behind_accepts_a_new_certificate():
    assert not check(DATA, NOW - timedelta(minutes=59)).problem


def test_the_certificate_is_renewed_under_its_ca_with_a_third_of_its_life_left():
    assert plan_renewal(DATA, SETTINGS, NOW + 59 * DAY) is None
    data, reason = plan_renewal(DATA, SETTINGS, NOW + 60 * DAY)
    assert {key for key in data if data[key] != DATA[key]} == {"tls.crt", "tls.key"}
    assert check(data, NOW + 60 * DAY) == ("", NOW + 150 * DAY)
    assert reason == "tls.crt is past two thirds of its lifetime"


def test_a_certificate_never_outlives_its_ca_and_is_replaced_with_it():
    old = build_data(ca_lifetime=30 * DAY)
    assert check(old, NOW) == ("", NOW + 30 * DAY)
    assert plan_renewal(old, SETTINGS, NOW + 19 * DAY) is None
    data, _ = plan_renewal(old, SETTINGS, NOW + 20 * DAY)
    assert all(data[key] != old[key] for key in old)


def test_replicas_with_different_lifetimes_accept_each_others_certificate():
    assert plan_renewal(build_data(lifetime=DAY), SETTINGS, NOW) is None
    assert plan_renewal(DATA, build_settings(lifetime=DAY), NOW) is None


def test_the_shortest_lifetime_is_not_due_as_it_is_issued():
    now, lifetime = NOW + timedelta(milliseconds=999), timedelta(seconds=3)
    assert plan_renewal(build_data(now, lifetime=lifetime, ca_lifetime=lifetime), SETTINGS, now) is None
    with pytest.raises(CertificateError, match="at least 3s"):
        build_settings(lifetime=timedelta(seconds=2))


def test_keys_of_a_later_release_are_no_reason_to_renew():
    assert plan_renewal(DATA | {"next.crt": b"?"}, SETTINGS, NOW) is None


DAMAGE = {
    "certificate is junk": ({"tls.crt": b"junk"}, True),
    "key is empty": ({"tls.key": b""}, True),
    "another key": ({"tls.key": OTHER["tls.key"]}, True),
    "another CA's pair": ({"tls.crt": OTHER["tls.crt"], "tls.key": OTHER["tls.key"]}, True),
    "CA is truncated": ({"ca.crt": DATA["ca.crt"][:200]}, False),
    "CA's key is junk": ({"ca.key": b"\xff"}, False),
    "another CA's key": ({"ca.key": OTHER["ca.key"]}, False),
    "CA is a leaf": ({"ca.crt": DATA["tls.crt"], "ca.key": DATA["tls.key"]}, False),
    "from a clock far ahead": (build_data(NOW + 400 * DAY), False),
    "long expired": (build_data(NOW - 4000 * DAY), False),
}


@pytest.mark.parametrize(("damage", "keeps_ca"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_mended_in_one_write(damage, keeps_ca):
    data, _ = plan_renewal(DATA | damage, SETTINGS, NOW)
    assert not check(data, NOW).problem
    assert (data["ca.crt"] == (DATA | damage)["ca.crt"]) == keeps_ca
    assert plan_renewal(data, SETTINGS, NOW) is None


UNUSABLE = {
    "no certificate": ({"tls.crt": b""}, "tls.crt is missing"),
    "no key": ({"tls.key": b""}, "tls.key is missing"),
    "swapped": ({"tls.crt": LEAF.key_pem}, "tls.crt holds no PEM certificate"),
    "encrypted key": ({"tls.key": ENCRYPTED}, "tls.key is not an unencrypted PEM private key"),
    "another key": ({"tls.key": LEAF.key_pem}, "tls.key is the key of another certificate"),
    "another CA": ({"ca.crt": DATA["ca.crt"]}, "no valid CA in ca.crt signed tls.crt"),
    "another name": (
        build_own_data(CA, names=["usher"]),
        f'tls.crt is not for {NAME} (its DNS names: "usher")',
    ),
}


@pytest.mark.parametrize(("change", "message"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_secret_is_explained(change, message):
    with pytest.raises(CertificateError) as raised:
        read_identity(build_own_data(CA) | change, NAME, NOW)
    assert str(raised.value) == message


def test_an_identity_does_not_show_its_key():
    assert "PRIVATE KEY" not in repr(read_identity(DATA, NAME, NOW))
