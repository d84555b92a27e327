"""Keepers stepped by hand, on a clock of the test's own, against objects in memory."""

import random
from datetime import timedelta

import pytest

from kueue_usher.kube.api import ApiError
from kueue_usher_certs import keeper
from kueue_usher_certs.keeper import CertificateKeeper
from kueue_usher_certs.paths import SignedPath
from kueue_usher_certs.store import (
    PATH_KEY_ANNOTATION,
    ClientConfig,
    ObjectMeta,
    Secret,
    ServiceReference,
    Webhook,
    WebhookConfiguration,
)
from kueue_usher_certs.trust import check_trust, read_certificates
from tests.unit.certs.builders import DAY, NAME, NOW, build_own_data, build_settings, sign

SECOND = timedelta(seconds=1)


class World:
    """The Secret, the webhook configuration, the clock and the replicas."""

    def __init__(self, source="self", data=None, **lifetimes):
        self.settings = build_settings(source, **lifetimes)
        self.now, self.replicas, self.writes, self.refusal = NOW, [], [], None
        self.secret = Secret(data=data or {})
        self.signed = SignedPath("", "")
        self.set_bundles(b"", b"")

    @property
    def bundles(self):
        return [webhook.client_config.ca_bundle for webhook in self.configuration.webhooks]

    def set_bundles(self, *bundles):
        webhooks = tuple(Webhook(ClientConfig(each, ServiceReference(self.signed.path))) for each in bundles)
        meta = ObjectMeta(annotations={PATH_KEY_ANNOTATION: self.signed.key})
        self.configuration = WebhookConfiguration(meta, webhooks)

    def set_data(self, data):
        self.secret = Secret(data=data)

    def add_replica(self):
        self.replicas.append(Replica(self))
        return self.replicas[-1]

    async def step(self, elapsed=0 * SECOND, replicas=None):
        """All hear the news, then each acts on it: every write but the first is a lost race."""
        self.now += elapsed
        for replica in replicas or self.replicas:
            replica.secret, replica.configuration = self.secret, self.configuration
        for replica in self.replicas:
            await replica.keeper.reconcile(self.now)

    async def settle(self, elapsed=0 * SECOND):
        await self.step(elapsed)
        for _ in range(3):
            await self.step()

    async def start(self, replicas=2):
        for _ in range(replicas):
            self.add_replica()
        await self.settle()
        await self.settle(self.settings.propagation)
        return self

    def trusts(self, replica, bundles=None):
        return not any(
            check_trust(b, replica.served, NAME, self.now).problem for b in bundles or self.bundles
        )

    def serves(self, data):
        return all(replica.served == data["tls.crt"] for replica in self.replicas)


class Replica:
    """Stands in for both of a keeper's neighbours, its Store and its ServingContext."""

    def __init__(self, world):
        self.world, self.served, self.is_current, self.was_ready = world, b"", True, False
        self.secret, self.configuration = world.secret, world.configuration
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(keeper, "Store", lambda *_: self)
            self.keeper = CertificateKeeper(None, world.settings, self)

    def load(self, cert_pem, key_pem):
        self.served = cert_pem

    async def recreate_secret(self, sibling):
        self.world.secret = self.world.secret or Secret()

    async def write_secret(self, secret, data):
        self._accept("secret", secret is self.world.secret)
        self.world.set_data(secret.data | data)

    async def publish(self, configuration, bundle, signed):
        self._accept("bundle" if bundle else "path", configuration is self.world.configuration)
        self.world.signed = signed or self.world.signed
        self.world.set_bundles(*[bundle or each for each in self.world.bundles])

    def _accept(self, what, is_latest):
        if self.world.refusal or not is_latest:
            raise self.world.refusal or ApiError(409, "the object has been modified")
        self.world.writes.append(what)


async def test_racing_replicas_share_one_certificate_and_are_ready_at_once():
    world = World()
    replicas = [world.add_replica() for _ in range(3)]
    await world.step()
    assert [(each.keeper.ready, each.keeper.expires_at) for each in replicas] == [(False, 0)] * 3
    await world.settle()
    assert world.serves(world.secret.data)
    assert world.bundles == [world.secret.data["ca.crt"]] * 2
    assert world.writes == ["secret", "bundle"]
    for each in replicas:
        assert (each.keeper.ready, each.keeper.trusted, each.keeper.errors) == (True, True, 0)
        assert each.keeper.expires_at == (NOW + 90 * DAY).timestamp()


async def test_a_renewed_certificate_is_served_at_once_with_the_bundle_untouched():
    world = await World().start()
    old, world.writes = world.secret.data, []
    await world.settle(59 * DAY)
    assert world.writes == ["path"]
    await world.settle(DAY)
    assert world.writes == ["path", "path", "secret"]
    assert world.serves(world.secret.data)
    assert not world.serves(old)


@pytest.mark.parametrize("wiped", [b"", b"junk"], ids=["empty", "junk"])
async def test_a_bundle_wiped_in_one_entry_is_repaired(wiped):
    world = await World().start()
    bundle = world.bundles[0]
    world.set_bundles(bundle, wiped)
    await world.step()
    assert not any(replica.keeper.trusted for replica in world.replicas)
    await world.step()
    assert world.bundles == [bundle, bundle]
    assert all(replica.keeper.trusted for replica in world.replicas)


@pytest.mark.parametrize("cause", ["age", "deleted", "corrupt"])
async def test_a_new_ca_is_published_then_used_and_then_the_old_one_leaves(cause):
    world = await World(ca_lifetime=30 * DAY).start()
    old = world.secret.data
    if cause == "age":
        world.now += 20 * DAY
    else:
        world.secret = None if cause == "deleted" else Secret(data=dict.fromkeys(old, b"junk"))
    await world.settle()
    new = world.secret.data
    await world.settle(9 * SECOND)
    assert set(read_certificates(world.bundles[0])) == set(read_certificates(old["ca.crt"] + new["ca.crt"]))
    assert world.serves(old)
    assert all(replica.keeper.ready for replica in world.replicas)
    await world.settle(SECOND)
    assert world.serves(new)
    await world.settle(timedelta(minutes=59))
    assert len(read_certificates(world.bundles[0])) == 2
    await world.settle(timedelta(minutes=1))
    assert world.bundles == [new["ca.crt"]] * 2
    assert [replica.keeper.errors for replica in world.replicas] == [0, 0]


async def test_a_replica_that_starts_amid_a_rotation_waits_to_be_ready():
    world = await World().start()
    world.set_data({})
    await world.settle()
    newcomer = world.add_replica().keeper
    await world.settle()
    assert (newcomer.trusted, newcomer.ready) == (True, False)
    await world.step(10 * SECOND)
    assert newcomer.ready


async def test_a_bundle_wiped_amid_a_rotation_gets_both_cas_back():
    world = await World().start()
    world.set_data({})
    await world.settle()
    both = world.bundles
    world.set_bundles(b"", b"")
    await world.settle()
    assert world.bundles == both
    assert all(map(world.trusts, world.replicas))


async def test_while_the_bundle_cannot_be_written_the_old_certificate_stays(caplog):
    world = await World().start(replicas=1)
    old = world.secret.data
    world.set_data({})
    await world.step()
    world.refusal = ApiError(403, "forbidden")
    await world.settle()
    await world.settle(DAY)
    assert world.serves(old)
    assert world.replicas[0].keeper.errors == 8
    assert caplog.messages == [
        f"cannot write {what} of MutatingWebhookConfiguration 00-usher: forbidden"
        for what in ("the caBundle", "the caBundle and the path")
    ]


async def test_a_replica_whose_watch_fails_writes_nothing():
    world = await World().start(replicas=1)
    world.replicas[0].is_current, world.writes = False, []
    world.set_bundles(b"", b"")
    await world.settle(70 * DAY)
    assert world.writes == []


async def test_an_expired_ca_leaves_the_bundle_at_once():
    world = await World().start()
    ours = world.bundles[0]
    world.set_bundles(ours + sign(ca=True, start=NOW - 2 * DAY, end=NOW - DAY).cert_pem, ours)
    await world.step()
    assert world.bundles == [ours, ours]


async def test_the_secret_is_not_recreated_during_an_uninstall(caplog):
    world = await World().start()
    world.secret = world.configuration = None
    await world.settle()
    assert world.secret is None
    assert "MutatingWebhookConfiguration 00-usher does not exist" in caplog.text


async def test_the_admins_new_ca_overlaps_the_old_one():
    old, new = build_own_data(sign(ca=True)), build_own_data(sign(ca=True))
    world = await World("secret", old).start()
    world.set_data(new)
    await world.settle()
    assert world.serves(old)
    assert all(map(world.trusts, world.replicas))
    await world.step(10 * SECOND)
    assert world.serves(new)
    assert world.writes == ["bundle", "bundle"]


@pytest.mark.parametrize("secret", [None, Secret(data={"tls.crt": b"junk"})], ids=["deleted", "corrupt"])
async def test_the_admins_broken_secret_is_left_alone_and_the_last_good_pair_stays(secret, caplog):
    data = build_own_data(sign(ca=True))
    world = await World("secret", data).start(replicas=1)
    world.secret = secret
    world.set_bundles(b"", b"")
    await world.settle()
    await world.settle(DAY / 2)
    assert world.secret is secret
    assert world.serves(data)
    assert world.replicas[0].keeper.ready
    (message,) = caplog.messages
    assert message.startswith("cannot use Secret system/usher-tls: ")
    assert f"put a certificate for {NAME} in tls.crt" in message


async def test_without_ca_crt_the_bundle_is_the_admins_to_write(caplog):
    data = build_own_data(sign(ca=True))
    ca = data.pop("ca.crt")
    world = await World("secret", data).start(replicas=1)
    assert not world.replicas[0].keeper.ready
    assert "add the CA to the Secret as ca.crt" in caplog.text
    world.set_bundles(ca, ca)
    await world.settle()
    await world.settle(DAY / 2)
    assert world.replicas[0].keeper.ready
    assert set(world.writes) == {"path"}


async def test_with_cert_manager_the_certificate_follows_the_injected_bundle():
    old, new = build_own_data(sign(ca=True)), build_own_data(sign(ca=True))
    world = await World("cert-manager", old).start()
    assert not any(replica.keeper.ready for replica in world.replicas)
    world.set_bundles(old["ca.crt"], old["ca.crt"])
    world.set_data(new)
    await world.settle(DAY / 2)
    assert world.serves(old)
    world.set_bundles(new["ca.crt"], new["ca.crt"])  # Replaced, not merged: waiting would only fail calls.
    await world.step()
    assert world.serves(new)
    assert all(replica.keeper.ready for replica in world.replicas)
    assert set(world.writes) == {"path"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
async def test_a_ready_replica_is_always_trusted_even_by_an_api_server_that_lags(seed):
    events = random.Random(seed).choices(["wait"] * 8 + ["delete", "corrupt", "restart", "lag"], k=80)
    world = await World(lifetime=80 * SECOND, ca_lifetime=130 * SECOND).start()
    history, last_harm = [world.bundles], 0
    for number, event in enumerate(events):
        # Harm that never lets up would outlast any certificate, so each is given time to heal.
        if event in ("delete", "corrupt") and number - last_harm > 10:
            last_harm = number
            world.secret = None if event == "delete" else Secret(data={"ca.key": b"junk"})
        elif event == "restart":
            world.replicas.pop(0)
            world.add_replica()
        await world.step(2 * SECOND, world.replicas[:1] if event == "lag" else None)
        await world.step()
        history.append(world.bundles)
        for replica in world.replicas:
            if replica.keeper.ready:
                assert all(world.trusts(replica, bundles) for bundles in history[-4:])
            else:
                assert not replica.was_ready
            replica.was_ready = replica.keeper.ready
