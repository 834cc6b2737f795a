"""Functions whose rows depend on more than their record, and functions that change unseen."""

import collections
import concurrent.futures
import itertools
import os
import random
import sqlite3
import sys
import time
import types
import uuid

import numpy as np
import pyarrow as pa
import pytest

import memguard

TEXTS = [f"user{n % 100} " + "word " * (n % 7) for n in range(200)]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("memguard._store.mapper.free_after_failure", lambda error: None)
    monkeypatch.setattr("memguard._store.checking._CLOCK_TICK_S", 0)


@pytest.fixture
def build(tmp_path):
    def call(function, data=TEXTS, **options):
        return memguard.map_to_disk(function, data, out=tmp_path / "out", **options)

    return call


def blocks(texts):
    words = " ".join(texts).split()
    return [{"v": words[at : at + 100]} for at in range(0, len(words) - 99, 100)]


def counted(texts):
    return [{"v": [n]} for n in collections.Counter(t.split()[0] for t in texts).values()]


ACROSS_THE_BATCH = {
    "counted": counted,
    "blocks": blocks,
    "distinct": lambda texts: {"v": list(dict.fromkeys(texts))},
    "padded": lambda texts: {"v": [text.ljust(max(map(len, texts))) for text in texts]},
    "centred": lambda texts: {"v": (a := np.float32([*map(len, texts)])) - a.mean()},
    "heavy": lambda texts: {"v": [len(texts)] * len(texts) if len(texts) < 5 else bytes(2**60)},
    "sorted": lambda texts: {"v": sorted(texts)},
    "beside_chance": lambda texts: [{"id": uuid.uuid4(), "v": n} for n in range(len(texts))],
}


@pytest.mark.parametrize("name", ACROSS_THE_BATCH)
def test_rows_that_depend_on_the_batch_are_refused_early(build, name, tmp_path):
    with pytest.raises(memguard.InputError, match=r"the batch, in 'v'\..*check=False"):
        build(ACROSS_THE_BATCH[name], TEXTS * 50)
    assert not list(tmp_path.rglob("*.arrow"))
    assert len(build(ACROSS_THE_BATCH[name], TEXTS[:60], check=False))


def valid_functions():
    cache, own = {}, random.Random(0)
    return {
        "cached": lambda texts: {"v": [cache.setdefault(text, len(text)) for text in texts]},
        "rare_draws": lambda texts: [{"v": t} for t in texts if random.random() > 0.03],
        "own_draws": lambda texts: {"v": own.sample(range(10**9), len(texts))},
        "unseeded": lambda texts: {"v": np.random.default_rng().random(len(texts))},
        "rounding": lambda texts: {"v": [len(text) + 1e-4 * len(texts) for text in texts]},
        "stamped": lambda texts: [{"v": t, "at": time.time(), "pid": os.getpid()} for t in texts],
        "late_types": lambda texts: [
            {"v": len(t) / 2 if len(t) % 2 else 1, t[4]: []} for t in texts
        ],
        "late_rows": lambda texts: [{"v": text} for text in texts if text.startswith("user77")],
    }


@pytest.mark.parametrize("name", valid_functions())
def test_valid_functions_build_and_open_again(build, name):
    first = build(valid_functions()[name], workers=2)
    assert build(valid_functions()[name]).cache_files == first.cache_files


def test_a_few_dozen_records_are_run_again_and_only_in_a_copy(build, tmp_path):
    def logged(texts):
        for name, mode in (("calls", "a+"), ("notes", "a")):  # a copy's are dropped in mode "a"
            with (tmp_path / name).open(mode) as file:
                file.write("." * len(texts))
        print(len(texts), file=log, flush=True)
        passed.extend(texts)
        return {"v": texts}

    with open(tmp_path / "log", "w") as log:
        passed = []
        build(logged)
    assert passed == TEXTS
    assert sum(map(int, (tmp_path / "log").read_text().split())) == 200
    assert (tmp_path / "calls").stat().st_size == 200 + 28 + 12
    assert (tmp_path / "notes").stat().st_size == 200


def test_the_files_that_a_random_function_saves_stay_those_of_its_rows(build, tmp_path):
    def saved(some):
        draws = [str(random.random()) for _ in some]
        for n, draw in zip(some, draws, strict=True):
            (tmp_path / f"{n}.txt").write_text(draw)
        return {"v": draws}

    for _ in range(2):
        assert build(saved, 30)[:]["v"] == [(tmp_path / f"{n}.txt").read_text() for n in range(30)]


def distinct_by(seen, fail=lambda texts: None):
    def distinct(texts):
        rows = [
            {"v": k} for k in (t.split()[0] for t in texts) if k not in seen and not seen.add(k)
        ]
        fail(texts)
        return rows

    return distinct


USERS = [f"user{n}" for n in range(100)]


@pytest.mark.parametrize("workers", [2, "auto"])
def test_state_is_refused_with_several_workers(build, workers):
    numbers = itertools.count()
    for function in (distinct_by(set()), lambda texts: [{"v": next(numbers)} for _ in texts]):
        with pytest.raises(memguard.InputError, match=r"each worker.*without workers"):
            build(function, workers=workers)
    assert build(distinct_by(set()), workers=1)[:]["v"] == USERS


@pytest.mark.parametrize("at", [0, 7, 150])
def test_state_starts_again_and_is_never_left_over(build, tmp_path, at):
    def stop(texts):
        if TEXTS[at] in texts and (tmp_path / "stop").exists():
            raise KeyboardInterrupt

    (tmp_path / "stop").touch()
    with pytest.raises(KeyboardInterrupt):
        build(used := distinct_by(set(), stop))
    (tmp_path / "stop").unlink()
    with pytest.raises(memguard.InputError, match="Reset `seen`"):
        build(used)
    used = distinct_by(set(), stop)
    for _ in range(2):
        assert build(used)[:]["v"] == USERS
    with pytest.raises(memguard.InputError, match="Reset `seen`"):
        build(used, overwrite=True)
    assert len(list(tmp_path.glob("out/memguard-*"))) == 1


@pytest.mark.parametrize(("error", "at"), [(MemoryError, 3), (MemoryError, 50), (ValueError, 50)])
def test_state_is_never_passed_a_record_twice(build, error, at):
    def fail(texts):
        if TEXTS[at] in texts:
            raise error

    with pytest.raises(memguard.InputError, match=r"cannot be repeated.*max_items=1"):
        build(distinct_by(set(), fail), on_error="skip")
    rows = build(distinct_by(set(), fail), on_error="skip", max_items=1)
    assert rows[:]["v"] == USERS[:at] + USERS[at + 1 :]


def numbering(stop=lambda: None):
    """Its first records all have one label, and a repeated call gives the same rows."""
    ids = {}

    def number(some):
        if 150 in some:
            stop()
        return {"v": [ids.setdefault(n // 50, len(ids)) for n in some]}

    return number


@pytest.mark.parametrize("count", [200, 10**6])
def test_a_growing_vocabulary_is_refused_with_several_workers(build, tmp_path, count):
    with pytest.raises(memguard.InputError, match="each worker"):
        build(numbering(), count, workers=2)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.arrow")) < 10**6


@pytest.mark.parametrize("workers", [None, 1])
def test_a_growing_vocabulary_starts_again_and_opens_again(build, tmp_path, workers):
    def stop():
        if not (tmp_path / "go").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(numbering(stop), 200, workers=workers, max_items=10)
    (tmp_path / "go").touch()
    first, again = (build(numbering(stop), 200, workers=workers) for _ in range(2))
    assert first[:]["v"] == [n // 50 for n in range(200)]
    assert again.cache_files == first.cache_files


def test_a_batch_that_matters_only_later_is_refused(build):
    def filled(some):
        return {"v": [len(some) if n > 20 and n % 5 == 0 else n for n in some]}

    with pytest.raises(memguard.InputError, match="what else is in the batch"):
        build(filled, 200)


def under_headings(state=None):
    """Neither its first records nor its last have a heading among them."""

    def headed(some):
        last = {} if state is None else state
        return {"v": [last.update({"n": n} if n % 50 == 20 else {}) or last.get("n") for n in some]}

    return headed


@pytest.mark.parametrize(("state", "workers"), [(None, None), ({}, 2)])
def test_a_heading_is_carried_forward_only_in_one_process(build, state, workers):
    with pytest.raises(memguard.InputError, match="records before them, in 'v'"):
        build(under_headings(state), 200, workers=workers)
    assert build(under_headings({}), 200, overwrite=True)[20:]["v"] == [
        n - (n - 20) % 50 for n in range(20, 200)
    ]


def test_a_function_may_edit_the_arrays_in_its_records(build):
    def shifted(rows):
        for row in rows:
            row["v"] += 1
        return rows

    assert build(shifted, [{"v": np.zeros(1)} for _ in range(50)])[:]["v"] == [[1]] * 50


def test_a_pool_that_a_fork_lacks_is_refused(build, monkeypatch):
    monkeypatch.setattr("memguard._store.workers._HUNG_AFTER_S", 0.5)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(memguard.InputError, match="Make the pool inside"):
            build(lambda texts: {"v": [*pool.map(len, texts)]}, workers=1)


def test_a_function_for_datasets_map_gets_a_hint(build):
    with pytest.raises(memguard.RecordFailed, match="a list of records, and not a row"):
        build(lambda batch: {"v": batch["text"]}, [{"text": "a"}])


def test_the_check_loses_no_row_of_a_function_that_logs_records_in_files(build, tmp_path):
    def once(numbers):
        new = [n for n in numbers if not (tmp_path / str(n)).exists()]
        return [{"v": n} for n in new if not (tmp_path / str(n)).touch()]

    for _ in range(2):
        assert build(once, 40)[:]["v"] == [*range(40)]


def test_a_seeded_function_does_not_repeat_its_draws_when_it_resumes(build, tmp_path):
    def make():
        generator = np.random.default_rng(0)

        def draw(numbers):
            if 150 in numbers and not (tmp_path / "go").exists():
                raise KeyboardInterrupt
            return {"v": generator.random(len(numbers))}

        return draw

    with pytest.raises(KeyboardInterrupt):
        build(make(), 200)
    (tmp_path / "go").touch()
    drawn = build(make(), 200)[:]["v"]
    assert len(set(drawn)) == 200 and drawn[:12] == np.random.default_rng(0).random(12).tolist()


@pytest.mark.parametrize("has_state", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_function_that_cannot_run_in_a_fork_is_checked_too(build, has_state, monkeypatch):
    import polars as pl

    monkeypatch.setattr("memguard._store.checking._CONFIRMING_MODES", ("singles", "batches"))
    calls = []

    def centred(texts):
        calls.extend(texts if has_state else ())
        frame = pl.DataFrame({"v": [*map(len, texts)]})
        return frame.lazy().select(pl.col("v") - pl.col("v").mean()).collect()

    with pytest.raises(memguard.InputError, match="depend on what else is in the batch"):
        build(centred, max_items=5)
    assert calls == (TEXTS[:12] if has_state else [])


def test_a_retry_sees_no_edit_and_the_callers_records_stay(build):
    import pandas as pd

    def edit(chats):
        for chat in chats:
            chat["messages"].insert(0, "system")
        if len(chats) > 5:
            raise MemoryError
        return chats

    chats = [{"messages": [text]} for text in TEXTS]
    for data in (chats, pd.DataFrame(chats)):
        assert build(edit, data, overwrite=True)[:]["messages"] == [["system", t] for t in TEXTS]
    assert chats == [{"messages": [text]} for text in TEXTS]
    with pytest.raises(memguard.InputError, match="hold a list_iterator"):
        uncopied = [chat | {"rest": iter([])} for chat in chats]
        build(lambda some: edit([{"messages": []} for _ in some]), uncopied, overwrite=True)


def by_opening(folder, value, monkeypatch):
    (path := folder / "template").write_text(value)
    os.utime(path, ns=(0, 0))
    return lambda: path.read_text()


def by_an_open_file(folder, value, monkeypatch):
    (folder / value).write_text(value)
    file = open(folder / value)  # noqa: SIM115
    return lambda: os.pread(file.fileno(), 9, 0).decode()


def by_a_helpers_helper(folder, value, monkeypatch):
    (folder / "own_helper.py").write_text("from own_inner import VALUE")
    (folder / "own_inner.py").write_text(f"VALUE = {value!r}")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    for name in ("own_helper", "own_inner"):
        sys.modules.pop(name, None)
    __import__("own_helper")

    def read():
        import own_helper

        return own_helper.VALUE

    return read


def by_the_environment(folder, value, monkeypatch):
    monkeypatch.setenv("OWN_SETTING", value)
    return lambda: os.environ["OWN_SETTING"]


def by_the_order_of_a_dict(folder, value, monkeypatch):
    labels = dict.fromkeys([value, *map(str, range(1000)), "a", "b"])
    return lambda: next(iter(labels))


def by_a_database(folder, value, monkeypatch):
    database = sqlite3.connect(folder / "lookup.db", isolation_level=None)
    database.executescript(f"create table if not exists {value} (v)")
    return lambda: database.execute("select max(name) from sqlite_master").fetchone()[0]


def by_native_code(folder, value, monkeypatch):
    options = types.SimpleNamespace(path=str(folder / "lookup"))
    (folder / "lookup").write_text(value)
    return lambda: pa.OSFile(options.path).read().decode()


def by_what_no_hook_sees(folder, value, monkeypatch):
    (folder / "link").unlink(missing_ok=True)
    (folder / "link").symlink_to(value)
    return lambda: os.readlink(folder / "link")


@pytest.mark.parametrize(
    ("reading", "first", "said"),
    [
        (by_opening, 150, "the file .*template"),
        (by_an_open_file, 150, "the file in file"),
        (by_a_helpers_helper, 150, "the module own_inner"),
        (by_the_environment, 150, r"\$OWN_SETTING"),
        (by_the_order_of_a_dict, 150, "the order of labels"),
        (by_a_database, 150, "the file .*lookup"),
        (by_native_code, 150, "the file .*lookup"),
        (by_what_no_hook_sees, 0, "for the same records, in 'v'"),
        (by_what_no_hook_sees, 150, "for the same records, in 'v'"),
    ],
)
def test_a_change_is_noticed(reading, first, said, build, tmp_path, monkeypatch):
    """Only the records from `first` on show it. Packing keeps none of those to replay."""
    pack = 2 if reading in (by_opening, by_an_open_file, by_native_code) or not first else None

    def function_with(value):
        read = reading(tmp_path, value, monkeypatch)
        return lambda some: {"v": [[read() if n >= first else ""] * 2 for n in some]}

    for _ in range(2):
        assert build(function_with("a"), 200, pack=pack)[199]["v"] == ["a", "a"]
    with pytest.raises(memguard.InputError, match=said):
        build(function_with("b"), 200, pack=pack)
    assert build(function_with("b"), 200, pack=pack, overwrite=True)[199]["v"] == ["b", "b"]


def test_a_vocabulary_may_come_in_any_order(build):
    def function_with(seed):
        vocabulary = {str(n): n for n in random.Random(seed).sample(range(2000), 2000)}
        return lambda some: {"v": [vocabulary[str(n)] for n in some]}

    assert build(function_with(1), 99).cache_files == build(function_with(2), 99).cache_files


def test_the_order_of_ids_counts_unless_they_are_shuffled(build):
    def function_with(*last):
        vocabulary = {str(n): n for n in (*range(1000), *last)}
        return lambda some: {"v": [list(vocabulary)[n] if n == 1000 else "" for n in some]}

    build(function_with(1000, 1001), 1002)
    with pytest.raises(memguard.InputError, match="the order of vocabulary"):
        build(function_with(1001, 1000), 1002)


def test_a_file_that_the_function_converts_to_is_no_change(build, tmp_path):
    def function(some):
        os.system(f"echo {some[0]} > '{tmp_path}/converted'")
        return {"v": [(tmp_path / "converted").read_text()[:0] for _ in some]}

    assert build(function, 200).cache_files == build(function, 200).cache_files
