"""What a user with only `view` in one namespace is told, by `why`, `runs` and `kubectl describe`."""

import json
import subprocess
import sys

import pytest

from kueue_usher.api.events import CONTROLLER
from kueue_usher.cluster.snapshot import BOARD_NAME
from tests.e2e.test_why import VALUES, ask, submit, team  # noqa: F401 (the release's values, and a fixture)
from tests.harness import ApiError, eventually
from tests.harness.manifests import BUILDERS, job, ours
from tests.harness.tenants import sign_in

pytestmark = pytest.mark.timeout(600)
WAIT = 120
ALIKE = (
    "state reason message needs free position aheadCount assumes heldByOthers suggestions changes unchecked"
)


def find_event(cluster, obj, reason):
    fields = f"source={CONTROLLER},involvedObject.uid={obj['metadata']['uid']},reason={reason}"
    return eventually(lambda: cluster.list("Event", obj.namespace, fields=fields), WAIT)[0]


def find_board(cluster, namespace):
    return cluster.find("ConfigMap", BOARD_NAME, namespace)


def test_a_viewer_is_told_what_an_admin_is_and_no_name_of_another_tenants(cluster, release, team):  # noqa: F811
    rival, own = team(), team()
    holder = job("secret-holder", count=2, gpus=8)
    holder["spec"]["activeDeadlineSeconds"] = 3600
    submit(cluster, holder, rival, "secret-bob", fits=True)
    submit(cluster, job("secret-sweep", ours(priority="high"), count=2, gpus=8), rival, "secret-alice")
    train = submit(cluster, job("train", count=2, gpus=8), own, "carol")
    env = sign_in(cluster, own)
    release.start_controller()
    event = find_event(cluster, train, "WaitingForQuota")
    eventually(lambda: "A100" in str(find_board(cluster, own)), WAIT)

    admins, viewers = ask(cluster, "train", "-n", own), ask(cluster, "train", "-n", own, env=env)
    assert {it: viewers[it] for it in ALIKE.split()} == {it: admins[it] for it in ALIKE.split()}
    assert (viewers["position"], viewers["startsAt"], viewers["unchecked"]) == (2, admins["startsAt"], [])
    assert viewers["suggestions"] == ["with kueue-usher.io/accelerator=A100 it would start now"]
    shown = cluster.usher("why", "train", "-n", own, env=env).stdout
    assert "  Ahead    1 run of other teams\n  Held by  1 run of other teams holds 16 H100\n" in shown
    listed = cluster.usher("runs", "-n", own, env=env).stdout
    assert " ".join(listed.split()[9:16]) == "job/train carol waiting WaitingForQuota 16 H100 2"
    viewer = f"--kubeconfig={env['KUBECONFIG']}"
    described = cluster.kubectl("describe", "job", "train", "-n", own, viewer).stdout
    start = admins["startsAt"][:16].replace("T", " ")
    assert f"It is 2nd in line, and should start about {start} UTC" in described
    stored = cluster.kubectl("get", "events,configmaps", "-n", own, "-o", "json", viewer).stdout
    everything = json.dumps([viewers, shown, listed, described, stored])
    assert [each for each in (rival, "secret-") if each in everything] == []
    assert event["message"] in [each.get("message") for each in json.loads(stored)["items"]]

    everywhere = json.loads(cluster.usher("runs", "-A", "--user", "secret-bob", "-o", "json").stdout)
    assert [(it["name"], it["pools"], it["borrowed"]) for it in everywhere] == [
        ("secret-holder", ["H100"], False)
    ]
    assert everywhere[0]["endsAt"] == admins["holders"][0]["endsAt"]

    # An editor can forge it, and the controller mends that.
    sign_in(cluster, own, "edit")
    editor = cluster.as_user(f"system:serviceaccount:{own}:edit", authorized=False)
    forged = {"ownerReferences": None}
    editor.patch("ConfigMap", {"metadata": forged, "data": {"runs.json": "forged"}}, BOARD_NAME, own)
    eventually(lambda: "A100" in str(find_board(cluster, own)), WAIT)

    controller = cluster.as_user(
        f"system:serviceaccount:{release.namespace}:{release.find('ServiceAccount', 'controller').name}",
        authorized=False,
    )
    for name, patch in (("another", {}), (BOARD_NAME, {"data": {"more": ""}})):
        with pytest.raises(ApiError, match=r"cannot patch|may only publish"):
            controller.patch("ConfigMap", patch, name, own, dry_run=True)

    command = [sys.executable, "-m", "kueue_usher", "runs", "-n", own, "--watch", viewer]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert any("job/train" in line for line in watch.stdout)
            submit(cluster, job("next", gpus=8), own, "carol")
            assert any("job/next" in line and " 3 " in line for line in watch.stdout)
        finally:
            watch.kill()

    release.controller.stop()
    assert "it is off or down" in ask(cluster, "train", "-n", own, env=env)["unchecked"][0]
    release.start_controller()
    eventually(lambda: find_board(cluster, own), WAIT)
    release.controller.kill()
    # Kueue may write nothing on a run of the same shape as one that it has passed over.
    submit(cluster, job("later", gpus=7), own, "carol")
    later = ask(cluster, "later", "-n", own, env=env)
    assert (later["position"], "it is off or down" in later["unchecked"][0]) == (None, True)
    release.upgrade(VALUES | {"controller": {"enabled": False}}, roll=False)
    eventually(lambda: not find_board(cluster, own), WAIT)
    release.upgrade(VALUES, roll=False)


@pytest.mark.real_kueue
@pytest.mark.parametrize("kind", ["LeaderWorkerSet", "StatefulSet"])
def test_a_viewer_is_told_what_would_start_a_server_now(cluster, release, team, kind):  # noqa: F811
    rival, own = team(), team()
    submit(cluster, job("holder", count=2, gpus=8), rival, "bob", fits=True)
    server = BUILDERS[kind](name="serve", gpus=4)
    if kind == "LeaderWorkerSet":  # Its own webhook, which need not run here, would fill this in.
        server["spec"] |= {"rolloutStrategy": {"type": "RollingUpdate"}, "startupPolicy": "LeaderCreated"}
    cluster.create(server, own)
    env = sign_in(cluster, own)
    release.start_controller()
    found = eventually(lambda: ask(cluster, "serve", "-n", own, env=env)["suggestions"], WAIT, interval=3)
    assert found == ask(cluster, "serve", "-n", own)["suggestions"]
    assert "accelerator=A100" in found[0]


@pytest.mark.real_kueue
def test_a_start_that_slips_is_announced_and_a_run_that_kueue_overlooks_is_reported(cluster, release, team):  # noqa: F811
    rival, own = team(), team()
    env = sign_in(cluster, own)
    release.start_controller()
    submit(cluster, job("holder", gpus=8), rival, "bob", fits=True)
    large = submit(cluster, job("large", ours(priority="high"), count=2, gpus=8), own, "carol")
    find_event(cluster, large, "WaitingForQuota")
    submit(cluster, job("small", ours(max_run_time="48h"), gpus=1), rival, "bob", fits=True)
    assert (
        "later runs that fit the free quota have overtaken it"
        in find_event(cluster, large, "StartDelayed")["message"]
    )
    eventually(lambda: ask(cluster, "large", "-n", own, env=env)["overtakenBy"] == 1, WAIT)

    # As when a namespace is deleted, the LocalQueue goes first. Kueue then frees the quota and wakes nobody.
    release.replica.stop()  # It would make the queue again.
    cluster.delete("LocalQueue", "main", rival)
    eventually(lambda: not cluster.find("LocalQueue", "main", rival))
    cluster.kubectl("delete", "jobs", "--all", "-n", rival)
    assert find_event(cluster, large, "Overdue")["type"] == "Warning"
    release.replica.start()
    release.replica.wait_ready()
    for each in (None, env):
        answer = ask(cluster, "large", "-n", own, env=each)
        assert (answer["reason"], answer["startsAt"]) == ("Overdue", None)
    cluster.kubectl("delete", "job", "large", "-n", own)
    submit(cluster, job("large", ours(priority="high"), count=2, gpus=8), own, "carol", fits=True)
