"""What `why` says against what the real Kueue was recorded to do. Run with -s for the figures."""

import pytest

from tests.unit.diagnosis.forecast.comparison import ask_again, judge, open_recording
from tests.unit.diagnosis.forecast.scenarios import list_scenarios


@pytest.mark.slow
def test_the_cause_the_remedies_and_the_start_were_as_said():
    scenarios = list_scenarios()
    verdicts = open_recording(scenarios).replay()
    judge(scenarios, {each.name: ask_again(each, verdicts[each.name]) for each in scenarios}, verdicts)
