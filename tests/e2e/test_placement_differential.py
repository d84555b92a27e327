"""Our answers against what the real Kueue and kube-scheduler do, on seeded cases. Run with -s for the counts.

tests/unit/decision/placement/test_replay.py makes the same comparison from the recorded trials alone.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.e2e.scheduling import list_templates
from tests.e2e.trials import CLUSTER_OPTIONS, Trials
from tests.harness import ApiError, Release, eventually, queues
from tests.unit.decision.placement.comparison import REFUSED, Answer, Comparison
from tests.unit.decision.placement.foresight import foresee

pytestmark = [
    pytest.mark.real_kueue,
    pytest.mark.real_jobset,
    pytest.mark.real_lws,
    pytest.mark.timeout(3600),
]


def submit(cluster, namespace, run):
    try:
        created = [cluster.create(each, namespace, dry_run=True) for each in run]
    except ApiError as error:
        if "kueue-usher:" not in error.message:
            raise
        return Answer([], [error.message])
    return Answer(created, [text for each in created for text in each.warnings if "kueue-usher:" in text])


def summarize(answer):
    specs = [template["spec"] for each in answer.objects for template in list_templates(each)]
    return answer.is_report, [(each.get("nodeSelector") or None, each.get("affinity")) for each in specs]


def ask_webhook(release, namespace, pool, case, offline):
    """Make the cluster that of this case alone, and submit its run."""
    cluster, values = release.cluster, case.cluster.build_values()
    objects = list(pool.map(cluster.create, case.list_objects()))
    data = {"policy.yaml": json.dumps(values["policy"]), "chart.yaml": json.dumps({"kueue": values["kueue"]})}
    cluster.patch(release.find_policy(), {"data": data})
    release.wait_for_policy()
    answers = []

    def has_caught_up():
        """Nothing says when the server's watches have, but it then answers as `explain` does."""
        answers.append(submit(cluster, namespace, case.run.build_manifests()))
        return summarize(answers[-1]) == summarize(offline)

    with suppress(AssertionError):  # The test ends by naming every case in which it never does.
        eventually(has_caught_up, 15)
    list(pool.map(cluster.delete, objects))
    return answers[-1]


def test_what_can_be_placed_gets_nodes_and_the_rest_is_reported(make_cluster, monkeypatch):
    monkeypatch.setenv("GOGC", "400")  # The control planes are short of CPU time, not of memory.
    comparison = Comparison()
    cases = comparison.cases
    offline = {case.name: case.ask_offline(keep=False) for case in cases}
    with make_cluster(controllers=False) as cluster, ThreadPoolExecutor(8) as pool:
        release, namespace = Release(cluster), cluster.make_namespace()
        cluster.create(queues.local_queue(), namespace)
        answers = {
            each.name: ask_webhook(release, namespace, pool, each, offline[each.name]) for each in cases
        }

    # The trials of each flavor do not depend on our code, and take long. So they run only to be recorded.
    is_recording = bool(os.environ.get("USHER_TEST_RECORD"))
    with make_cluster(**CLUSTER_OPTIONS) as cluster:
        trials = Trials(cluster, tries_flavors=is_recording)
        trials.run(cases, answers)
    if is_recording:
        comparison.recording.confirm(trials.results)

    recorded, fates = comparison.recording.replay(), dict.fromkeys(answers, REFUSED) | trials.fates
    unforeseen = {
        case.name: (foreseen, fates[case.name])
        for case in cases
        if (foreseen := foresee(case, recorded[case.name], answers[case.name])) != fates[case.name]
    }
    unlike = [name for name in answers if summarize(answers[name]) != summarize(offline[name])]
    print(f"\nThe replay's fate and the real one, where they differ: {unforeseen}")
    comparison.judge(recorded, answers, fates)
    assert not unlike, "the server and explain answer differently"
