"""Draws records from a table once, and writes samples of any size from them.

Each record gets a key between 0 and 1, and a sample is the records below some key, in their order.
So a larger sample holds every smaller one. Keys are dealt evenly within each class of length, which
keeps a few long records from skewing a small sample. Pinned records are in every sample.
"""

from __future__ import annotations

import bisect
import copy
import functools
import itertools
import math
import operator
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from memguard._corpus.readers.base import Reader, SamplePath, between, ignore_progress
from memguard._forecast.sampling.parts import MANY_FILES, Part
from memguard._forecast.sampling.text import GOLDEN_STEP, STANZA_LINES, TextReader

_EVERY_TEXT_UP_TO = 32  # a build may open each of so few files by its name
_LINE_SHARE, _EXTREMES_SHARE = 0.3, 0.1  # of the limit: for one pinned line, and for all extremes
_FEWEST_EXTREMES = 4
_STRETCH_COUNT = 100
_REMEMBERED_SIZES = 20_000


class Form(NamedTuple):
    is_head: bool = False  # the first records of each file, in place of some from all over
    has_pins: bool = True  # the heaviest record, the widest character and each column's extremes
    repeats: int = 1  # of each drawn record


SPREAD, HEAD, PINNED_HEAD = Form(), Form(True, False), Form(True)


class Drawn(NamedTuple):
    """A sample's measure. The counts of records leave out what is pinned."""

    record_count: int
    size_bytes: int
    byte_share: float
    record_share: float


class Pool:
    """Records are numbered on through the parts."""

    def __init__(
        self, parts: Sequence[Part], limit_bytes: int, seed: int, path: str, needs_every_file: bool
    ) -> None:
        self.parts, self._limit_bytes, self._seed, self._path = parts, limit_bytes, seed, path
        self._starts = [0, *itertools.accumulate(part.count for part in parts)]
        self.total_bytes, self.record_count = sum(p.total_bytes for p in parts), self._starts[-1]
        self.can_repeat = all(part.reader.can_repeat for part in parts)
        self._is_text = all(isinstance(part.reader, TextReader) for part in parts)
        # A build may hold one file at a time, and a file may be one document.
        self._is_by_files = len(parts) >= MANY_FILES and not needs_every_file
        self._is_by_files &= 3 * max(part.total_bytes for part in parts) <= limit_bytes
        self._has_every_file = not self._is_by_files and (
            len(parts) <= _EVERY_TEXT_UP_TO or not self._is_text
        )
        self._kept: dict[bool, dict[Part, list[Reader]]] = {}  # for a head, and for the others
        self._pin()
        self._ranked, self._running_bytes, self._file_ends = self._draw(self._limit_bytes)

    def most_count(self, form: Form = SPREAD) -> int:
        """The records of the largest sample within the limit, pinned ones aside."""
        counts = range(len(self._ranked) + 1)
        size_of = lambda count: self.measure(count, form).size_bytes  # noqa: E731
        return self._rounded(
            max(bisect.bisect(counts, self._limit_bytes, key=size_of) - 1, 0), form
        )

    def measure(self, count: int, form: Form = SPREAD) -> Drawn:
        count, pinned = self._rounded(count, form), self._pins(form)
        if form.is_head:
            heads = self._heads(count)
            count = sum(length for _, _, length in heads)
            drawn_bytes = sum(self._head_bytes(part, length) for part, _, length in heads)
            ends = {part: start + length for part, start, length in heads}
            pinned = {n: size for n, size in pinned.items() if n >= ends.get(self._part_of(n), 0)}
        else:
            drawn_bytes = self._running_bytes[count]
        size_bytes = max(drawn_bytes * form.repeats + sum(pinned.values()), 1)
        share = min(count * form.repeats / max(self.record_count - len(pinned), 1), 1)
        return Drawn(count * form.repeats, size_bytes, size_bytes / self.total_bytes, share)

    def write(self, count: int, place: SamplePath, form: Form = SPREAD) -> None:
        """In the input's own form. Of many files, those that get no record are left out."""
        readers = self._readers(form.is_head)
        for part, indexes in self._by_part(self.indexes(count, form)):
            for reader in readers[part]:
                with reader.reading():
                    reader.write(indexes, place)

    def indexes(self, count: int, form: Form = SPREAD) -> list[int]:
        count, pinned = self._rounded(count, form), self._pins(form)
        if not form.is_head:
            return sorted([*(self._ranked[:count] * form.repeats), *pinned])
        heads = [
            range(start, start + self._head_end(part, length))
            for part, start, length in self._heads(count)
        ]
        drawn = [*itertools.chain(*heads)]
        return sorted([*(drawn * form.repeats), *pinned.keys() - drawn])

    def pin(self, index: int) -> None:
        """One more record, in all later samples."""
        index -= self._span_of(part := self._part_of(index))[0]
        part.extremes = {index: part.size_of(index), **part.extremes}
        self._kept.clear()
        self._pin()
        self._ranked, self._running_bytes, self._file_ends = self._draw(self._limit_bytes)

    def nested_samples(
        self, counts: Sequence[int], most_bytes: int
    ) -> Iterator[tuple[float, list[tuple[Reader, list[int]]]]]:
        """At these counts and beyond, up to so many bytes: a share, and its kept records."""
        ranked, running, _ = self._draw(most_bytes)
        pinned_bytes = sum((pinned := self._pins(SPREAD)).values())
        readers = self._keep([*ranked, *pinned], f"{self._path}-wide")
        for count in [*(each for each in counts if 1.5 * each < len(ranked)), len(ranked)]:
            parts = self._by_part(sorted([*ranked[:count], *pinned]))
            share = min((running[count] + pinned_bytes) / self.total_bytes, 1)
            yield share, [(reader, some) for part, some in parts for reader in readers[part]]

    def longer_record(self, count: int) -> float:
        """The input's longest record over that of a sample of this count."""
        drawn = map(operator.sub, self._running_bytes[1 : count + 1], self._running_bytes)
        return max(self.longest_bytes / max([1, *self._extremes.values(), *drawn]), 1)

    def heavier_runs(
        self, count: int, forms: Iterable[Form], lengths: Sequence[int]
    ) -> list[tuple[float, float]]:
        """For runs of each length, the input's heaviest over that of samples of this count."""
        sampled = [self._size_of(index) for form in forms for index in self.indexes(count, form)]
        sizes = array("q", itertools.chain(*(part.sizes for part in self.parts)))
        stride, ratios = self.record_count / len(sizes), []
        for length in (each for each in lengths if each <= count):
            seen_count = max(round(length / stride), 1)
            heaviest_bytes = _heaviest_run(sizes, seen_count) * length / seen_count
            ratios.append((float(length), max(heaviest_bytes / _heaviest_run(sampled, length), 1)))
        return ratios

    @functools.cached_property
    def byte_shares(self) -> list[tuple[float, float]]:
        return running_shares(array("q", itertools.chain(*(part.sizes for part in self.parts))))

    def _pin(self) -> None:
        """`_needed` make a sample valid, and `_extremes` may set its cost."""
        self._needed, self._extremes = dict[int, int](), dict[int, int]()
        most_bytes = int(_LINE_SHARE * self._limit_bytes) if self._is_text else self.total_bytes
        for part, start in zip(self.parts, self._starts, strict=False):
            needed = part.reader.always_sampled.union(
                *(each.reader.always_sampled for each in part.aligned)
            )
            if self._has_every_file and len(self.parts) > 1 and part.count:
                needed.add(0)
            self._needed |= {start + n: min(part.size_of(n), most_bytes) for n in needed}
            for each in (part, *part.aligned):
                if isinstance(each.reader, TextReader):
                    each.reader.most_line_bytes = most_bytes
        starts = dict(zip(self.parts, self._starts, strict=False))
        lead = max(self.parts, key=lambda part: part.heaviest[0])
        self.longest_bytes = lead.heaviest[0]
        # In turn from each file, since each lists its own by their weight.
        turns = itertools.zip_longest(
            *([(part, *pair) for pair in part.extremes.items()] for part in self.parts)
        )
        wanted = [(lead, lead.heaviest[1], lead.heaviest[0])] * bool(lead.heaviest[0])
        room_bytes = _EXTREMES_SHARE * self._limit_bytes + min(lead.heaviest[0], most_bytes)
        for part, index, size_bytes in [*wanted, *filter(None, itertools.chain(*turns))]:
            is_spare = len(self._extremes) > _FEWEST_EXTREMES and size_bytes > room_bytes
            is_spare |= starts[part] + index in self._extremes
            if not is_spare and (size_bytes <= most_bytes or part.reader.format == "text"):
                self._extremes[starts[part] + index] = size_bytes = min(size_bytes, most_bytes)
                room_bytes -= size_bytes
        self._pins_by_form: dict[tuple[bool, bool], dict[int, int]] = {}
        # To leave out a class or the heaviest image would be worse than to pass the limit.
        least_bytes = self._limit_bytes // 2 + sum(self._pins(SPREAD).values())
        self._limit_bytes = max(self._limit_bytes, 0 if self._is_text else least_bytes)

    def _pins(self, form: Form) -> dict[int, int]:
        if form[:2] not in self._pins_by_form:
            pins = self._pins_by_form[form[:2]] = dict(self._needed)
            for index, size_bytes in self._extremes.items() if form.has_pins else ():
                part = self._part_of(index)
                start, end = self._span_of(part)
                if part.reader.format == "text" and self._is_by_files:
                    pins |= {n: self._size_of(n) for n in range(start, end) if n not in pins}
                elif part.reader.format == "text" and form.is_head:  # with its record's other lines
                    start += (index - start) // STANZA_LINES * STANZA_LINES
                    stanza = range(start, min(start + STANZA_LINES, end))
                    pins |= {n: self._size_of(n) for n in stanza if n not in pins}
                pins[index] = size_bytes
        return self._pins_by_form[form[:2]]

    def _draw(self, limit_bytes: int) -> tuple[array[int], array[int], list[int]]:
        """Indexes by rank, their running bytes, and the ranks at which whole files end."""
        dealer, pinned = _KeyDealer(self._seed), self._pins(SPREAD)
        indexes, sizes, file_ends = array("q"), array("q"), []
        if self._is_by_files:
            keys = [*dealer.deal(part.total_bytes for part in self.parts)]
            drawn_bytes = 0
            for number in sorted(range(len(keys)), key=keys.__getitem__):
                if (drawn_bytes := drawn_bytes + self.parts[number].total_bytes) > limit_bytes:
                    break
                some = [n for n in range(*self._starts[number : number + 2]) if n not in pinned]
                indexes.extend(some)
                sizes.extend(map(self._size_of, some))
                file_ends += [len(indexes)] * bool(some)
            return indexes, array("q", itertools.accumulate(sizes, initial=0)), file_ends
        # A giant would crowd out the rest, and the pinned one stands for it.
        most_bytes = max(limit_bytes / 4, 2 * self.total_bytes / self.record_count)
        known_count = sum(len(part.sizes) for part in self.parts)
        # More than is needed, since a draw may come out small.
        below = 1.5 * limit_bytes / max(sum(sum(part.sizes) for part in self.parts), 1)
        is_low, drawn_keys = (below + 20 / max(known_count, 1)).__gt__, array("d")
        for part, start in zip(self.parts, self._starts, strict=False):
            keys = [*dealer.deal(part.sizes)]
            for at in itertools.compress(itertools.count(), map(is_low, keys)):
                if part.sizes[at] <= most_bytes and start + part.indexes[at] not in pinned:
                    indexes.append(start + part.indexes[at])
                    sizes.append(part.sizes[at])
                    drawn_keys.append(keys[at])
        order = sorted(range(len(indexes)), key=drawn_keys.__getitem__)
        running = array("q", itertools.accumulate(map(sizes.__getitem__, order), initial=0))
        end = bisect.bisect(running, limit_bytes)
        return array("q", map(indexes.__getitem__, order[: end - 1])), running[:end], file_ends

    def _rounded(self, count: int, form: Form) -> int:
        """Down to whole files, but to no less than one."""
        ends = self._starts[1:] if form.is_head and self._is_by_files else self._file_ends
        return ends[max(bisect.bisect(ends, count) - 1, 0)] if ends and count else count

    def _heads(self, count: int) -> list[tuple[Part, int, int]]:
        """Each part, with the index and the number of its first records in a head of this count."""
        spans = zip(self.parts, self._starts, strict=False)
        if self._is_by_files:
            within = itertools.takewhile(lambda pair: pair[1] < count, spans)
            return [(part, start, part.count) for part, start in within]
        heads = []
        for part, start in spans:
            length = min(math.ceil(count * part.count / self.record_count), part.count)
            if part.reader.format == "text":
                length -= length % next(n for n in (STANZA_LINES, 12, 1) if n <= max(length / 2, 1))
            heads.append((part, start, length))
        return heads

    def _head_bytes(self, part: Part, length: int) -> int:
        known_count = bisect.bisect_left(part.indexes, length)
        if not known_count:
            return length * part.total_bytes // max(part.count, 1)
        return sum(part.sizes[:known_count]) * length // known_count

    def _head_end(self, part: Part, length: int) -> int:
        reader, *aligned = self._kept.get(True, {}).get(part, [part.reader, part.reader])
        is_cut = isinstance(reader, TextReader) and not aligned and length < part.count
        return reader.head_end(length) if is_cut else length  # type: ignore[attr-defined]

    def _readers(self, is_head: bool) -> dict[Part, list[Reader]]:
        if is_head not in self._kept:
            form = PINNED_HEAD if is_head else SPREAD
            count = max(self.most_count(form), self.most_count(HEAD) if is_head else 0)
            self._kept[is_head] = self._keep(self.indexes(count, form), f"{self._path}-{is_head}")
        return self._kept[is_head]

    def _keep(self, indexes: Iterable[int], path: str) -> dict[Part, list[Reader]]:
        """Copies of the readers, each of which has set these records aside."""
        kept, numbers = dict[Part, list[Reader]](), itertools.count()
        for part, some in self._by_part(sorted(set(indexes))):
            kept[part] = [copy.copy(each.reader) for each in (part, *part.aligned)]
            for reader in kept[part]:
                with reader.reading():
                    reader.keep(array("q", some), f"{path}-{next(numbers)}", ignore_progress)
        return kept

    def _by_part(self, indexes: Sequence[int]) -> Iterator[tuple[Part, list[int]]]:
        for part, span in zip(self.parts, itertools.pairwise(self._starts), strict=True):
            if (some := between(indexes, *span)) or self._has_every_file:
                yield part, some

    def _part_of(self, index: int) -> Part:
        return self.parts[bisect.bisect(self._starts, index) - 1]

    def _span_of(self, part: Part) -> list[int]:
        return self._starts[(number := self.parts.index(part)) : number + 2]

    def _size_of(self, index: int) -> int:
        number = bisect.bisect(self._starts, index) - 1
        return self._extremes.get(index) or self.parts[number].size_of(index - self._starts[number])


class _KeyDealer:
    """Deals keys that spread evenly over 0..1 within each class of size, two to a doubling."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._series_by_class: dict[int, Iterator[float]] = {}
        self._series_for = functools.lru_cache(_REMEMBERED_SIZES)(self._find_series)

    def deal(self, sizes: Iterable[int]) -> Iterator[float]:
        """A key for each record. There are millions, so no line of Python runs for each."""
        return map((1.0).__rmod__, map(next, map(self._series_for, sizes)))

    def _find_series(self, size_bytes: int) -> Iterator[float]:
        size_class = int(2 * math.log2(max(size_bytes, 1)))
        if size_class not in self._series_by_class:
            self._series_by_class[size_class] = itertools.count(self._random.random(), GOLDEN_STEP)
        return self._series_by_class[size_class]


def running_shares(sizes: Sequence[int]) -> list[tuple[float, float]]:
    """From the start to the end: a share of the records, and its share of the bytes."""
    ends = sorted({len(sizes) * n // _STRETCH_COUNT for n in range(_STRETCH_COUNT + 1)})
    parts = (sum(sizes[start:end]) for start, end in itertools.pairwise(ends))
    sums = list(itertools.accumulate(parts, initial=0))
    return [(n / ends[-1], s / sums[-1]) for n, s in zip(ends, sums, strict=True) if sums[-1]]


def _heaviest_run(sizes: Iterable[int], count: int) -> int:
    """The largest sum of so many sizes in a row."""
    ends = array("q", itertools.accumulate(sizes, initial=0))
    return max(map(operator.sub, ends[count:], ends), default=ends[-1])
