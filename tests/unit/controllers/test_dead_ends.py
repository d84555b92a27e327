"""A LocalQueue that holds work moves only if a live read shows its ClusterQueue gone or retired."""

from types import SimpleNamespace

import pytest

from kueue_usher import keys
from kueue_usher.api.kueue import LocalQueue
from kueue_usher.api.meta import convert
from kueue_usher.api.view import View
from kueue_usher.controllers.localqueues import LocalQueueController
from tests.harness import queues
from tests.unit.kube.fake import FakeApi, named, refuse

RETIRED = {"metadata": {"name": "shared", "annotations": {keys.RETIRED_ANNOTATION: "true"}}}


@pytest.mark.parametrize(
    ("answer", "is_dead_end"),
    [(lambda: refuse(404), True), (lambda: RETIRED, True), (lambda: named("shared"), False)],
    ids=["gone", "retired", "only the cache lacks it"],
)
async def test_the_cluster_queue_is_read_first(tmp_path, answer, is_dead_end):
    cluster = SimpleNamespace(view=View(), holder=SimpleNamespace(namespace="usher", name="policy"))
    async with FakeApi(tmp_path).connect() as fake:
        fake.play(answer())
        controller = LocalQueueController(fake.api, cluster, None)
        assert await controller._confirm_dead_end(convert(queues.local_queue(), LocalQueue)) == is_dead_end
