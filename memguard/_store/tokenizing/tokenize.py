"""`memguard.tokenize_file`. It loads pyarrow and `datasets` only when it is called."""

from __future__ import annotations

import operator
import os
from typing import Any, Literal

from memguard._corpus.options import Header, InputOptions, RecordKind
from memguard._corpus.records import open_records
from memguard._corpus.source import PathLike
from memguard._errors import InputError, import_extra
from memguard._isolate.function import users_traceback
from memguard._sizes import PLACEHOLDER_LENGTH_FROM
from memguard._store.loading import load_tokenizer
from memguard._store.options import Options, out_folder
from memguard._store.tokenizing.chat import Chat
from memguard._store.tokenizing.encoder import Encoder
from memguard._store.tokenizing.fields import open_texts

_MAX_BATCH_RECORDS = 10_000


@users_traceback
def tokenize_file(
    path: Any,
    tokenizer: Any,
    *,
    block_size: int,
    out: PathLike,
    field: str | None = None,
    chat_template: str | None = None,
    budget: int | str | None = None,
    pack: bool = False,
    overwrite: bool = False,
    encoding: str | None = None,
    errors: str = "strict",
    sep: str | None = None,
    skip_rows: int | None = None,
    header: Header = None,
    records: RecordKind | None = None,
    workers: int | Literal["auto"] | None = None,
    client: Any = None,
    on_error: Literal["raise", "skip"] = "raise",
    progress: bool = True,
) -> Any:
    """Tokenize text of any size into a `datasets.Dataset` in the folder `out`.

    Each line that is not blank gives one row of `input_ids`, truncated to `block_size`. With
    `pack=True`, lines are joined and cut into full blocks. The result's `tokens_dropped` counts
    what was cut off. `tokenizer` is one of transformers or tokenizers, or a name or path.

    With `field`, the input is JSON, a table or a dataset, and that field of each record is the
    text. A field of messages goes through `chat_template`, by default the tokenizer's own, with
    the record's `tools`. `records="lines"` takes such files as plain text, and `records="files"`
    makes one text of each file.

    A second call resumes an unfinished build, or opens a finished one. Anything else in `out` is an
    `InputError` unless `overwrite=True`. The other options are those of `map_to_disk`.
    """
    _check_block_size(block_size)
    options = Options(
        budget=budget,
        workers=workers,
        client=client,
        overwrite=overwrite,
        on_error=on_error,
        max_items=_MAX_BATCH_RECORDS,
        progress=progress,
    )
    text = InputOptions(
        encoding=encoding,
        errors=errors,
        sep=sep,
        skip_rows=skip_rows,
        header=header,
        records=records,
        skips_bad_records=on_error == "skip",
        names_in_use=() if field is None else (field,),
    )
    folder = out_folder(out)
    if chat_template is not None and field is None:
        raise InputError("a chat template needs field= (--field), to name the list of messages")
    if field is not None and records in ("lines", "files"):
        raise InputError(f"records={records!r} gives plain text: leave out field={field!r}")
    is_shared = client is not None
    lines = None if field is not None else open_texts(path, text, str(folder), is_shared)
    import_extra("datasets", "tokenize_file")
    from memguard._store.splits import Splits
    from memguard._store.tokenizing.build import TokenBuild
    from memguard._store.tokenizing.rows import Tokenizing

    if isinstance(tokenizer, (str, os.PathLike)):
        tokenizer = load_tokenizer(os.fspath(tokenizer))
    encoder, chat = Encoder(tokenizer), Chat(None if lines else tokenizer, chat_template)
    if not pack and block_size <= len(encoder.prefix) + len(encoder.suffix):
        raise InputError(f"block_size={block_size} is filled by the special tokens: raise it")
    function = Tokenizing(encoder, int(block_size), pack, field, chat)
    splits, builds = Splits(lines or path, folder, overwrite=overwrite), []
    for split, split_out in splits.inputs_and_outs:
        opened = lines or open_records(split, text, str(split_out), is_shared=is_shared)
        builds.append(TokenBuild(function, opened, split_out, options, text))
    return splits.run(builds)


def _check_block_size(block_size: int) -> None:
    if isinstance(block_size, (int, float)) and block_size >= PLACEHOLDER_LENGTH_FROM:
        raise InputError(
            f"block_size={block_size:.0e} looks like the placeholder of a tokenizer whose "
            "model_max_length is not set: give a real length, such as 512"
        )
    if operator.index(block_size) < 1:
        raise InputError(f"block_size={block_size} is not a length: give one such as 128")
