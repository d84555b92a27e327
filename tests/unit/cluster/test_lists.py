"""What the loader makes of a refusal, and how little it asks."""

import pytest

from kueue_usher.api.view import NOT_READ, UnknownError, elsewhere
from kueue_usher.cluster import needs
from kueue_usher.cluster.kueue import KUEUE_KINDS
from kueue_usher.cluster.lists import Loader, Query
from kueue_usher.cluster.snapshot import ForbiddenError
from kueue_usher.commands.why.asking import ask_about
from kueue_usher.kube.api import ApiError
from tests.harness.manifests import runtime, train_job
from tests.unit.cluster.stored import OBJECTS, build, serve
from tests.unit.kube.fake import FakeApi, refuse

WIDE = Query(["team"], is_wide=True)


@pytest.fixture
async def fake(tmp_path):
    async with FakeApi(tmp_path).connect() as connected:
        connected.answer = serve(OBJECTS)
        yield connected


async def test_only_what_is_needed_is_read_and_only_once(fake):
    loader = Loader(fake.api)
    before, after = await loader.read(needs.nodes), await loader.read(needs.nodes, needs.inventory)
    assert (len(before.view.inventory.census), len(after.view.inventory.census), after.pods) == (
        0,
        1,
        NOT_READ,
    )
    asked = [each.path.rpartition("/")[2] for each in fake.requests]
    assert asked == ["nodes", "daemonsets", "resourcequotas", "limitranges", "runtimeclasses"]


async def test_a_tenant_gets_their_namespace_and_a_record_of_the_rest(fake):
    fake.answer = serve(OBJECTS, lambda plural, where: where == "team")
    seen = await Loader(fake.api).read(needs.workloads, needs.nodes, query=WIDE)
    assert ([*seen.view.namespaces], [*seen.view.local_queues], len(seen.workloads)) == (
        ["team"],
        ["team/main"],
        2,
    )
    unknown = {kind: why for kind, why in seen.view.unknown.items() if why is not NOT_READ}
    assert unknown.keys() == {*map(elsewhere, ("Namespace", "LocalQueue", "Workload")), *KUEUE_KINDS} - {
        "LocalQueue"
    }
    assert {type(each) for each in (seen.policy, seen.nodes, *unknown.values())} == {ForbiddenError}
    assert not seen.sees_all


async def test_a_loader_that_forgets_reads_afresh(fake):
    loader, fake.answer = Loader(fake.api), serve(OBJECTS, lambda plural, where: where == "team")
    before = await loader.read(needs.workloads, query=WIDE)
    fake.answer = serve(OBJECTS)
    assert not (await loader.read(needs.workloads)).sees_all
    loader.forget()
    assert ((await loader.read(needs.workloads)).sees_all, before.sees_all) == (True, False)


async def test_a_fault_ends_the_reading_unless_it_is_to_be_outlived(fake):
    fake.answer = lambda request: refuse(503)
    assert type((await Loader(fake.api, outlives_faults=True).read(needs.nodes)).nodes) is UnknownError
    with pytest.raises(ApiError):
        await Loader(fake.api).read(needs.nodes)


async def test_why_makes_the_webhooks_look_ups(fake):
    """A TrainJob's pods are in its runtime, which is in no snapshot."""
    made = train_job()
    fake.answer = serve(
        [*OBJECTS, runtime(), build("TrainJob", "tune", "team", made["apiVersion"], spec=made["spec"])]
    )
    answer = await ask_about(Loader(fake.api), "team", "tune")
    assert any(each.path.endswith("/clustertrainingruntimes/torch") for each in fake.requests)
    assert answer.message.endswith("Submit it again to queue it.")
