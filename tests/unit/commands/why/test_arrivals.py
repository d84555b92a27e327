"""When a run that is about to be submitted would start."""

import pytest

from kueue_usher.api.meta import Meta
from kueue_usher.api.view import elsewhere
from kueue_usher.api.workloads import PriorityClass
from kueue_usher.commands.why.arrivals import Arrivals
from tests.harness.manifests import job, ours, pod, sky_pod, sky_services
from tests.unit.commands.why.stage import NO, Stage, train


def foresee(stage, *manifests, **facts):
    arrivals = Arrivals(stage.build_facts(**facts))
    answers = [stage.usher.create(each, keep=True).answer for each in manifests]
    return [arrivals.foresee("team", each.workload, each.decision) for each in answers]


def test_each_run_comes_after_those_before_it():
    starts = foresee(Stage(maxRunTime="2h"), *(train(name) for name in "abc"), train("d", accelerator="A100"))
    assert [each.time.hour for each in starts] == [12, 14, 16, 12]
    assert [each.text.split()[0] for each in starts] == ["now,", "about", "about", "now,"]


@pytest.mark.parametrize(
    "pods",
    [
        [sky_pod("sky", place, gpus=8) for place in (0, 1)],
        [pod(name, ours(group="g", group_size=2), gpus=8) for name in "ab"],
    ],
)
def test_a_group_is_foreseen_once_and_whole(pods):
    stage = Stage(sky_services("sky", 2), maxRunTime="1h")
    stage.submit(train(count=1), holds="H100/reserved")
    assert [each.time and each.time.hour for each in foresee(stage, *pods)] == [13, None]


@pytest.mark.parametrize(
    ("classes", "text"),
    [
        ([PriorityClass(Meta("vital"), 500)], "now, if nothing more urgent arrives; it would preempt 1 run"),
        ([PriorityClass(Meta("vital"), 5)], "unknown, because a run in its way has no time limit"),
        (NO, "unknown, because its priority cannot be read"),
    ],
)
def test_with_no_label_the_pods_priority_counts(classes, text):
    stage = Stage(preempts=True, priority=None)
    stage.submit(train(priority="normal"), holds="H100/reserved")
    (start,) = foresee(stage, job(count=2, gpus=8, priorityClassName="vital"), pod_priorities=classes)
    assert start.text == text


def test_nothing_is_foreseen_of_what_is_not_queued_or_cannot_be_seen():
    assert foresee(Stage(), train(enabled="false")) == foresee(Stage(mode="audit"), train()) == [("", None)]
    stage = Stage()
    stage.view.unknown[elsewhere("Workload")] = NO
    assert "you may not list" in foresee(stage, train())[0].text
