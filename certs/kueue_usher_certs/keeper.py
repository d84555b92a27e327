"""The loop that keeps one replica serving a certificate that the API server trusts, on a secret path."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from kueue_usher_certs.paths import Paths
from kueue_usher_certs.rotation import Rotation
from kueue_usher_certs.secret import CertificateSettings, Identity, plan_renewal, read_identity
from kueue_usher_certs.serving import ServingContext
from kueue_usher_certs.store import PATH_KEY_ANNOTATION, Client, Refusal, Store, WebhookConfiguration
from kueue_usher_certs.trust import CertificateError, read_certificates, write_certificates

log = logging.getLogger(__name__)

# Bounds the writes, should another controller keep undoing ours.
MIN_PAUSE = 0.05

_SECRET_FIXES = {
    "cert-manager": "see the status of its Certificate",
    "secret": "put a certificate for {name} in tls.crt, its key in tls.key and its CA in ca.crt",
}
_TRUST_FIXES = {
    "cert-manager": "cert-manager's cainjector should write it",
    "secret": "add the CA to the Secret as ca.crt",
}


class CertificateKeeper:
    """`trusted`: every webhook entry trusts what is served. `ready`: and every API server knows it."""

    def __init__(self, api: Client, settings: CertificateSettings, serving: ServingContext) -> None:
        self.ready = False
        self.trusted = False
        self.errors = 0
        self.paths = Paths(settings.propagation)
        self._settings = settings
        self._serving = serving
        self._changed = asyncio.Event()
        self._store = Store(api, settings, lambda old, new: self._changed.set())
        self._rotation = Rotation(settings)
        self._secret_name = f"Secret {settings.namespace}/{settings.secret}"
        self._configuration_name = f"MutatingWebhookConfiguration {settings.webhook_configuration}"
        self._problems: set[str] = set()
        self._logged: set[str] = set()

    @property
    def expires_at(self) -> float:
        """When the served certificate expires, in seconds since the epoch; 0 with none."""
        served = self._rotation.served
        return served.expires_at.timestamp() if served else 0

    async def run(self) -> None:
        """Run until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for cache in self._store.caches:
                tasks.create_task(cache.run())
                await cache.synced.wait()
            while True:
                self._changed.clear()
                await self.reconcile(datetime.now(UTC))
                await asyncio.sleep(MIN_PAUSE)
                # A round with nothing to do makes no request, so a tick is simpler than a schedule.
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._settings.propagation.total_seconds() / 5):
                        await self._changed.wait()

    async def reconcile(self, now: datetime) -> None:
        """Take one step. What it writes comes back through the watches, and is acted on only then."""
        self._logged, self._problems = self._problems, set()
        configuration = self._store.configuration
        webhooks = configuration.webhooks if configuration else ()
        bundles = [read_certificates(webhook.client_config.ca_bundle) for webhook in webhooks]
        self._rotation.observe(self._read_secret(now), bundles, now)
        if configuration:
            key = configuration.metadata.annotations.get(PATH_KEY_ANNOTATION, "")
            self.paths.observe(key, [webhook.client_config.service.path for webhook in webhooks], now)
        self._serve(now)
        self._check_trust(now)
        if not self._store.is_current:
            return
        if configuration and webhooks:
            await self._publish(configuration, now)
        if self._settings.source == "self":
            await self._renew(now)

    def _read_secret(self, now: datetime) -> Identity | None:
        secret, name = self._store.secret, self._settings.dns_name
        try:
            if secret is None:
                raise CertificateError("it does not exist")
            return read_identity(secret.data, name, now)
        except CertificateError as error:
            # Our own Secret needs nobody's help: it is about to be written anew.
            if fix := _SECRET_FIXES.get(self._settings.source):
                self._report(f"cannot use {self._secret_name}: {error}; {fix.format(name=name)}")
            return None

    def _serve(self, now: datetime) -> None:
        if identity := self._rotation.choose_next(now):
            with self._attempt(f"serve {self._secret_name}"):
                self._serving.load(write_certificates(identity.chain), identity.key_pem)
                self._rotation.served = identity
                serial, expiry = identity.chain[0].serial_number, identity.expires_at.isoformat()
                log.info("serving certificate %x, which expires at %s", serial, expiry)

    def _check_trust(self, now: datetime) -> None:
        served = self._rotation.served
        self.trusted = served is not None and self._rotation.is_trusted(served, now)
        may_start = served is not None and self._rotation.is_settled(served, now) and self.paths.is_published
        self.ready = self.trusted and (self.ready or may_start)
        if self._store.configuration is None:
            self._report(f"{self._configuration_name} does not exist; the chart should have made it")
        elif served and not self.trusted and now <= served.expires_at:
            we_publish = served.cas and self._settings.source != "cert-manager"
            if not we_publish and (fix := _TRUST_FIXES.get(self._settings.source)):
                self._report(f"the caBundle of {self._configuration_name} lacks our CA; {fix}")

    async def _publish(self, configuration: WebhookConfiguration, now: datetime) -> None:
        cas = self._rotation.plan_bundle(now) if self._settings.source != "cert-manager" else None
        # The first path goes with the first CA: of two quick writes, an API server may miss the second.
        signed = self.paths.plan(now) if self._rotation.served else None
        if what := " and ".join(name for name, new in (("the caBundle", cas), ("the path", signed)) if new):
            with self._attempt(f"write {what} of {self._configuration_name}"):
                await self._store.publish(configuration, write_certificates(cas or ()), signed)
                log.info("wrote %s of %s", what, self._configuration_name)

    async def _renew(self, now: datetime) -> None:
        secret, configuration = self._store.secret, self._store.configuration
        if secret is None:
            if configuration:  # Without it, the chart is being uninstalled.
                with self._attempt(f"recreate {self._secret_name}"):
                    await self._store.recreate_secret(configuration)
                    log.warning("recreated %s, which was missing", self._secret_name)
        elif renewal := plan_renewal(secret.data, self._settings, now):
            data, reason = renewal
            with self._attempt(f"write {self._secret_name}"):
                await self._store.write_secret(secret, data)
                log.info("wrote a new certificate to %s: %s", self._secret_name, reason)

    @contextmanager
    def _attempt(self, action: str) -> Iterator[None]:
        """A failure is reported and left for the next round. Losing a race is none."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, Refusal | CertificateError):
                raise
            if not (isinstance(error, Refusal) and error.status in (404, 409)):
                self._report(f"cannot {action}: {error}")

    def _report(self, problem: str) -> None:
        """Count a problem in every round that it lasts, and log it in the first."""
        self.errors += 1
        self._problems.add(problem)
        if problem not in self._logged:
            log.warning("%s", problem)
