"""The records of a CSV file: a dict for each row, with numbers where a whole column holds them."""

from __future__ import annotations

import csv
import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from memguard._corpus import splitting
from memguard._corpus.options import InputOptions
from memguard._corpus.readers.base import Chunk, UnreadableRecord
from memguard._corpus.readers.lines import TextRecords
from memguard._corpus.source import Source
from memguard._errors import InputError, MemguardWarning

# With a leading zero or over 18 digits, it is a code that must stay as it is written.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,17})"
_EXACT_DIGITS = 15  # of a whole number in a float
_CHECKED_ROWS, _TOLD_NAMES = 200, 4
_PATTERNS = {
    "bool": re.compile("(?i:true|false)"),
    "int": re.compile(_WHOLE),
    "float": re.compile(
        rf"(?![-0-9]{{{_EXACT_DIGITS + 1},}}$)"
        rf"(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|-?inf)"
    ),
}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: text[0] in "tT",
    "int": int,
    "float": float,
}

ColumnTypes = dict[str, list[str]]  # by name, the types that every value so far can have


class CsvRows(TextRecords):
    """The files of one input share their `types`, so a column has the same type in all."""

    def __init__(self, source: Source, options: InputOptions, types: ColumnTypes) -> None:
        super().__init__(source, options)
        self._types = types
        self._table = splitting.sniff_table(source.head, source.path)

    def count_records(self) -> int:
        self._settle_codec()
        self._has_quoting = self._table.separator != b"\t" or self._is_soundly_quoted()
        self._read_header()
        row_count, offset = -self._skipped_rows, 0
        for rows in self._blocks(0):
            self._refuse_stray_quotes(rows, row_count)
            self._narrow_types(rows[max(-row_count, 0) :])
            row_count, offset = row_count + len(rows), offset + sum(map(len, rows))
            if rows and row_count > 0:
                self._note_start(row_count, offset)
        return max(row_count, 0)

    def records(self, start: int) -> Iterator[Chunk]:
        unwanted_count = 0 if start else self._skipped_rows
        for rows in self._blocks(start):
            rows, unwanted_count = rows[unwanted_count:], max(unwanted_count - len(rows), 0)
            if rows:
                yield Chunk([*map(len, rows)], functools.partial(self._load, rows))

    def _blocks(self, start: int) -> Iterator[list[bytes]]:
        separator = self._table.separator if self._has_quoting else None
        return splitting.whole_rows(self._chunks_from(start), separator, self.path)

    def _is_soundly_quoted(self) -> bool:
        """Many files with tabs are written without quoting, so that a quote is plain text."""
        separator = self._table.separator
        blocks = splitting.whole_rows(self.source.chunks(), separator, self.path)
        try:
            return not any([*splitting.misquoted_rows(rows, separator)] for rows in blocks)
        except InputError:  # a quote has swallowed more than a row may hold
            return False

    def _refuse_stray_quotes(self, rows: list[bytes], first_index: int) -> None:
        """One that stays within its line is dropped, as pandas does. Others would swallow rows."""
        for at in (
            splitting.misquoted_rows(rows, self._table.separator) if self._has_quoting else ()
        ):
            if len(rows[at].splitlines()) > 1 or rows[at].count(b'"') == 1:
                place = f"row {first_index + at + 1:,}" if first_index + at >= 0 else "the header"
                raise self.refusal(
                    f"a quote in {place} is not closed at the end of its field",
                    "Copy the file again if it is cut short, or mend that row",
                )

    def _read_header(self) -> None:
        title_rows = self._table.title_rows
        all_rows = itertools.chain.from_iterable(self._blocks(0))
        rows = [*itertools.islice(all_rows, title_rows + _CHECKED_ROWS)]
        header_at = next((n for n in range(title_rows, len(rows)) if rows[n].strip()), 0)
        head = self._roughly(rows)
        header, *below = head[header_at:] or [[]]
        self._skipped_rows, self._names = header_at + 1, _column_names(header, below)
        names = ", ".join(map(repr, self._names[:_TOLD_NAMES]))
        if any(map(any, head[:header_at])) and not self.source.head.startswith(b"sep="):
            doubt = f"what stands above the header {names} is taken for a title, and left out"
            fix = "If the first row is the header, put a line `sep=,` with your separator above it"
        elif _are_values(header):
            doubt, fix = (
                f"its first row, {names}, is taken for the header",
                "If it is data, add one",
            )
        else:
            return
        warnings.warn(f"{self.path}: {doubt}. {fix}.", MemguardWarning, stacklevel=2)

    def _narrow_types(self, rows: list[bytes]) -> None:
        possible = [self._types.setdefault(name, list(_PATTERNS)) for name in self._names]
        if not any(possible):
            return
        fields = [row for row in self._roughly(self._filled(rows)) if not any(row[len(possible) :])]
        for kinds, column in zip(possible, itertools.zip_longest(*fields), strict=False):
            values = set(filter(None, column)) if kinds else ()
            # Every int is a float too, so the last type needs no look while an earlier one holds.
            while kinds and not all(map(_PATTERNS[kinds[0]].fullmatch, values)):
                del kinds[0]
            # Nor can a column become float later if that would round one of its whole numbers.
            is_long = kinds[:1] == ["int"] and any(len(each) > _EXACT_DIGITS for each in values)
            if is_long or (values and kinds[:1] == ["bool"]):
                del kinds[1:]

    def _load(self, rows: list[bytes], start: int, stop: int) -> list[Any]:
        names, loaded = self._names, []
        parsers = [(name, _PARSERS[self._types[name][0]]) for name in names if self._types[name]]
        for fields in self._parsed([*map(self._decoded, self._filled(rows[start:stop]))]):
            if any(fields[len(names) :]):  # some writers end each row with a separator
                raise UnreadableRecord(
                    f"it has {len(fields)} fields, and the header {len(names)}. Look for a "
                    "separator that needs quotes"
                )
            row: dict[str, Any] = dict(itertools.zip_longest(names, fields[: len(names)]))
            for name, parse in parsers:
                row[name] = parse(row[name]) if row[name] else None
            loaded.append(row)
        return loaded

    @staticmethod
    def _filled(rows: list[bytes]) -> list[bytes]:
        """A blank line keeps its number, and gives no record."""
        return [row for row in rows if row.strip(b" \r\n")]

    def _roughly(self, rows: list[bytes]) -> list[list[str]]:
        return self._parsed([row.decode(self._codec, "replace").replace("\0", "?") for row in rows])

    def _parsed(self, rows: list[str]) -> list[list[str]]:
        usual_limit = csv.field_size_limit(splitting.LONGEST_RECORD_BYTES)
        try:
            quoting: Any = csv.QUOTE_MINIMAL if self._has_quoting else csv.QUOTE_NONE
            return list(csv.reader(rows, delimiter=self._table.separator.decode(), quoting=quoting))
        except csv.Error as error:
            raise UnreadableRecord(f"it is not valid CSV ({error}). Mend or delete it") from None
        finally:
            csv.field_size_limit(usual_limit)


def _are_values(header: list[str]) -> bool:
    """Whether it holds a number that is unlikely to name a column, as 0, 1, 2 or a year might."""
    numbers = [name for name in header if _PATTERNS["float"].fullmatch(name)]
    return len(numbers) == 1 or any("." in each for each in numbers)


def _column_names(header: list[str], rows: list[list[str]]) -> list[str]:
    """As pandas names them. R writes no name for the column of row names."""
    widths = {len(row) for row in rows if row}
    is_one_wider = len(header) > 1 and widths == {len(header) + 1}
    lacks_index = is_one_wider and any(row[-1] for row in rows if row)
    names: dict[str, None] = {}
    for number, given in enumerate([""] * lacks_index + header):
        name = given or f"Unnamed: {number}"
        numbered = (f"{name}.{n}" if n else name for n in itertools.count())
        names[next(each for each in numbered if each not in names)] = None
    return list(names)
