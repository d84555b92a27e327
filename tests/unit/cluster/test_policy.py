import time

import pytest

from kueue_usher.api.meta import ConfigMap
from kueue_usher.cluster import policy
from kueue_usher.cluster.policy import PolicyHolder


def build(text, chart="{}"):
    return ConfigMap(data={"policy.yaml": text, "chart.yaml": chart})


GOOD = build("defaults: {queue: main}")


@pytest.fixture
def holder():
    holder = PolicyHolder("usher-system", "policy", on_change=lambda: None)
    holder.load(None, GOOD)
    assert holder.is_valid
    return holder


@pytest.mark.parametrize(
    "new", [build("defaults: ["), build("unknown: 1"), None], ids=["syntax", "key", "deleted"]
)
def test_the_last_good_policy_stays(holder, new):
    before = holder.current
    holder.load(GOOD, new)
    assert (holder.current, holder.is_valid, holder.errors) == (before, False, 1)
    holder.load(new, GOOD)
    assert holder.is_valid


@pytest.mark.parametrize(
    ("new", "is_ahead"),
    [
        (build("defaults: {queue: other}"), False),
        (build("{}", "kueue: {priorityClasses: {low: 1}}"), True),
        (build("{}", "tas: {levels: [rack]}"), True),
        (build("accelerators: {T4: {nodeLabels: {gpu: t4}}}"), True),
    ],
    ids=["defaults", "kueue", "tas", "accelerators"],
)
def test_a_policy_that_calls_for_other_kueue_objects_is_briefly_ahead(holder, monkeypatch, new, is_ahead):
    assert not holder.is_ahead()
    holder.load(GOOD, new)
    assert holder.is_ahead() == is_ahead
    later = time.monotonic() + policy.UPGRADE_SECONDS
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert not holder.is_ahead()


def test_a_bug_in_reading_a_policy_does_not_end_the_replica(holder, monkeypatch, caplog):
    before = holder.current
    monkeypatch.setattr(policy, "parse_config_map", lambda data: data["absent"])
    holder.load(GOOD, build("{}"))
    assert (holder.current, holder.is_valid) == (before, False)
    assert "KeyError" in caplog.text
