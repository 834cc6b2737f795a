"""Samples of folders and lists of whole files, and of archives."""

import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import av
import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from sampling import is_spread, make, names_under, open_samples

import memguard
from memguard._corpus.readers import media
from memguard._forecast.sampling.sampler import Strategy

CLASSES = {"cat": 150, "dog": 148, "okapi": 2}


def largest_sample(tmp_path, data, max_sample="13%"):
    return make(tmp_path, open_samples(tmp_path, data, max_sample))


def write_image(path, side=None):
    """With a `side`, it is blank: large in memory, and small on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 255, (24, 24, 3), "uint8")
    (Image.new("1", (side, side)) if side else Image.fromarray(noise)).save(path)


def write_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"text\n" if name.endswith(".txt") else bytes(600))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures") / "pets"
    names = [f"{name}/{name}.{n}.png" for name, count in CLASSES.items() for n in range(count)]
    for name in names:
        write_image(folder / name, 300 if name == "dog/dog.77.png" else None)
        (folder / name).with_suffix(".txt").write_text("a caption")
    pd.DataFrame({"file_name": names, "n": range(300)}).to_csv(folder / "metadata.csv", index=False)
    (folder / "README.md").write_text("Pets")
    return folder


def check_pictures(names, metadata):
    images = [name for name in names if name.endswith(".png")]
    captions = [name.replace(".png", ".txt") for name in images]
    assert sorted(names) == sorted([*images, *captions, "README.md", "metadata.csv"])
    assert 15 < len(images) < 35
    assert "dog/dog.77.png" in images
    assert {name.partition("/")[0] for name in images} == set(CLASSES)
    assert sorted(pd.read_csv(metadata)["file_name"]) == sorted(images)


def test_a_folder_keeps_its_classes_companions_metadata_and_most_pixels(tmp_path, pictures):
    assert os.path.getsize(pictures / "dog/dog.77.png") < os.path.getsize(
        pictures / "dog/dog.1.png"
    )
    sample = largest_sample(tmp_path, pictures)
    check_pictures(names_under(sample), sample / "metadata.csv")
    assert all(not path.is_symlink() and path.stat().st_nlink == 1 for path in sample.rglob("*.*"))
    found = memguard.scan(pictures)
    assert (found.format, found.lines, found.longest_name) == (
        "files",
        300,
        "the file dog/dog.77.png",
    )
    assert found.longest_line_bytes == 300 * 300 * 3 + len("a caption")


def test_a_table_may_name_its_files_by_the_number_in_them(tmp_path):
    (folder := tmp_path / "clips").mkdir()
    for number in range(400):
        (folder / f"clip_{number:04}.bin").write_bytes(bytes(range(256)) * 8)
    (folder / "labels.csv").write_text("id,label\n" + "".join(f"{n},{n % 3}\n" for n in range(400)))
    sample = largest_sample(tmp_path, folder)
    numbers = sorted(int(path.stem[5:]) for path in sample.glob("*.bin"))
    assert 0 < len(numbers) < 100
    assert list(pd.read_csv(sample / "labels.csv")["id"]) == numbers


def test_datasets_loads_the_sample_of_an_image_folder(tmp_path, pictures):
    sample = largest_sample(tmp_path, pictures)
    loaded = datasets.load_dataset("imagefolder", data_dir=sample, cache_dir=tmp_path / "cache")
    assert max(row["image"].width for row in loaded["train"]) == 300


@pytest.mark.parametrize("is_embedded", [False, True])
def test_images_in_a_dataset_weigh_their_pixels(tmp_path, pictures, is_embedded):
    paths = sorted(pictures.rglob("*.png"))
    images = [path.read_bytes() if is_embedded else str(path) for path in paths]
    features = datasets.Features(image=datasets.Image())
    real = datasets.Dataset.from_dict({"image": images}, features=features)
    smallest = make(tmp_path, open_samples(tmp_path, real), 1)
    assert len(smallest) < 6
    assert {row["image"].width for row in smallest} == {24, 300}


def test_a_list_stays_a_list_with_companions_beside_it(tmp_path, pictures):
    paths = sorted(map(str, pictures.glob("cat/*.png")), reverse=True)
    sample = largest_sample(tmp_path, paths)
    names = [os.path.basename(path) for path in sample]
    assert is_spread([[*map(os.path.basename, paths)].index(name) for name in names], 150)
    assert all(type(path) is str and Path(path).with_suffix(".txt").exists() for path in sample)


@pytest.mark.parametrize(
    "name", ["metadata.jsonl", "metadata.parquet", "labels.tsv", "list.txt", "all.json"]
)
def test_any_table_that_names_the_files_keeps_the_matching_rows(tmp_path, name):
    write_files(tmp_path / "in", [f"clips/{n}.bin" for n in range(200)])
    frame = pd.DataFrame(
        {"label": np.arange(200) % 3, "file": [f"clips/{n}.bin" for n in range(200)]}
    )
    path = tmp_path / "in" / name
    write, read = {
        "jsonl": (
            lambda: frame.to_json(path, orient="records", lines=True),
            lambda p: pd.read_json(p, lines=True),
        ),
        "json": (lambda: frame.to_json(path, orient="records"), pd.read_json),
        "parquet": (lambda: frame.to_parquet(path), pd.read_parquet),
        "tsv": (lambda: frame.to_csv(path, sep="\t"), pd.read_table),
        "txt": (
            lambda: frame.to_csv(path, sep=" ", index=False),
            lambda p: pd.read_csv(p, sep=" "),
        ),
    }[name.partition(".")[2]]
    write()
    sample = largest_sample(tmp_path, tmp_path / "in")
    assert sorted([*read(sample / name)["file"], name]) == names_under(sample)
    assert len(names_under(sample)) < 40


@pytest.mark.parametrize(
    "patterns",
    [
        ["images/{}.bin", "masks/{}.bin", "labels/{}.txt"],
        ["{}/sound.bin", "{}/words.txt"],
        ["{}.bin", "{}.mask.bin"],
    ],
)
def test_the_parts_of_an_example_stay_together(tmp_path, patterns):
    write_files(tmp_path / "in", [each.format(n) for n in range(200) for each in patterns])
    names = names_under(largest_sample(tmp_path, tmp_path / "in"))
    chosen = [n for n in range(200) if patterns[0].format(n) in names]
    assert 20 < len(chosen) < 40
    assert names == sorted(each.format(n) for n in chosen for each in patterns)


def test_a_table_of_classes_and_the_builds_script_stay_whole(tmp_path):
    write_files(tmp_path / "clips", [f"{n}.bin" for n in range(200)])
    (tmp_path / "clips" / "classes.csv").write_text(classes := "id,name\n0,cat\n1,dog\n2,okapi\n")
    assert (largest_sample(tmp_path, tmp_path / "clips") / "classes.csv").read_text() == classes
    (tmp_path / "text").mkdir()
    (tmp_path / "text" / "a.txt").write_text("a line\n" * 50_000)
    (tmp_path / "text" / "prep.py").write_text(script := "print(1)\n" * 50)
    assert (largest_sample(tmp_path, tmp_path / "text") / "prep.py").read_text() == script


def test_the_heaviest_file_can_be_left_out_with_its_class_kept(tmp_path):
    for number in range(100):
        write_image(tmp_path / "in" / f"{number % 2}" / f"{number}.png", None if number else 300)
    sample = make(
        tmp_path, open_samples(tmp_path, tmp_path / "in"), 0, strategy=Strategy(has_extremes=False)
    )
    assert [Image.open(path).width for path in sorted(sample.glob("*/*"))] == [24, 24]


def test_many_arrays_are_examples_and_keep_their_shape(tmp_path):
    for n in range(100):
        np.save(tmp_path / f"{n}.npy", np.zeros((80, 10 + n)))
    shapes = [np.load(path).shape for path in largest_sample(tmp_path, tmp_path).iterdir()]
    assert (80, 109) in shapes
    assert len(shapes) < 30
    assert {rows for rows, _ in shapes} == {80}


def test_sound_and_video_weigh_their_duration(tmp_path):
    soundfile.write(tmp_path / "noise.flac", np.random.default_rng(0).random(8000) - 0.5, 8000)
    soundfile.write(tmp_path / "silence.flac", np.zeros((80_000, 2)), 8000)
    found = memguard.scan(tmp_path)
    assert (found.longest_name, found.longest_line_bytes) == ("the file silence.flac", 640_000)
    with av.open(tmp_path / "film.mp4", "w") as film:
        stream = film.add_stream("mpeg4", rate=10, width=160, height=120)
        for frame in [*[av.VideoFrame(160, 120, "yuv420p") for _ in range(20)], None]:
            film.mux(stream.encode(frame))
    assert memguard.scan(tmp_path).longest_line_bytes == 20 * 160 * 120 * 3


def test_media_that_cannot_be_measured_is_reported(tmp_path, monkeypatch):
    write_image(tmp_path / "good.png")
    (tmp_path / "bad.png").write_bytes(b"not a picture")
    (finding,) = memguard.scan(tmp_path).findings
    assert (finding.code, "bad.png" in finding.message) == ("unreadable_media", True)
    monkeypatch.setattr(media, "_library", lambda _: None)
    (finding,) = memguard.scan(tmp_path).findings
    assert (finding.code, "pip install pillow" in finding.message) == ("media_not_measured", True)


def test_a_link_to_a_folder_above_is_not_followed(tmp_path):
    write_files(tmp_path, ["a/1.bin", "a/2.bin"])
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    assert memguard.scan(tmp_path).lines == 2


@pytest.mark.parametrize("kind", ["tar", "gztar", "xztar", "zip"])
def test_an_archive_is_sampled_like_its_folder(tmp_path, pictures, kind):
    path = shutil.make_archive(tmp_path / "pets", kind, pictures)
    sample = largest_sample(tmp_path, path)
    shutil.unpack_archive(
        sample,
        tmp_path / "out",
        kind,
        **({} if kind == "zip" or not hasattr(tarfile, "data_filter") else {"filter": "data"}),
    )
    check_pictures(names_under(tmp_path / "out"), tmp_path / "out" / "metadata.csv")
    assert memguard.scan(sample).compression == memguard.scan(path).compression


def test_a_zip_keeps_each_members_codec_and_reads_zip64(tmp_path, monkeypatch):
    codecs = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for n in range(100):
                archive.writestr(f"é{n}.json", json.dumps([n] * 500), codecs[n % 4])
    with zipfile.ZipFile(largest_sample(tmp_path, tmp_path / "a.zip")) as sample:
        found = [(json.loads(sample.read(each))[0], each) for each in sample.infolist()]
    assert is_spread([n for n, _ in found], 100)
    assert all(
        (each.filename, each.compress_type) == (f"é{n}.json", codecs[n % 4]) for n, each in found
    )


def test_links_and_names_that_lead_outside_are_left_out(tmp_path):
    good = [f"{n}.txt" for n in range(10)]
    outside = ["../up.txt", "a/../../up.txt", str(tmp_path / "absolute.txt"), "..\\up.txt"]
    with (
        tarfile.open(tmp_path / "a.tar", "w") as tar,
        zipfile.ZipFile(tmp_path / "a.zip", "w") as zipped,
    ):
        for name in good + outside:
            header = tarfile.TarInfo(name)
            header.size = 4
            tar.addfile(header, io.BytesIO(b"text"))
            zipped.writestr(zipfile.ZipInfo(name), b"text")
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo("link")
            link.type, link.linkname = kind, str(tmp_path)
            tar.addfile(link)
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        zipped.writestr(link, str(tmp_path))
    with tarfile.open(largest_sample(tmp_path, tmp_path / "a.tar", None)) as sample:
        assert sample.getnames() == good
    with zipfile.ZipFile(largest_sample(tmp_path, tmp_path / "a.zip", None)) as sample:
        assert sample.namelist() == good
    assert [each.code for each in memguard.scan(tmp_path / "a.zip").findings] == ["unsafe_members"]
    assert not list(tmp_path.rglob("*.txt"))
