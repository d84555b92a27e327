"""Our pod sets against those that the real Kueue made, as tests/e2e/test_pod_sets.py recorded them."""

import pytest

from kueue_usher.jobs.kinds import KINDS
from tests.harness.specimens import RECORDING, SPECIMENS, list_our_pod_sets


@pytest.mark.parametrize("name", SPECIMENS)
def test_names_counts_and_requests_are_kueues(name):
    assert list_our_pod_sets(SPECIMENS[name]) == RECORDING.replay()[name]


def test_every_kind_is_compared():
    assert {each["kind"] for each in SPECIMENS.values()} == {kind.name for kind in KINDS.values()}
