"""The readers' interface: records, their sizes, and samples in the input's own format."""

from __future__ import annotations

import bisect
import errno
import itertools
import math
import os
from array import array
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from memguard._corpus.options import Format
from memguard._corpus.source import OnProgress, regular_size
from memguard._errors import InputError
from memguard._sizes import MIB

SamplePath = Callable[[str], str]  # maps a file's path to its sample's, and creates the folder

SLAB_BYTES = 8 * MIB  # how much of a file a reader holds at once
SKIP_HINT = "To continue without it, pass on_error='skip' (--on-error skip)"
_REAL_GROUPS_FROM = 3  # groups in the largest sample; with fewer, memory would not level off
_UNEVEN_FROM = 1.2  # ratio of the largest group's bytes to as many average rows'


class Chunk(NamedTuple):
    """Records that were read together. They become Python objects only when they are loaded."""

    sizes: Sequence[int]  # roughly, in bytes
    load: Callable[[int, int], list[Any]]  # new objects at each call, for a start and a stop


class UnreadableRecord(InputError):
    """A record being loaded is damaged. The message is shown after the record's location."""


class RecordSource:
    """What a build reads. Records are numbered from 0. Call `count_records` before the rest."""

    path: str
    paths: list[str]
    format: str
    title = "file"  # as in "this Parquet file"
    record_name = "row"
    stored_bytes = 0
    schema: Hashable = None  # the same for the shards of one table
    partition: Mapping[str, object] = {}  # the columns from Hive-style folder names
    differs_from_format_2 = False  # set by counting, if that release gave other records
    user_object: Any = None  # the caller's own object, if the records are not read from `paths`

    def count_records(self) -> int:
        raise NotImplementedError

    def start_for(self, index: int) -> int:
        """The last record, up to this one, from which reading can start."""
        return 0

    def records(self, start: int) -> Iterator[Chunk]:
        """All the records from a `start` that `start_for` gave."""
        raise NotImplementedError

    def exposed_names(self) -> list[str]:
        """The names of files that show in the records, and so count as part of the input."""
        return [f"{key}={value!r}" for key, value in self.partition.items()]

    def location_of(self, index: int) -> str:
        return f"{self.record_name} {index + 1:,} of {self.path}"

    def refusal(self, cause: str, fix: str) -> InputError:
        return InputError(f"{self.path}: {cause}. {fix}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a library's error into an `InputError` that names the file."""
        try:
            yield
        except (InputError, ImportError, MemoryError):
            raise
        except PermissionError as error:
            path = os.fsdecode(error.filename or self.path)
            raise InputError(f"{path}: you may not read it. Check its permissions") from None
        except Exception as error:  # each library has error classes of its own
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            detail = " ".join(str(error).split())[:200] or type(error).__name__
            cause = f"this {self.title} is truncated, damaged or unsupported ({detail})"
            raise self.refusal(cause, "Copy it again, or write it again") from None


class Reader(RecordSource):
    """A source that can be sampled too: call `sizes` to its end, then `keep`, then `write`."""

    format: Format
    can_repeat = True  # whether a sample may hold a record twice
    compression: str | None = None
    encoding = ""  # of a format that is text

    def __init__(self, path: str) -> None:
        self.path, self.paths = path, [path]
        self.stored_bytes = self._stored_bytes()
        # `sizes` fills these in.
        self.always_sampled: set[int] = set()  # records that every sample needs
        self.decoded_bytes = 0  # what decoding images and sound adds to the sizes
        self.findings: dict[str, str] = {}

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        """The bytes of every record, decoded, in order. It raises rather than stop short."""
        raise NotImplementedError

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        """Copy the records that samples are drawn from, so that each sample is quick to write."""

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        """Write these kept records, whose indexes are sorted and may repeat."""
        raise NotImplementedError

    def texts(self, indexes: Sequence[int]) -> Iterator[bytes]:
        """The text in these kept records, for counting distinct words."""
        return iter(())

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        """These kept records, or all, in batches: arguments for `pyarrow.table`, or JSON lists."""
        return iter(())

    def name_of(self, index: int) -> str:
        return f"{self.record_name} {index + 1:,}"

    def _stored_bytes(self) -> int:
        return regular_size(self.path)


class Groups:
    """The row groups or record batches of a file, and how a sample reproduces them.

    A build may hold one group in memory at a time. If the largest sample can hold several groups,
    they keep their real size, so the trials level off where the real build will. Otherwise each
    real group becomes one smaller group, whose cost grows with the sample and reaches the real cost
    at 100%.
    """

    def __init__(self) -> None:
        self._ends = array("q", [0])
        self._max_rows = self._max_bytes = self._total_bytes = 0

    def add(self, row_count: int, size_bytes: int) -> None:
        self._ends.append(self._ends[-1] + row_count)
        self._max_rows = max(self._max_rows, row_count)
        self._max_bytes = max(self._max_bytes, size_bytes)
        self._total_bytes += size_bytes

    def lengths(self, indexes: Sequence[int], kept_count: int) -> list[int]:
        """The rows in each group of a sample."""
        rows = max(self._max_rows, 1)
        # A sample spreads out clusters of long rows, so a group needs more rows to be as large.
        by_weight = math.ceil(self._max_bytes * self._ends[-1] / max(self._total_bytes, 1))
        rows = by_weight if by_weight > _UNEVEN_FROM * rows else rows
        if holds_real_groups(kept_count, rows):
            return [min(rows, len(indexes) - start) for start in range(0, len(indexes), rows)]
        edges = (round(end * len(indexes) / max(self._ends[-1], 1)) for end in self._ends)
        return [end - start for start, end in itertools.pairwise(edges) if end > start]


def as_dicts(columns: Mapping[str, Any]) -> list[Any]:
    """Turn columns into rows. This takes half the time of `dict(zip(names, row))`."""
    rows: list[Any] = [{} for _ in next(iter(columns.values()), ())]
    for name, values in columns.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


def holds_real_groups(sample_size: int, group_size: int) -> bool:
    """Whether the largest sample can hold groups of their real size. Use one unit for both."""
    return sample_size >= _REAL_GROUPS_FROM * group_size


def positions(indexes: Sequence[int], kept: Sequence[int]) -> list[int]:
    """Where each of `indexes` stands in `kept`, which is sorted."""
    return [bisect.bisect_left(kept, index) for index in indexes]


def between(indexes: Sequence[int], start: int, end: int) -> list[int]:
    """The indexes in `range(start, end)`, relative to `start`."""
    some = indexes[bisect.bisect_left(indexes, start) : bisect.bisect_left(indexes, end)]
    return [index - start for index in some] if start else list(some)


def slabs(indexes: Sequence[int], slab_rows: int) -> Iterator[tuple[int, list[int]]]:
    """Group sorted indexes that lie within `slab_rows` rows. Yields (position, indexes)."""
    position = 0
    for _, group in itertools.groupby(indexes, lambda index: index // slab_rows):
        while some := list(itertools.islice(group, slab_rows)):
            yield position, some
            position += len(some)
