"""`memguard.map_to_disk`. It loads pyarrow and `datasets` only when it is called."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from memguard._corpus.feeds import open_feed
from memguard._corpus.readers.lines import TextOptions
from memguard._corpus.source import PathLike
from memguard._errors import MemguardWarning, import_extra
from memguard._store.identity.function import (
    Identity,
    function_identity,
    input_identity,
    note_effects,
)
from memguard._store.options import Options, check_count, out_folder, text_options
from memguard._store.splits import for_each_split


def map_to_disk(
    function: Callable[[list[Any]], Any],
    data: Any,
    *,
    out: PathLike,
    budget: int | str | None = None,
    workers: int | Literal["auto"] | None = None,
    client: Any = None,
    on_error: Literal["raise", "skip"] = "raise",
    max_items: int = 1000,
    pack: int | None = None,
    fingerprint: str | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    errors: str = "strict",
    progress: bool = True,
) -> Any:
    """Build a `datasets.Dataset` in the folder `out` from `function(list of records)`, in order.

    `data` is a file, a folder, a list of paths, a dataset or a sequence. A record is a `str` for
    text, a `dict` for a table, JSON or a dataset, a `Path` in a folder of media, or an item. The
    function returns a list of dicts of any length, or a dict of columns. Batches size themselves,
    up to `max_items` records, and one that runs out of memory is repeated in smaller ones.

    A second call resumes an unfinished build, or opens a finished one, if the function and the
    input are the same. Anything else in `out` is an `InputError` unless `overwrite=True`.

    workers: a number of processes, or "auto" for as many as the cores and the budget allow.
    client: a Dask client, whose workers do the work.
    on_error: a record that fails raises `RecordFailed`, and one that cannot fit `BudgetExceeded`.
        With "skip" it is left out, and listed in the result's `skipped`.
    pack: join the lists of all rows, and cut them into rows of this length.
    fingerprint: text that stands for the function when runs are compared.
    """
    if not callable(function):
        raise TypeError(f"map_to_disk takes a function first, not {type(function).__name__}")
    options = Options(
        budget=budget,
        workers=workers,
        client=client,
        overwrite=overwrite,
        on_error=on_error,
        max_items=max_items,
        progress=progress,
    )
    text = text_options(encoding, errors, options)
    block_size = None if pack is None else check_count("pack", pack)
    import_extra("datasets", "map_to_disk")

    def build(data: Any, out: Path) -> Any:
        return _build(function, data, out, options, text, block_size, fingerprint)

    return for_each_split(build, data, out_folder(out), overwrite=overwrite)


def _build(
    function: Callable[[list[Any]], Any],
    data: Any,
    out: Path,
    options: Options,
    text: TextOptions,
    pack: int | None,
    fingerprint: str | None,
) -> Any:
    from memguard._store.build import Build
    from memguard._store.folder import FORMAT_VERSION, Folder

    feed = open_feed(data, text, os.fspath(out), is_shared=options.client is not None)
    with options.shown("Reading") as report:
        given = input_identity(feed, report)
    is_named = fingerprint is not None
    work = Identity(f"named {fingerprint}", {}, set()) if is_named else function_identity(function)
    settings = {
        "version": FORMAT_VERSION,
        "function": work.digest,
        "input": given.digest,
        "pack": pack,
        "encoding": text.encoding,
        "errors": text.errors,
    }
    folder = Folder(out, settings, work.variables)
    if (opaque := work.opaque | given.opaque) and folder.path.exists():
        warnings.warn(
            f"the earlier work in {out} is taken to be of the same function and input, though what "
            f"is in {', '.join(sorted(opaque))} cannot be compared. If that has changed, pass a "
            "new fingerprint=",
            MemguardWarning,
            stacklevel=5,
        )
    build = Build(function, feed, folder, options, pack)
    try:
        return build.run()
    finally:
        if build.has_run_here and not is_named:
            note_effects(function, work)
