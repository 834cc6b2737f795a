"""Detects a CSV file's separator, header and title lines, from its extension and first lines.

The separator must split the header, so a character that occurs only in values never counts. If the
file is ambiguous, `ambiguity` says how: a build raises that, and a sample copies the bytes.
csv.Sniffer and pandas are not used because they always pick an answer, and a wrong one loses data.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import operator
import re
from typing import NamedTuple

from memguard._corpus.names import stem_and_extension
from memguard._corpus.options import InputOptions
from memguard._corpus.source import Source
from memguard._corpus.splitting import Rows, Syntax, whole_lines
from memguard._errors import InputError
from memguard._sizes import MIB

HEADER_OR_VALUES = (
    "may be the header, or a row of values. Pass header=True (--header true) if it is the header; "
    "if not, header=False (--no-header) or a list of the columns' names"
)
_SEPARATORS = ",\t;|"
_BY_EXTENSION = {"tsv": "\t", "tab": "\t", "psv": "|"}
_HEAD_LINES, _HEAD_BYTES, _COMPARED_ROWS = 500, 4 * MIB, 50
_MOSTLY, _MAX_COUNTED_BY_CHANCE, _LONGEST_NAME_BYTES = 0.8, 10, 40
_EXCEL_LINE = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*[\r\n]')
_QUOTED = re.compile(rb'"[^"]*"')
_is_typed = re.compile(r"(?i)[-+$]?\.?\d[\d.,:/ t+-]*(e[-+]?\d+)?[%z]?|true|false").fullmatch
_is_missing = re.compile(r"(?i)|n/?a|nan|null|none|[?.]|\\n|-?inf").fullmatch
_has_letter = re.compile(r"[^\W\d]").search
_is_year = re.compile(r"(19|20)\d\d").fullmatch
_is_name = re.compile(r"|[\w%#$./-]+( [\w%#$./-]+){0,5}( ?\([^()]*\))?").fullmatch
_is_sentence_or_address = re.compile(r"[.!?。]$|://|\w@\w|/.*\.\w{3}$|\.(jpg|png|wav)$").search
_is_letter = re.compile(r"[A-Za-z]\d?").fullmatch
_is_usual_name = re.compile(
    "(?i)(id|key|name|title|text|content|body|sentence|word|token|term|phrase|label|tag|class|type"
    "|category|topic|intent|sentiment|question|answer|query|prompt|response|completion|instruction"
    "|input|output|source|target|src|tgt|context|summary|description|caption|comment|review|message"
    "|note|premise|hypothesis|translation|lang|language|split|file|filename|path|url|image|audio"
    "|user|username|author|email|city|country|region|state|code|status|group|value|date|col|column"
    "|field|item|product|role)s?"
).fullmatch
_MIN_LABELS = 8
_TRAITS = {
    "capital": "^[A-Z]", "underscore": "_", "space": " ", "digit": r"\d", "mark": r"[^\w ]",
    "other script": r"[^\0-\u024f]",
}  # fmt: skip


class Dialect(NamedTuple):
    syntax: Syntax
    skipped_lines: int  # above the header, or above the first row if there is none
    header: bytes  # as it is stored; empty if there is none
    offset: int  # of the first row below these, in what `Source.chunks` gives
    names: list[str]  # as they are written
    ambiguity: str | None
    is_header_assumed: bool = False  # all columns are text, and nothing contradicts a header
    has_header_sign: bool = True  # False if nothing confirms that header either


class _Row(NamedTuple):
    line: int
    stored: bytes
    fields: list[str]  # stripped
    is_misquoted: bool

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.fields))

    @property
    def end_line(self) -> int:
        return self.line + len(self.stored.splitlines())

    def __str__(self) -> str:
        return f"line {self.line + 1} ({self.stored.decode(errors='replace').strip()[:60]!r})"


class _Candidate:
    """The first lines parsed with one separator: any `titles`, then the table's `rows`."""

    def __init__(self, rows: list[_Row], separator: str, width: int, options: InputOptions) -> None:
        self.separator, self.width = separator, width
        self.has_header = options.header in (None, True)
        self._max_filled = max(row.filled_count for row in rows)
        start = 0
        while options.skip_rows is None and rows[start + 1 :] and self._is_title(rows[start:]):
            start += 1
        self.titles, self.rows = rows[:start], rows[start:]
        self.first = rows[start]
        self.is_named = _is_header(self.rows) if self.has_header else None
        widths = [len(row.fields) for row in self.rows]
        self.split_share = 1 - widths.count(1) / len(widths)
        self.even_share = sum(n - widths[0] in (0, 1) for n in widths) / len(widths)
        self.fits = width <= widths[0] + 1 and 1 not in widths[:2]

    def is_table(self, usual_separator: str) -> bool:
        """Whether it has columns, rather than one column whose values contain the separator."""
        if self.first.is_misquoted or len(self.first.fields) == 1 or self.split_share <= 0.5:
            return False
        if not self.titles or self.is_named or self.separator == usual_separator:
            return True
        is_prose = f"{self.separator} ".encode() in self.first.stored
        has_names = not is_prose and all(_is_name(n) or _is_typed(n) for n in self.first.fields)
        return self.even_share >= _MOSTLY and (has_names or self._are_titles_marked())

    def has_sure_start(self, usual_separator: str) -> bool:
        if not self.titles or self.is_named or self._are_titles_marked():
            return True
        # One word above rows with an unusual separator may be the name of a single column.
        is_word = self.separator != usual_separator and b" " not in self.titles[-1].stored
        is_prose = all(len(row.fields) == 1 < self.width for row in self.titles)
        return is_prose and not is_word and self.even_share >= _MOSTLY

    def _is_title(self, rows: list[_Row]) -> bool:
        row, count = rows[0], len(rows[0].fields)
        if row.stored.startswith(b"# ") or count < self.width - 1 or count == 1 < self.width:
            return True
        if row.filled_count == 1 < self._max_filled and (self.width > 2 or row.fields[0]):
            return True  # a spreadsheet pads it with separators
        # One that names most of the columns is no title, but the first of two rows of headers.
        filled, below = row.filled_count, rows[1].filled_count
        is_lesser = (filled < below and filled <= max(2, below / 2)) or row.stored.startswith(b"#")
        return self.has_header and is_lesser and bool(_is_header(rows[1:], is_strict=True))

    def _are_titles_marked(self) -> bool:
        """Whether a blank line, a comment sign or a spreadsheet's padding marks them as titles."""
        return self.titles[-1].end_line < self.first.line or all(
            (row.stored.startswith(b"#") and len(row.fields) != self.width)
            or (row.filled_count == 1 < len(row.fields) and self.has_header)
            for row in self.titles
        )


def read_dialect(source: Source, options: InputOptions) -> Dialect:
    lines, is_whole = _first_lines(source, options.skip_rows or 0)
    if options.skip_rows and len(lines) <= options.skip_rows:
        raise InputError(f"{source.path}: skip_rows={options.skip_rows} leaves no line. Lower it")
    if declared := _EXCEL_LINE.match(lines[0]):
        sep, skip_rows = options.sep or declared[1].decode(), options.skip_rows or 1
        options = dataclasses.replace(options, sep=sep, skip_rows=skip_rows)
    extension = stem_and_extension(source.path)[1]
    usual, skipped = options.sep or _BY_EXTENSION.get(extension, ","), options.skip_rows or 0
    block, codec = b"".join(lines[skipped:]), source.chunk_codec
    by_separator = {
        mark: _rows(
            Rows(block, Syntax(mark, mark not in " \t", True, codec), is_last=is_whole), skipped
        )
        for mark in options.sep or _SEPARATORS
        if mark == usual or mark.encode() in block
    }
    if not by_separator[usual]:  # it is blank, or its first row is too long to be read
        return Dialect(
            Syntax(usual, codec=codec), skipped, b"", len(b"".join(lines[:skipped])), [], None
        )
    tables = [
        candidate
        for mark, rows in by_separator.items()
        if rows
        and (candidate := _Candidate(rows, mark, _usual_width(rows), options)).is_table(usual)
    ]

    def rank(each: _Candidate) -> tuple[object, ...]:
        is_told = each.separator == _BY_EXTENSION.get(extension)
        return not each.fits, each.first.line, not is_told, -each.even_share

    best, *others = sorted(tables, key=rank) or [_Candidate(by_separator[usual], usual, 1, options)]
    rivals = [
        each
        for each in others
        if rank(each) == rank(best) or (each.first.line < best.first.line and not best.is_named)
    ]
    first, mark = best.first, best.separator.encode()
    spaced = [_QUOTED.sub(b"", row.stored) for row in best.rows[: 1 if best.has_header else None]]
    is_spaced = mark not in b" \t" and all(
        0 < r.count(mark) == r.count(mark + b" ") for r in spaced
    )
    syntax = Syntax(best.separator, is_spaced, True, codec)
    header = first.stored if best.has_header else b""
    names = (
        [*Rows(header, syntax).fields[0]] if header else _given_names(best, options, source.path)
    )
    offset = sum(map(len, lines[: first.line])) + len(header)
    ambiguity = _ambiguity(best, rivals, usual, options)
    is_assumed = options.header is None and best.is_named is None
    has_sign = not is_assumed or _looks_like_header(best.rows)
    return Dialect(syntax, first.line, header, offset, names, ambiguity, is_assumed, has_sign)


def _ambiguity(
    best: _Candidate, rivals: list[_Candidate], usual: str, options: InputOptions
) -> str | None:
    first, *below = best.rows
    if rivals:
        one, other = best.separator, rivals[0].separator
        return f"its columns may be split by {one!r} or by {other!r}. Name one with sep= (--sep)"
    if first.is_misquoted and best.has_header and best.separator != "\t":
        return f"a quote in {first} is not closed at its field's end. Fix it, or pass sep= (--sep)"
    if not best.has_sure_start(usual):
        return (
            f"{best.titles[0]} may be a title, or the first row of the table. Pass "
            f"skip_rows={first.line} (--skip-rows {first.line}) if it is a title, and 0 if not"
        )
    if options.header is None and best.is_named is False:
        return f"{first} {HEADER_OR_VALUES}"
    if options.skip_rows is not None or isinstance(options.header, bool):
        return None
    if options.header and (_is_header(best.rows) or [*options.header] == first.fields):
        return (
            f"{first} may be a header that your names replace, or a row of values. Pass "
            f"skip_rows={first.end_line} (--skip-rows) if it is a header, and {first.line} if not"
        )
    if not options.header and len(below) > 2 and _is_header(below, is_strict=True):
        return (
            f"{below[0]} may be a header or the columns' units, or a row of values. Pass "
            f"header=True (--header true) if it holds values; if not, skip_rows={below[0].end_line}"
            " (--skip-rows) with header= a list of the columns' names"
        )
    return None


def _is_header(rows: list[_Row], *, is_strict: bool = False) -> bool | None:
    """Whether the first row is a header. None if all columns are text and give no evidence.

    With `is_strict`, no number counts as a name. Otherwise years may.
    """
    names, below = rows[0].fields, [row.fields for row in rows[1:_COMPARED_ROWS]]
    if below and all(len(each) == len(names) + 1 and each[-1] for each in below):
        names = ["", *names]  # R writes no name for the column of row names
    columns = [
        [each for each in column if not _is_missing(each)]
        for column in itertools.zip_longest(*below, fillvalue="")
    ]
    typed_names = [name for name in names if _is_typed(name)]
    # If the row also has numbers, a word counts only above a column of nothing but numbers.
    min_share = 1 if typed_names else _MOSTLY
    words = [
        name
        for name, column in zip(names, columns, strict=False)
        if column
        and not _is_typed(name)
        and not _is_missing(name)
        # Otherwise it is a placeholder, such as ** for "withheld".
        and (name not in column or names in below)
        and sum(map(bool, map(_is_typed, column))) >= min_share * len(column)
    ]
    if typed_names and is_strict:
        return False
    is_like_values = any("." in name for name in typed_names) or not any(map(_has_letter, words))
    if words and not (typed_names and is_like_values):
        return True
    if typed_names:
        pairs = list(zip(names, columns, strict=False))
        years = [n for n, column in pairs if _is_year(n) and not any(map(_is_year, column))]
        is_above_text = any(n in years and c and not any(map(_is_typed, c)) for n, c in pairs)
        is_numbered = names[1:] == [*map(str, range(len(names) - 1))]
        if is_numbered and (not names[0] or len(names) > _MAX_COUNTED_BY_CHANCE):
            return True
        return (len(years) > 1 or is_above_text) and len(years) == len(typed_names) < len(names)
    has_label = names not in below and any(map(operator.contains, columns, names))
    has_text = any(
        _is_sentence_or_address(n) or len(n.encode()) > _LONGEST_NAME_BYTES for n in names
    )
    return False if has_label or has_text else None


def _looks_like_header(rows: list[_Row]) -> bool:
    """Whether a first row of words is unlike those below it, or has a usual name of a column."""
    names, *below = (row.fields for row in rows[:_COMPARED_ROWS])
    if names in below or not all(names) or all(map(_is_letter, names)):
        return True
    if below and "".join(names).isupper() and not any("".join(row).isupper() for row in below):
        return True
    for name, *column in itertools.zip_longest(names, *below, fillvalue=""):
        counts = collections.Counter(filter(None, column))
        forms, own = [*map(_form, counts)], _form(name)
        telling = {*_TRAITS} if forms[1:] else {"capital"}  # one value may have any by chance
        lacks = forms and telling.intersection(*forms) - own
        has_own = forms and (own - set.union(*forms)) & {"capital", "underscore"}
        is_no_label = counts.total() >= _MIN_LABELS and min(counts.values()) > 1
        words = re.findall("[A-Z]+[a-z]*|[a-z]+", name) or [""]
        is_usual = len(words) <= 3 and _is_usual_name(words[-1])
        if lacks or has_own or is_no_label or is_usual:
            return True
    return False


def _form(text: str) -> set[str]:
    return {trait for trait, pattern in _TRAITS.items() if re.search(pattern, text)}


def _given_names(candidate: _Candidate, options: InputOptions, path: str) -> list[str]:
    width = max(len(row.fields) for row in candidate.rows)
    if not isinstance(options.header, tuple):
        return [*map(str, range(width))]
    if len(options.header) > width:
        raise InputError(f"{path}: it has {width} columns, and header= names {len(options.header)}")
    return list(options.header)


def _first_lines(source: Source, skipped_count: int) -> tuple[list[bytes], bool]:
    """Returns the lines, and whether they are the whole file."""
    lines: list[bytes] = []
    size_bytes = 0
    for block in whole_lines(source.chunks(), _HEAD_BYTES):
        lines += block.splitlines(keepends=True)
        size_bytes = size_bytes + len(block) if len(lines) > skipped_count else 0
        if len(lines) >= skipped_count + _HEAD_LINES or size_bytes > _HEAD_BYTES:
            return lines[: skipped_count + _HEAD_LINES], False
    return lines, True


def _rows(parsed: Rows, line: int) -> list[_Row]:
    """The rows that are not blank."""
    rows = []
    for at, (stored, fields) in enumerate(zip(parsed.stored, parsed.fields, strict=True)):
        row = _Row(line, stored, [*map(str.strip, fields)], at in parsed.misquoted)
        rows += [row] if row.filled_count else []
        line = row.end_line
    return rows


def _usual_width(rows: list[_Row]) -> int:
    counts = collections.Counter(len(row.fields) for row in rows if row.stored[:2] != b"# ")
    return max(counts, key=lambda width: (width > 1, counts[width], width), default=1)
