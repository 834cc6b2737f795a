"""One XML or JSON document, sampled by the items of its longest list. All else stays as it is."""

from __future__ import annotations

import collections
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.parsers import expat

from memguard._corpus import compression
from memguard._corpus.names import without_split
from memguard._corpus.readers.base import Reader, SamplePath, between, positions
from memguard._corpus.readers.json_array import LONGEST_ITEM_BYTES
from memguard._corpus.readers.json_window import JsonWindow
from memguard._corpus.source import OnProgress, Source, ignore_progress
from memguard._corpus.summary import CHAR_BYTES, summarize

_SEARCHED_CHILDREN = 64  # of an element or an object; a long list lies among the first
_MIN_ITEMS, _AMPLE_ITEMS = 8, 1000
_BATCH_ITEMS = 10_000


@dataclass
class _List:
    path: str  # the same for lists of one kind
    edges: array[int] = field(default_factory=lambda: array("q"))  # of the items, in the content
    first_by_tag: dict[str, int] = field(default_factory=dict)
    first: int = 0  # the index of its first record

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def size_bytes(self) -> int:
        return self.edges[-1] - self.edges[0]


class DocumentReader(Reader):
    """Records are numbered across lists of one kind. Other lists of equal length stay aligned."""

    record_name, separator = "item", b""  # the separator follows every item but a list's last

    def __init__(self, source: Source) -> None:
        super().__init__(source.path)
        self.source, self.compression = source, source.compression

    def find_lists(self, chunks: Iterator[bytes]) -> list[_List]:
        raise NotImplementedError

    def sizes(self, on_progress: OnProgress) -> Iterator[list[int]]:
        self._widest = (1, -1)  # the bytes that it takes in a `str`, and its offset
        lists = [each for each in self.find_lists(self._chunks(on_progress)) if len(each) > 0]
        lead, aligned = _chosen(lists)
        self._lists, first = sorted([*lead, *aligned], key=lambda each: each.edges[0]), 0
        for each in lead:
            each.first, first = first, first + len(each)
        for each in self._lists:
            self.always_sampled |= {each.first + index for index in each.first_by_tag.values()}
            if each.edges[0] <= self._widest[1] < each.edges[-1]:
                self.always_sampled.add(
                    each.first + positions([self._widest[1] + 1], each.edges)[0] - 1
                )
        for each in lead:
            for start in range(0, len(each), _BATCH_ITEMS):
                ends = (one.edges[start : start + _BATCH_ITEMS + 1] for one in (each, *aligned))
                totals = [*map(sum, zip(*ends, strict=True))]
                yield [*map(int.__sub__, totals[1:], totals)]

    def keep(self, indexes: Sequence[int], scratch_path: str, on_progress: OnProgress) -> None:
        """Store the content before each list, followed by the list's kept items."""
        spans, at = [], 0
        for each in self._lists:
            spans.append((at, each.edges[0]))
            some = between(indexes, each.first, each.first + len(each))
            spans += [(each.edges[n], each.edges[n + 1] - len(self.separator)) for n in some]
            at = each.edges[-1] - len(self.separator)
        self._kept, self._kept_path, self._ends = indexes, scratch_path, array("q", [0])
        with open(scratch_path, "wb") as file:
            for piece, is_last in self._pieces([*spans, (at, 1 << 62)], on_progress):
                file.write(piece)
                self._ends.extend([file.tell()] * is_last)

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        with compression.writing(sample_path(self.path), self.compression) as out:
            out.write(self.source.bom)
            for before, items in self._kept_lists(indexes):
                out.write(self.source.stored_form(before + self.separator.join(items)))

    def texts(self, indexes: Sequence[int]) -> Iterator[bytes]:
        return (item for _, items in self._kept_lists(indexes) for item in items)

    def _kept_lists(self, indexes: Sequence[int]) -> Iterator[tuple[bytes, list[bytes]]]:
        with open(self._kept_path, "rb") as file:

            def read(number: int) -> bytes:
                file.seek(self._ends[number])
                return file.read(self._ends[number + 1] - self._ends[number])

            at = 0
            for each in self._lists:
                some, kept = (
                    between(one, each.first, each.first + len(each))
                    for one in (indexes, self._kept)
                )
                yield read(at), [read(at + 1 + number) for number in positions(some, kept)]
                at += 1 + len(kept)
            yield read(at), []

    def _pieces(self, spans: Any, on_progress: OnProgress) -> Iterator[tuple[bytes, bool]]:
        """Yield the content of ascending spans in pieces, with True for each span's last piece."""
        chunks, chunk, at = self.source.chunks(on_progress), b"", 0
        for start, end in spans:
            while at + len(chunk) < end and (more := next(chunks, None)) is not None:
                yield chunk[max(start - at, 0) :], False
                chunk, at = more, at + len(chunk)
            yield chunk[max(start - at, 0) : end - at], True

    def _chunks(self, on_progress: OnProgress) -> Iterator[bytes]:
        at = 0
        for chunk in self.source.chunks(on_progress):
            if (char_bytes := CHAR_BYTES[summarize(chunk).highest_byte]) > self._widest[0]:
                self._widest = char_bytes, at + chunk.translate(CHAR_BYTES).index(char_bytes)
            at += len(chunk)
            yield chunk


def _chosen(lists: list[_List]) -> tuple[list[_List], list[_List]]:
    """The lists of the largest kind that has many items, and the lists aligned with them."""
    by_path = collections.defaultdict(list)
    for each in lists:
        by_path[each.path].append(each)
    kinds = [
        (count, sum(each.size_bytes for each in some), some)
        for some in by_path.values()
        if (count := sum(map(len, some))) >= _MIN_ITEMS
    ]
    min_bytes = max((size_bytes for _, size_bytes, _ in kinds), default=0) / 2
    heavy = [kind for kind in kinds if kind[1] >= min_bytes]
    if not heavy:
        return [], []
    lead = max(heavy, key=lambda kind: (min(kind[0], _AMPLE_ITEMS), kind[1]))[2]
    if len(lead) > 1 and len({*map(len, lead)}) > 1:
        return sorted(lead, key=lambda each: each.edges[0]), []
    depth, first = lead[0].path.count("/"), lead[0]
    alike = (each for each in lists if each.path.count("/") == depth and len(each) == len(first))
    return [first], [each for each in alike if each is not first]


class XmlReader(DocumentReader):
    format, title, record_name = "xml", "XML file", "element"

    @classmethod
    def can_read(cls, source: Source) -> bool:
        """False for several documents in one file, and for text that only looks like XML."""
        try:
            cls._parser(source).Parse(source.head)
        except (expat.ExpatError, ValueError, LookupError):
            return False
        return True

    def find_lists(self, chunks: Iterator[bytes]) -> list[_List]:
        parser, found = self._parser(self.source), []
        stack: list[_List | None] = [_List("")]

        def start(tag: str, _attributes: object) -> None:
            if (parent := stack[-1]) is None:
                return stack.append(None)
            count = len(parent.edges)
            if len(parent.first_by_tag) < _SEARCHED_CHILDREN:  # such as a header before the rest
                parent.first_by_tag.setdefault(tag, count)
            parent.edges.append(parser.CurrentByteIndex)
            is_searched = count < _SEARCHED_CHILDREN
            return stack.append(_List(f"{parent.path}/{tag}") if is_searched else None)

        def end(_tag: str) -> None:
            if (own := stack.pop()) is not None:
                own.edges.append(parser.CurrentByteIndex)
                found.extend([own] * (len(own) >= _MIN_ITEMS))

        parser.StartElementHandler, parser.EndElementHandler = start, end
        for chunk in chunks:
            parser.Parse(chunk)
        parser.Parse(b"", True)
        return found

    @staticmethod
    def _parser(source: Source) -> Any:
        parser = expat.ParserCreate("utf-8" if source.unit_bytes > 1 else None)
        parser.DefaultHandler = len  # which leaves entities as they are
        return parser


class JsonObjectReader(DocumentReader):
    """A list is an array, or the members of an object."""

    format, title, separator = "json", "JSON object", b","

    def find_lists(self, chunks: Iterator[bytes]) -> list[_List]:
        window = JsonWindow(chunks, 4 * LONGEST_ITEM_BYTES)
        found = [*self._lists_in(window, "")]
        if window.next_mark():
            raise ValueError("more follows the object's end")
        return found

    def columns(self, indexes: Sequence[int] | None) -> Iterator[Any]:
        if indexes is not None:
            yield [*self.texts(indexes)]
            return
        for each in (one for one in self._lists if one.first or one is self._lists[0]):
            spans, item = zip(each.edges, (end - 1 for end in each.edges[1:]), strict=False), b""
            for piece, is_last in self._pieces(spans, ignore_progress):
                item += piece
                if is_last:
                    yield [item]
                    item = b""

    def _lists_in(self, window: JsonWindow, path: str) -> Iterator[_List]:
        """From an opening bracket to just after its closing one."""
        own, closing = _List(path), "}" if window.take_mark()[-1] == "{" else "]"
        own.edges.append(window.offset)
        mark = window.take_mark() if window.next_mark() == closing else ","
        while mark.endswith(","):
            key = window.take_value(":")[0] if closing == "}" else ""
            if key and len(own) < _SEARCHED_CHILDREN and window.next_mark() in ("[", "{"):
                name = without_split(key.strip()).replace("/", "")
                yield from self._lists_in(window, f"{path}/{name}")
                mark = window.take_mark()
            else:
                mark = window.take_value(f",{closing}")[1]
            own.edges.append(window.offset)
        if not mark.endswith(closing):
            raise ValueError(f"a comma is missing at byte {window.offset:,}")
        yield from [own] * (len(own) >= _MIN_ITEMS)
