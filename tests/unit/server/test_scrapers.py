"""Who is shown the GPU hours, which name tenants."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from kueue_usher.api.meta import Meta, Object
from kueue_usher.api.pods import Pod, PodSpec
from kueue_usher.kube.api import ApiError
from kueue_usher.server.scrapers import Scrapers
from tests.unit.controllers.scenes import POLICY, build_view


def scrape(address, api, times=1):
    view = build_view()
    view.namespaces["monitoring"] = Object(Meta("monitoring"))
    scrapers = Scrapers(api, Mock(view=view, policy=POLICY))

    async def ask():
        return await asyncio.gather(*(scrapers.is_trusted(address) for _ in range(times)))

    return set(asyncio.run(ask()))


@pytest.mark.parametrize(
    ("namespaces", "is_trusted"),
    [(["monitoring"], True), (["lab"], False), (["monitoring", "lab"], False), (["new"], False), ([], False)],
    ids=["Prometheus", "a tenant", "both", "an unseen namespace", "no pod yet"],
)
def test_a_scraper_is_judged_once_by_the_pods_at_its_address(namespaces, is_trusted):
    api = AsyncMock()
    api.list.return_value.items = [Pod(Meta("pod", namespace=each)) for each in namespaces]
    assert scrape("10.1.2.3", api, times=50) == {is_trusted}
    assert api.list.await_count == 1


def test_a_nodes_address_is_not_trusted_since_a_tenant_may_be_masqueraded_as_it():
    api, meta = AsyncMock(), Meta("node-exporter", namespace="monitoring")
    api.list.return_value.items = [Pod(meta, PodSpec(host_network=True))]
    assert scrape("10.1.2.3", api) == {False}


@pytest.mark.parametrize(("address", "is_trusted"), [("10.1.2.3", False), ("127.0.0.1", True), ("::1", True)])
def test_without_the_api_server_only_loopback_is_trusted(address, is_trusted):
    assert scrape(address, Mock(list=AsyncMock(side_effect=ApiError(0, "away")))) == {is_trusted}
