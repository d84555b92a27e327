"""When a replica concludes that calls have failed, and so asks for a new path."""

import json
from unittest.mock import AsyncMock, Mock

import pytest

from kueue_usher.kube.api import ApiError
from kueue_usher.server.webhook import Reachability
from tests.harness import eventually, manifests
from tests.harness.offline import build_review
from tests.unit.certs.builders import build_settings
from tests.unit.server.serving import build_post

OUTCOMES = {
    ".": None,
    "x": ApiError(500, 'failed calling webhook "probe.kueue-usher.io": unknown authority'),
    "?": ApiError(500, 'failed calling webhook "other.example.com": timeout'),
}


@pytest.mark.parametrize(
    ("probes", "writes", "failures"),
    [
        pytest.param(".....", "w    ", 0, id="once after a start"),
        pytest.param(".xxxxxxxxx", "www w   w ", 9, id="ever more seldom"),
        pytest.param(".xxx..", "www w ", 0, id="again on recovery"),
        pytest.param(".??.", "w   ", 0, id="another's failure"),
    ],
)
async def test_probes_ask_for_few_writes(probes, writes, failures):
    api, paths, seen = AsyncMock(), Mock(), ""
    reachability = Reachability(api, build_settings(), paths)
    for each in probes:
        api.request.side_effect = OUTCOMES[each]
        paths.reset_mock()
        await reachability.probe()
        seen += "w" if paths.suspect.called else " "
    assert (seen, reachability.failures) == (writes, failures)


def test_a_call_that_is_given_up_casts_suspicion_on_the_path(served):
    served.paths.suspect = Mock()
    assert served.labels()
    assert not served.paths.suspect.called

    waiting = served.hold_lookups()
    review = build_review(manifests.pod(labels=manifests.ours(queue="absent")))
    with served.connect(build_post(json.dumps(review).encode())):
        eventually(lambda: waiting)
    assert served.labels()  # By now the server has seen the other connection close.
    served.release_lookups()
    eventually(lambda: served.paths.suspect.called)
