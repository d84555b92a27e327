"""What `why` says against what the real Kueue then does, on seeded scenarios. Run with -s for the figures.

tests/unit/diagnosis/forecast/test_recorded.py makes the same comparison with the verdicts recorded here.
"""

import os

import pytest

from tests.e2e.forecast_trials import Trials
from tests.e2e.trials import CLUSTER_OPTIONS, drop_queue_status
from tests.harness import crds
from tests.unit.diagnosis.forecast.comparison import judge, open_recording
from tests.unit.diagnosis.forecast.scenarios import list_scenarios

# Beside other control planes, Kueue gets too little CPU to admit runs on time.
pytestmark = [pytest.mark.real_kueue, pytest.mark.alone, pytest.mark.timeout(1800)]


def test_the_cause_the_remedies_and_the_start_are_as_said(make_cluster):
    scenarios = list_scenarios(os.environ.get("USHER_TEST_SEED", "0"))
    with make_cluster(**CLUSTER_OPTIONS) as cluster:
        drop_queue_status(cluster)
        # There are no pods, and each of these would be sent every change of a Workload.
        cluster.control_plane.processes["kube-controller-manager"].kill()
        trials = Trials(cluster)
        trials.run(scenarios)

    if os.environ.get("USHER_TEST_RECORD"):
        version = crds.find_upstream("kueue").name.removeprefix("kueue-")
        open_recording(scenarios).write(trials.verdicts, version)
    print(f"\n{trials.repeats} scenarios were set up again, since a holder had ended before the question")
    judge(scenarios, trials.answers, trials.verdicts)
