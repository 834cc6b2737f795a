"""`memguard.tokenize_file`."""

from __future__ import annotations

import dataclasses
import errno
import functools
import hashlib
import json
import logging
import operator
import os
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from memguard._corpus.source import OnProgress, PathLike, Source, list_files, open_source
from memguard._corpus.text_scan import scan_sources
from memguard._display.progress import progress as shown_progress
from memguard._errors import InputError, MemguardWarning, import_extra
from memguard._resize.attempts import fixed_budget
from memguard._sizes import PLACEHOLDER_LENGTH_FROM, parse_budget
from memguard._store import rows, text
from memguard._store.encoder import Encoder
from memguard._store.job import Cluster, Job, build_parts
from memguard._store.loading import load_tokenizer
from memguard._store.store import FORMAT_VERSION, Store

_log = logging.getLogger("memguard")


def tokenize_file(
    path: PathLike | Sequence[PathLike],
    tokenizer: Any,
    *,
    block_size: int,
    out: PathLike,
    budget: int | str | None = None,
    pack: bool = False,
    overwrite: bool = False,
    encoding: str | None = None,
    errors: str = "strict",
    client: Any = None,
    progress: bool = True,
) -> Any:
    """Tokenize a text file of any size into a `datasets.Dataset` in the folder `out`.

    Each line that is not blank gives one row of `input_ids`, truncated to `block_size`. With
    `pack=True`, lines are joined and cut into full blocks. The result's `tokens_dropped` counts
    what was cut off. `tokenizer` is one of transformers or tokenizers, or a name or path.

    A second call resumes an unfinished build, or opens a finished one. Anything else in `out` is an
    `InputError` unless `overwrite=True`. With a Dask `client`, the workers build the parts.
    """
    _check_arguments(block_size, budget, errors)
    sources = [open_source(file, encoding, "text") for file in list_files(path)]
    datasets = import_extra("datasets", "tokenize_file")
    is_named = isinstance(tokenizer, (str, os.PathLike))
    encoder = Encoder(load_tokenizer(os.fspath(tokenizer)) if is_named else tokenizer)
    if not pack and block_size <= len(encoder.prefix) + len(encoder.suffix):
        raise InputError(f"block_size={block_size} leaves no room beside the special tokens")
    stamps = _stamps(sources)
    settings = {
        "version": FORMAT_VERSION,
        "input": text.content_digest(sources),
        "tokenizer": encoder.digest(),
        "block_size": int(block_size),
        "pack": pack,
        "encoding": encoding,
        "errors": errors,
    }
    store = Store(os.fspath(out), hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16])
    counts = store.finished_counts()
    if counts is None:
        job = Job(encoder, store, None if pack else block_size)
        try:
            with ExitStack() as stack:
                report = stack.enter_context(shown_progress("Tokenizing")) if progress else None
                names = _build(job, sources, errors, overwrite, budget, client, report)
            if _stamps(sources) != stamps:
                for name in names:
                    os.unlink(store.path(name))
                raise InputError(f"{sources[0].path} changed during the build: run it again")
            counts = _publish(store, names, block_size if pack else None, settings)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            fix = "The finished parts are kept: free some space and run it again to resume"
            raise OSError(error.errno, f"the disk is full at {store.out}. {fix}") from None
        if counts.tokens_dropped and not pack:
            _log.warning(
                "memguard: truncation to %d dropped %s tokens and kept %s. Packing keeps them.",
                *(block_size, f"{counts.tokens_dropped:,}", f"{counts.tokens:,}"),
            )
    dataset = _open(datasets, store)
    dataset.tokens_dropped = counts.tokens_dropped
    return dataset


def _check_arguments(block_size: int, budget: int | str | None, errors: str) -> None:
    if isinstance(block_size, (int, float)) and block_size >= PLACEHOLDER_LENGTH_FROM:
        raise InputError(
            f"block_size={block_size:.0e} looks like the placeholder of a tokenizer whose "
            "model_max_length is not set: give a real length, such as 512"
        )
    if operator.index(block_size) < 1:
        raise InputError(f"block_size={block_size} is not a length: give one such as 128")
    if errors not in ("strict", "replace", "ignore"):
        raise InputError(f"errors is 'strict', 'replace' or 'ignore', not {errors!r}")
    if budget is not None:
        parse_budget(budget)


def _stamps(sources: Sequence[Source]) -> list[tuple[int, int]]:
    return [(status.st_size, status.st_mtime_ns) for status in (os.stat(s.path) for s in sources)]


def _build(
    job: Job,
    sources: Sequence[Source],
    errors: str,
    overwrite: bool,
    budget: int | str | None,
    client: Any,
    on_progress: OnProgress | None,
) -> list[str]:
    job.store.claim(overwrite=overwrite)
    scan = scan_sources(sources)
    for finding in scan.findings:
        if finding.code == "encoding_guessed":
            warnings.warn(finding.message, MemguardWarning, stacklevel=3)
        if finding.code == "invalid_bytes" and errors == "strict":
            fix = "Name its encoding, or pass errors='replace' (--errors replace)"
            raise InputError(f"{finding.message} {fix}")
    sources = [
        dataclasses.replace(source, codec=source.codec or each.encoding)
        for source, each in zip(sources, scan.files or [scan], strict=True)
    ]
    read_bytes = 0

    def on_read(size_bytes: int, is_skipped: bool) -> None:
        nonlocal read_bytes
        read_bytes += size_bytes
        if on_progress and not is_skipped:
            on_progress(min(read_bytes, scan.bytes), scan.bytes)

    parts = text.read_parts(sources, scan.bytes, errors)
    if client is None:
        build = functools.partial(job.build_part, budget=fixed_budget(budget))
        return build_parts(job, parts, build, on_read)
    cluster = Cluster(client, job, budget)
    try:
        names = build_parts(job, parts, cluster.send, on_read)
        cluster.wait()
    finally:
        cluster.cancel()
    return names


def _publish(
    store: Store, names: list[str], pack_size: int | None, settings: dict[str, Any]
) -> rows.Counts:
    if pack_size:
        paths = [store.path(name) for name in names]
        names = ["packed"]
        store.write("packed", functools.partial(rows.pack, paths, pack_size))
    each = {name: store.counts(name) for name in names}
    if None in each.values():
        raise InputError(f"files in {store.out} were removed during the build: run it again")
    figures = (dataclasses.astuple(counts) for counts in each.values() if counts)
    total = rows.Counts(*map(sum, zip(*figures, strict=True)))
    if not total.rows:
        what = f"fewer than {pack_size} tokens" if pack_size else "only blank lines"
        raise InputError(f"the input has {what}, so there would be no rows. Check the file")
    store.publish(names, total, settings)
    return total


def _open(datasets: Any, store: Store) -> Any:
    """Without the bar that `datasets` shows for a folder of many files."""
    was_shown = not datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        return datasets.Dataset.load_from_disk(str(store.out), keep_in_memory=False)
    finally:
        if was_shown:
            datasets.enable_progress_bars()
