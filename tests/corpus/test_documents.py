"""Files that lines, or the rows of each array, would tear apart: their samples stay valid."""

import ast
import gzip
import json
import os
from xml.etree import ElementTree

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sampling import is_spread, largest_sample, open_samples

import memguard

COUNT = 5000


def check_ids(ids):
    assert COUNT / 40 < len(ids) < COUNT / 20
    assert is_spread([*map(int, ids)], COUNT)


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.xml", "utf-8"), ("a.xml.gz", "utf-8"), ("a.xml", "utf-16")]
)
def test_xml_is_sampled_by_the_elements_of_its_longest_list(tmp_path, name, encoding):
    pages = "".join(f'<page id="{n}"><text>é &amp; <b/>{n}</text></page>' for n in range(COUNT))
    text = (
        f'<?xml version="1.0" encoding="{encoding}"?><dump><site/><all>{pages}</all><end/></dump>'
    )
    pack, unpack = (gzip.compress, gzip.decompress) if ".gz" in name else (bytes, bytes)
    (tmp_path / name).write_bytes(pack(text.encode(encoding)))
    root = ElementTree.fromstring(unpack(largest_sample(tmp_path, tmp_path / name).read_bytes()))
    assert [each.tag for each in root] == ["site", "all", "end"]
    assert {each.text for each in root.iter("text")} == {"é & "}
    check_ids([page.get("id") for page in root[1]])


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_keeps_the_same_items_of_arrays_of_one_length(tmp_path, indent):
    columns = {"id": [*range(COUNT)], "text": [f'中 "{n}", ]' for n in range(COUNT)]}
    whole = {"names": [*"abcdefghij"], "data": columns, "version": 1e-5}
    (tmp_path / "a.json").write_text(json.dumps(whole, indent=indent, ensure_ascii=False), "utf-8")
    sample = json.loads(largest_sample(tmp_path, tmp_path / "a.json").read_bytes())
    ids, texts = sample.pop("data").values()
    assert sample == {"names": whole["names"], "version": 1e-5}
    assert texts == [columns["text"][n] for n in ids]
    check_ids(ids)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.xml", "<a>" + "<b>text</b>" * 50_000), ("a.json", '{"a": [' + "1,\n" * 50_000)],
    ids=["xml", "json"],
)
def test_a_document_that_was_cut_short_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(memguard.InputError, match=name):
        open_samples(tmp_path, tmp_path / name)


def test_lines_of_python_dicts_in_a_json_file_are_sampled_as_lines(tmp_path):
    (tmp_path / "a.json").write_text("".join(f"{ {'id': n} }\n" for n in range(COUNT)))
    lines = largest_sample(tmp_path, tmp_path / "a.json").read_text().splitlines()
    check_ids([ast.literal_eval(line)["id"] for line in lines])


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_a_frame_in_hdf5_is_sampled_by_its_rows(tmp_path, layout):
    times = pd.date_range("2024-01-01", periods=COUNT, freq="min", tz="UTC")
    frame = pd.DataFrame({"id": range(COUNT), "price": 1.5, "open": True, "at": times}, times)
    frame["name"] = [f"shop {n}" for n in range(COUNT)]
    if layout == "fixed":
        frame["day"], frame["tags"] = times.date, [[n, np.int8(1)] for n in range(COUNT)]
    else:
        frame["kind"] = pd.Categorical(frame["id"] % 3)
    frame.to_hdf(tmp_path / "a.h5", key="prices", format=layout, complevel=layout == "table")
    frame["name"][:7].to_hdf(tmp_path / "a.h5", key="lookup")
    path = largest_sample(tmp_path, tmp_path / "a.h5")
    sample = pd.read_hdf(path, "prices")
    assert sample.equals(frame.loc[sample.index])
    assert len(pd.read_hdf(path, "lookup")) == 7
    check_ids(sample["id"])


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
def test_sampling_a_frame_in_hdf5_runs_none_of_its_pickles(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"), 0o777, True)

    with pd.HDFStore(tmp_path / "a.h5") as store:
        store["rows"] = pd.DataFrame({"id": range(COUNT), "value": MakesAFolder()})
        store.get_storer("rows").attrs.note = MakesAFolder()
    path = largest_sample(tmp_path, tmp_path / "a.h5")
    assert not (tmp_path / "made").exists()
    check_ids(pd.read_hdf(path)["id"])
    assert (tmp_path / "made").exists()


def test_netcdf_is_sampled_along_its_first_dimension(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time"), file.createDimension("x", 6)
        file.createVariable("x", "f4", "x")[:] = range(6)
        file.createVariable("time", "i4", "time")[:] = range(COUNT)
        heat = file.createVariable("heat", "i2", ("time", "x"), fill_value=-1)
        heat.scale_factor = 0.5
        heat[:] = np.arange(COUNT)[:, None].repeat(6, 1)
    with netCDF4.Dataset(largest_sample(tmp_path, tmp_path / "a.nc")) as file:
        assert (file["heat"][:] == file["time"][:][:, None]).all()
        assert file["x"][:].tolist() == [*range(6)]
        check_ids(file["time"][:])


def test_a_sparse_matrix_in_hdf5_is_sampled_by_its_rows(tmp_path):
    real = scipy.sparse.random(COUNT, 200, 0.05, "csr", random_state=0)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for part in ("data", "indices", "indptr"):
            file[f"X/{part}"] = getattr(real, part)
        file["X"].attrs["shape"], file["id"] = real.shape, np.arange(COUNT)
    with h5py.File(largest_sample(tmp_path, tmp_path / "a.h5")) as file:
        parts, ids = (file[f"X/{part}"][:] for part in ("data", "indices", "indptr")), file["id"][:]
        sample = scipy.sparse.csr_matrix((*parts,), tuple(file["X"].attrs["shape"]))
    assert not (sample != real[ids]).nnz
    check_ids(ids)
