"""The choice between the local queue and MultiKueue's."""

import pytest

from kueue_usher import keys
from kueue_usher.scheduler.ledger import CLAIM_SECONDS
from tests.harness.manifests import GPU, job, jobset, lws, ours, pod, template
from tests.harness.offline import Offline
from tests.harness.queues import cluster_queue, kueue_object, local_queue

MULTIKUEUE = keys.MULTIKUEUE_CONTROLLER
HOLD = {"stopPolicy": "Hold"}


def make_usher(here=(), there=(), *, remote_cpus=1000, **defaults):
    """`main` has 4 GPUs and `far` has 16. `here` and `there` are more of their ClusterQueues' specs."""
    dispatch = {"admissionChecksStrategy": {"admissionChecks": [{"name": "dispatch"}]}}
    objects = [
        cluster_queue("shared", {"plain": {GPU: 4}}, **dict(here)),
        cluster_queue("far", {"plain": {GPU: 16, "cpu": remote_cpus}}, **dispatch, **dict(there)),
        local_queue("far", "far"),
        kueue_object("AdmissionCheck", "dispatch", spec={"controllerName": MULTIKUEUE}),
    ]
    defaults = {"queue": "main", "remoteQueue": "far"} | defaults
    return Offline({"defaults": defaults, "sharedWithWorkers": ["Secret/shared-*"]}, objects)


def make_full(**options):
    usher = make_usher(**options)
    assert usher.create(job(gpus=4)).labels[keys.QUEUE_LABEL] == "main"
    return usher


def describe(result):
    assert result.allowed, result.message
    return result.labels[keys.QUEUE_LABEL], result.record.get("why")


def mount(**volume):
    return job(gpus=1, volumes=[{"name": "data", **volume}])


def leave_to(controller, **settings):
    manifest = job(annotations=ours(**settings), gpus=1)
    manifest["spec"]["managedBy"] = controller
    return manifest


NO_ROOM = ("far", "it does not fit in queue main now")
WHEN_FULL = {
    "needs no GPU": (job(), ("main", "it fits in queue main now")),
    "needs one": (job(gpus=1), NO_ROOM),
    "too large": (job(gpus=5), ("far", "it does not fit in queue main at any time")),
    "too large for the remote queue": (
        job(gpus=1, cpu=1001),
        ("main", "it waits here because queue far could never start it"),
    ),
    "many pod sets": (jobset(roles={f"r{n}": (1, template(gpus=int(n == 0))) for n in range(9)}), NO_ROOM),
    "plain pod": (pod(gpus=1), ("main", "it waits here because it is a plain pod")),
    "shared Secret": (mount(secret={"secretName": "shared-key"}), NO_ROOM),
    "ConfigMap of that name": (
        mount(configMap={"name": "shared-key"}),
        ("main", 'it waits here because its ConfigMap "shared-key" is not in sharedWithWorkers'),
    ),
    "another controller's": (leave_to("example.com/x"), ("main", "it waits here because it sets managedBy")),
    "MultiKueue's": (leave_to(MULTIKUEUE), ("far", "its managedBy is MultiKueue")),
    "named queue": (job(annotations=ours(queue="main"), gpus=1), ("main", None)),
}


@pytest.mark.parametrize(("manifest", "expected"), WHEN_FULL.values(), ids=WHEN_FULL)
def test_the_record_says_why_a_run_went_where_it_did(manifest, expected):
    assert describe(make_full().create(manifest)) == expected


@pytest.mark.parametrize(
    ("build", "placement", "expected"),
    [
        (job, "remote", MULTIKUEUE),
        (jobset, "remote", MULTIKUEUE),
        (lws, "remote", None),
        (pod, "remote", None),
        (job, "local", None),
        (jobset, "auto", None),
    ],
)
def test_only_a_job_or_jobset_that_is_sent_gets_managed_by(build, placement, expected):
    result = make_usher(placement=placement).create(build())
    assert result.labels[keys.QUEUE_LABEL] == ("far" if placement == "remote" else "main")
    assert result.object["spec"].get("managedBy") == expected


@pytest.mark.parametrize(
    ("here", "there", "gpus", "expected"),
    [(HOLD, {}, 1, "far"), (HOLD, HOLD, 1, "main"), ({}, HOLD, 1, "main"), ({}, HOLD, 5, "far")],
)
def test_a_stopped_queue_is_a_last_resort(here, there, gpus, expected):
    usher = make_usher(here, there)
    usher.create(job(gpus=4))
    assert describe(usher.create(job(gpus=gpus)))[0] == expected


def test_a_run_that_would_start_here_is_not_sent_to_where_it_might_not():
    manifest = job()
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "9", GPU: "1"}}
    result = make_full(remote_cpus=8).create(manifest)
    assert describe(result) == ("main", "it waits here because queue far might never start it")


REFUSED = {
    "too large for both": (job(gpus=17), "(it overflows because it does not fit in queue main at any time)"),
    "too large, and tied": (pod(gpus=5), "(it cannot overflow because it is a plain pod)"),
    "too large, and kept": (job(annotations=ours(placement="local"), gpus=5), "never give more than 4"),
    "MultiKueue's, kept": (leave_to(MULTIKUEUE, placement="local"), "so nothing would run it"),
    "MultiKueue's, in a local remote queue": (
        leave_to(MULTIKUEUE, remote_queue="other"),
        "nothing would run",
    ),
    "another's, sent": (leave_to("example.com/x", placement="remote"), "so MultiKueue would reject it"),
}


@pytest.mark.parametrize(("manifest", "text"), REFUSED.values(), ids=REFUSED)
def test_a_run_with_nowhere_to_go_is_refused(manifest, text):
    result = make_usher().create(manifest)
    assert not result.allowed
    assert text in result.message


def test_placement_remote_needs_a_remote_queue():
    assert Offline().create(job(annotations=ours(placement="remote"))).reasons == ["RemoteImpossible"]


def test_a_named_queue_beats_placement_remote_with_a_warning():
    result = make_usher().create(job(annotations=ours(queue="main", placement="remote")))
    assert (describe(result)[0], result.reasons) == ("main", ["KeyIgnored"])


def test_a_second_pass_neither_reroutes_nor_changes_anything():
    usher = make_usher()
    for first in (usher.create(job(gpus=4)), usher.create(job(gpus=4))):
        assert usher.create(first.object).patch == []


def test_room_comes_back_if_kueue_never_reports_the_run():
    usher = make_full()
    usher.now += CLAIM_SECONDS + 1
    assert describe(usher.create(job(gpus=4)))[0] == "main"
