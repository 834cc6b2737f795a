"""Calls a copy of the function again on a few records of a part, and summarizes the rows.

Only summaries leave the copy, since a few rows can be large.
"""

from __future__ import annotations

import itertools
import pickle
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from memguard._corpus.records import Cursor, Records, load
from memguard._guard.guard import Guard
from memguard._host.budget import Budget
from memguard._process import randomness
from memguard._resize.copies import Copier
from memguard._store.file_protection import restoring_files
from memguard._store.identity.digest import identity_of
from memguard._store.part import Part, read_rows
from memguard._store.results import rows_in
from memguard._store.schema import cast, is_list, members_of, plain_type
from memguard._store.task import Job
from memguard._store.values import ARROW_ERRORS

_SINGLES_S = 5.0  # after this, stop as soon as two records have run
_MAX_FLOATS = 4096
# Relative to a column's largest value. A bfloat16 model differs by about 1% between batches.
_TOLERANCE = 0.02


class ColumnSummary(NamedTuple):
    exact: str
    unordered: str  # ignores the order in lists, since a set's order differs between processes
    floats: list[Any]  # a sample of each field's values


Summary = dict[str, ColumnSummary]
Mode = Literal["both", "singles", "batches"]


class Request(NamedTuple):
    """Pass `indexes` and then `repeated`: as single records, in batches, or both in turn."""

    mode: Mode
    part: Part
    indexes: Sequence[int]
    repeated: Sequence[int]  # "both" picks as many again, from records that give rows
    max_records: int = sys.maxsize  # in a batch; "both" lowers it if they do not fit
    is_reseeded: bool = False  # the function's own generators; the global ones always are
    is_at_end: bool = False  # of the part, and not at its start


class Replay(NamedTuple):
    """The result. `summaries` has those of these keys that the request's mode produces.

    singles: of `indexes`, one at a time. saved: as many of the part's.
    first, again: of `repeated`, at their first and their second call.
    whole: of all the records, one at a time. batched: of the same in batches.
    """

    request: Request
    summaries: dict[str, Summary]
    row_count: int  # of the singles
    rng_use: Literal["never", "once", "always"]  # of the random generators that we know of
    has_changed: bool = False  # the function's own state; only for "both" at a part's end


def replay(job: Job, records: Records, request: Request, budget: Budget | None) -> Replay:
    is_compared = request.is_at_end and request.mode == "both"
    before = identity_of(job.function) if job.has_generators or is_compared else None
    own, others = before.generators if before else [], randomness.global_generators()
    states = randomness.saved([*own, *others])
    try:
        randomness.reseed(states if request.is_reseeded else others)
        with restoring_files():
            found = _Replayer(job, records, request, budget, list(states)).run()
    finally:
        randomness.rewind(states)
    if before and is_compared:
        return found._replace(has_changed=identity_of(job.function).digest != before.digest)
    return found


def differing(one: Summary, other: Summary, *, is_ordered: bool = True) -> set[str]:
    """The names of the columns that differ."""

    def is_same(a: ColumnSummary, b: ColumnSummary) -> bool:
        is_alike = a.exact == b.exact if is_ordered else a.unordered == b.unordered
        return is_alike and all(map(_are_close, a.floats, b.floats))

    shared = one.keys() & other.keys()
    return {*one, *other} - {name for name in shared if is_same(one[name], other[name])}


class _Replayer:
    def __init__(
        self,
        job: Job,
        records: Records,
        request: Request,
        budget: Budget | None,
        generators: list[Any],
    ) -> None:
        self._job, self._request, cursor = job, request, Cursor(records)
        # Read once, since going back in a compressed file means reading it from its start.
        self._spans = {at: [*cursor.spans(at, at + 1)] for at in request.indexes}
        self._budget, self._generators = budget, generators
        self._states = [self._random_state()]  # and after the first call

    def run(self) -> Replay:
        request, rows = self._request, dict[str, list[Any]]()
        if request.mode != "batches":
            may_stop = request.mode == "both" and not request.is_at_end
            singles = self._singles(request.indexes, may_stop=may_stop)
            if request.mode == "both":
                fullest = sorted(singles, key=lambda index: not any(map(len, singles[index])))
                repeated = fullest[: len(request.repeated)]
                request = request._replace(indexes=list(singles), repeated=repeated)
            rows["singles"] = [*itertools.chain(*singles.values())]
            rows["first"] = [each for index in request.repeated for each in singles[index]]
        if request.mode == "singles":
            again = self._singles(request.repeated, may_stop=False)
            rows["again"] = [*itertools.chain(*again.values())]
            rows["whole"] = rows["singles"] + rows["again"]
        elif request.mode == "batches":
            rows["batched"] = self._batched(request)
        else:
            rows["whole"] = rows["singles"] + rows["first"]
            for max_records in (request.max_records, 2):
                request = request._replace(max_records=max_records)
                # The single records still show whether the function changed.
                with suppress(Exception):
                    rows["batched"] = self._batched(request)
                    break
        row_count = sum(map(len, rows.get("singles", ())))
        if request.mode != "batches":
            rows["saved"] = self._saved(request, row_count)
        kind = plain_type(request.part.row_schema.stored_type)
        summaries = {name: _summary(each, kind) for name, each in rows.items()}
        before, after_one = self._states
        if self._random_state() != after_one:
            return Replay(request, summaries, row_count, "always")
        return Replay(request, summaries, row_count, "never" if before == after_one else "once")

    def _random_state(self) -> bytes:
        return pickle.dumps([*map(randomness.state_of, self._generators)])

    def _singles(self, indexes: Iterable[int], *, may_stop: bool) -> dict[int, list[Any]]:
        found, started_at = {}, time.monotonic()
        with Guard(self._budget, is_reported=False):
            for index in indexes:
                found[index] = self._rows([index])
                if may_stop and len(found) > 1 and time.monotonic() - started_at > _SINGLES_S:
                    break
        return found

    def _batched(self, request: Request) -> list[Any]:
        indexes = [*request.indexes, *request.repeated]
        size = min(self._job.max_items, request.max_records)
        with Guard(self._budget, is_reported=False):
            batches = (indexes[at : at + size] for at in range(0, len(indexes), size))
            return [each for batch in batches for each in self._rows(batch)]

    def _rows(self, indexes: list[int]) -> list[Any]:
        """A record that is passed twice gets two copies, since the function may edit it."""
        given, once, twice = [], Copier(), Copier()
        for position, at in enumerate(indexes):
            given += (twice if at in indexes[:position] else once).copies(load(self._spans[at]))
        result = self._job.function(given) if given else []
        rows = [each.values for each in rows_in(result, self._job.columns)]
        if len(self._states) == 1 and given:
            self._states.append(self._random_state())
        return rows

    def _saved(self, request: Request, row_count: int) -> list[Any]:
        """A part does not say which record gave a row, so only its ends can be compared."""
        part, found, at = request.part, [], 0
        is_whole = len(request.indexes) + len(part.skipped) == part.stop - part.start
        count = part.row_count if is_whole else row_count
        start = part.row_count - count if request.is_at_end else 0
        for values in read_rows(self._job.folder / part.file_name):
            if at + len(values) > start:
                found.append(values[max(start - at, 0) : start + count - at])
            if (at := at + len(values)) >= start + count:
                break
        return found


def _summary(arrays: list[Any], kind: Any) -> Summary:
    """Values are cast to the part's types, since inferred types depend on the batch."""
    tables = [(members_of(each), len(each)) for each in arrays if len(each)]
    types, summary = {each.name: each.type for each in kind}, {}
    for name in {*types, *(name for columns, _ in tables for name in columns)}:
        exact, unordered, floats = xxhash.xxh3_64(), xxhash.xxh3_64(), list[Any]()
        pieces = [columns.get(name, pa.nulls(count)) for columns, count in tables]
        try:
            joined = pa.concat_arrays([cast(each, types[name]) for each in (pa.nulls(0), *pieces)])
        except (*ARROW_ERRORS, KeyError):
            joined = pa.array([repr(value) for each in pieces for value in each.to_pylist()])
        _add(joined, exact, unordered, floats, is_in_list=False)
        summary[name] = ColumnSummary(exact.hexdigest(), unordered.hexdigest(), floats)
    return summary


def _add(values: Any, exact: Any, unordered: Any, floats: list[Any], *, is_in_list: bool) -> None:
    def add_numbers(numbers: Any) -> None:
        exact.update(numbers.tobytes())
        unordered.update((np.sort(numbers) if is_in_list else numbers).tobytes())

    add_numbers(values.is_null().to_numpy(zero_copy_only=False))
    kind = values.type
    if pa.types.is_struct(kind):
        for member in values.flatten():
            _add(member, exact, unordered, floats, is_in_list=is_in_list)
    elif is_list(kind):
        add_numbers(values.value_lengths().fill_null(0).to_numpy())
        _add(values.flatten(), exact, unordered, floats, is_in_list=True)
    elif pa.types.is_floating(kind):
        numbers = values.to_numpy(zero_copy_only=False)
        if len(numbers) > _MAX_FLOATS:
            numbers = numbers[np.random.default_rng(0).integers(len(numbers), size=_MAX_FLOATS)]
        floats.append(numbers.astype("float64"))
    elif pa.types.is_integer(kind):
        add_numbers(values.drop_null().to_numpy())
    else:
        text = repr(values.to_pylist()).encode()
        exact.update(text)
        unordered.update(np.bincount(np.frombuffer(text, "uint8")).tobytes())


def _are_close(one: Any, other: Any) -> bool:
    largest = np.abs(one[np.isfinite(one)]).max(initial=0)
    return bool(np.allclose(one, other, rtol=0, atol=_TOLERANCE * largest, equal_nan=True))
