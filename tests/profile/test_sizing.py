import collections
import random
import tracemalloc

import pytest
from support import MIB

from memguard._profile.snapshots import largest


def sizes(*, is_quick=False, **variables):
    found = largest([variables], is_quick=is_quick)
    return {name: size_bytes / MIB for name, size_bytes, _ in found if size_bytes}


class Holder:
    def __init__(self, rows):
        self.rows = rows


VOCABULARY = [f"word {n}" for n in range(1000)]
rng = random.Random(0)
MAKERS = {
    "strings": lambda: ["x" * int(rng.expovariate(1 / 200) + 2) for _ in range(30_000)],
    "shared words": lambda: [rng.choices(VOCABULARY, k=50) for _ in range(10_000)],
    "records": lambda: [{"id": n + 1000, "text": f"row {n}" * 9} for n in range(20_000)],
    "dict": lambda: {f"key {n}": [float(n)] * 9 for n in range(20_000)},
    "set": lambda: {f"key {n}" * 9 for n in range(30_000)},
    "deque": lambda: collections.deque(bytes(300) for _ in range(20_000)),
    "one object": lambda: [b"x" * rng.randint(MIB, MIB)] * 100_000,
    "two containers of the same records": lambda: Holder(
        (rows := [Holder(str(n) * 30) for n in range(20_000)], dict(enumerate(rows)))
    ),
    "dict whose values grow": lambda: {n: "x" * (n // 20) for n in range(20_000)},
    "attribute": lambda: Holder([Holder(str(n) * 30) for n in range(20_000)]),
}


@pytest.mark.parametrize("name", MAKERS)
def test_estimates_are_near_what_was_allocated(name):
    tracemalloc.start()
    try:
        value = MAKERS[name]()
        true_mib = tracemalloc.get_traced_memory()[0] / MIB
    finally:
        tracemalloc.stop()
    for is_quick in (False, True):
        assert sizes(value=value, is_quick=is_quick)["value"] == pytest.approx(true_mib, rel=0.2)


def test_arrays_and_tables_count_what_is_in_memory_once(tmp_path):
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from PIL import Image

    count = 2 * MIB
    table = pa.table({"n": pa.repeat(1, count)})
    with pa.ipc.new_file(str(tmp_path / "t.arrow"), table.schema) as file:
        file.write(table)
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", float, (count,))
    mapped[:] = 1
    found = sizes(
        slice_of_unnamed=np.ones(count)[:5],
        untouched=np.empty(100 * count),
        mapped=mapped,
        frame=pd.DataFrame({"a": np.ones(count)}),
        table=table,
        mapped_table=pa.ipc.open_file(pa.memory_map(str(tmp_path / "t.arrow"))).read_all(),
        polars=pl.DataFrame({"a": np.ones(count)}),
        images=[Image.new("RGB", (1024, 1024), "red") for _ in range(4)],
        lazy=pl.LazyFrame({"a": [1]}).map_batches(pytest.fail),
    )
    expected = dict.fromkeys(("slice_of_unnamed", "frame", "table", "polars", "images"), 16)
    assert found == pytest.approx(expected, rel=0.1)


def test_the_work_is_bounded_however_large_or_deep_the_value():
    deep = []
    for _ in range(5000):
        deep = [deep, deep]
    wide = [[[[str(n)] * 99] * 99] * 99 for n in range(300)] * 3000
    tracemalloc.start()
    try:
        sizes(deep=deep, wide=wide)
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()
