"""The recipes: common builds, written the way that users write them. They run in trials."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from memguard._corpus import compression
from memguard._corpus.formats import open_file
from memguard._corpus.listing import Listing
from memguard._corpus.options import InputOptions
from memguard._corpus.readers import media
from memguard._corpus.readers.archive import ArchiveReader
from memguard._corpus.readers.hdf5 import is_of_pandas
from memguard._corpus.source import ignore_progress
from memguard._errors import InputError, import_extra
from memguard._store.loading import import_tokenizers, load_tokenizer


class ReadPlan(NamedTuple):
    """How to read one file, from the input's description. Samples are not described again."""

    table_number: int
    format: str
    encoding: str
    csv_options: dict[str, object]


ReadPlans = dict[str, ReadPlan]  # by the path's suffix, which a sample shares with its original


def lines(sample: Any, *, how: ReadPlans) -> Any:
    rows: list[str] = []
    for file in _texts(sample, how):
        rows += file.read().splitlines()
    return rows


def tokenize(sample: Any, *, how: ReadPlans, tokenizer: str, block_size: int) -> Any:
    """The steps of transformers' LineByLineTextDataset."""
    loaded = load_tokenizer(tokenizer)
    rows: list[str] = []
    for file in _texts(sample, how):
        rows += [line for line in file.read().splitlines() if line and not line.isspace()]
    if not callable(loaded):
        loaded.enable_truncation(block_size)
        return [encoding.ids for encoding in loaded.encode_batch(rows)]
    return rows and loaded(rows, truncation=True, max_length=block_size)


def bpe(sample: Any, *, how: ReadPlans, pre_tokenizer: str, vocab_size: int) -> Any:
    library = import_tokenizers()
    tokenizer = library.Tokenizer(library.models.BPE())
    if pre_tokenizer != "none":
        name = "ByteLevel" if pre_tokenizer == "byte-level" else "Whitespace"
        tokenizer.pre_tokenizer = getattr(library.pre_tokenizers, name)()
    trainer = library.trainers.BpeTrainer(vocab_size=vocab_size, show_progress=False)
    rows = (line for file in _texts(sample, how) for line in file)
    tokenizer.train_from_iterator(rows, trainer)
    return tokenizer


def csv(sample: Any, *, how: ReadPlans) -> Any:
    pandas, frames = import_extra("pandas", "the csv recipe"), []
    for path, each in _files(sample, how):
        with _opened(path) as content:
            file = io.TextIOWrapper(content, each.encoding, "replace", "")
            frames.append(pandas.read_csv(file, on_bad_lines="skip", **each.csv_options))
    return frames


def jsonl(sample: Any, *, how: ReadPlans) -> Any:
    rows: list[Any] = []
    for file in _texts(sample, how):
        try:
            rows += [json.loads(line) for line in file if line.strip()]
        except json.JSONDecodeError as error:
            raise InputError(
                f"the line {error.doc.strip()[:60]!r} is not JSON ({error.msg}). Mend it, "
                "or use --recipe lines"
            ) from None
    return rows


def load(sample: Any, *, how: ReadPlans) -> Any:
    """`how` is empty where a record is a file."""
    if not how:
        return [_decoded(path, Path(path).read_bytes()) for path in _listed(sample)]
    tables: dict[tuple[int, str], list[str]] = {}
    for path, each in _files(sample, how):
        tables.setdefault((each.table_number, each.format), []).append(path)
    by_lines = {"text": lines, "csv": csv, "jsonl": jsonl}
    return [
        by_lines[format](paths, how=how) if format in by_lines else _LOADERS[format](paths)
        for (_, format), paths in tables.items()
    ]


def _library(name: str) -> Any:
    return import_extra(name, "the load recipe")


def _parquet(paths: list[str]) -> Any:
    pandas = _library("pandas")
    return pandas.read_parquet(paths if len(paths) > 1 else paths[0], partitioning=None)


def _arrow(paths: list[str]) -> Any:
    arrow, tables = _library("pyarrow"), []
    for path in paths:
        with open(path, "rb") as file:
            start = arrow.ipc.open_file if file.read(6) == b"ARROW1" else arrow.ipc.open_stream
        tables.append(start(arrow.OSFile(path)).read_all())
    return tables


def _json(paths: list[str]) -> Any:
    loaded = []
    for path in paths:
        with _opened(path) as content:
            encoding = json.detect_encoding(content.peek(4))
            loaded.append(json.load(io.TextIOWrapper(content, encoding, "replace")))
    return loaded


def _npy(paths: list[str]) -> Any:
    return [*map(_library("numpy").load, paths)]


def _hdf5(paths: list[str]) -> Any:
    h5py, arrays = _library("h5py"), []
    for path in paths:
        with h5py.File(path, "r") as file:
            if is_of_pandas(file):
                with _library("pandas").HDFStore(path, "r") as store:
                    arrays += [store[key] for key in store]
                continue
            names: list[str] = []
            file.visit(names.append)
            arrays += [file[name][()] for name in names if isinstance(file[name], h5py.Dataset)]
    return arrays


def _netcdf(paths: list[str]) -> Any:
    files = map(_library("netCDF4").Dataset, paths)
    return [variable[:] for file in files for variable in file.variables.values()]


def _xml(paths: list[str]) -> Any:
    trees = []
    for path in paths:
        with _opened(path) as content:
            trees.append(ElementTree.parse(content))
    return trees


def _members(paths: list[str]) -> Any:
    loaded = []
    for path in paths:
        archive = open_file(path, InputOptions())
        assert isinstance(archive, ArchiveReader)
        files = (each for each in archive.entries(ignore_progress) if each.kind == "file")
        loaded += [_decoded(each.name, each.open().read()) for each in files]
    return loaded


def _decoded(name: str, content: bytes) -> Any:
    """Images and sound as arrays. Anything else, and what will not decode, stays bytes."""
    kind = media.kind_by_name(name)
    with suppress(OSError, RuntimeError):
        if kind == "image":
            image = _library("PIL.Image").open(io.BytesIO(content))
            return _library("numpy").asarray(image)
        if kind == "sound":
            return _library("soundfile").read(io.BytesIO(content), dtype="float32")
    return content


_LOADERS = {
    "parquet": _parquet,
    "arrow": _arrow,
    "json": _json,
    "npy": _npy,
    "hdf5": _hdf5,
    "netcdf": _netcdf,
    "xml": _xml,
    "tar": _members,
    "zip": _members,
}


def _listed(sample: Any) -> Listing:
    return Listing([*map(os.fspath, sample if isinstance(sample, list) else [sample])])


def _files(sample: Any, how: ReadPlans) -> Iterator[tuple[str, ReadPlan]]:
    """The sample's data files, without side files such as a README."""
    for path in _listed(sample):
        parts = path.split(os.sep)
        if ends := [end for at in range(len(parts)) if (end := os.sep.join(parts[at:])) in how]:
            yield path, how[ends[0]]


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with open(path, "rb") as stored:
        yield compression.reading(stored, compression.compression_of(stored.peek(16)))


def _texts(sample: Any, how: ReadPlans) -> Iterator[IO[str]]:
    for path, each in _files(sample, how):
        with _opened(path) as content:
            yield io.TextIOWrapper(content, each.encoding, "replace")
