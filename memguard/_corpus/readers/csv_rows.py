"""The records of a CSV file: a dict for each row, with numbers where a whole column holds them."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

from memguard._corpus.dialect import HEADER_OR_VALUES, Dialect, read_dialect
from memguard._corpus.names import unnumbered
from memguard._corpus.readers.base import SKIP_HINT, Chunk, UnreadableRecord, as_dicts
from memguard._corpus.readers.lines import TextRecords, check_text, decoded
from memguard._corpus.splitting import Fields, Rows, whole_rows
from memguard._errors import InputError

# With a leading zero or over 18 digits, or as 12e45678, it is a code that must stay as written.
_WHOLE = r"-?(?:0|[1-9][0-9]{0,17})"
_EXACT_DIGITS = 15  # of a whole number in a float
_IS_EXACT, _EXPONENT = (
    rf"(?![-0-9]{{{_EXACT_DIGITS + 1},}}$)",
    r"(?:[eE](?:[-+][0-9]+|[0-9]{1,2}))?",
)
_GROUPED = r"-?[1-9][0-9]{0,2}(?:[%s][0-9]{3})+"
_GROUP_MARKS = ".\xa0\u202f"
_PATTERNS = {
    "bool": re.compile("(?i:true|false)"),
    "int": re.compile(_WHOLE),
    "float": re.compile(
        rf"{_IS_EXACT}(?:{_WHOLE}(?:\.[0-9]*)?|-?\.[0-9]+){_EXPONENT}|(?i:nan|-?inf)"
    ),
    # A decimal comma, as in 1.234,5. The next two are a comma's other meanings: 1,234 and 8,20.
    "comma": re.compile(
        rf"{_IS_EXACT}(?:{_WHOLE}|{_GROUPED % _GROUP_MARKS})(?:,[0-9]+)?{_EXPONENT}"
    ),
    "grouped": re.compile(rf"{_WHOLE}|{_GROUPED % ','}"),
    "list": re.compile(rf"{_WHOLE}(?:,{_WHOLE})*"),
}
# Missing values in R, Excel, SQL and Python. They count only in numeric or boolean columns.
_NULL_WORDS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"})
_TO_POINT = str.maketrans(",", ".", _GROUP_MARKS)
_PARSERS: dict[str, Callable[[str], Any]] = {
    "bool": lambda text: "t" in text or "T" in text,
    "int": int,
    "float": float,
    "comma": lambda text: float(text.translate(_TO_POINT)),
}
_COMPARED_ROWS = 199


class ColumnTypes:
    """Infers column types. All files of an input share one, so their types agree."""

    def __init__(self) -> None:
        self._possible: dict[str, list[str]] = {}  # the types that every value so far can have
        self._padded: set[str] = set()  # the columns that have a space in a value
        self._with_nulls: set[str] = set()  # those that have one of `_NULL_WORDS`

    def narrow(self, name: str, column: Iterable[str], separator: str) -> None:
        if not (kinds := self._possible.setdefault(name, list(_PATTERNS))):
            return
        values = set(filter(None, column))
        if " " in "".join(values):
            self._padded.add(name)
            values = {each.strip(" ") for each in values}
        values.discard("")
        if not values.isdisjoint(_NULL_WORDS):
            self._with_nulls.add(name)
            values -= _NULL_WORDS
        if not values:
            return
        if "int" in kinds and all(map(_PATTERNS["int"].fullmatch, values)):
            # A short integer is also valid for every other numeric type, but a float would round a
            # long one.
            is_long = max(map(len, values)) > _EXACT_DIGITS
            kinds[:] = ["int"] if is_long else kinds[kinds.index("int") :]
        else:
            # Semicolons are the separator where commas are decimal, so there 8,20 is a number.
            allowed = _PATTERNS.keys() - {"int", "list" if separator == ";" else ""}
            kinds[:] = [
                k for k in kinds if k in allowed and all(map(_PATTERNS[k].fullmatch, values))
            ]

    @functools.cached_property
    def settled(self) -> dict[str, str]:
        """The final types, once all files are counted. Ambiguous numbers stay text."""
        all_kinds = self._possible.values()
        has_commas = ["comma"] in all_kinds and ["float"] not in all_kinds
        may_have_commas = ["comma"] in all_kinds or ["comma", "list"] in all_kinds
        return {
            name: kinds[0]
            for name, kinds in self._possible.items()
            if kinds and kinds[0] in _PARSERS
            if name not in self._with_nulls or kinds != list(_PATTERNS)  # it has a value too
            if has_commas or kinds[0] != "comma"
            if not may_have_commas or kinds != ["float", "comma"]  # such as 1.234
        }

    def are_plain(self) -> bool:
        """Whether no column's type depends on decimal commas, padding or words such as NA."""
        has_commas = any(kind == "comma" for kind in self.settled.values())
        is_held_back = any(
            k[:1] == ["float"] and n not in self.settled for n, k in self._possible.items()
        )
        untidy = self._padded | self._with_nulls
        return not has_commas and not is_held_back and untidy.isdisjoint(self.settled)


class CsvRows(TextRecords):
    """A row with no value keeps its number, and gives no record."""

    types: ColumnTypes
    _has_irregular_rows = False  # set by counting, so that regular files are checked only once
    peer: CsvRows  # the input's first file, and for that one its second

    @functools.cached_property
    def dialect(self) -> Dialect:
        return read_dialect(self.source, self.options)

    @property
    def schema(self) -> Hashable:  # type: ignore[override]
        if self.dialect.header and not self.dialect.ambiguity:
            return frozenset(self.dialect.names)
        return len(self.dialect.names), unnumbered(os.path.basename(self.path))

    def count_records(self) -> int:
        self.differs_from_format_2 = check_text(self.source, self.options)[1]
        dialect, row_count = self.dialect, 0
        if dialect.ambiguity:
            raise InputError(f"{self.path}: {dialect.ambiguity}")
        self._check_header()
        self._syntax = dialect.syntax._replace(
            errors=self.options.errors.replace("strict", "replace")
        )
        self._offsets[0] = offset = dialect.offset
        if self._is_written_without_quoting():
            self._syntax = self._syntax._replace(has_quoting=False)
            self.differs_from_format_2 |= b'"' in dialect.header
        self._names = self._column_names()
        # A writer that ends every line with a separator makes a last column with no name.
        is_last_empty = len(self._names) > 1 and not dialect.names[-1].strip()
        for rows in self._rows(0):
            valid = self._checked(rows, row_count)
            for at, name in enumerate(self._names if valid else ()):
                self.types.narrow(name, map(itemgetter(at), valid), self._syntax.separator)
            is_last_empty = is_last_empty and not any(row[len(self._names) - 1] for row in valid)
            row_count, offset = row_count + len(rows.stored), offset + sum(map(len, rows.stored))
            if rows.stored:
                self._note_start(row_count, offset)
        self._width = len(self._names) - is_last_empty
        self.differs_from_format_2 |= is_last_empty or any(
            name != name.strip() for name in dialect.names
        )
        return row_count

    def records(self, start: int) -> Iterator[Chunk]:
        for rows in self._rows(start):
            if rows.stored:
                yield Chunk([*map(len, rows.stored)], functools.partial(self._load, rows))

    def _check_header(self) -> None:
        """An all-text header needs evidence: headerless shards, as from Spark, are common."""
        one, another = ([*map(str.strip, each.dialect.names)] for each in (self, self.peer))
        is_shared = self.peer is not self and set(one) == set(another)
        is_used = any(name in self.options.names_in_use for name in one)
        if not self.dialect.is_header_assumed:
            return
        if len(one) == len(another) and set(one) != set(another):
            why = f"its first row differs from that of {self.peer.path}, and"
        elif self.dialect.has_header_sign or is_shared or is_used:
            return
        else:
            why = f"its first row ({', '.join(one)[:60]}) is like those below it, and"
        raise InputError(f"{self.path}: {why} {HEADER_OR_VALUES}")

    def _rows(self, start: int) -> Iterator[Rows]:
        chunks = self.source.chunks(offset=self._offset_of(start))
        return whole_rows(chunks, self._syntax, self.path)

    def _is_written_without_quoting(self) -> bool:
        """Many tab-separated files use no quoting, so a quote in them is plain text."""
        if self._syntax.separator != "\t":
            return False
        if self.dialect.header.startswith(b'"'):
            self.differs_from_format_2 |= any(rows.misquoted for rows in self._rows(0))
            return False
        try:
            first = next(
                (rows.stored[min(rows.misquoted)] for rows in self._rows(0) if rows.misquoted), b""
            )
        except InputError:  # a quote has swallowed more than a row may hold
            return True
        self.differs_from_format_2 |= first.rstrip(b"\r\n").endswith(b" ")
        return bool(first)

    def _column_names(self) -> list[str]:
        """Name the columns as pandas does. R writes no name for its column of row names."""
        given = [name.strip() for name in self.dialect.names]
        all_rows = itertools.chain.from_iterable(rows.fields for rows in self._rows(0))
        filled = [row for row in itertools.islice(all_rows, _COMPARED_ROWS) if row]
        if self.dialect.header and given[1:] and {*map(len, filled)} == {len(given) + 1}:
            given = [""] * any(row[-1] for row in filled) + given
        names: dict[str, None] = {}
        for number, name in enumerate(given):
            name = name or f"Unnamed: {number}"
            numbered = (f"{name}.{n}" if n else name for n in itertools.count())
            names[next(each for each in numbered if each not in names)] = None
        return list(names)

    def _checked(self, rows: Rows, first_index: int) -> list[Fields]:
        """Return the valid rows. An invalid one raises now, unless it may be skipped later."""
        if self._are_plain(rows, 0, len(rows.stored)):
            return rows.fields
        self._has_irregular_rows = True
        valid: list[Fields] = []
        for at, stored in enumerate(rows.stored):
            try:
                valid += filter(None, [fields := self._fields(rows, at)])
                self.differs_from_format_2 |= at in rows.misquoted or (
                    not fields and bool(stored.strip(b" \r\n"))
                )
            except UnreadableRecord as error:
                self.differs_from_format_2 |= (
                    len(rows.fields[at]) <= len(self._names) or at in rows.misquoted
                )
                # The rows after it cannot be trusted either.
                if at in rows.misquoted and stored.count(b'"') % 2:
                    raise self.refusal(
                        f"a quote in row {first_index + at + 1:,} is not closed at its field's end",
                        "Copy the file again if it is cut short, or fix that row",
                    ) from None
                if not self.options.skips_bad_records:
                    place = self.location_of(first_index + at)
                    refusal = InputError(f"{place}: {error}\n{SKIP_HINT}")
                    vars(refusal).update(item_index=first_index + at, place=place)
                    raise refusal from None
        return valid

    def _are_plain(self, rows: Rows, start: int, stop: int) -> bool:
        """Whether all these rows are well quoted, of full width, and not blank."""
        fields = rows.fields[start:stop]
        is_even = not rows.misquoted and {*map(len, fields)} <= {len(self._names)}
        return is_even and all(map(str.strip, map("".join, fields)))

    def _fields(self, rows: Rows, at: int) -> Fields:
        """The fields of one row. Empty for a blank row, and padded with None for a short one."""
        fields, width = rows.fields[at], len(self._names)
        # Quotes inside a field are text, as in "x" y. They cannot be if other fields are quoted.
        if at in rows.misquoted and any(
            f.count('"') % 2 or re.fullmatch('".*" *', f) for f in fields
        ):
            raise UnreadableRecord("a quote is not closed at its field's end. Fix the row")
        if not "".join(fields).strip() and (width > 1 or b'"' not in rows.stored[at]):
            return ()
        if any(fields[width:]) or len(fields) == 1 < width:
            count, fix = f"{len(fields)} fields", "Look for a separator that needs quotes"
            if len(fields) == 1:
                count, fix = "1 field", "Delete it if it is a note, or add the missing separators"
            raise UnreadableRecord(f"it has {count}, and the table {width}. {fix}")
        return fields + (None,) * (width - len(fields))  # type: ignore[operator]

    def _load(self, rows: Rows, start: int, stop: int) -> list[Any]:
        if self.options.skips_bad_records:  # otherwise counting has validated the bytes
            decoded(b"".join(rows.stored[start:stop]), self.source, self.options)
        some, names = rows.fields[start:stop], self._names[: self._width]
        if self._has_irregular_rows and not self._are_plain(rows, start, stop):
            some = [*filter(None, (self._fields(rows, at) for at in range(start, stop)))]
        kinds = self.types.settled
        return as_dicts({n: _parsed(some, at, kinds.get(n)) for at, n in enumerate(names)})


def _parsed(rows: list[Fields], at: int, kind: str | None) -> list[Any]:
    texts = [*map(itemgetter(at), rows)]
    if not kind:
        return texts
    parse = _PARSERS[kind]
    with suppress(ValueError, TypeError):  # a missing value
        if kind in ("int", "float"):
            return [*map(parse, texts)]
    stripped = ((text or "").strip() for text in texts)
    return [parse(text) if text and text not in _NULL_WORDS else None for text in stripped]
