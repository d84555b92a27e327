"""Quantities and durations: exact for what is valid, and a ValueError for anything else."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kueue_usher.api.meta import convert
from kueue_usher.api.pods import PodSpec, sum_requests
from kueue_usher.api.quantity import format_quantity, parse_quantity
from kueue_usher.memo import MAX_ENTRIES, Memo
from kueue_usher.policy.scalars import MAX_INT32, parse_count, parse_duration

NUMBERISH = st.text("0123456789.+-eEimMkKGhdsw ٣²_\n", max_size=12) | st.text(max_size=6)


@pytest.mark.parametrize(
    ("quantity", "thousandths"),
    [
        (8, 8000),
        (32.0, 32000),
        ("500m", 500),
        ("128.0G", 128 * 10**12),
        ("1Ki", 1024000),
        ("1e3", 10**6),
        ("1n", 1),
    ],
)
def test_a_quantity_is_read_exactly(quantity, thousandths):
    assert parse_quantity(quantity) == thousandths


@given(st.integers(0, 10**24), st.sampled_from(["cpu", "memory"]))
def test_a_formatted_quantity_reads_back(amount, resource):
    assert parse_quantity(format_quantity(amount * 500, resource)) == amount * 500


@given(NUMBERISH | st.floats() | st.integers())
def test_any_quantity_is_a_whole_number_or_a_value_error(quantity):
    with suppress(ValueError):
        assert isinstance(parse_quantity(quantity), int)


@given(NUMBERISH, st.sampled_from([parse_duration, parse_count]))
def test_any_duration_or_count_fits_kueue_or_is_a_value_error(text, parse):
    with suppress(ValueError):
        assert 0 < parse(text) <= MAX_INT32


def cpu(amount, field="requests", **more):
    return {"resources": {field: {"cpu": amount}}, **more}


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [cpu(1), cpu(2, "limits")]}, 3),
        ({"containers": [cpu(1)], "initContainers": [cpu(4), cpu(2)]}, 4),
        ({"containers": [cpu(3)], "initContainers": [cpu(2, restartPolicy="Always")]}, 5),
        ({"containers": [cpu(1)], "initContainers": [cpu(2, restartPolicy="Always"), cpu(4)]}, 6),
        ({"containers": [cpu(1)], "initContainers": [cpu(4), cpu(2, restartPolicy="Always")]}, 4),
        ({"containers": [cpu(1)], "overhead": {"cpu": 1}, **cpu(8)}, 9),
        ({"containers": [cpu(0)]}, 0),
    ],
)
def test_a_pod_is_charged_as_kubernetes_charges_it(spec, cores):
    assert sum_requests(convert(spec, PodSpec)) == ({"cpu": cores * 1000} if cores else {})


def test_a_memo_keeps_neither_large_keys_nor_too_many():
    memo = Memo()
    assert memo.recall("x" * 10**6, lambda: 1) == 1
    assert not memo
    assert [memo.recall("key", lambda each=each: each) for each in (1, 2)] == [1, 1]
    for number in range(3 * MAX_ENTRIES):
        memo.recall(number, int)
        assert memo.recall("key", int) == 1  # What is in use stays.
    assert len(memo) <= MAX_ENTRIES
