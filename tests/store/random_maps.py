"""Maps random typed tables, and compares the rows with plain Python's.

python tests/store/random_maps.py FIRST_SEED COUNT    # in an empty folder

The seeds go through every input format and every container. Each run is a fork, so that it can be
killed, and so that polars' threads never start in the process that forks.
"""

import copy
import csv
import datetime
import decimal
import json
import os
import random
import shutil
import signal
import sys
import traceback
import zoneinfo
from pathlib import Path

import datasets
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import memguard
import memguard._store.mapping
from memguard._store import schedule, workers

PARIS = zoneinfo.ZoneInfo("Europe/Paris")
NUMBERS = {
    pa.int8(): lambda r: r.randint(-128, 127),
    pa.int64(): lambda r: r.choice([r.randint(-9, 9), r.randint(-(2**63), 2**63 - 1)]),
    pa.float64(): lambda r: r.uniform(-1, 1) * 10.0 ** r.randint(-8, 8),
    pa.float32(): lambda r: float(np.float32(r.random())),
}
CELLS = NUMBERS | {
    pa.bool_(): lambda r: r.random() < 0.5,
    pa.string(): lambda r: (
        f"x{''.join(r.choices('aé😀,;|' + chr(34) + chr(10), k=r.randint(0, 6)))}x"
    ),
}
SCALARS = CELLS | {
    pa.uint64(): lambda r: r.choice([1, 2**64 - r.randint(1, 9)]),
    pa.binary(): lambda r: r.randbytes(r.randint(0, 5)),
    pa.date32(): lambda r: datetime.date.fromordinal(r.randint(700_000, 750_000)),
    pa.timestamp("us"): lambda r: (
        datetime.datetime(2000, 1, 1) + r.random() * datetime.timedelta(9000)
    ),
    pa.timestamp("ms", "Europe/Paris"): lambda r: datetime.datetime(
        2020, r.randint(1, 12), 9, tzinfo=PARIS
    ),
    pa.duration("us"): lambda r: datetime.timedelta(microseconds=r.randint(-(10**12), 10**12)),
    pa.decimal128(12, 3): lambda r: decimal.Decimal(r.randint(-(10**11), 10**11)).scaleb(-3),
}


def random_type(r, scalars, depth):
    if depth and r.random() < 0.2:
        return pa.list_(random_type(r, scalars, depth - 1))
    if depth and r.random() < 0.2:
        return pa.struct({name: random_type(r, scalars, depth - 1) for name in "ab"})
    return r.choice(list(scalars))


def random_value(r, kind, null_share):
    if r.random() < null_share:
        return None
    if pa.types.is_list(kind):
        return [random_value(r, kind.value_type, null_share) for _ in range(r.randint(0, 3))]
    if pa.types.is_struct(kind):
        return {each.name: random_value(r, each.type, null_share) for each in kind}
    return SCALARS[kind](r)


def as_csv(rows, table):
    with open("in.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return "in.csv"


def as_text(name, text):
    Path(name).write_text(text, "utf-8")
    return name


def as_shards(rows, table):
    os.makedirs("shards", exist_ok=True)
    for number, some in enumerate(table.to_batches(40)):
        pq.write_table(pa.table(some), f"shards/{number:03}.parquet", row_group_size=7)
    return "shards"


def as_arrow(rows, table):
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write_table(table, 25)
    return "in.arrow"


def as_arrays(rows, table):
    for name in table.column_names:
        np.save(f"{name}.npy", table[name].to_numpy())
    return [f"{name}.npy" for name in table.column_names]


def as_hdf5(rows, table):
    with h5py.File("in.h5", "w") as file:
        file.update({name: table[name].to_numpy() for name in table.column_names})
    return "in.h5"


def arrow_frame(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


# Each with its types, how deep they nest, and whether a value may be missing.
FORMATS = {
    "csv": (as_csv, CELLS, 0, False),
    "jsonl": (
        lambda rows, _: as_text("in.jsonl", "\n".join(map(json.dumps, rows))),
        CELLS,
        2,
        True,
    ),
    "json": (lambda rows, _: as_text("in.json", json.dumps(rows)), CELLS, 2, True),
    "parquet": (as_shards, SCALARS, 2, True),
    "arrow": (as_arrow, SCALARS, 2, True),
    "npy": (as_arrays, NUMBERS, 0, False),
    "hdf5": (as_hdf5, NUMBERS, 0, False),
    "list": (lambda rows, _: rows, SCALARS, 2, True),
    "table": (lambda _, table: table, SCALARS, 2, True),
    "dataset": (lambda _, table: datasets.Dataset(table), SCALARS, 2, True),
    "pandas": (lambda rows, _: pd.DataFrame(rows, dtype=object), SCALARS, 2, True),
    "polars": (lambda _, table: pl.from_arrow(table), SCALARS, 2, True),
    "nullable": (lambda _, table: arrow_frame(table), SCALARS, 0, True),
}
CONTAINERS = {
    "dicts": lambda rows, table: rows,
    "generator": lambda rows, table: (row for row in rows),
    "lists": lambda rows, table: {name: [row[name] for row in rows] for name in table.column_names},
    "arrow": lambda rows, table: table,
    "objects": lambda rows, table: pd.DataFrame(rows, dtype=object),
    "series": lambda rows, table: dict(arrow_frame(table).items()),
    "polars": lambda rows, table: pl.from_arrow(table),
}


def rows_of(record):
    """It edits its record, and gives none, one or two rows."""
    record["n"] = int(record["n"]) + 1
    for value in record.values():
        if isinstance(value, list):
            value.reverse()
    return [record] * (record["n"] % 3)


def run(seed, kill_at):
    r = random.Random(seed)
    format_name, container = list(FORMATS)[seed % 13], list(CONTAINERS)[seed % 7]
    write, scalars, depth, has_nulls = FORMATS[format_name]
    names = ["left", "middle", "right"][: r.randint(1, 3)]
    schema = pa.schema({"n": pa.int64(), **{n: random_type(r, scalars, depth) for n in names}})
    null_share = r.choice([0, 0.2, 0.9]) * has_nulls
    rows = [
        {"n": n, **{name: random_value(r, schema.field(name).type, null_share) for name in names}}
        for n in range(r.choice([1, 10, 60, 200]))
    ]
    if format_name == "csv":  # there a number of 19 digits is a code, and stays text
        rows = [
            {k: v // 10 if type(v) is int and abs(v) > 999 else v for k, v in row.items()}
            for row in rows
        ]
    expected = [row for record in copy.deepcopy(rows) for row in rows_of(record)]
    options = {"budget": r.choice([None, "+150MB", "+400MB"]), "max_items": r.choice([7, 1000])}
    heavy = r.randrange(len(rows))
    options["workers"] = random.Random(f"{seed} {kill_at}").choice([None, None, 1, 2])
    print(seed, format_name, container, len(rows), options, kill_at, flush=True)
    data, leader = write(rows, pa.Table.from_pylist(rows, schema)), os.getpid()
    Path("kill").write_text(f"{leader} {kill_at is not None and int(kill_at * len(rows))}")

    def function(records):
        numbers = [int(record["n"]) for record in records]
        with open("kill", "r+") as file:  # one that it only read would count as part of it
            pid, at = file.read().split()
        if at.isdigit() and int(at) in numbers:
            os.kill(int(pid), signal.SIGKILL)
        result = [row for record in records for row in rows_of(record)]
        if heavy in numbers and len(numbers) > 3 and seed % 2:
            if not is_capped:
                raise MemoryError
            np.ones(500 << 20, "uint8")
        plain = [
            {k: v.item() if isinstance(v, np.generic) else v for k, v in row.items()}
            for row in result
        ]
        return CONTAINERS[container](result, pa.Table.from_pylist(plain, schema))

    is_capped = options["budget"] is not None
    before = copy.deepcopy(rows)
    memguard.map_to_disk(function, data, out="out", progress=False, **options)
    stored = datasets.load_from_disk("out").to_list()
    assert stored == expected, next((a, b) for a, b in zip(stored, expected, strict=True) if a != b)
    assert [{k: family(v) for k, v in row.items()} for row in stored] == [
        {k: family(v) for k, v in row.items()} for row in expected
    ]
    assert rows == before
    assert len(list(Path("out").glob("memguard-*"))) == 1, "it did not resume"


def family(value):
    """What `==` overlooks."""
    if isinstance(value, dict):
        return {name: family(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(family, value)]
    return value.utcoffset() if isinstance(value, datetime.datetime) else type(value)


def status_of(seed, kill_at):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        run(seed, kill_at)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    schedule._SHORTEST_PART_S, workers._HUNG_AFTER_S = 0.01, 0.5
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        os.mkdir(folder := f"seed{seed}")
        os.chdir(folder)
        r = random.Random(-seed)
        for share in sorted(r.random() for _ in range(r.choice([0, 1, 1, 2]))):
            assert status_of(seed, share) in (0, -signal.SIGKILL), seed
        assert status_of(seed, None) == 0, seed
        os.chdir("..")
        shutil.rmtree(folder, ignore_errors=True)
