"""The recipes: common builds, written the way that users write them. They run in trials."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import IO, Any

from memguard._build.loading import import_tokenizers, load_tokenizer
from memguard._corpus import compression, records
from memguard._corpus.source import list_files, open_source
from memguard._errors import InputError, import_extra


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
    for path, file in zip(list_files(sample), _texts(sample, encodings, ""), strict=False):
        table = records.sniff_table(open_source(path, format="csv").head, path)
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


def _texts(sample: Any, encodings: dict[str, str], newline: str | None = None) -> Iterator[IO[str]]:
    """`encodings` go by the end of a path, which a sample shares with its original."""
    for path in list_files(sample):
        codec = next(codec for ending, codec in encodings.items() if path.endswith(ending))
        with open(path, "rb") as stored:
            packing = compression.compression_of(stored.peek(16))
            yield io.TextIOWrapper(compression.reading(stored, packing), codec, "replace", newline)
