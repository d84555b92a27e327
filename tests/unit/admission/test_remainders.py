"""A run that comes back as new pods: from the deletion of a stopped pod to the answer for its replacement."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from kueue_usher import keys
from kueue_usher.admission.remainders import KEEP_SECONDS, Remainders
from kueue_usher.admission.review import read_request
from kueue_usher.api.meta import Object, convert
from kueue_usher.controllers.events import format_time
from kueue_usher.kube.api import ApiError
from tests.harness.manifests import ours, owned_by, pod, sky_pod, sky_services
from tests.harness.offline import NAMESPACE, Offline, build_review, namespace

HOUR = ours(max_run_time="1h")
MANAGED = {"skypilot-managed-job-id": "7"}
AT_LIMIT = "The workload is deactivated due to exceeding the maximum execution time"


def task(labels=HOUR, uid="task-1"):
    return pod(labels=labels, owners=owned_by("flyte.org/v1", "TaskAction", uid=uid))


def node(name, node_id="n0"):
    return pod(name, HOUR | {"execution-id": name.partition("-")[0], "node-id": node_id})


def managed_job(place=0, name="train-7"):
    return sky_pod(name, place, HOUR, annotations=MANAGED)


class Webhook(Offline):
    """Its API server is one Lease, whose watch never lags."""

    def __init__(self):
        services = [*sky_services("train-7", 2), *sky_services("train-8", 2)]
        super().__init__(objects=[*services, namespace("elsewhere")])
        self.annotations, self.is_failing = {}, False
        self.remainders = Remainders(self, "usher-system", "usher", self.source.view)

    async def request(self, method, path, body, content_type=None):
        if self.is_failing:
            raise ApiError(500, "etcd is away")
        merged = self.annotations | body["metadata"]["annotations"]
        merged = {key: value for key, value in merged.items() if value is not None}
        if sum(len(key + value) for key, value in merged.items()) > 256 * 1024:
            raise ApiError(422, "metadata.annotations: Too long")
        self.annotations = merged
        lease = convert(
            {"metadata": {"name": path.rpartition("/")[2], "annotations": self.annotations}}, Object
        )
        self.remainders.watch._put(lease.key, lease)

    async def stop(self, made, after, by="TerminationTarget", message="Preempted", **request):
        stop = {"type": by, "status": "True", "message": message, "lastTransitionTime": format_time(self.now)}
        start = {} if after is None else {"startTime": format_time(self.now - after)}
        review = build_review(
            made.object, made.object | {"status": {"conditions": [stop], **start}}, **request
        )
        review["request"] |= {"operation": "DELETE", "object": None}
        assert (await self.remainders.review(read_request(json.dumps(review).encode()), 60)).allowed

    def read_limit(self, manifest, **request):
        result = self.create(manifest, **request)
        return int(result.labels[keys.MAX_TIME_LABEL]) if result.allowed else 0


@pytest.fixture
def usher(monkeypatch):
    monkeypatch.setattr("kueue_usher.admission.remainders.WRITES_PER_SECOND", 1e9)
    usher = Webhook()
    clock = SimpleNamespace(time=lambda: usher.now, monotonic=time.monotonic)
    monkeypatch.setattr("kueue_usher.admission.remainders.time", clock)
    return usher


@pytest.mark.parametrize("manifest", [task(), managed_job()], ids=["Flyte 2", "SkyPilot"])
@pytest.mark.parametrize(
    ("stop", "left"),
    [
        ({"after": 600}, 3000),
        ({"after": 600, "by": "DisruptionTarget"}, 3000),
        ({"after": None}, 3600),
        ({"after": -30}, 3600),
        ({"after": 3700}, 0),
        ({"after": 3000, "message": AT_LIMIT}, 0),
        ({"after": None, "message": AT_LIMIT}, 0),
        ({"after": 600, "by": "Ready"}, 3600),
        ({"after": 600, "dry_run": True}, 3600),
    ],
    ids=str,
)
async def test_a_run_comes_back_with_what_it_had_left(usher, manifest, stop, left):
    await usher.stop(usher.create(manifest), **stop)
    assert usher.read_limit(manifest) == left


async def test_the_time_adds_up_and_a_late_deletion_gives_none_back(usher):
    first = usher.create(task())
    await usher.stop(first, after=600)
    await usher.stop(usher.create(task()), after=1000)
    await usher.stop(first, after=600)
    assert usher.read_limit(task()) == 2000
    assert usher.read_limit(task(ours(max_run_time="10m"))) == 600


async def test_other_runs_keep_their_whole_limit(usher):
    plain = sky_pod("train-8", 0, HOUR)
    for each in (task(), managed_job(), plain):
        await usher.stop(usher.create(each), after=3600)
    others = [task(uid="task-2"), managed_job(name="train-8"), plain, sky_pod("train-7", 0, HOUR)]
    assert [usher.read_limit(each) for each in others] == [3600] * 4
    assert "TimeLimitExceeded" not in usher.create(task(), namespace="elsewhere").reasons
    assert usher.create(task(labels=None)).allowed


@pytest.mark.parametrize(
    ("stopped", "later", "left"),
    [
        pytest.param(node("f8a1-n0-0"), node("f8a1-n0-1"), 3000, id="a retry"),
        pytest.param(node("f8a1-n1-0-n0-0"), node("f8a1-n1-0-n0-1"), 3000, id="a retry in a subworkflow"),
        pytest.param(node("f8a1-n0-0"), node("f8a2-n0-1"), 3600, id="another execution"),
        pytest.param(node("f8a1-n0-0"), node("f8a1-n1-0", "n1"), 3600, id="another node"),
        pytest.param(node("f8a1-n1-0-n0-0"), node("f8a1-n2-0-n0-0"), 3600, id="another subworkflow"),
        pytest.param(node("f8a1-n0-0-0"), node("f8a1-n0-0-1"), 3600, id="another task of an array"),
        pytest.param(node("fq3mzk2a"), node("fx7bw4ci"), 3600, id="hashed names"),
    ],
)
async def test_only_a_retry_of_a_flyte_1_task_shares_its_limit(usher, stopped, later, left):
    await usher.stop(usher.create(stopped), after=600)
    assert usher.read_limit(later) == left


async def test_a_group_comes_back_on_one_limit_and_with_no_warning(usher):
    await usher.stop(usher.create(managed_job(1)), after=600)
    pods = [usher.create(managed_job(place), keep=True) for place in (0, 1)]
    assert [(each.labels[keys.MAX_TIME_LABEL], each.warnings) for each in pods] == [("3000", [])] * 2


async def test_kueues_own_label_is_kept_but_does_not_restart_a_spent_run(usher):
    manifest = task({keys.MAX_TIME_LABEL: "3600", **ours(on_problem="warn")})
    await usher.stop(usher.create(manifest), after=600)
    assert usher.read_limit(manifest) == 3600
    await usher.stop(usher.create(manifest), after=3600)
    assert usher.create(manifest).answer.response.status.code == 400


async def test_a_spent_run_is_remembered_for_as_long_as_it_keeps_trying(usher):
    await usher.stop(usher.create(task()), after=3600)
    await usher.stop(usher.create(managed_job()), after=3600)
    for _ in range(3):
        usher.now += KEEP_SECONDS - 1
        refused = usher.create(managed_job())
        assert "time limit of 1h, and will not start again; run sky jobs cancel 7" in refused.message
        request = SimpleNamespace(namespace=NAMESPACE, dry_run=False)
        usher.remainders.renew([(request, refused.answer, 0)])
        await asyncio.gather(*usher.remainders._renewals)
    assert [*usher.annotations] == [f"{keys.PREFIX}train-7"]
    assert usher.read_limit(task()) == 3600


async def test_a_pod_can_be_deleted_when_its_time_cannot_be_noted(usher, caplog):
    usher.is_failing = True
    await usher.stop(usher.create(task()), after=600)
    assert "may get a new time limit" in caplog.text


async def test_a_sweep_that_is_stopped_leaves_room_for_later_runs(usher):
    sweep = [(f"{number:063}", 3000) for number in range(4000)]
    for notes in (sweep[:100], sweep[100:]):
        await usher.remainders._write(NAMESPACE, notes, time.monotonic() + 60)
        usher.now += 1
    await usher.stop(usher.create(task()), after=600)
    assert usher.read_limit(task()) == 3000
    assert keys.PREFIX + sweep[-1][0] in usher.annotations
    assert keys.PREFIX + sweep[0][0] not in usher.annotations
