"""Samples of Parquet, Arrow, datasets, JSON arrays, NumPy and HDF5 files."""

import datetime
import decimal
import gzip
import json
import os
import pickle

import datasets
import h5py
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fuzzing import FUZZ
from hypothesis import given
from hypothesis import strategies as st
from sampling import is_spread, largest_sample, make, names_under, open_samples, records_of

import memguard
from memguard._corpus import source
from memguard._corpus.options import InputOptions
from memguard._corpus.readers import parquet
from memguard._corpus.readers.json_array import JsonArrayReader
from memguard._corpus.source import ignore_progress
from memguard._forecast.sampling import shards
from memguard._forecast.sampling.sampler import Strategy

COUNT, HEAVIEST = 10_000, 7777
TEXTS = ["word " * (400 if n == HEAVIEST else n % 23) for n in range(COUNT)]
TABLE = pa.table({"id": range(COUNT), "text": TEXTS}).replace_schema_metadata({"made": "here"})


def check_rows(ids, texts):
    assert COUNT / 40 < len(ids) <= COUNT / 22
    assert is_spread(ids, COUNT)
    assert HEAVIEST in ids
    assert texts == [TEXTS[n] for n in ids]


def group_rows(path):
    metadata = pq.read_metadata(path)
    return [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]


def test_parquet_keeps_its_schema_notes_and_each_columns_codec(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(TABLE, path, compression={"id": "gzip", "text": "zstd"})
    sample = pq.ParquetFile(largest_sample(tmp_path, path))
    check_rows(*sample.read().to_pydict().values())
    assert sample.schema_arrow.equals(TABLE.schema, check_metadata=True)
    assert [sample.metadata.row_group(0).column(n).compression for n in (0, 1)] == ["GZIP", "ZSTD"]
    found = memguard.scan(path)
    assert (found.format, found.lines, found.longest_name) == ("parquet", COUNT, "row 7,778")
    assert found.bytes == sum(map(len, TEXTS)) + 12 * COUNT


def test_small_row_groups_keep_their_size_and_large_ones_their_share(tmp_path):
    even = pa.table({"id": range(100_000)})
    pq.write_table(even, tmp_path / "small.parquet", row_group_size=500)
    assert set(group_rows(largest_sample(tmp_path, tmp_path / "small.parquet"))[:-1]) == {500}
    pq.write_table(even, tmp_path / "large.parquet", row_group_size=25_000)
    rows = group_rows(largest_sample(tmp_path, tmp_path / "large.parquet"))
    assert rows == pytest.approx([1000] * 4, rel=0.02)


def test_a_group_of_long_rows_is_matched_in_weight(tmp_path):
    texts = ["x" * (100 if n < 200 else 20) for n in range(100_000)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", row_group_size=200)
    sample = pq.ParquetFile(largest_sample(tmp_path, tmp_path / "a.parquet"))
    assert sample.read_row_group(0).nbytes == pytest.approx(200 * 104, rel=0.1)


def test_every_arrow_type_comes_through(tmp_path):
    values = {
        "chat": [{"role": "user", "parts": ["a", None]}],
        "day": datetime.date(2020, 1, 2),
        "price": decimal.Decimal("1.50"),
        "blob": b"\0\1",
        "nothing": None,
        "flag": True,
    }
    columns = {name: pa.array([value, None] * 2000) for name, value in values.items()}
    columns["id"] = pa.array(range(4000))
    columns["map"] = pa.array([[("k", 1)], None] * 2000, pa.map_(pa.string(), pa.int8()))
    columns["vector"] = pa.array([[1.0, 2.0]] * 4000, pa.list_(pa.float32(), 2))
    columns["label"] = pa.array(["cat", "dog", None, "cat"] * 1000).dictionary_encode()
    columns["view"] = pa.array(["a view of a longer string", None] * 2000, pa.string_view())
    table = pa.table(columns)
    pq.write_table(table, tmp_path / "a.parquet")
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    for name, read in (
        ("a.parquet", pq.read_table),
        ("a.arrow", lambda p: pa.ipc.open_file(p).read_all()),
    ):
        real, sample = read(tmp_path / name), read(largest_sample(tmp_path, tmp_path / name))
        rows = real.to_pylist()
        assert sample.schema == real.schema
        assert sample.to_pylist() == [rows[n] for n in sample["id"].to_pylist()]


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
@pytest.mark.parametrize("kind", ["file", "stream"])
def test_arrow_files_and_streams_keep_their_kind_and_codec(tmp_path, kind, codec):
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with getattr(pa.ipc, f"new_{kind}")(tmp_path / "a", TABLE.schema, options=options) as writer:
        writer.write_table(TABLE, max_chunksize=2500)
    path = largest_sample(tmp_path, tmp_path / "a")
    sample = getattr(pa.ipc, f"open_{kind}")(path).read_all()
    check_rows(*sample.to_pydict().values())
    assert (sample["id"].num_chunks, memguard.scan(path).compression) == (4, codec)


def test_a_long_dictionary_is_not_stored_with_every_batch(tmp_path):
    names = pa.array([f"user {n:040}" for n in range(200_000)])
    pq.write_table(pa.table({"user": names.dictionary_encode()}), tmp_path / "a.parquet")
    sample = pq.read_table(largest_sample(tmp_path, tmp_path / "a.parquet"))["user"]
    assert pa.types.is_dictionary(sample.type)
    assert is_spread([int(name[5:]) for name in sample.to_pylist()], 200_000)
    assert sum(path.stat().st_size for path in tmp_path.glob(".s*/*")) < names.nbytes / 4


def test_a_wide_table_is_read_in_column_sets_that_line_up(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_COLUMN_SET_BYTES", 1)
    pairs = pa.array([{"a": n, "b": [n]} for n in range(COUNT)])
    pq.write_table(TABLE.append_column("a.b", pairs), tmp_path / "a.parquet", row_group_size=6000)
    ids, texts, pairs = (
        pq.read_table(largest_sample(tmp_path, tmp_path / "a.parquet")).to_pydict().values()
    )
    check_rows(ids, texts)
    assert pairs == [{"a": n, "b": [n]} for n in ids]


def test_files_from_pandas_and_polars_read_back_the_same(tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "kind": pd.Categorical(["a", "b"] * (COUNT // 2))})
    frame.to_parquet(tmp_path / "a.parquet")
    sample = pd.read_parquet(largest_sample(tmp_path, tmp_path / "a.parquet"))
    assert sample.dtypes.equals(frame.dtypes)
    polars.from_arrow(TABLE).write_ipc(tmp_path / "a.arrow")
    sample = polars.read_ipc(largest_sample(tmp_path, tmp_path / "a.arrow"))
    # Its strings are views, which bring their batch's whole buffers unless they are copied out.
    scratch_bytes = sum(path.stat().st_size for path in tmp_path.glob(".s*/*"))
    assert scratch_bytes < (tmp_path / "a.arrow").stat().st_size / 2
    check_rows(*sample.to_dict(as_series=False).values())


def test_a_partitioned_folder_keeps_every_partition_and_its_aux_files(tmp_path):
    table = TABLE.append_column("year", pa.array([2000 + n % 7 for n in range(COUNT)]))
    pq.write_to_dataset(table, tmp_path / "data", partition_cols=["year"])
    (tmp_path / "data" / "_SUCCESS").touch()
    smallest = make(tmp_path, open_samples(tmp_path, tmp_path / "data"), 1)
    assert names_under(smallest) == names_under(tmp_path / "data")
    assert pd.read_parquet(smallest)["year"].nunique() == 7


def test_many_small_shards_are_drawn_whole(tmp_path):
    (tmp_path / "data").mkdir()
    for n in range(250):
        pq.write_table(TABLE.slice(40 * n, 40), tmp_path / "data" / f"{n}.parquet")
    sample = largest_sample(tmp_path, tmp_path / "data")
    rows = sorted(pq.read_metadata(path).num_rows for path in sample.iterdir())
    assert 8 <= rows.count(40) <= 12
    assert len(rows) <= rows.count(40) + 3  # the heaviest row, and the least and the greatest id


def test_a_hub_repository_loads_despite_the_sizes_in_its_readme(tmp_path):
    (tmp_path / "repo" / "data").mkdir(parents=True)
    pq.write_table(TABLE, tmp_path / "repo" / "data" / "train-00000-of-00001.parquet")
    splits = f"  splits:\n  - name: train\n    num_bytes: 9\n    num_examples: {COUNT}\n"
    (tmp_path / "repo" / "README.md").write_text(
        f"---\ndataset_info:\n{splits}  dataset_size: 9\n---\n"
    )
    sample = largest_sample(tmp_path, str(tmp_path / "repo"))
    loaded = datasets.load_dataset(sample, split="train", cache_dir=str(tmp_path / "cache"))
    check_rows(*loaded.to_dict().values())


def labelled_dataset():
    features = {"id": datasets.Value("int32"), "text": datasets.Value("string")}
    features["label"] = datasets.ClassLabel(names=["no", "yes"])
    columns = {**TABLE.to_pydict(), "label": [n % 2 for n in range(COUNT)]}
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))


def test_a_saved_dataset_keeps_its_splits_and_leaves_its_cache(tmp_path):
    real = labelled_dataset()
    saved = datasets.DatasetDict(train=real, test=real.select(range(5)))
    saved.save_to_disk(tmp_path / "saved", num_shards={"train": 3, "test": 1})
    names = names_under(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved")["test"].map(lambda row: {"more": 1})
    path = largest_sample(tmp_path, tmp_path / "saved")
    sample = datasets.load_from_disk(path)
    assert names_under(path) == names != names_under(tmp_path / "saved")
    assert (sample["train"].features, len(sample["test"]) > 0) == (real.features, True)
    check_rows(*sample["train"].remove_columns("label").to_dict().values())
    os.unlink(next((tmp_path / "saved" / "train").glob("data-00001*")))
    with pytest.raises(memguard.InputError, match=r"data-00001-of-00003\.arrow: no such file"):
        memguard.scan(tmp_path / "saved")


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_dataset_keeps_its_features_format_and_place(tmp_path, is_mapped):
    real = labelled_dataset()
    if is_mapped:
        real.save_to_disk(tmp_path / "saved")
        real = datasets.load_from_disk(tmp_path / "saved")
    sample = largest_sample(tmp_path, real.with_format("numpy", columns=["id"]))
    sample = pickle.loads(pickle.dumps(sample))
    assert (sample.features, bool(sample.cache_files)) == (real.features, is_mapped)
    assert (list(sample[0]), type(sample[:2]["id"])) == (["id"], np.ndarray)
    check_rows(*sample.remove_columns("label").to_dict().values())


def test_a_dataset_keeps_its_selection_and_transform(tmp_path):
    real = labelled_dataset().select(range(COUNT - 1, 0, -2))
    real = real.with_transform(lambda rows: {"twice": [2 * n for n in rows["id"]]})
    twice = largest_sample(tmp_path, real, max_sample=100)[:]["twice"]
    assert 80 < len(twice) <= 100
    assert twice == sorted(twice, reverse=True)
    assert {n % 4 for n in twice} == {2}


def test_splits_with_other_columns_are_other_tables(tmp_path):
    corpus, queries = labelled_dataset(), datasets.Dataset.from_dict({"query": TEXTS[1:]})
    samples = open_samples(tmp_path, datasets.DatasetDict(corpus=corpus, queries=queries))
    sizes = [make(tmp_path, table, 10).num_rows for table in samples.tables]
    assert [(each["corpus"] == COUNT, each["queries"] == COUNT - 1) for each in sizes] == [
        (False, True),
        (True, False),
    ]


def test_different_tables_are_sampled_one_at_a_time(tmp_path):
    events = pd.DataFrame({"user": np.arange(50_000) % COUNT, "value": 1.5})
    (tmp_path / "in").mkdir()
    events[:25_000].to_csv(tmp_path / "in" / "events-1.csv", index=False)
    events[25_000:].to_csv(tmp_path / "in" / "events-2.csv", index=False)
    pd.DataFrame({"user": range(COUNT), "bio": TEXTS}).to_csv(
        tmp_path / "in" / "users.csv", index=False
    )
    pq.write_table(TABLE.slice(0, 50), tmp_path / "in" / "lookup.parquet")
    samples = open_samples(tmp_path, tmp_path / "in", None)

    def shares(sample):
        assert pq.read_table(sample / "lookup.parquet").num_rows == 50
        counts = {"events-1": 25_000, "events-2": 25_000, "users": COUNT}
        found = [len(pd.read_csv(sample / f"{name}.csv")) / n for name, n in counts.items()]
        return pytest.approx(found, abs=0.01)

    assert [shares(make(tmp_path, each)) for each in (*samples.tables, samples)] == [
        [1, 1, 0.25],
        [0.25, 0.25, 1],
        [0.25, 0.25, 0.25],
    ]


@pytest.mark.parametrize(("other", "table_count"), [("id user text lang", 0), ("id price", 2)])
def test_numbered_files_are_shards_if_most_columns_agree(tmp_path, other, table_count):
    for number, columns in enumerate(["id user text", other]):
        row = json.dumps(dict.fromkeys(columns.split(), "value"))
        (tmp_path / f"part-{number}.jsonl").write_text(f"{row}\n" * (5000 + number))
    assert len(open_samples(tmp_path, tmp_path).tables) == table_count


def test_each_of_a_few_listed_files_is_in_the_smallest_sample(tmp_path):
    paths = [tmp_path / "train.csv", tmp_path / "test.csv"]
    for path, count in zip(paths, (COUNT, 3), strict=True):
        TABLE.slice(0, count).to_pandas().to_csv(path, index=False)
    sample = make(tmp_path, open_samples(tmp_path, paths), 1)
    assert [(path.name, len(pd.read_csv(path)) > 0) for path in sample] == [
        ("train.csv", True),
        ("test.csv", True),
    ]


def test_samples_nest_repeat_and_match_their_measure(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_MAX_CANDIDATES", 3000)  # as for an input of very many rows
    pq.write_table(TABLE, tmp_path / "a.parquet", row_group_size=1000)
    samples = open_samples(tmp_path, tmp_path / "a.parquet")
    earlier = set()
    for count in (1, 30, samples.max_count):
        path = make(tmp_path, samples, count)
        ids = pq.read_table(path)["id"].to_pylist()
        assert earlier < set(ids)
        assert memguard.scan(path).bytes == pytest.approx(
            samples.measure(count).size_bytes, abs=200
        )
        earlier = set(ids)
    check_rows(*pq.read_table(path).to_pydict().values())
    ids = pq.read_table(
        make(tmp_path, samples, 10, strategy=Strategy(has_extremes=False, repeats=3))
    )["id"].to_pylist()
    assert (len(ids), len(set(ids)), HEAVIEST in ids) == (30, 10, False)


@pytest.mark.parametrize(
    ("name", "indent", "encoding"),
    [("a.json", None, "utf-8"), ("a.json.gz", 2, "utf-8-sig"), ("a.json", 1, "utf-16")],
)
def test_a_json_array_keeps_its_items_as_they_were_written(tmp_path, name, indent, encoding):
    items = TABLE.to_pylist()
    items[123]["note"], items[5000]["note"] = "中", "😀"
    pack, unpack = (gzip.compress, gzip.decompress) if ".gz" in name else (bytes, bytes)
    (tmp_path / name).write_bytes(
        pack(json.dumps(items, indent=indent, ensure_ascii=False).encode(encoding))
    )
    text = unpack(largest_sample(tmp_path, tmp_path / name).read_bytes()).decode(encoding)
    sample = json.loads(text)
    check_rows([item["id"] for item in sample], [item["text"] for item in sample])
    assert items[5000] in sample
    assert text.replace("[ {", "[{") == json.dumps(sample, indent=indent, ensure_ascii=False)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.integers() | st.text('a"\\],é😀'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a]"), inner, max_size=3),
    max_leaves=5,
)


@FUZZ
@given(
    st.lists(JSON_VALUES, max_size=5), st.sampled_from([None, 1]), st.booleans(), st.integers(4, 30)
)
def test_any_chunking_finds_the_items_that_json_does(
    tmp_path_factory, items, indent, is_ascii, size
):
    path = tmp_path_factory.getbasetemp() / f"{os.getpid()}.json"
    path.write_bytes(json.dumps(items, indent=indent, ensure_ascii=is_ascii).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "CHUNK_BYTES", size)
        found = JsonArrayReader(source.open_source(str(path)), InputOptions()).items(
            ignore_progress
        )
        assert [json.loads(item.encode("latin-1")) for item in found] == items


def test_arrays_of_one_length_keep_the_same_rows(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in" / "x.npy", np.asfortranarray(np.arange(COUNT * 6.0).reshape(-1, 2, 3)))
    np.save(tmp_path / "in" / "y.npy", np.arange(COUNT).astype([("id", ">i4")]))
    sample = largest_sample(tmp_path, tmp_path / "in")
    x, y = np.load(sample / "x.npy"), np.load(sample / "y.npy")
    assert (x.shape, x.flags.f_contiguous, y.dtype) == ((len(y), 2, 3), True, [("id", ">i4")])
    assert (x[:, 0, 0] == 6 * y["id"]).all()
    assert is_spread(y["id"].tolist(), COUNT)


def test_hdf5_keeps_its_groups_filters_links_and_lookup_tables(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["made"] = "here"
        ids = file.create_dataset(
            "train/id", data=np.arange(COUNT), chunks=(50,), maxshape=(None,), compression="gzip"
        )
        ids.attrs["unit"] = np.float16(2)
        file.create_dataset("train/text", data=TEXTS, chunks=(5000,))
        tokens = file.create_dataset("train/tokens", (COUNT,), h5py.vlen_dtype("int16"))
        tokens[HEAVIEST] = [1, 2]
        file["classes"], file["version"] = ["cat", "dog"], 3
        file["soft"], file["train/loop"] = h5py.SoftLink("/train/id"), file["train"]
    samples = open_samples(tmp_path, tmp_path / "a.h5")
    with h5py.File(make(tmp_path, samples, 1)) as file:
        assert 3 <= len(file["train/tokens"]) <= 5
    with h5py.File(make(tmp_path, samples)) as file:
        ids, texts = file["soft"], file["train/loop/text"]
        check_rows(ids[:].tolist(), texts.asstr()[:].tolist())
        assert (ids.compression, ids.chunks, ids.maxshape) == ("gzip", (50,), (None,))
        assert texts.chunks[0] == pytest.approx(len(texts) / 2, abs=1)
        assert (file.attrs["made"], ids.attrs["unit"].dtype) == ("here", "float16")
        assert (len(file["classes"]), file["version"][()]) == (2, 3)
        assert np.concatenate(file["train/tokens"][:]).tolist() == [1, 2]


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_the_smallest_sample_has_the_extremes_of_all_shards(tmp_path, extension):
    frame = pd.DataFrame({"day": "2024-05-01", "size": np.arange(COUNT) % 50 + 100, "code": "12"})
    frame.loc[9001, "day"], frame.loc[9502, "size"], frame.loc[9803, "code"] = "1970-01-01", 1, "x1"
    (tmp_path / "in").mkdir()
    write, read = {
        "csv": (lambda rows, path: rows.to_csv(path, index=False), pd.read_csv),
        "jsonl": (
            lambda rows, path: rows.to_json(path, orient="records", lines=True),
            lambda path: pd.read_json(path, lines=True),
        ),
        "parquet": (lambda rows, path: rows.to_parquet(path, index=False), pd.read_parquet),
    }[extension]
    for start in range(0, COUNT, 100):
        write(frame[start : start + 100], tmp_path / "in" / f"part-{start:04}.{extension}")
    smallest = make(tmp_path, open_samples(tmp_path, tmp_path / "in"), 1)
    rows = pd.concat(map(read, smallest.iterdir()))
    assert (rows["day"].min(), rows["size"].min()) == ("1970-01-01", 1)
    assert "x1" in set(rows["code"])


@pytest.mark.parametrize("is_legacy", [False, True])
def test_arrow_files_that_pyarrow_reads_are_not_called_damaged(tmp_path, is_legacy):
    """A decimal with more digits than its type says, a date with a time, and Arrow 0.14's form."""
    prices = pa.array([decimal.Decimal("123.45")] * 50).view(pa.decimal128(3, 2))
    days = pa.array([1] * 50).view(pa.date64())
    table = pa.table({"price": prices, "in": pa.StructArray.from_arrays([days], ["day"])})
    version = pa.ipc.MetadataVersion.V4
    options = pa.ipc.IpcWriteOptions(use_legacy_format=is_legacy, metadata_version=version)
    for kind in ("stream", "file"):
        with getattr(pa.ipc, f"new_{kind}")(tmp_path / kind, table.schema, options=options) as out:
            out.write_table(table)
        assert records_of(tmp_path / kind) == table.to_pylist()
        sample = getattr(pa.ipc, f"open_{kind}")(largest_sample(tmp_path, tmp_path / kind, "50%"))
        assert sample.read_all().to_pylist()[0] == table.to_pylist()[0]
