"""A suggestion is one that the policy allows, and with which the replay starts the run at once."""

import pytest
from msgspec.structs import replace

from kueue_usher import keys
from kueue_usher.answers.answer import Amendment
from kueue_usher.api.meta import Owner, convert
from kueue_usher.chart.flavors import name_flavor
from kueue_usher.decision.case import User
from tests.harness import queues
from tests.harness.manifests import (
    job,
    jobset,
    ours,
    require,
    runtime,
    sky_pod,
    sky_services,
    template,
    train_job,
)
from tests.unit.commands.why.stage import GPU, TYPE, Stage, refer, train

A100 = "with kueue-usher.io/accelerator=A100 it would start now"


def fill(stage, reserved=16, spot=8, a100=16):
    for flavor, gpus, settings in (
        ("H100/reserved", reserved, {}),
        ("H100/spot", spot, {}),
        ("A100", a100, {"accelerator": "A100"}),
    ):
        if gpus:
            stage.submit(train(f"on-{flavor[-4:].lower()}", gpus, 1, **settings), holds=flavor)
    return stage


def suggest(stage, *manifests, target="train", user="dev", **facts):
    stage.submit(*manifests, user=user)
    return stage.ask(target, **facts).suggestions


def test_nothing_is_suggested_where_nothing_helps():
    assert suggest(fill(Stage()), train()) == []


def test_another_accelerator():
    assert suggest(stage := fill(Stage(), a100=0), train()) == [A100]
    assert stage.ask().changes == [Amendment(ours(accelerator="A100"))]


def test_an_accelerator_for_which_others_wait_is_no_help():
    stage = fill(Stage(), a100=0)
    stage.submit(train("earlier", accelerator="A100"))
    assert suggest(stage, train()) == []


def test_another_pool_by_the_key_that_the_run_has():
    stage = fill(Stage(), spot=0)
    assert suggest(stage, job("train", annotations=ours(pool="reserved"), gpus=8)) == [
        "with kueue-usher.io/pool=spot it would start now"
    ]
    assert stage.ask().changes == [Amendment(annotations=ours(pool="spot"))]


@pytest.mark.parametrize(
    ("labels", "allowed", "key"),
    [
        ({}, None, "kueue-usher.io/queue"),
        ({keys.QUEUE_LABEL: "main"}, None, keys.QUEUE_LABEL),
        ({}, ["spare"], "kueue-usher.io/queue"),
        ({}, [], None),
    ],
)
def test_another_queue_if_the_policy_allows_it(labels, allowed, key):
    spare = queues.cluster_queue("spare", {name_flavor("H100/spot"): {GPU: 16, "cpu": 16}})
    stage = fill(Stage([spare, queues.local_queue("spare", "spare")], allowedQueues=allowed))
    assert suggest(stage, train(labels=labels)) == [f"with {key}=spare it would start now"] * bool(key)


@pytest.mark.parametrize(
    ("preempts", "allowed", "priority"),
    [(True, None, "high"), (True, ["urgent"], "urgent"), (True, [], None), (False, None, None)],
)
def test_the_lowest_priority_that_is_allowed_and_enough(preempts, allowed, priority):
    found = suggest(
        fill(Stage(preempts=preempts, allowedPriorities=allowed)),
        train(),
    )
    assert found == [
        f"with kueue-usher.io/priority={priority} it would start now, by preempting 1 run"
    ] * bool(priority)


def test_the_limits_are_those_of_who_submitted_it():
    rules = [
        {"match": {"users": "ann"}, "allowedPriorities": ["high"]},
        {"match": {"groups": "leads"}, "allowedPriorities": ["urgent"]},
    ]
    stage = fill(Stage(preempts=True, rules=rules, allowedPriorities=[]))
    assert "=high" in suggest(stage, train("anns"), target="anns", user="ann")[0]
    assert suggest(stage, train("bobs"), target="bobs", user="bob", caller=User("ann", ("leads",))) == []
    assert "those of bob are not known" in stage.ask("bobs").unchecked[0]
    assert "=urgent" in stage.ask("bobs", caller=User("bob", ("leads",))).suggestions[0]


def test_the_most_pods_or_devices_that_fit():
    assert suggest(fill(Stage(), reserved=3), train(count=4, gpus=4)) == [
        "with 3 pods instead of 4 it would start now",
        "with 3 H100 for each pod instead of 4 it would start now",
    ]


def test_of_a_jobset_the_largest_pod_set_is_cut():
    stage = fill(Stage(), reserved=4)
    found = suggest(
        stage, jobset("train", roles={"leader": (1, template()), "workers": (4, template(gpus=4))})
    )
    assert found[0] == "with 3 pods in workers instead of 4 it would start now"


def test_a_launch_is_tried_whole_and_without_the_type_that_it_selects():
    def launch(a100):
        stage = fill(Stage(sky_services("sky", 2)), a100=a100)
        pods = [sky_pod("sky", place, gpus=8, affinity=require({TYPE: ["h100"]})) for place in (0, 1)]
        return suggest(stage, *pods, target="sky")

    assert launch(a100=0) == [
        "with kueue-usher.io/accelerator=A100 in place of the type that its pods select, it would start now"
    ]
    assert launch(a100=8) == []


def test_a_run_that_the_policy_would_now_place_otherwise():
    stage, later = fill(Stage(), a100=0), Stage(accelerator="A100")
    found = suggest(stage, train(), policy=later.usher.source.policy)
    assert found == ["submitted again as it is, it would start now"]


def test_a_run_that_is_due_or_waits_for_more_than_quota_gets_none():
    assert suggest(Stage(), train()) == []
    stage = fill(Stage(), a100=0)
    stage.submit(train(), conditions=[{"type": "QuotaReserved", "status": "False", "reason": "Waiting"}])
    answer = stage.ask()
    assert (answer.reason, answer.suggestions, answer.starts_at) == ("WaitingForPodsReady", [], None)
    assert answer.resources[GPU] == "16"


def test_a_trainjob_gets_suggestions_from_its_runtimes_pods():
    stage = fill(Stage([runtime(gpus=8)]), a100=0)
    stage.submit(train("like-it", 1))
    stored = stage.store(stage.usher.create(train_job("train")).object)
    like = stage.workloads[-1]
    owners = (convert(refer(stored), Owner),)
    stage.workloads[-1] = replace(like, metadata=replace(like.metadata, owner_references=owners))
    assert stage.ask("trainjob/train").suggestions == [A100]
