"""Batch sizes, against made-up costs."""

import pytest
from support import MIB

from memguard._store.batch_sizer import BatchSizer, Cost


def sizes(memory_mib=lambda n: 0, output_mib=lambda n: 0, seconds=lambda n: 0):
    sizer, counts = BatchSizer(1000), []
    for _ in range(30):
        counts.append(n := max(int(min(sizer.max_records, sizer.max_bytes / 100)), 1))
        sizer.fitted(
            Cost(n, 100 * n, memory_mib(n) * MIB, output_mib(n) * MIB, seconds(n), 1 << 34)
        )
    return counts


@pytest.mark.parametrize(
    ("costs", "least", "most"),
    [
        ({}, 1000, 1000),
        ({"memory_mib": lambda n: 300}, 1000, 1000),
        ({"memory_mib": lambda n: 300 + n / 4}, 32, 110),
        ({"memory_mib": lambda n: n * n / 100}, 20, 64),
        ({"output_mib": lambda n: n / 2}, 8, 27),
        ({"seconds": lambda n: 6}, 1000, 1000),
        ({"seconds": lambda n: n / 10}, 25, 90),
    ],
)
def test_batches_settle_where_their_cost_is_modest(costs, least, most):
    counts = sizes(**costs)
    assert least <= counts[-1] <= max(counts) <= most


def test_heavy_records_are_paired_only_once():
    assert sizes(memory_mib=lambda n: 200 * n) == [1, 2, *[1] * 28]
