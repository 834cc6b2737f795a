"""A retry starts from what the first attempt did, or there is none."""

import collections
import csv
import functools
import io
import logging
import os
import queue
import random
import shutil
import sqlite3
import time
import types
import uuid

import numpy as np
import pandas as pd
import pytest
from support import TOKENIZER, run_python

import memguard
from memguard._resize.state import state_fingerprint


def retried(use, value, **options):
    def build(n):
        result = use(value)
        if n > 3:
            raise MemoryError
        return result

    return memguard.downsize(build, {"n": 9}, **options)


class Job:
    def __init__(self):
        self.rows, self.offset = [], 0

    def adds(self, n):
        self.rows.append(n)
        if n > 3:
            raise MemoryError

    def starts_afresh(self, n):
        self.rows = []
        self.offset = n
        self.adds(n)


def counter():
    count = 0

    def up():
        nonlocal count
        count += 1

    return up


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (a)")
    return connection


def doubled(array):
    array *= 2


CHANGES = {
    "list": (list, lambda rows: rows.append(1)),
    "popped": (lambda: collections.deque("ab"), collections.deque.pop),
    "deep": (lambda: {"a": [({"n": -1},)]}, lambda d: d["a"][0][0].update(n=-2)),
    "row": (lambda: [{"s": "a"} for _ in range(3000)], lambda rows: rows[2500].update(s="b")),
    "counter": (lambda: collections.Counter("a"), lambda counts: counts.update("a")),
    "set": (set, lambda seen: seen.add(1)),
    "attribute": (Job, lambda job: setattr(job, "offset", 5)),
    "bound method": (lambda: [].append, lambda add: add(1)),
    "closure": (counter, lambda up: up()),
    "iterator": (lambda: iter([1, 2]), next),
    "generator": (lambda: (n for n in range(9)), next),
    "map": (lambda: map(str, enumerate(range(9))), next),
    "file": (lambda: io.StringIO("a\nb\n"), next),
    "csv reader": (lambda: csv.reader(["a", "b"]), next),
    "csv writer": (lambda: csv.writer(io.StringIO()), lambda writer: writer.writerow("a")),
    "chunks": (lambda: pd.read_csv(io.StringIO("a\n1\n2\n3"), chunksize=1), next),
    "queue": (queue.Queue, lambda waiting: waiting.put(1)),
    "database": (database, lambda db: db.execute("insert into t values (1)")),
    "array": (lambda: np.ones((300_000, 2))[:, 1], doubled),
    "frame": (lambda: pd.DataFrame({"a": [1], "s": ["x"]}), lambda df: df.__setitem__("s", ["y"])),
}
READS = {
    "rows": (lambda: [{"a": float("nan"), "b": [1]}] * 9, lambda rows: [len(row) for row in rows]),
    "cycle": (lambda: (ring := [], ring.append(ring)), repr),
    "unused iterator": (lambda: iter([1]), repr),
    "database": (database, lambda db: db.execute("select * from t").fetchall()),
    "logger": (lambda: logging.getLogger("test"), lambda log: log.warning("tried")),
    "frame": (
        lambda: pd.DataFrame({"a": [1], "s": ["x"], "t": pd.to_datetime([0])}).assign(
            b=2, c=pd.Categorical(["c"]), d=pd.array([None], "Int64"), e=[[1]]
        ),
        lambda df: (df.values, df.loc[0], df.groupby("s").size(), df.a.sum(), repr(df)),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_there_is_no_retry_after_a_change(name):
    make, use = CHANGES[name]
    with pytest.raises(memguard.BudgetExceeded, match=r"`(value|count)`.*check=False") as caught:
        retried(use, make())
    assert len(caught.value.attempts) == 1


@pytest.mark.parametrize("name", READS)
def test_reading_is_no_change(name):
    make, use = READS[name]
    assert retried(use, make()).sizes == {"n": 3}


def test_the_check_can_be_turned_off():
    rows = []
    retried(lambda value: value.append(1), rows, check=False)
    assert rows == [1, 1]


def test_methods_and_partials():
    for build in (Job().adds, functools.partial(Job.adds, Job())):
        with pytest.raises(memguard.BudgetExceeded, match=r"changed `(self|argument 1)`"):
            memguard.downsize(build, {"n": 9})
    memguard.downsize((job := Job()).starts_afresh, {"n": 9})
    assert job.rows == [3]


def test_a_block_may_set_anew_what_it_does_not_read_first():
    rows, cleared, item, options, tried = ["old"], [], "old", types.SimpleNamespace(n=0), []
    for attempt in memguard.attempts({"n": 9}):
        tried.append(attempt.number)
        size, fresh = attempt.sizes["n"], []
        with attempt:
            rows = []
            cleared.clear()
            options.n = size
            for item in range(options.n):
                for each in (rows, cleared, fresh):
                    each.append(item)
            if size > 3:
                raise MemoryError
    assert (rows, cleared, fresh, tried) == ([0, 1, 2], [0, 1, 2], [0, 1, 2], [1, 2])


def test_a_block_may_not_go_on_from_a_failed_attempts_total():
    total = 0
    with pytest.raises(memguard.BudgetExceeded, match="changed `total`"):
        for attempt in memguard.attempts({"n": 9}):
            with attempt:
                total += 1
                raise MemoryError


def test_a_retry_draws_the_same_random_numbers():
    def draw(own):
        return random.random(), np.random.rand(), [each.random() for each in own]

    found = []
    for call in (draw, lambda own: retried(draw, own).value):
        random.seed(0)
        np.random.seed(0)
        found.append(call([np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]))
    assert found[0] == found[1]


@pytest.mark.parametrize("isolate", [False, True])
def test_a_file_is_not_appended_to_twice(tmp_path, isolate):
    def writing(*modes):
        def build(n):
            for mode in modes:
                with open(path, mode) as file:
                    file.write("x" * (10 - n))
            if n > 3:
                raise MemoryError

        return build

    path = tmp_path / "rows.txt"
    with pytest.raises(memguard.InputError, match=r"added to .*rows\.txt"):
        memguard.downsize(writing("a"), {"n": 9}, isolate=isolate)
    assert path.read_text() == "x"
    memguard.downsize(writing("w", "a"), {"n": 9}, isolate=isolate)
    assert path.read_text() == "x" * 14


@pytest.mark.parametrize("isolate", [False, True])
def test_a_failed_attempts_rows_and_shards_are_noticed(tmp_path, isolate):
    def build(n, writes, is_cleared):
        for path in tmp_path.iterdir() if is_cleared else ():
            path.unlink()
        writes(n)
        if n > 3:
            raise MemoryError

    def rows(n):
        with sqlite3.connect(tmp_path / "rows.db") as db:
            db.executescript("create table if not exists t (a); insert into t values (1)")

    def shards(n):
        (tmp_path / f"to-{n}.txt").write_text("rows")

    for writes, said in ((rows, r"added to .*rows\.db"), (shards, r"left .*to-9\.txt")):
        call = functools.partial(build, writes=writes, is_cleared=False)
        with pytest.raises(memguard.InputError, match=said):
            memguard.downsize(call, {"n": 9}, isolate=isolate)
        memguard.downsize(functools.partial(call, is_cleared=True), {"n": 9}, isolate=isolate)
        assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("isolate", [False, True])
def test_leftover_shards_from_native_code_are_noticed(tmp_path, isolate, monkeypatch):
    def build(n, is_cleared):
        time.sleep(0.02)  # the clock of files is coarse
        if is_cleared:
            shutil.rmtree("out")
        os.makedirs("out/k=1", exist_ok=True)
        path = f"out/k=1/{uuid.uuid4()}.parquet"
        if isolate:  # as invisible to Python, and no child has to import pyarrow
            os.system(f"echo rows > {path}")
        else:
            import pandas as pd

            pd.DataFrame({"v": [1]}).to_parquet(path)
        if n > 3:
            raise MemoryError

    monkeypatch.chdir(tmp_path)
    with pytest.raises(memguard.InputError, match=r"left .*k=1/.*\.parquet"):
        memguard.downsize(functools.partial(build, is_cleared=False), {"n": 9}, isolate=isolate)
    memguard.downsize(functools.partial(build, is_cleared=True), {"n": 9}, isolate=isolate)
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


def add_to_hdf5(path, mode="a"):
    import h5py

    with h5py.File(path, mode) as file:
        file[str(len(file))] = [1]
        return len(file)


def add_to_duckdb(path, mode="a"):
    import duckdb

    if mode == "w" and os.path.exists(path):
        os.remove(path)
    with duckdb.connect(path) as db:
        db.execute("create table if not exists t (a int); insert into t values (1)")
        return len(db.sql("from t").fetchall())


def add_by_a_shell(path, mode="a"):
    os.system(f"echo {'>>' if mode == 'a' else '>'} {path}")
    return os.path.getsize(path)


@pytest.mark.parametrize("add", [add_to_hdf5, add_to_duckdb, add_by_a_shell])
def test_native_code_that_appends_to_a_file_is_noticed(add, tmp_path):
    path = str(tmp_path / "rows.data")
    with pytest.raises(memguard.InputError, match=r"added to .*rows\.data, and so has the retry"):
        retried(add, path)
    assert retried(lambda path: add(path, "w"), path).value == 1


@pytest.mark.parametrize("isolate", [False, True])
def test_an_earlier_database_is_never_added_to_twice(isolate, tmp_path, monkeypatch):
    def build(n, mode):
        import h5py

        with h5py.File(os.path.join("deep", "down", f"rows{1}.h5"), mode) as file:
            file[str(n)] = [1]
        if n > 3:
            raise MemoryError

    monkeypatch.chdir(tmp_path)
    os.makedirs("deep/down")
    add_to_hdf5(path := "deep/down/rows1.h5")
    with pytest.raises(memguard.InputError, match=r"rows1\.h5, so a retry could"):
        memguard.downsize(functools.partial(build, mode="a"), {"n": 9}, isolate=isolate)
    assert add_to_hdf5(path) == 3
    memguard.downsize(functools.partial(build, mode="w"), {"n": 9}, isolate=isolate)
    assert add_to_hdf5(path) == 2


def test_open_databases_may_be_read_and_not_added_to(tmp_path):
    import duckdb
    import h5py

    with h5py.File(tmp_path / "a.h5", "w") as file, duckdb.connect() as db:
        rows = file.create_dataset("rows", (1,), "i4", maxshape=(None,))
        for each in (db, duckdb):
            each.execute("create temp table t (a int)")
            assert retried(lambda db: db.sql("from t").fetchall(), each).value == []
            with pytest.raises(memguard.BudgetExceeded, match="has changed"):
                retried(lambda db: db.execute("insert into t values (1)"), each)
            each.execute("drop table t")
        assert retried(lambda rows: rows[0], rows).value == 0
        with pytest.raises(memguard.BudgetExceeded, match="changed `value`"):
            retried(lambda rows: rows.resize(len(rows) + 1, 0), rows)
    with duckdb.connect(tmp_path / "b.duckdb") as db:
        db.execute("create table t (a int)")
        assert retried(lambda db: db.sql("from t").fetchall(), db).value == []
        with pytest.raises(memguard.InputError, match=r"added to .*b\.duckdb"):
            retried(lambda db: db.execute("insert into t values (1)"), db)


@pytest.mark.slow
def test_a_model_may_be_used_and_not_trained():
    script = f"""
        import datasets, torch, transformers
        from sentence_transformers import SentenceTransformer
        from sklearn.linear_model import SGDClassifier
        encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
        tokenizer = transformers.AutoTokenizer.from_pretrained({TOKENIZER!r})
        raw = datasets.Dataset.from_dict({{"text": ["a b " * 400]}})
        layer, linear = torch.nn.Linear(1, 1), SGDClassifier().fit([[0], [1]], [0, 1])
        def outcome(use):
            def build(n):
                use()
                if n > 3: raise MemoryError
            try: return len(memguard.downsize(build, {{"n": 9}}).attempts)
            except memguard.BudgetExceeded as error: return str(error).split("`")[1]
        report(outcomes=[
            outcome(lambda: encoder.encode(["a"])),
            outcome(lambda: raw.map(lambda row: tokenizer(row["text"], truncation=True))),
            outcome(lambda: (layer(torch.ones(1)), linear.predict([[0]]))),
            outcome(lambda: layer(torch.ones(1)).backward()),
            outcome(lambda: linear.partial_fit([[0]], [1])),
        ])
    """
    assert run_python(script).facts["outcomes"] == [2, 2, 2, "layer", "linear"]


def test_any_one_edit_of_a_nested_value_is_seen():
    def grown(depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice([0, -1, 1.5, "a", "é" * 50, b"a", None, True])
        members = [grown(depth - 1) for _ in range(rng.choice([0, 1, 2, 3]))]
        made = rng.choice([list, tuple, lambda values: dict(enumerate(values))])(members)
        holders.extend([made] * (type(made) is not tuple))
        return made

    rng = random.Random(0)
    for _ in range(500):
        holders = []
        holders.append(value := [grown(4)])
        before = state_fingerprint(value)
        assert state_fingerprint(value) == before
        holder, text = rng.choice(holders), repr(value)
        if holder and rng.random() < 0.3:
            del holder[0]
        elif holder:
            holder[rng.randrange(len(holder))] = rng.choice([-2, 1, False, "b", [], (), {}, [[]]])
        assert (state_fingerprint(value) != before) == (repr(value) != text), (text, value)
