"""pandas and polars."""

from functools import partial

from sweep.catalogue.inputs import CSV, INTEGERS, JSON_LINES, RECORDS
from sweep.operation import Operation

pandas = partial(Operation, "pandas numpy")
pandas_with_arrow = partial(Operation, "pandas numpy pyarrow")  # which holds text, from pandas 3
polars = partial(Operation, "polars")
streaming = partial(polars, least={"polars": (1, 25)})

PANDAS = INTEGERS + "import pandas as pd; f = pd.DataFrame({'k': a % 50_000, 'v': a})\n"
TEXTS = PANDAS + "t = pd.DataFrame({'k': a[:60_000], 's': [f'w{n} ' * 25 for n in a[:60_000]]})\n"
POLARS = INTEGERS + "import polars as pl; f = pl.DataFrame({'k': a % 50_000, 'v': a})\n"

OPERATIONS = {
    "pandas_merge": pandas(PANDAS, "f.merge(f[:30_000], on='k')"),
    "pandas_groupby": pandas(PANDAS, "f[:500_000].groupby('v').k.agg(['sum', 'max'])"),
    "pandas_factorize": pandas(PANDAS, "pd.factorize(a), f[:300_000].drop_duplicates()"),
    "pandas_value_counts": pandas(PANDAS, "pd.Series(np.arange(700_000)).value_counts()"),
    "pandas_pivot": pandas(
        PANDAS + "long = pd.DataFrame({'r': f.index // 500, 'c': f.index % 500, 'v': a})[:500_000]",
        "long.pivot(index='r', columns='c', values='v')",
    ),
    "pandas_get_dummies": pandas(PANDAS, "pd.get_dummies(f.k[:100_000] % 250)"),
    "pandas_concat": pandas(PANDAS, "pd.concat([f, f], ignore_index=True).astype({'k': float})"),
    "pandas_sort": pandas(PANDAS, "f[:700_000].sort_values(['k', 'v'])"),
    "pandas_rolling": pandas(PANDAS, "f.v.rolling(50).mean(), f.v.rolling(9).max()"),
    "pandas_dates": pandas(
        PANDAS, "pd.Series(a, pd.to_datetime(np.arange(10**6), unit='s')).resample('5s').sum()"
    ),
    "pandas_strings": pandas_with_arrow(PANDAS, "f.v[:120_000].astype(str).str.zfill(90)"),
    "pandas_explode": pandas_with_arrow(TEXTS, "t.s[:12_000].str.split().explode()"),
    "pandas_records": pandas_with_arrow(
        PANDAS + RECORDS, "pd.DataFrame(records).to_dict('records')"
    ),
    "pandas_read_csv": pandas_with_arrow(
        PANDAS + CSV, "pd.read_csv(io.BytesIO(csv), low_memory=False)"
    ),
    "pandas_to_csv": pandas_with_arrow(TEXTS, "t[:40_000].to_csv()"),
    "pandas_to_json": pandas_with_arrow(TEXTS, "t.to_json(orient='records')"),
    "pandas_to_json_numbers": pandas(PANDAS, "f[:500_000].to_json()"),
    "pandas_read_json": pandas_with_arrow(
        PANDAS + JSON_LINES, "pd.read_json(io.BytesIO(jsonl), lines=True, nrows=25_000)"
    ),
    "pandas_parquet": pandas_with_arrow(TEXTS, "pd.read_parquet(io.BytesIO(t.to_parquet()))"),
    "polars_join": polars(
        "import polars as pl; f = pl.DataFrame({'k': [*range(10)] * 250, 'v': range(2500)})",
        "f.join(f, on='k').sort('v', 'v_right')",
    ),
    "polars_group_by": polars(POLARS, "f.lazy().group_by('v').sum().sort('v').collect()"),
    "polars_lazy_join": streaming(
        POLARS + "q = f.lazy().join(f[:60_000].lazy(), on='k').sort('v', 'v_right')",
        "q.collect(engine='streaming')",
    ),
    "polars_lazy_in_memory": streaming(
        POLARS + "q = f.lazy().unique('v').with_columns(s=pl.col('v').cast(str) + 'x' * 20)",
        "pl.collect_all([q.sort('v'), q.select(pl.len())], engine='in-memory')",
    ),
    "polars_lazy_files": streaming(
        POLARS + "f.write_csv('f.csv'); q = pl.scan_csv('f.csv').group_by('v').agg(pl.sum('k'))",
        "q.sink_parquet('out', engine='streaming'); pl.scan_parquet('out').sort('v').collect()",
    ),
    "polars_lazy_callback": streaming(
        POLARS + "text = pl.col('v').map_batches(lambda s: s.cast(str), str, is_elementwise=True)",
        "f.lazy().select(text.cast(pl.Categorical).cast(str) + 'x' * 20)"
        ".collect(engine='streaming')",
    ),
    "polars_from_list": polars(
        "import polars as pl; texts = [f'word {n} ' * 20 for n in range(100_000)]",
        "pl.Series(texts).to_list()",
    ),
    "polars_csv": polars(POLARS + CSV, "pl.read_csv(csv).write_csv()"),
    "polars_parquet": polars(
        POLARS, "f.write_parquet(file := io.BytesIO()); pl.read_parquet(file.getvalue())"
    ),
}
