"""What a function may return, and how its types settle."""

import datetime
import decimal
import functools
import random
import uuid
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import run_python

import memguard


@pytest.fixture
def build(tmp_path):
    def call(function, data=range(5), **options):
        import datasets

        dataset = memguard.map_to_disk(function, data, out=tmp_path / "out", **options)
        opened = datasets.load_from_disk(str(tmp_path / "out"))
        assert opened.features == dataset.features
        assert repr(opened.data.table.to_pylist()) == repr(dataset.data.table.to_pylist())
        return opened

    return call


def stored(build, values, **options):
    dataset = build(lambda some: [{"v": values[n]} for n in some], len(values), **options)
    return [row["v"] for row in dataset.to_list()]


GRID = np.arange(24, dtype="float32").reshape(2, 3, 4)
DAY = datetime.datetime(2020, 1, 2, 3)
EAST, WEST = (DAY.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=n))) for n in (5, -3))
NANOS = pd.Timestamp("2020-01-02 03:00:00.123456789")
VALUES = {
    "none_first": ([None, None, "a"], None),
    "int_then_float": ([1, 2, 2.5], [1.0, 2.0, 2.5]),
    "empty_lists": ([[], None, [[]], [[1], []]], None),
    "new_key": (
        [{}, {"a": 1}, {"b": [None]}],
        [{"a": a, "b": b} for a, b in ((None, None), (1, None), (None, [None]))],
    ),
    "ids": (
        [[], [1, 2**31], [-100, 2**40], [3, 0.5]],
        [[], [1.0, 2.0**31], [-100.0, 2.0**40], [3.0, 0.5]],
    ),
    "words": ([[], ["é", None], ["a"]], None),
    "hashes": ([1, 2, 2**64 - 1], None),
    "ragged": (
        [GRID, None, GRID[:, :2], GRID[:0]],
        [GRID.tolist(), None, GRID[:, :2].tolist(), []],
    ),
    "nested_arrays": ([{"a": [GRID.T]}] * 3, [{"a": [GRID.T.tolist()]}] * 3),
    "dtypes": ([np.uint8([1]), np.float16([0.5]), [2**40]], [[1.0], [0.5], [2.0**40]]),
    "narrow_dtypes": ([np.uint8([1]), np.int8([-1]), np.float16([0.5])], [[1.0], [-1.0], [0.5]]),
    "scalars": ([np.float32(0.5), np.array(2), 3], [0.5, 2.0, 3.0]),
    "text_arrays": ([np.array(["a", "bc"])] * 3, [["a", "bc"]] * 3),
    "paths": ([Path("a"), "b"], ["a", "b"]),
    "pandas_nulls": (["a", pd.NA, pd.NaT], ["a", None, None]),
    "uuids": ([uuid.UUID(int=1)], [str(uuid.UUID(int=1))]),
    "others": ([{"on": DAY, "raw": b"\0", "is": True}] * 2, None),
}


@pytest.mark.parametrize("max_items", [1, 1000])
@pytest.mark.parametrize("kind", VALUES)
def test_values_come_back_unchanged(build, kind, max_items):
    values, expected = VALUES[kind]
    assert repr(stored(build, values, max_items=max_items)) == repr(expected or values)


@pytest.mark.parametrize("max_items", [1, 1000])
@pytest.mark.parametrize(
    "values", [[EAST, EAST, WEST], [DAY, DAY, NANOS], [DAY - DAY, DAY - DAY, NANOS - DAY]]
)
def test_times_keep_their_instant_however_they_are_batched(build, values, max_items):
    assert stored(build, values, max_items=max_items) == values


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3, "a"],
        [[1], [2], [3], 4],
        [1, 2, 3, True],
        [0.5, 0.5, 0.5, True],
        ["a", "b", "c", b"d"],
        [DAY.date()] * 3 + [DAY],
        [DAY] * 3 + [EAST],
        [DAY.time()] * 3 + [EAST.timetz()],
        [2**60 + 1, 1, 2, 0.5],
        [0, -1, 2, 2**63],
    ],
)
def test_values_that_no_column_holds_are_refused_with_their_record(build, values):
    with pytest.raises(memguard.InputError, match=r"item 3 .*'v'"):
        stored(build, values)
    assert stored(build, values, on_error="skip") == values[:3]


def test_types_widen_across_parts(build, monkeypatch):
    monkeypatch.setattr("memguard._store.schedule._UNSAVED_BYTES", 0)
    monkeypatch.setattr("memguard._store.schedule._MIN_PART_BYTES", 2000)
    monkeypatch.setattr("memguard._store.part._BATCH_BYTES", 300)
    randomly = random.Random(0)
    kinds = [{}, {"a": None}, {"a": [1]}, {"b": "x"}, {"a": [0.5, None]}, {"c": {"d": 1}}]
    rows = [{"n": n, **randomly.choice(kinds[: 1 + n // 100])} for n in range(600)]
    dataset = build(list, rows, max_items=7)
    assert len(dataset.cache_files) > 3
    assert dataset.to_list() == [{**dict.fromkeys("abc"), **row} for row in rows]


def in_one_buffer(some, buffer=np.zeros((9, 1), int)):  # noqa: B008
    buffer[: len(some), 0] = some
    return {"v": buffer[: len(some)]}


def yielding_one_buffer(some):
    row = {"v": np.zeros(1, int)}
    for n in some:
        row["v"][0] = n
        yield row


def as_frame(some):
    return pd.DataFrame({"v": [[n] for n in some]}, index=some)


@pytest.mark.parametrize(
    "function",
    [
        in_one_buffer,
        yielding_one_buffer,
        as_frame,
        lambda some: ({"v": (n,)} for n in some),
        lambda some: pa.table({"v": pa.array([[n] for n in some], pa.large_list(pa.int8()))}),
    ],
)
def test_forms_of_a_result(build, function):
    assert build(function).to_dict() == {"v": [[n] for n in range(5)]}


def test_the_columns_of_pandas_polars_and_arrow_keep_their_values(build):
    import polars as pl

    large, paris = 1234567890123456789, DAY.replace(tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    given = {
        "id": [large, None],
        "at": [paris, None],
        "pair": [{"a": large, "b": "x"}, None],
        "ids": [[large, None], []],
        "kind": ["a", None],
        "is": [True, None],
    }
    dtypes = {"id": "Int64", "kind": "category", "is": "boolean"}
    series = {name: pd.Series(values, dtype=dtypes.get(name)) for name, values in given.items()}
    containers = [
        series,
        {name: each.array for name, each in series.items()},
        {name: pd.Index(each) for name, each in series.items()},
        pd.DataFrame(series),
        pl.DataFrame(given),
        pl.DataFrame(given).to_dict(),
        pa.table(given),
        {name: list(pa.array(values)) for name, values in given.items()},
    ]
    options = {"overwrite": True, "check": False, "fingerprint": ""}
    for container in containers:
        rows = build(lambda _, result=container: result, 1, **options)
        assert rows.to_dict() == given
        assert rows.data.schema.field("at").type.tz == "Europe/Paris"
    cells = [series["id"], pl.Series(given["id"]), pa.array(given["id"])]
    assert stored(build, cells, **options) == [given["id"]] * 3
    typed = {
        "uuid": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
        "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(GRID[:1]),
        "object": pl.Series([Path("a")], dtype=pl.Object),
    }
    expected = {"uuid": str(uuid.UUID(int=1)), "grid": GRID[0].tolist(), "object": "a"}
    assert build(lambda _: typed, 1, **options).to_list() == [expected]
    refused = [[DAY.date(), DAY], ["a", b"b"], pd.period_range("2020", periods=2, freq="M")]
    for values in refused:
        with pytest.raises(memguard.InputError, match="'v' cannot be stored"):
            build(lambda _, values=values: pd.DataFrame({"v": values}), 1, **options)


def featured():
    import datasets as d
    from PIL import Image

    columns = {
        "label": (d.ClassLabel(names=["no", "yes"]), 1),
        "tags": (d.Sequence(d.ClassLabel(names=["a", "b"])), [0, 1, -1]),
        "small": (d.Value("int8"), -3),
        "input_ids": (d.Sequence(d.Value("int64")), [1]),
        "vector": (d.Sequence(d.Value("float32"), length=2), [0.1, 2]),
        "grid": (d.Array2D((2, 1), "int16"), [[1], [2]]),
        "nested": ({"at": d.Value("timestamp[s]"), "n": d.Value("uint8")}, {"at": DAY, "n": 1}),
        "price": (d.Value("decimal128(9, 2)"), decimal.Decimal("1.50")),
        "nothing": (d.Value("string"), None),
        "pair": (d.Translation(["de", "en"]), {"de": "ja", "en": "yes"}),
        "images": (d.Sequence(d.Image()), [Image.new("L", (1, 1), 7)]),
    }
    if hasattr(d, "Json"):
        columns["any"] = d.Json(), {"a": [0.5, "b"]}
    features = d.Features({name: feature for name, (feature, _) in columns.items()})
    data = d.Dataset.from_dict(
        {name: [value] * 20 for name, (_, value) in columns.items()}, features
    )
    sounds = pa.array([{"bytes": b"RIFF", "path": "a.wav"}] * 20)
    return data.add_column("sound", sounds).cast_column("sound", d.Audio(decode=False))


@pytest.mark.parametrize("function", [list, iter, lambda rows: pd.DataFrame(rows, dtype=object)])
def test_the_inputs_features_are_kept(build, function):
    data = featured()
    rows = build(function, data)
    assert rows.features == data.features
    assert rows[19]["images"][0].getpixel((0, 0)) == 7
    assert rows.remove_columns("images")[:] == data.remove_columns("images")[:]


def test_a_feature_gives_way_to_values_that_it_cannot_hold(build, tmp_path):
    import datasets

    names = ["label", "small", "vector", "grid", "tags"]
    late = {"label": 2, "small": 300, "vector": [0.1, 2.0], "grid": [[1]], "tags": [1]}
    data = featured().select_columns(names).add_column("n", range(20))
    data.to_parquet(tmp_path / "a.parquet")
    for given in (data, tmp_path / "a.parquet"):
        rows = build(
            lambda rows: [r | late if r["n"] == 18 else r for r in rows], given, overwrite=True
        )
        assert rows.to_list() == [r | late if r["n"] == 18 else r for r in data]
        assert rows.features["label"] == datasets.Value("int64")
        assert rows.features["tags"] == data.features["tags"]
    table = data.with_format("arrow")
    rows = build(lambda some: table[some], 20, overwrite=True)
    assert rows.features == data.features


def test_features_can_be_set(build):
    import datasets as d

    features = d.Features(
        label=d.ClassLabel(names=["no", "yes"]),
        score=d.Value("float32"),
        small=d.Value("int8"),
        image=d.Image(),
        counts=[{"key": d.Value("string"), "value": d.Value("int32")}],
    )
    row = {"small": 1, "score": 0.1, "label": "yes", "image": np.uint8([[7]]), "counts": {"a": 2}}
    rows = build(lambda some: [row] * len(some), features=features)
    assert list(rows.features.items()) == list(d.Features(features).items())
    assert (rows[4]["label"], rows[4]["score"]) == (1, np.float32(0.1))
    assert (rows[4]["image"].getpixel((0, 0)), rows[4]["counts"]) == (7, [{"key": "a", "value": 2}])
    with pytest.raises(memguard.InputError, match="differs in its features"):
        build(lambda some: [row] * len(some))
    for odd in ({"label": "maybe"}, {"label": 2}, {"small": 300}, {"small": 0.5}, {"other": 1}):
        with pytest.raises(memguard.InputError, match=f"item 0 .*'{next(iter(odd))}'"):
            build(lambda some, odd=odd: [row | odd], features=features, overwrite=True)
    with pytest.raises(memguard.InputError, match=r"datasets\.Features"):
        build(list, features={"a": int})


def test_decoded_sound_passes_through_without_loss(legacy_env, tmp_path):
    code = """
    import datasets, io, numpy as np, soundfile
    sound = {"array": np.float32([0.1, -1.5, 0.3]), "sampling_rate": 8000, "path": None}
    features = datasets.Features(sound=datasets.Audio(8000, decode=False))
    rows = memguard.map_to_disk(lambda some: [{"sound": sound}], 1, out="a", features=features)
    assert datasets.load_from_disk("a").features == features
    samples, rate = soundfile.read(io.BytesIO(rows[0]["sound"]["bytes"]), dtype="float32")
    assert (samples.tolist(), rate) == (sound["array"].tolist(), 8000)
    """
    run_python(code, cwd=tmp_path, env=legacy_env)


def test_maps_and_dicts_of_counts_are_refused_with_the_way_that_works(build, tmp_path):
    import datasets
    import pyarrow.parquet as pq

    table = pa.table({"m": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8()))})
    pq.write_table(table, path := tmp_path / "a.parquet")
    pairs = {"m": [{"key": datasets.Value("string"), "value": datasets.Value("int8")}]}
    for function, data in [(list, path), (lambda some: table.take(some), 2)]:
        with pytest.raises(memguard.InputError, match=r"'m'.*'key': \.\.\..*features="):
            build(function, data, overwrite=True)
        rows = build(function, data, features=pairs, overwrite=True)
        assert rows[:]["m"] == [[{"key": "a", "value": 1}], []]
    with pytest.raises(memguard.InputError, match=r"item 500 .*'m' have 501 different keys"):
        build(
            lambda some: [{"m": {f"w{n}": 1}} for n in some], 5000, on_error="skip", overwrite=True
        )


def test_a_value_that_nests_too_deeply_fails_alone(build):
    def nested(depth, wrap):
        return functools.reduce(lambda value, _: wrap(value), range(depth), 1)

    for wrap in (lambda value: {"a": value}, lambda value: [value]):
        values = [None, nested(61, wrap), nested(400, wrap), nested(60, wrap)]
        options = {"on_error": "skip", "overwrite": True, "check": False}
        assert stored(build, values, **options) == [None, values[3]]


def test_no_column_of_a_frame_is_lost(build):
    rows = build(lambda some: pd.DataFrame({"id": some, "v": 1}).groupby("id").sum(), 2)
    assert rows.to_dict() == {"id": [0, 1], "v": [1, 1]}
    with pytest.raises(memguard.InputError, match="two columns named 'v'"):
        build(lambda some: pa.table([some, some], ["v", "v"]), overwrite=True)


def test_any_number_of_rows(build):
    repeated = build(lambda some: [{"n": n} for n in some for _ in range(n % 3)])
    assert repeated.to_dict() == {"n": [1, 2, 2, 4]}
    assert len(build(lambda some: [], overwrite=True)) == 0
    assert build(lambda some: {"n": []}, overwrite=True).column_names == ["n"]


def test_ids_are_narrow_only_while_they_fit(build):
    def encode(some):
        return {"input_ids": [[n] for n in some], "attention_mask": [[1, 50 * n] for n in some]}

    dataset = build(encode)
    assert dataset.data.schema.field("input_ids").type == pa.list_(pa.int32())
    assert dataset.to_dict() == encode(range(5))


def test_tensors(build):
    import torch

    def embed(some):
        grid = torch.tensor(some, dtype=torch.bfloat16)[:, None].repeat(1, 2).requires_grad_()
        return {"whole": grid, "each": list(grid), "one": [row[0] for row in grid]}

    assert build(embed)[3] == {"whole": [3.0, 3.0], "each": [3.0, 3.0], "one": 3.0}


def test_images_stay_images(build):
    from PIL import Image

    dataset = build(lambda some: [{"i": Image.new("L", (2, 3), n), "n": [n]} for n in some])
    assert np.asarray(dataset[4]["i"]).tolist() == [[4, 4]] * 3


def test_an_image_may_be_yielded_from_an_open_file_and_one_that_cannot_be_is_named(build, tmp_path):
    from PIL import Image

    def opened(some):
        for _ in some:
            with Image.open(tmp_path / "a.png") as image:
                yield {"i": image}

    Image.new("L", (2, 1), 7).save(tmp_path / "a.png")
    assert np.asarray(build(opened)[4]["i"]).tolist() == [[7, 7]]
    for value in (Image.new("HSV", (1, 1)), [Image.new("L", (1, 1))]):
        with pytest.raises(memguard.InputError, match=r"item 0 .*'v' cannot be stored: .*image"):
            stored(build, [value], overwrite=True)


def test_packing_runs_across_records(build):
    dataset = build(lambda some: [{"a": [n] * n, "b": [-n] * n} for n in some], pack=4)
    assert dataset.to_dict() == {
        "a": [[1, 2, 2, 3], [3, 3, 4, 4]],
        "b": [[-1, -2, -2, -3], [-3, -3, -4, -4]],
    }
    with pytest.raises(memguard.InputError, match="pack joins lists"):
        build(lambda some: {"n": some}, pack=4, overwrite=True)


@pytest.mark.parametrize("result", [None, [1], {"a": "text"}, {"a": 1}, {"a": [1], "b": []}])
def test_a_result_that_is_not_rows_is_refused(build, result):
    with pytest.raises(memguard.InputError, match="item 0"):
        build(lambda some: result)
