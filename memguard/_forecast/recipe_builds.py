"""The recipes: common builds, written the way that users write them. They run in trials."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from memguard._corpus import compression, splitting
from memguard._corpus.formats import open_file
from memguard._corpus.layout import open_layout
from memguard._corpus.options import InputOptions
from memguard._corpus.readers import media
from memguard._corpus.readers.archive import ArchiveReader
from memguard._corpus.readers.base import ignore_progress
from memguard._corpus.source import list_files, open_source, sniff
from memguard._errors import InputError, import_extra
from memguard._store.loading import import_tokenizers, load_tokenizer


def lines(sample: Any, *, encodings: dict[str, str]) -> Any:
    rows: list[str] = []
    for file in _texts(sample, encodings):
        rows += file.read().splitlines()
    return rows


def tokenize(sample: Any, *, encodings: dict[str, str], tokenizer: str, block_size: int) -> Any:
    """The steps of transformers' LineByLineTextDataset."""
    loaded = load_tokenizer(tokenizer)
    rows: list[str] = []
    for file in _texts(sample, encodings):
        rows += [line for line in file.read().splitlines() if line and not line.isspace()]
    if not callable(loaded):
        loaded.enable_truncation(block_size)
        return [encoding.ids for encoding in loaded.encode_batch(rows)]
    return rows and loaded(rows, truncation=True, max_length=block_size)


def bpe(sample: Any, *, encodings: dict[str, str], pre_tokenizer: str, vocab_size: int) -> Any:
    library = import_tokenizers()
    tokenizer = library.Tokenizer(library.models.BPE())
    if pre_tokenizer != "none":
        name = "ByteLevel" if pre_tokenizer == "byte-level" else "Whitespace"
        tokenizer.pre_tokenizer = getattr(library.pre_tokenizers, name)()
    trainer = library.trainers.BpeTrainer(vocab_size=vocab_size, show_progress=False)
    rows = (line for file in _texts(sample, encodings) for line in file)
    tokenizer.train_from_iterator(rows, trainer)
    return tokenizer


def csv(sample: Any, *, encodings: dict[str, str]) -> Any:
    pandas, frames = import_extra("pandas", "the csv recipe"), []
    for path, file in zip(
        _text_files(sample, encodings), _texts(sample, encodings, ""), strict=False
    ):
        table = splitting.sniff_table(open_source(path, format="csv").head, path)
        options = {"sep": table.separator.decode(), "skiprows": table.title_rows}
        frames.append(pandas.read_csv(file, on_bad_lines="skip", **options))
    return frames


def jsonl(sample: Any, *, encodings: dict[str, str]) -> Any:
    rows: list[Any] = []
    for file in _texts(sample, encodings):
        try:
            rows += [json.loads(line) for line in file if line.strip()]
        except json.JSONDecodeError as error:
            raise InputError(
                f"the line {error.doc.strip()[:60]!r} is not JSON ({error.msg}). Mend it, "
                "or use --recipe lines"
            ) from None
    return rows


def load(sample: Any, *, encodings: dict[str, str], is_by_files: bool) -> Any:
    if is_by_files:
        return [_decoded(path, Path(path).read_bytes()) for path in list_files(sample)]
    loaded = []
    for table in open_layout(sample, InputOptions()).tables:
        if by_lines := {"text": lines, "csv": csv, "jsonl": jsonl}.get(table.format):
            loaded.append(by_lines(table.paths, encodings=encodings))
        else:
            loaded.append(_LOADERS[table.format](table.paths))
    return loaded


def _parquet(paths: list[str]) -> Any:
    pandas = import_extra("pandas", "the load recipe")
    return pandas.read_parquet(paths if len(paths) > 1 else paths[0], partitioning=None)


def _arrow(paths: list[str]) -> Any:
    arrow, tables = import_extra("pyarrow", "the load recipe"), []
    for path in paths:
        with open(path, "rb") as file:
            start = arrow.ipc.open_file if file.read(6) == b"ARROW1" else arrow.ipc.open_stream
        tables.append(start(arrow.OSFile(path)).read_all())
    return tables


def _json(paths: list[str]) -> Any:
    loaded = []
    for path in paths:
        with open(path, "rb") as stored:
            loaded.append(json.load(compression.reading(stored, sniff(path)[0])))
    return loaded


def _npy(paths: list[str]) -> Any:
    return [*map(import_extra("numpy", "the load recipe").load, paths)]


def _hdf5(paths: list[str]) -> Any:
    h5py, arrays = import_extra("h5py", "the load recipe"), []
    for path in paths:
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            arrays += [file[name][()] for name in names if isinstance(file[name], h5py.Dataset)]
    return arrays


def _members(paths: list[str]) -> Any:
    loaded = []
    for path in paths:
        archive = open_file(path, None, None)
        assert isinstance(archive, ArchiveReader)
        files = (each for each in archive.entries(ignore_progress) if each.kind == "file")
        loaded += [_decoded(each.name, each.open().read()) for each in files]
    return loaded


def _decoded(name: str, content: bytes) -> Any:
    """Images and sound as arrays. Anything else, and what will not decode, stays bytes."""
    kind = media.kind_by_name(name)
    with suppress(OSError, RuntimeError):
        if kind == "image":
            image = import_extra("PIL.Image", "the load recipe").open(io.BytesIO(content))
            return import_extra("numpy", "the load recipe").asarray(image)
        if kind == "sound":
            return import_extra("soundfile", "the load recipe").read(
                io.BytesIO(content), dtype="float32"
            )
    return content


_LOADERS = {
    "parquet": _parquet,
    "arrow": _arrow,
    "json": _json,
    "npy": _npy,
    "hdf5": _hdf5,
    "tar": _members,
    "zip": _members,
}


def _text_files(sample: Any, encodings: dict[str, str]) -> list[str]:
    """Without side files, such as a README."""
    endings = tuple(encodings)
    return [path for path in list_files(sample) if path.endswith(endings)]


def _texts(sample: Any, encodings: dict[str, str], newline: str | None = None) -> Iterator[IO[str]]:
    """`encodings` go by the end of a path, which a sample shares with its original."""
    for path in _text_files(sample, encodings):
        codec = next(codec for ending, codec in encodings.items() if path.endswith(ending))
        with open(path, "rb") as stored:
            packing = compression.compression_of(stored.peek(16))
            yield io.TextIOWrapper(compression.reading(stored, packing), codec, "replace", newline)
