"""Odd objects, and Kueue's visibility API, which the test cluster leaves off."""

import asyncio
import json

import pytest

from kueue_usher.api.events import CONTROLLER as COMPONENT
from kueue_usher.api.view import View
from kueue_usher.commands.why.reading import CONTROLLER, Reader
from kueue_usher.kube.api import ApiError, read_answer
from tests.unit.kube.fake import FakeApi, listing, refuse

PENDING = "/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces/team/localqueues/main/pendingworkloads"


class Visibility:
    def __init__(self, status):
        self.status = status

    async def get(self, path, model, **query):
        if path != PENDING or self.status != 200:
            raise ApiError(self.status, "no")
        item = {"metadata": {"name": "w", "namespace": "team"}, "positionInClusterQueue": 4}
        return read_answer(json.dumps({"items": [item]}).encode(), model)


@pytest.mark.parametrize("status", [200, 403, 404, 503])
def test_kueue_counts_places_from_zero_and_need_not_answer(status):
    reader = Reader(Visibility(status), ["team"])
    asyncio.run(reader.read_positions(["main"]))
    assert (reader.facts.positions, len(reader.facts.unchecked)) == (
        ({"team/w": 5}, 0) if status == 200 else ({}, 1)
    )


def test_events_are_looked_for_under_the_name_that_the_controller_signs():
    assert CONTROLLER == COMPONENT


@pytest.mark.parametrize("sees_all", [True, False])
async def test_an_odd_workload_hides_no_other(tmp_path, sees_all):
    def asking(name, cpu):
        template = {"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}
        return {
            "metadata": {"name": name, "namespace": "team"},
            "spec": {"podSets": [{"template": template}]},
        }

    found = listing(asking("huge", "1e999"), asking("malformed", []), asking("plain", 1))
    async with FakeApi(tmp_path).connect() as fake:
        fake.answer = lambda request: found if sees_all or "/team/" in request.path else refuse(403)
        reader = Reader(fake.api, ["team"], View(kueue_version="v1beta2"))
        await reader.read_workloads()
    assert [each.key for each in reader.facts.workloads] == ["team/plain"]
    assert "Workload team/huge: it asks for an amount that cannot be read" in reader.facts.unchecked
