"""What `doctor` reads of a cluster is enough for what it then says."""

from datetime import timedelta

import pytest

from kueue_usher.cluster.lists import Loader
from kueue_usher.commands.doctor.checks import run_check, take_checkup
from tests.unit.cluster.stored import OBJECTS, serve, workload
from tests.unit.kube.fake import FakeApi

*REST, HOLDER, WAITER = OBJECTS
NEIGHBOUR = workload("holder", "other", HOLDER["status"])


@pytest.mark.parametrize(
    ("may", "status"),
    [
        pytest.param(lambda plural, where: True, "warning", id="an admin"),  # Of the missing time limit.
        pytest.param(lambda plural, where: plural != "workloads" or where, "not-made", id="a tenant"),
    ],
)
async def test_waiting_for_another_namespaces_run_is_no_fault(tmp_path, may, status):
    async with FakeApi(tmp_path).connect() as fake:
        fake.answer = serve([*REST, NEIGHBOUR, WAITER], may)
        facts = await take_checkup(Loader(fake.api), "team", timedelta(), probe=False)
    assert run_check("stuck-runs", facts).status == status
