"""GPU hours name tenants, so no tenant may scrape them. A scraper is known by the pod at its address."""

import asyncio
import logging
import time
from collections.abc import Iterator
from ipaddress import ip_address

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from kueue_usher.api.pods import Pod
from kueue_usher.cluster.live import WatchedCluster
from kueue_usher.controllers.hours import Meter
from kueue_usher.kube.api import PODS, Api, ApiError
from kueue_usher.server.metrics import counter

log = logging.getLogger(__name__)

REMEMBER_SECONDS = 60


class Hours(Collector):
    def __init__(self, meter: Meter) -> None:
        self._meter = meter

    def collect(self) -> Iterator[Metric]:
        seconds = self._meter.read(time.monotonic())
        yield counter("usher_device_seconds", "Devices held, times seconds.", seconds, *self._meter.labels)


class Scrapers:
    def __init__(self, api: Api, cluster: WatchedCluster) -> None:
        self._api, self._cluster = api, cluster
        self._verdicts: dict[str, asyncio.Task[bool]] = {}  # So a flood of scrapes is not one of reads.

    async def is_trusted(self, address: str) -> bool:
        if ip_address(address).is_loopback:  # A port-forward, or a sidecar.
            return True
        if not self._cluster.is_ready:
            return False
        if address not in self._verdicts:
            self._verdicts[address] = asyncio.create_task(self._judge(address))
            asyncio.get_running_loop().call_later(REMEMBER_SECONDS, self._verdicts.pop, address)
        return await asyncio.shield(self._verdicts[address])

    async def _judge(self, address: str) -> bool:
        """An address that no pod has may be that of a tenant's pod whose status is not written yet."""
        selector = f"status.podIP={address},status.phase=Running"
        try:
            pods = await self._api.list(PODS.path(), Pod, fieldSelector=selector, resourceVersion="0")
        except ApiError as error:
            log.warning("GPU hours are not shown to %s, whose pod cannot be looked up: %s", address, error)
            return False
        # A node's address proves nothing: kube-proxy may masquerade any pod as it.
        owners = (each for each in pods.items if not each.spec.host_network)
        homes = [self._cluster.view.namespaces.get(each.metadata.namespace) for each in owners]
        if homes and all(each and not self._cluster.policy.scope(each).selected for each in homes):
            return True
        fix = "scrape from a pod IP in a namespace that has not opted in, or set networkPolicy.metricsFrom"
        log.warning("GPU hours are not shown to %s; %s", address, fix)
        return False
