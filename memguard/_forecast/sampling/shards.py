"""Reads an input once, and indexes the records of each file that samples can be drawn from."""

from __future__ import annotations

import bisect
import itertools
import random
from array import array
from collections.abc import Iterator, Sequence

from memguard._corpus.names import unnumbered
from memguard._corpus.progress import with_progress
from memguard._corpus.readers.base import Reader, RecordSource
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.scan import Scan
from memguard._corpus.scanning import scan_records
from memguard._corpus.source import OnProgress
from memguard._corpus.text_scan import scan_text
from memguard._forecast.sampling.columns import Extremes
from memguard._forecast.sampling.text import TextReader
from memguard._sizes import MIB

MANY_FILES = 200
TABLE_FORMATS = ("csv", "jsonl", "json", "parquet", "arrow", "npy", "hdf5")
_MAX_CANDIDATES = 1_000_000
_SLICE_CANDIDATES = 64
_MAX_SPLIT_BYTES = 256 * MIB  # at most this much text is split into lines
_UNSCANNED_SHARE, _MIN_UNSCANNED_BYTES = 0.16, 32 * MIB
_MIN_ALIGNED_RECORDS = 8


class Shard:
    """One reader's records. Samples are drawn from the candidates, whose sizes are known."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.count, self.total_bytes = reader, 0, 0
        self.scan: Scan | None = None
        self.indexes, self.sizes = array("q"), array("q")  # of the candidates
        self.heaviest = (0, 0)  # the bytes and the index of the heaviest record
        self.extremes: dict[int, int] = {}  # the bytes of each row that has an extreme, by index
        self.has_unseen_extremes = False
        self.aligned: list[Shard] = []  # samples take the same record numbers from these

    @property
    def paths(self) -> list[str]:
        return [path for each in (self, *self.aligned) for path in each.reader.paths]

    def size_of(self, index: int) -> int:
        """A record's bytes, or the mean if it is not a candidate."""
        if self.heaviest[0] and index == self.heaviest[1]:
            return self.heaviest[0]
        at = bisect.bisect_left(self.indexes, index)
        is_known = at < len(self.indexes) and self.indexes[at] == index
        return self.sizes[at] if is_known else max(self.total_bytes // self.count, 1)

    def align(self, others: Sequence[Shard]) -> None:
        """Sample `others` together with this one, assuming that record sizes are proportional."""
        self.aligned, own_bytes = list(others), self.total_bytes
        self.total_bytes += sum(each.total_bytes for each in others)
        # Scale the running totals, since rounding each size would shrink short records too much.
        ends = itertools.accumulate(self.sizes, initial=0)
        spans = itertools.pairwise(end * self.total_bytes // own_bytes for end in ends)
        self.sizes = array("q", [end - start for start, end in spans])
        mean_bytes = self.total_bytes // self.count
        self.heaviest = self.heaviest[0] + mean_bytes, self.heaviest[1]
        for each in others:
            self.extremes |= {index: size + mean_bytes for index, size in each.extremes.items()}
            self.extremes[each.heaviest[1]] = each.heaviest[0] + mean_bytes
            self.has_unseen_extremes |= each.has_unseen_extremes


def measure_shards(
    sources: Sequence[RecordSource], seed: int, on_progress: OnProgress | None, *, scan: bool
) -> list[Shard]:
    """Only text can go without a scan: other formats need a whole pass to find their records."""
    text_bytes = sum(each.stored_bytes for each in sources if isinstance(each, TextRecords))
    read_bytes = _MAX_SPLIT_BYTES
    if not scan:
        read_bytes = min(max(int(_UNSCANNED_SHARE * text_bytes), _MIN_UNSCANNED_BYTES), read_bytes)
    candidates, extremes = _Candidates(seed), Extremes()
    for source, report in with_progress(sources, on_progress):
        if isinstance(source, TextRecords):
            found = scan_text(source.source, report) if scan else None
            text = TextReader(source, found, may_cut_lines=len(sources) < MANY_FILES)
            candidates.add_text(text, min(read_bytes / text_bytes, 1), report)
        else:
            assert isinstance(source, Reader)
            candidates.add_other(source, report)
        _find_extremes(candidates.shards[-1], extremes)
    for shard, index in extremes.rows():
        shard.extremes.setdefault(index, shard.size_of(index))
    return _aligned(candidates.shards) if len(sources) < MANY_FILES else candidates.shards


class _Candidates:
    """Keeps one record in every `stride`, and doubles that whenever there are too many."""

    def __init__(self, seed: int) -> None:
        self.shards: list[Shard] = []
        self._seed, self._random = seed, random.Random(seed)
        self._stride, self._count = 1, 0.0

    def add_text(self, reader: TextReader, share: float, on_progress: OnProgress) -> None:
        self.shards.append(shard := Shard(reader))
        for first, sizes in reader.blocks(share, self._seed + len(self.shards), on_progress):
            self._add(sizes, first)
        shard.scan, shard.count, shard.total_bytes = reader.scan, reader.count, reader.total_bytes
        if reader.scan:
            shard.heaviest, shard.extremes = reader.heaviest, dict(reader.widest)
        shard.has_unseen_extremes = not reader.scan

    def add_other(self, reader: Reader, on_progress: OnProgress) -> None:
        self.shards.append(shard := Shard(reader))
        shard.scan = scan = scan_records(reader, on_progress, self._add)
        shard.count, shard.total_bytes = scan.lines, scan.bytes
        shard.heaviest = scan.longest_line_bytes, scan.longest_line_number - 1

    def _add(self, sizes: list[int], first: int) -> None:
        shard = self.shards[-1]
        for some in self._one_in(self._stride, len(sizes)):
            shard.indexes.fromlist([*range(first, first + len(sizes))[some]])
            shard.sizes.fromlist(sizes[some])
        self._count += len(sizes) / self._stride
        if self._count > _MAX_CANDIDATES:
            self._stride, self._count = 2 * self._stride, self._count // 2
            for each in self.shards:
                indexes, halved_sizes = array("q"), array("q")
                for some in self._one_in(2, len(each.sizes)):
                    indexes += each.indexes[some]
                    halved_sizes += each.sizes[some]
                each.indexes, each.sizes = indexes, halved_sizes

    def _one_in(self, stride: int, count: int) -> Iterator[slice]:
        """Slices, for speed. Each starts at random, to avoid aliasing with a period in the data."""
        step = stride * _SLICE_CANDIDATES if stride > 1 else max(count, 1)
        for start in range(0, count, step):
            yield slice(start + int(self._random.random() * stride), start + step, stride)


def _find_extremes(shard: Shard, extremes: Extremes) -> None:
    if shard.reader.format not in TABLE_FORMATS or not shard.count or not shard.scan:
        return
    try:
        extremes.add(shard.reader, shard)
    # Arrow's errors derive from these.
    except (ImportError, ValueError, TypeError, NotImplementedError):
        shard.has_unseen_extremes = True


def _aligned(shards: list[Shard]) -> list[Shard]:
    """Align files with equal record counts, such as a text and its translation."""
    by_count: dict[int, list[Shard]] = {}
    for shard in shards:
        if shard.scan and shard.count >= _MIN_ALIGNED_RECORDS and shard.reader.can_repeat:
            by_count.setdefault(shard.count, []).append(shard)
    followers: list[Shard] = []
    for alike in by_count.values():
        are_shards = len(alike) > 2 and len({unnumbered(each.reader.path) for each in alike}) == 1
        if len(alike) > 1 and not are_shards:
            lead, *others = sorted(alike, key=lambda each: -each.total_bytes)
            lead.align(others)
            followers += others
    return [shard for shard in shards if shard not in followers]
