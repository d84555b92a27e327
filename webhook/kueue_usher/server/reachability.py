"""Whether the API server's calls get through, learnt from a dry run that it must send to a replica.

A new path is the remedy for both results of a failure: the API server has quoted the old one to users, and
it may be stuck on an outdated webhook configuration, which any write makes it load again.
"""

import asyncio
import logging
from typing import NoReturn

from kueue_usher.admission.leases import LEASES
from kueue_usher.api.webhooks import PROBE_ENTRY
from kueue_usher.kube.api import Api, ApiError
from kueue_usher_certs import CertificateSettings, Paths

log = logging.getLogger(__name__)

PROBE_KIND = "Lease"
TIMEOUT = 40.0  # Longer than the API server waits for a webhook.


class Reachability:
    def __init__(self, api: Api, settings: CertificateSettings, paths: Paths) -> None:
        self.failures = 0  # In a row.
        self._api = api
        self._settings = settings
        self._paths = paths
        self._was_reached = False  # A replica often starts because calls were failing.

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._settings.propagation.total_seconds())
            await self.probe()

    async def probe(self) -> None:
        home = self._settings.namespace
        lease = {"metadata": {"name": f"{self._settings.service}.{home}"}}
        try:
            await self._api.request(
                "POST", LEASES.path(home), lease, query={"dryRun": "All"}, timeout=TIMEOUT
            )
        except ApiError as error:
            if f'failed calling webhook "{PROBE_ENTRY}"' in str(error):  # Any other says nothing of us.
                self._note_failure(error)
            return
        if not self._was_reached:
            self._paths.suspect()
        self._was_reached, self.failures = True, 0

    def _note_failure(self, error: ApiError) -> None:
        self._was_reached = False
        self.failures += 1
        if self.failures.bit_count() == 1:  # Ever more seldom, since most causes are not ours to mend.
            self._paths.suspect()
            level = logging.INFO if self.failures == 1 else logging.WARNING
            log.log(level, "the API server is not getting through: %s", error)
