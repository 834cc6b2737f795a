"""A join is refused only for a size that it would surely have."""

import random

import polars as pl
import pyarrow as pa
import pyarrow.acero
import pytest
from support import run_python
from versions import skip_unless_cancelled

from memguard._guard.adapters import joins, lazy_joins


@pytest.fixture
def estimates(monkeypatch):
    """What each join asks for with no headroom at all, with keys counted in small slices."""
    asked, adapters = [], {joins.ArrowJoin(): pyarrow.acero, lazy_joins.PolarsJoins(): pl}
    monkeypatch.setattr(joins, "headroom_bytes", lambda: 0)
    monkeypatch.setattr(lazy_joins, "headroom_bytes", lambda wanted_bytes: 0)
    for module in (joins, lazy_joins):
        monkeypatch.setattr(module, "require", asked.append)
    monkeypatch.setattr(joins, "_UNCOUNTED_BELOW_PAIRS", 1)
    monkeypatch.setattr(joins, "_SLICE_ROWS", 150)
    monkeypatch.setattr(joins, "_MOST_KEYS", 30)
    for adapter, library in adapters.items():
        adapter.install(library)
    yield asked
    for adapter in adapters:
        adapter.remove()


def columns(randomly, prefix, as_key):
    count = randomly.randrange(200, 500)
    skewed = [int(randomly.paretovariate(0.4)) for _ in range(count)]
    return {
        "key": [None if randomly.random() < 0.2 else as_key(n % 10**6) for n in skewed],
        "part": [randomly.randrange(2) for _ in range(count)],
        f"{prefix}_row": list(range(count)),
    }


@pytest.mark.parametrize("engine", ["arrow", "polars"])
@pytest.mark.parametrize("seed", range(12))
def test_the_estimate_is_a_close_lower_bound(engine, seed, estimates):
    randomly = random.Random(seed)
    as_key, keys = randomly.choice([int, str, float]), randomly.choice([["key"], ["key", "part"]])
    left, right = (columns(randomly, prefix, as_key) for prefix in "ab")
    if engine == "arrow":
        how = randomly.choice(["inner", "left outer", "right outer", "full outer"])
        size_bytes = pa.table(left).join(pa.table(right), keys, None, how, "_a", "_b").nbytes
    else:
        how = randomly.choice(["inner", "left", "full"])
        joined = pl.DataFrame(left).join(pl.DataFrame(right), keys, how)
        sizes = (16 * len(c) if c.dtype == pl.String else c.estimated_size() for c in joined)
        size_bytes = sum(sizes)  # polars leaves a string's 16 bytes out of its own figure
    assert size_bytes / 4 < estimates[0] <= size_bytes


def test_joins_that_may_not_multiply_rows_are_let_through(estimates):
    rows = {"key": [0, 1] * 200, "row": list(range(400))}
    table, frame = pa.table(rows), pl.DataFrame(rows)
    for how in ("semi", "anti"):
        table.join(table, "key", join_type=f"left {how}")
        frame.join(frame, "key", how)
    frame.join(frame, pl.col("key") + pl.col("row"))
    with pytest.raises(pl.exceptions.ComputeError):
        frame.join(frame, "key", validate="1:1")
    nulls = frame.with_columns(key=pl.lit(None, pl.Int64))
    nulls.join(nulls, "key")
    assert not any(estimates)


def test_real_joins_that_fit_run_and_a_huge_cross_join_is_refused():
    script = """
        import polars as pl
        def table(count, name, kind=pl.Int64):
            return pl.select(pl.int_range(count, dtype=kind).alias(name))
        wide = table(300_000, "a").with_columns(
            (pl.col("a") + n).alias(f"a{n}") for n in range(8)
        )
        text = "x" * 2000 + pl.col("t").cast(str)
        texts = table(1500, "t").select(key=pl.col("t") % 2, text=text)
        with memguard.guard("+104MB"):
            report(cross=len(table(30, "b", pl.Int8).join(wide, how="cross")))
        with memguard.guard("+150MB"):
            report(shared=len(texts.join(table(3000, "n").select(key=pl.col("n") % 2), on="key")))
        try:
            with memguard.guard("+104MB"):
                table(10_000, "a").join(table(10_000, "b"), how="cross")
        except memguard.BudgetExceeded as error:
            report(is_refused=error.requested > 700 * MIB)
    """
    assert run_python(script).facts == {"cross": 9_000_000, "shared": 2_250_000, "is_refused": True}


def test_a_lazy_join_is_counted_only_as_the_in_memory_engine_would_make_it(estimates):
    skip_unless_cancelled("polars")
    frame = pl.DataFrame({"key": [0, 1] * 200, "row": range(400), "other": range(400)})
    lazy = frame.lazy()
    joined = lazy.join(lazy, on="key")
    for query in (joined.sort("row"), joined.select("row", "key")):
        size_bytes = query.collect(engine="in-memory").estimated_size()
        assert size_bytes / 2 < estimates.pop() <= size_bytes
    joined.collect(engine="streaming")
    for query in (
        joined.head(9),
        joined.filter(pl.col("row") < 9),
        lazy.join(lazy, on="key", how="semi"),
        pl.concat([lazy.head(9), joined.select(frame.columns)], parallel=False).head(9),
    ):
        query.collect(engine="in-memory")
    assert not estimates
