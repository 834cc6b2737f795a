"""`memguard.map_to_disk`. It loads pyarrow and `datasets` only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from memguard._corpus.options import Header, InputOptions, RecordKind
from memguard._corpus.source import PathLike
from memguard._errors import import_extra
from memguard._isolate.function import users_traceback
from memguard._store.options import Options, check_count, out_folder


@users_traceback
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
    features: Any = None,
    check: bool = True,
    fingerprint: str | None = None,
    overwrite: bool = False,
    encoding: str | None = None,
    errors: str = "strict",
    sep: str | None = None,
    skip_rows: int | None = None,
    header: Header = None,
    records: RecordKind | None = None,
    progress: bool = True,
) -> Any:
    """Build a `datasets.Dataset` in the folder `out` from `function(list of records)`, in order.

    `data` is a file, a folder, a list of paths, a dataset or a sequence. A record is a `str` for
    text, a `dict` for a table, JSON or a dataset, a `Path` in a folder of media, or an item. The
    function returns a list of dicts of any length, or a dict of columns. Batches size themselves,
    up to `max_items` records, and one that runs out of memory is repeated in smaller ones.

    A second call resumes an unfinished build, or opens a finished one, if the function and the
    input are the same. Anything else in `out` is an `InputError`. `overwrite=True` builds again,
    and replaces what is there.

    workers: a number of processes, or "auto" for as many as the cores and the budget allow.
    client: a Dask client, whose workers do the work.
    on_error: a record that fails raises `RecordFailed`, and one that cannot fit `BudgetExceeded`.
        With "skip" it is left out, and listed in the result's `skipped`.
    pack: join the lists of all rows, and cut them into rows of this length.
    features: a `datasets.Features`. By default a column keeps the input's, if its values fit.
    check: a few dozen records are run again, to refuse a function whose rows depend on the batches
        or the workers, and to notice one that has changed. False allows such rows, and runs none.
    fingerprint: text that stands for the function when runs are compared.
    sep, skip_rows, header: a table's separator, the lines above its header, and True, False or the
        columns' names. By default the file tells them, and `InputError` asks where it does not.
    records: "lines", "rows" or "files", where a record is not what the files' format implies.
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
    input_options = InputOptions(
        encoding=encoding,
        errors=errors,
        sep=sep,
        skip_rows=skip_rows,
        header=header,
        records=records,
        skips_bad_records=on_error == "skip",
    )
    block_size = None if pack is None else check_count("pack", pack)
    import_extra("datasets", "map_to_disk")
    from memguard._store.mapping import Mapped, build_mapped

    mapped = Mapped(function, block_size, features, bool(check), fingerprint)
    return build_mapped(mapped, data, out_folder(out), options, input_options)
