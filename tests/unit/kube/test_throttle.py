from hypothesis import given
from hypothesis import strategies as st

from kueue_usher.kube.throttle import Throttle


def test_after_a_burst_callers_queue_for_as_long_as_they_will_wait():
    throttle = Throttle(per_second=2, burst=3, clock=lambda: 100)
    assert [throttle.reserve(patience=1) for _ in range(7)] == [0, 0, 0, 0.5, 1, None, None]


def test_a_long_rest_earns_only_one_burst():
    now = 100
    throttle = Throttle(per_second=2, burst=3, clock=lambda: now)
    for now in (100, 10_000):  # noqa: B007
        assert [throttle.reserve() for _ in range(4)] == [0, 0, 0, None]


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 2)), max_size=100))
def test_no_stretch_of_time_has_more_turns_than_the_rate_and_the_burst(calls):
    now, turns = 100.0, []
    throttle = Throttle(per_second=4, burst=3, clock=lambda: now)
    for pause, patience in calls:
        now += pause
        if (wait := throttle.reserve(patience)) is not None:
            turns.append(now + wait)
    for first, start in enumerate(turns):
        for count, end in enumerate(turns[first:], 1):
            assert count <= 3 + 4 * (end - start) + 1e-6
