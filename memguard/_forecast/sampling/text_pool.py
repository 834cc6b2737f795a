"""Draws lines, or the rows of a table, from text files.

The longest line and the widest character are pinned, since either can set the cost of a build.
"""

from __future__ import annotations

import itertools
import pickle
from array import array
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack

from memguard._corpus import compression, splitting
from memguard._corpus.readers.base import Place
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.scan import Scan
from memguard._corpus.source import OnProgress, Source
from memguard._forecast.sampling.blocks import (
    Block,
    Cut,
    can_seek,
    header_lines,
    read_blocks,
    seek_blocks,
)
from memguard._forecast.sampling.pool import (
    EVERY_FILE_UP_TO,
    HEADER,
    KEY_STEP,
    LONGEST,
    NEEDED,
    USUAL,
    WHOLE_FILES_FROM,
    Form,
    Pool,
    places_below,
)
from memguard._sizes import MIB

_MOST_SPLIT_BYTES = 256 * MIB  # of a larger input, only so much is split into records
_SPARE = 1.5  # drawn beyond the limit, since a draw may come out small
_PIECES_BELOW_LINES = 100
_MOST_REMEMBERED_SIZES = 2_000_000


class TextPool(Pool):
    def __init__(
        self,
        readers: Sequence[TextRecords],
        scan: Scan | None,
        limit_bytes: int,
        seed: int,
        path: str,
    ) -> None:
        total_bytes = scan.bytes if scan else sum(map(estimated_bytes, readers))
        super().__init__(total_bytes, limit_bytes, seed)
        self._readers, self._scan, self._seed, self._path = readers, scan, seed, path
        self.sources = [reader.source for reader in readers]
        self.cut = self._choose_cut()
        self.has_whole_records = self.cut == "lines"
        self._sizes = array("q")

    def drawn_sizes(self, count: int, form: Form) -> list[int]:
        return [*map(len, self.drawn_records(count, form))]

    def fill(self, on_progress: OnProgress | None = None) -> None:
        share = min(1.0, _SPARE * self._limit_bytes / self.total_bytes)
        read_share = min(
            1.0, max(_MOST_SPLIT_BYTES / self.total_bytes, share) if self._scan else 4 * share
        )
        seen_count = seen_bytes = 0
        with open(self._path, "wb") as file:
            for index, reader in enumerate(self._readers):
                source = reader.source
                is_whole = len(self.sources) >= WHOLE_FILES_FROM
                file_key = next(self._dealer.deal([source.stored_bytes])) if is_whole else None
                for number, block in enumerate(self._blocks(reader, read_share, on_progress)):
                    seen_count += len(block.records)
                    seen_bytes += len(source.stored_form(b"".join(block.records)))
                    if seen_count < _MOST_REMEMBERED_SIZES:
                        self._seen_sizes.extend(map(len, block.records))
                    kept = self._kept(reader, block, number == 0, share / read_share, file_key)
                    pickle.dump((index, kept), file)
        self.record_count = seen_count * self.total_bytes / max(seen_bytes, 1)
        if self._scan and self.cut == "lines" and self._scan.format != "csv":
            self.record_count = self._scan.lines
        self.longest_drawn_bytes = max(self.longest_drawn_bytes, max(self._sizes, default=0))
        self._rank(self._sizes)

    def write(self, count: int, place: Place, form: Form = USUAL) -> None:
        for index, blocks in itertools.groupby(self._stored(), key=lambda block: block[0]):
            source, header = self.sources[index], [self.sources[index].bom]
            with ExitStack() as stack:
                out = None
                for key, record in itertools.chain.from_iterable(kept for _, kept in blocks):
                    if key == HEADER:
                        header.append(record)
                    elif self._is_in(key, count, form):
                        if out is None:
                            out = stack.enter_context(
                                compression.writing(place(source.path), source.compression)
                            )
                            out.write(b"".join(header))
                        is_whole = key >= 0 and record.rstrip(b"\0").endswith((b"\n", b"\r", b" "))
                        out.write(record * form.repeats if is_whole else record)

    def drawn_records(self, count: int, form: Form) -> Iterator[bytes]:
        stored = (pair for _, kept in self._stored() for pair in kept)
        return (record for key, record in stored if self._is_in(key, count, form))

    def wider_records(self, most_bytes: int) -> tuple[float, Iterator[bytes]] | None:
        if not self._scan or self.total_bytes > 50 * most_bytes:
            return None
        share = min(1.0, most_bytes / self.total_bytes)
        blocks = (b for r in self._readers for b in read_blocks(r, self.cut, share, self._seed))
        return share, (record for block in blocks if block.is_drawn for record in block.records)

    def _is_in(self, key: float, count: int, form: Form) -> bool:
        if form.only_rank is not None:
            return key == self._keys[form.only_rank]
        if key < 0:
            return form.has_longest or key != LONGEST
        return count > 0 and key <= self._keys[count - 1]

    def _stored(self) -> Iterator[tuple[int, list[tuple[float, bytes]]]]:
        with open(self._path, "rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def _choose_cut(self) -> Cut:
        scan, head = self._scan, self.sources[0].head
        if any(source.format != "text" for source in self.sources):
            return "lines"
        if scan is None:
            return "pieces" if len(head) > 64 * 1024 * len(head.splitlines()) else "lines"
        is_coarse = scan.lines < _PIECES_BELOW_LINES or scan.longest_line_bytes > scan.bytes / 4
        is_too_long = scan.longest_line_bytes > splitting.LONGEST_RECORD_BYTES // 2
        return (
            "pieces" if is_too_long or (is_coarse and scan.bytes > self._limit_bytes) else "lines"
        )

    def _blocks(
        self, reader: TextRecords, share: float, on_progress: OnProgress | None
    ) -> Iterator[Block]:
        source = reader.source
        if self._scan:
            return read_blocks(
                reader, self.cut, share, self._seed, (*self._pins(source),), on_progress
            )
        if can_seek(source):
            return seek_blocks(source, self.cut, share, self._seed)
        return _head_blocks(
            read_blocks(reader, self.cut, 1, self._seed), share * estimated_bytes(reader)
        )

    def _pins(self, source: Source) -> dict[int, float]:
        scan, pins = self._scan, {}
        if scan and scan.longest_path == source.path and self.cut == "lines":
            pins[scan.longest_line_number] = LONGEST
        if scan and scan.widest_path == source.path and scan.widest_line_number:
            pins.setdefault(scan.widest_line_number, NEEDED)
        return pins

    def _kept(
        self,
        reader: TextRecords,
        block: Block,
        is_first: bool,
        below: float,
        file_key: float | None,
    ) -> list[tuple[float, bytes]]:
        pins = self._pins(source := reader.source)
        fixed = {index: pins[number] for number, index in block.wanted.items()}
        if is_first:
            fixed.update(dict.fromkeys(range(len(header_lines(reader))), HEADER))
        # A build that opens each of a few files by its name must find a record in each.
        is_needed = is_first and 1 < len(self.sources) <= EVERY_FILE_UP_TO
        if is_needed and (first := sum(key == HEADER for key in fixed.values())) not in fixed:
            fixed[first] = NEEDED
        kept = {
            at: pair
            for at, key in fixed.items()
            if at < len(block.records) and (pair := self._pinned(source, key, block.records[at]))
        }
        if block.is_drawn:
            kept |= self._drawn(source, block.records, fixed, below, file_key)
        return [kept[at] for at in sorted(kept)]

    def _drawn(
        self,
        source: Source,
        some: list[bytes],
        pinned: Container[int],
        below: float,
        file_key: float | None,
    ) -> dict[int, tuple[float, bytes]]:
        """By their places, the records whose keys are `below`, with the keys."""
        if file_key is None:
            keys = [*self._dealer.deal(map(len, some))]
        else:
            keys = [file_key + (len(self._keys) + at) * KEY_STEP for at in range(len(some))]
        drawn = {
            at: (keys[at], source.stored_form(some[at]))
            for at in places_below(below, keys)
            if at not in pinned and len(some[at]) < self._limit_bytes / 4
        }
        self._keys.extend(key for key, _ in drawn.values())
        self._sizes.extend(len(record) for _, record in drawn.values())
        return drawn

    def _pinned(self, source: Source, key: float, record: bytes) -> tuple[float, bytes] | None:
        """A line of text that is too long for a sample is cut down around its widest character."""
        most_bytes = int(self._limit_bytes * (0.4 if key == LONGEST else 0.1)) // source.unit_bytes
        if key != HEADER and len(record) > most_bytes:
            if source.format != "text":
                return None
            body = record.rstrip(b"\r\n")
            start = max(0, min(body.find(max(body)), len(body) - most_bytes))
            part = body[start : start + most_bytes]
            is_utf8 = (
                source.chunk_codec == "utf-8" and body.decode(errors="ignore").encode() == body
            )
            part = (
                part.decode(errors="ignore").encode()
                if is_utf8
                else part.rpartition(b" ")[0].partition(b" ")[2]
            )
            record = part + record[len(body) :]
        record = source.stored_form(record)
        self.pinned_bytes[key] += len(record)
        self._pinned_count += key != HEADER
        if key == HEADER:  # it may be the longest line
            self.longest_drawn_bytes = max(self.longest_drawn_bytes, len(record))
        return key, record


def estimated_bytes(reader: TextRecords) -> int:
    """The size of the content, going by how the start of a compressed file unpacks."""
    if not (source := reader.source).compression:
        return source.stored_bytes
    read, content_bytes = [0.0], 0
    for chunk in source.chunks(lambda done, _: read.append(done)):
        if content_bytes > 16 * MIB:
            return int(content_bytes * source.stored_bytes / read[-1])
        content_bytes += len(source.stored_form(chunk))
    return content_bytes


def _head_blocks(blocks: Iterator[Block], size_bytes: float) -> Iterator[Block]:
    for block in blocks:
        yield block
        size_bytes -= sum(map(len, block.records))
        if size_bytes <= 0:
            return
