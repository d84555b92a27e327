"""Who we are to the API server, read again when it stops believing us."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from urllib.request import getproxies_environment

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

log = logging.getLogger(__name__)

# Reading a kubeconfig can run a plugin, so a token that stays refused is not read for every request.
REREAD_SECONDS = 1.0
_TOKEN = "BearerToken"


class Credentials:
    """From the given kubeconfig or `KUBECONFIG`, else the pod's own, else from `~/.kube/config`."""

    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        self._context = context
        self._current = Configuration()
        self._reread_at = -REREAD_SECONDS
        self._rereading = asyncio.Lock()

    async def load(self) -> Configuration:
        """Raise whatever a malformed file trips the library's loaders over."""
        self._current = await self._read()
        return self._current

    async def build_headers(self) -> dict[str, str]:
        token = self._current.api_key.get(_TOKEN)
        with suppress(config.ConfigException, OSError):
            # In a pod, this reads the token's file once a minute.
            token = await self._current.get_api_key_with_prefix(_TOKEN)
        return {"Authorization": token.strip()} if token else {}

    async def reread(self) -> None:
        async with self._rereading:
            if time.monotonic() - self._reread_at < REREAD_SECONDS:
                return
            self._reread_at = time.monotonic()
            try:
                found = await self._read()
            except Exception as error:
                log.warning("cannot read the cluster's credentials again: %s", error)
                return
            if found.host == self._current.host:  # Never show one cluster the token of another.
                self._current = found

    async def _read(self) -> Configuration:
        configuration = Configuration()
        # Python 3.13 would refuse the CAs of some clusters that kubectl accepts.
        configuration.disable_strict_ssl_verification = True
        # Looking for a proxy takes a thread and a read of ~/.netrc, for every request.
        configuration.trust_env = bool(getproxies_environment().keys() - {"no"})
        if not self._kubeconfig and not self._context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(
                self._kubeconfig, self._context, configuration, persist_config=False
            )
        return configuration
