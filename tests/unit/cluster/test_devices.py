"""Reading templates in whichever version the cluster serves, and telling Kueue's release by its CRD."""

import asyncio

import pytest

from kueue_usher.api.inventory import CLAIM_TEMPLATE
from kueue_usher.api.meta import convert
from kueue_usher.cluster.lookups import DeviceReader
from kueue_usher.kube.api import ApiError, Listing
from tests.unit.decision.claiming import ask, claim_template


class Server:
    def __init__(self, version="v1", max_pod_sets=18):
        self.version, self.max_pod_sets, self.definitions_read = version, max_pod_sets, 0

    async def get(self, path, model):
        self.definitions_read += 1
        if not self.max_pod_sets:
            raise ApiError(403, "forbidden")
        root = {"properties": {"spec": {"properties": {"podSets": {"maxItems": self.max_pod_sets}}}}}
        return convert({"spec": {"versions": [{"schema": {"openAPIV3Schema": root}}]}}, model)

    async def list(self, path, model, **options):
        if f"/{self.version}/" not in path:
            raise ApiError(404, "not found")
        return Listing(
            items=[convert(claim_template("here", ask()), model)], odd={f"{CLAIM_TEMPLATE} team/odd": "no"}
        )


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1", "v1alpha3"])
def test_templates_are_read_in_the_version_that_is_served(version):
    facts = asyncio.run(DeviceReader(Server(version)).read("team", ["here", "gone"]))
    assert facts.api_version == f"resource.k8s.io/{version}"
    assert {key: bool(each) for key, each in facts.templates.items()} == {
        "team/here": True,
        "team/gone": False,
    }


def test_a_template_that_cannot_be_read_is_not_taken_for_missing():
    assert [*asyncio.run(DeviceReader(Server()).read("team", ["here", "odd"])).templates] == ["team/here"]


def test_without_the_api_no_template_is_known_to_be_missing():
    facts = asyncio.run(DeviceReader(Server("none")).read("team", ["here"]))
    assert (facts.api_version, facts.templates) == ("", {})


@pytest.mark.parametrize(("max_pod_sets", "is_recent"), [(8, False), (10, True), (18, True), (0, None)])
def test_kueues_release_shows_in_its_limit_on_pod_sets(max_pod_sets, is_recent):
    server = Server(max_pod_sets=max_pod_sets)
    reader = DeviceReader(server)
    assert [asyncio.run(reader.read("team", [])).is_kueue_recent for _ in range(2)] == [is_recent] * 2
    assert server.definitions_read == (2 if is_recent is None else 1)
