"""`perUser`: which queue a run gets behind the shared name, and that it keeps it."""

import re
from unittest.mock import AsyncMock

import pytest
from hypothesis import given, strategies

from kueue_usher import keys
from kueue_usher.admission.reviewer import Reviewer
from kueue_usher.api.meta import LABEL_VALUE_PATTERN, Meta, convert
from kueue_usher.decision import turns
from kueue_usher.decision.original import remove_additions
from kueue_usher.jobs.kinds import JOB
from kueue_usher.keys import PRIORITY_LABEL, QUEUE_LABEL
from kueue_usher.policy.model import NAME_PATTERN
from kueue_usher.policy.parse import merge_values
from kueue_usher.policy.personal import MAX_SHARED_NAME, find_shared, name_personal
from tests.harness import queues
from tests.harness.manifests import BUILDERS, job, lws, ours, pod
from tests.harness.offline import Offline, namespace

SHARED = "system:serviceaccount:team:launcher"
DEFAULTS = {"queue": "main", "priority": "normal", "allowedQueues": ["other"]}
POLICY = {"defaults": DEFAULTS, "localQueues": [{"name": "main", "clusterQueue": "shared", "perUser": True}]}
ALICES, BOBS = (name_personal("team", "main", each, "normal") for each in ("alice", "bob"))
NAMINGS = {
    "none": {},
    "ours": ours(queue="main"),
    "Kueue's": {QUEUE_LABEL: "main"},
    "another's queue": {QUEUE_LABEL: BOBS},
    "another's queue with one more ending": {QUEUE_LABEL: f"{BOBS}--{'0' * 12}"},
    "another's queue as ours": ours(queue=BOBS),
    "another's name": ours(user="bob") | {"skypilot-user": "bob"},
}


def change(usher, stored, labels, *, waiting=True):
    stored = merge_values(stored, {"spec": {"suspend": waiting}})
    return usher.update(stored, merge_values(stored, {"metadata": {"labels": labels}}), user="admin")


@given(strategies.integers(1, MAX_SHARED_NAME), strategies.text(), strategies.sampled_from(["", "a.b--c"]))
def test_any_user_has_a_valid_name_that_leads_back(length, user, priority):
    shared = "a--b"[:length].rstrip("-").ljust(length, "q")
    name = name_personal("team", shared, user, priority)
    assert len(name) <= 63
    assert all(re.fullmatch(each, name) for each in (NAME_PATTERN, LABEL_VALUE_PATTERN))
    assert (find_shared(name), find_shared(shared)) == (shared, shared)


@pytest.mark.parametrize("labels", NAMINGS.values(), ids=NAMINGS)
def test_a_person_gets_their_own_queue_whatever_they_write(labels):
    usher, original = Offline(POLICY), job(labels=labels)
    made = usher.create(original, user="alice")
    assert (made.labels[QUEUE_LABEL], made.warnings) == (ALICES, [])
    assert usher.create(made.object, user="alice").patch == []
    assert usher.update(made.object, original, user="admin").object == made.object


@pytest.mark.parametrize("labels", [{}, {QUEUE_LABEL: "main"}])
def test_the_original_can_be_recovered(labels):
    original = job(labels=labels)
    assert remove_additions(JOB, Offline(POLICY).create(original).object) == original


@pytest.mark.parametrize("key", [keys.USER_KEY, keys.SKYPILOT_USER_KEY, keys.METAFLOW_USER_KEY])
@pytest.mark.parametrize("where", ["labels", "annotations", "pod_annotations"])
def test_a_person_has_the_same_queue_through_a_shared_account(key, where):
    assert Offline(POLICY).create(job(**{where: {key: "alice"}}), user=SHARED).labels[QUEUE_LABEL] == ALICES


def test_unqueued_work_cannot_be_put_in_anothers_queue():
    moved = change(Offline(POLICY), job(), {QUEUE_LABEL: BOBS})
    assert moved.labels[QUEUE_LABEL] == "main"


def test_a_cron_job_cannot_claim_a_name():
    cron = "system:serviceaccount:kube-system:cronjob-controller"
    made = Offline(POLICY).create(job(labels=ours(user="alice")), user=cron)
    assert made.labels[QUEUE_LABEL] == name_personal("team", "main", cron, "normal")


@pytest.mark.parametrize("kind", BUILDERS)
def test_every_kind_takes_turns(kind):
    made = Offline(POLICY).create(BUILDERS[kind](labels=ours(queue="main")), user="alice")
    owner = "" if made.answer.workload.is_serving else "alice"
    assert made.labels[QUEUE_LABEL] == name_personal("team", "main", owner, "normal")


def test_a_persons_queues_in_two_namespaces_have_two_names():
    assert name_personal("another", "main", "alice", "normal") != ALICES


def test_servers_share_one_turn():
    assert len({Offline(POLICY).create(lws(), user=each).labels[QUEUE_LABEL] for each in "ab"}) == 1


@pytest.mark.parametrize("labels", [{}, {QUEUE_LABEL: "main"}])
@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_group_stays_in_one_queue_whoever_adds_to_it_and_whatever_the_policy(labels, first, second):
    before, after = (Offline(POLICY if each else {"defaults": DEFAULTS}) for each in (first, second))
    labels = labels | ours(group="g", group_size=2)
    head = before.create(pod("head", labels), user="alice")
    after.source.add_pod(convert(head.object["metadata"] | {"namespace": "team"}, Meta))
    worker = after.create(pod("worker", labels), user="bob")
    assert worker.warnings == []
    assert worker.labels[QUEUE_LABEL] == head.labels[QUEUE_LABEL] == (ALICES if first else "main")


@pytest.mark.parametrize("labels", [ours(priority="high"), {PRIORITY_LABEL: "high"}])
def test_a_waiting_run_follows_its_priority_and_stays_its_submitters(labels):
    usher = Offline(POLICY)
    stored = usher.create(job(), user="alice").object
    bumped = change(usher, stored, labels)
    wanted = {QUEUE_LABEL: name_personal("team", "main", "alice", "high"), PRIORITY_LABEL: "high"}
    assert (bumped.labels.items() >= wanted.items(), bumped.warnings) == (True, [])
    assert bumped.record["labels"][QUEUE_LABEL] == wanted[QUEUE_LABEL]
    assert change(usher, stored, labels, waiting=False).labels[QUEUE_LABEL] == ALICES


def test_a_group_which_cannot_change_its_turn_keeps_its_priority_too():
    usher = Offline(POLICY)
    stored = usher.create(pod("head", ours(group="run", group_size="2")), user="alice").object
    stored = merge_values(stored, {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}})
    bumped = usher.update(stored, merge_values(stored, {"metadata": {"labels": ours(priority="high")}}))
    assert (bumped.labels[QUEUE_LABEL], bumped.labels[PRIORITY_LABEL]) == (ALICES, "normal")
    assert bumped.reasons == ["KeyIgnored"]
    assert "cannot change its turn" in bumped.warnings[0]


@pytest.mark.parametrize("key", [QUEUE_LABEL, *ours(queue="")])
def test_a_move_leads_only_to_its_submitters_queue(key):
    usher = Offline(POLICY)
    stored = usher.create(job(), user="alice").object
    assert change(usher, stored, {key: BOBS}).labels[QUEUE_LABEL] == ALICES
    away = change(usher, stored, {key: "other"})
    assert (away.labels[QUEUE_LABEL], away.warnings) == ("other", [])
    assert change(usher, away.object, {key: "main"}).labels[QUEUE_LABEL] == ALICES


def test_once_it_is_off_new_work_goes_to_the_shared_queue_and_the_rest_stays():
    stored, usher = Offline(POLICY).create(job(), user="alice").object, Offline({"defaults": DEFAULTS})
    assert usher.create(stored, user="alice").labels[QUEUE_LABEL] == "main"
    assert change(usher, stored, {QUEUE_LABEL: "main"}).labels[QUEUE_LABEL] == ALICES


def test_rules_go_on_naming_the_shared_queue():
    usher = Offline(POLICY | {"rules": [{"match": {"queues": "main"}, "allowedRunTime": "1h"}]})
    made = usher.create(job(labels={QUEUE_LABEL: BOBS}))
    assert made.labels[keys.MAX_TIME_LABEL] == "3600"
    assert change(usher, made.object, {keys.MAX_TIME_LABEL: "3601"}).reasons == ["NotAllowed"]


def test_beyond_the_bound_newcomers_share(monkeypatch):
    monkeypatch.setattr(turns, "MAX_QUEUES", 2)
    usher = Offline(POLICY, [queues.local_queue(ALICES)])
    usher.create(job(), user="carol", dry_run=True)
    given = [usher.create(job(), user=each).labels[QUEUE_LABEL] for each in ("bob", "alice", "bob")]
    assert given == [BOBS, ALICES, BOBS]
    late = usher.create(job(), user="carol")  # Bob's counts, though it has yet to be made.
    assert (late.allowed, late.labels[QUEUE_LABEL], late.reasons) == (True, "main", ["QueueShared"])


def test_no_run_gets_a_queue_that_would_not_be_made():
    enforced = POLICY | {"rules": [{"match": {"kinds": "Job"}, "mode": "enforce"}]}
    audited = Offline(enforced, [namespace(annotations=ours(mode="audit"))])
    assert audited.create(job()).labels[QUEUE_LABEL] == "main"
    policy = {"localQueues": [{"name": "remote", "clusterQueue": "remote", "perUser": True}]}
    remote = Offline(policy, kueue={"remote": {"workers": [{"name": "east", "kubeconfigSecret": "east"}]}})
    assert remote.create(job(labels=ours(queue="remote"))).labels[QUEUE_LABEL] == "remote"


def test_a_queue_is_made_only_for_a_run_that_will_be_stored_and_lacks_it():
    usher, make = Offline(POLICY, [queues.local_queue(BOBS)]), AsyncMock()
    usher.reviewer = Reviewer(usher.source, make_queue=make)
    usher.create(job(), user="bob")
    usher.create(job(), user="carol", dry_run=True)
    assert not usher.create(job(labels=ours(priority="none")), user="carol").allowed
    usher.create(job(), user="alice")
    assert [each.args[:2] for each in make.await_args_list] == [("team", ALICES)]
