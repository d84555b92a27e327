"""Work whose LocalQueue leads to a retired ClusterQueue."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.diagnosis.causes import Causes
from kueue_usher.diagnosis.stalls import list_stalls
from tests.harness import queues
from tests.harness.manifests import job
from tests.harness.offline import Offline
from tests.unit.controllers import scenes
from tests.unit.diagnosis.runs import CATALOG, cluster, run, team


def mark(obj, **fields):
    return replace(obj, metadata=replace(obj.metadata, **fields))


def test_a_new_run_is_told_that_the_queue_is_retired():
    usher = Offline(
        {"defaults": {"queue": "main"}},
        [queues.local_queue("main", "vision")],
        kueue={"clusterQueues": {"shared": {}, "vision": {"retired": True}}},
    )
    (warning,) = usher.create(job("train")).warnings
    assert '"vision", which is retired' in warning
    assert "stopPolicy" not in warning


@pytest.mark.parametrize(("labels", "is_hopeless"), [({}, True), ({keys.OWNER_LABEL: "1"}, False)])
def test_a_waiting_run_is_hopeless_unless_its_local_queue_is_ours_to_move(labels, is_hopeless):
    view = cluster(team(0, cohortName="c", stopPolicy="Hold"), team(name="other", cohortName="c"))
    retired = {keys.RETIRED_ANNOTATION: "true"}
    view.cluster_queues["team"] = mark(view.cluster_queues["team"], annotations=retired)
    view.local_queues["lab/main"] = mark(view.local_queues["lab/main"], labels=labels)
    cause = Causes(view, [run("a")], CATALOG).find(run("a"))
    assert (cause.reason, cause.is_hopeless) == ("QueueStopped", is_hopeless)
    assert "is retired" in cause.message


def test_a_run_is_stuck_once_our_local_queue_has_failed_to_move():
    retired = {keys.RETIRED_ANNOTATION: "true"}
    view = scenes.build_view(scenes.team(stopPolicy="Hold"))
    view.cluster_queues["team"] = mark(view.cluster_queues["team"], annotations=retired)
    view.local_queues["lab/main"] = mark(view.local_queues["lab/main"], labels={keys.OWNER_LABEL: "1"})
    waiting = scenes.workload("a", conditions=[scenes.condition("QuotaReserved", status="False")])
    (stall,) = list_stalls(view, scenes.POLICY, [waiting], [])
    assert [stall.is_stuck(scenes.at(each), timedelta(minutes=10)) for each in (599, 600)] == [False, True]
