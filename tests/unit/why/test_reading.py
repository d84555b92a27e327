"""What the test cluster cannot show: Kueue's visibility API, which the harness leaves off."""

import asyncio
import json

import pytest

from kueue_usher.kube.api import ApiError, read_answer
from kueue_usher.manager.announcer import COMPONENT
from kueue_usher.why.reading import CONTROLLER, Reader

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
