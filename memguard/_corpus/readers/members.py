"""Groups the files of a folder or an archive into records, in a database on disk.

A record is the files that share a stem: an image with its caption, its mask or its label. Files
that describe the rest, such as a README or a table of labels, are in no record and in every sample.
"""

from __future__ import annotations

import os
import posixpath
import re
import sqlite3
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence

from memguard._corpus.names import is_aux_name, stem_and_extension

_DESCRIBING = (
    *("csv", "tsv", "jsonl", "json", "parquet", "txt", "md", "yaml", "yml", "xml"),
    *("names", "py", "html", "pkl", "npy", "mat"),
    *("srt", "vtt", "lab", "textgrid", "caption", "cls"),
)
_MAX_COMPANION_FOLDERS = 4  # as in images/ and labels/; more are classes that reuse file names
_MAX_PARTS, _MIN_FOLDERS = 8, 16  # where each folder is one example, as 17/audio.wav
_ALWAYS_PINNED_FOLDERS = 100
_BATCH_RECORDS = 1000
_CACHE_KIB = 16 * 1024


class Members:
    """Members are numbered from 0 as they were given. Names have slashes, and any is valid."""

    def __init__(self, names: Iterable[str], *, is_ordered: bool, has_labels: bool = True) -> None:
        self._db = db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, db.close)
        db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIB}")
        # `m` has a row for each member. `keyed` gives each the key of its record, `records` numbers
        # the keys, and `owners` leads from a member's number `n` to its record's index.
        db.execute("CREATE TABLE m (n INTEGER PRIMARY KEY, name, folder, stem, extension, side)")
        db.executemany("INSERT INTO m VALUES (?,?,?,?,?,?)", map(_row, enumerate(names)))
        db.create_function("last_number", 1, _last_number)
        db.create_function("outer_stem", 1, lambda stem: stem.rpartition(b".")[0])
        # a.mask.png takes the stem of an a.jpg beside it. x'2e' is a dot.
        db.executescript("""
            CREATE INDEX by_stem ON m (stem, folder);
            UPDATE m SET stem = outer_stem(stem) WHERE instr(stem, x'2e') AND EXISTS (
                SELECT 1 FROM m o WHERE o.stem = outer_stem(m.stem) AND o.folder = m.folder);
        """)
        if has_labels:
            self._mark_aux_files()
        db.executescript(f"""
            CREATE TABLE keyed AS SELECT n, name, {self._key()} AS key FROM m JOIN (
                SELECT stem, count(DISTINCT folder) AS folders FROM m GROUP BY stem
            ) USING (stem) WHERE NOT side;
            CREATE TABLE records (number INTEGER PRIMARY KEY, key);
            INSERT INTO records (key)
                SELECT key FROM keyed GROUP BY key ORDER BY min({"n" if is_ordered else "name"});
            CREATE TABLE owners (n INTEGER PRIMARY KEY, record);
            INSERT INTO owners SELECT n, number - 1 FROM keyed JOIN records USING (key);
            CREATE INDEX by_record ON owners (record);
        """)
        self.record_count = self._value("SELECT count(*) FROM records")

    def sizes(self, member_sizes: Sequence[int]) -> Iterator[list[int]]:
        """The sizes of the records. Call it before `one_of_each_folder` and `name_of`."""
        self._member_sizes, sizes = member_sizes, array("q", bytes(8 * self.record_count))
        for number, record in self._db.execute("SELECT n, record FROM owners"):
            sizes[record] += member_sizes[number]
        self._db.create_function("size_of", 1, sizes.__getitem__)
        starts = range(0, len(sizes), _BATCH_RECORDS)
        return ([each or 1 for each in sizes[at : at + _BATCH_RECORDS]] for at in starts)

    def one_of_each_folder(self) -> set[int]:
        """The smallest record of each folder, so that a sample has every class, unless too many."""
        most = max(_ALWAYS_PINNED_FOLDERS, self.record_count // 4)
        query = """
            SELECT record, min(size_of(record)) FROM m JOIN owners USING (n)
            GROUP BY folder LIMIT ?
        """
        records = [record for record, _ in self._db.execute(query, (most + 1,))]
        return set(records) if len(records) <= most else set()

    def of_records(self, indexes: Sequence[int]) -> dict[int, str]:
        query = "SELECT n, name FROM owners JOIN m USING (n) WHERE record = ?"
        return {n: os.fsdecode(name) for i in indexes for n, name in self._db.execute(query, (i,))}

    def aux_files(self) -> dict[int, str]:
        rows = self._db.execute("SELECT n, name FROM m WHERE side")
        return {number: os.fsdecode(name) for number, name in rows}

    def describing(self) -> Iterator[bool]:
        """For each member, whether it is auxiliary, or the caption or label of another file."""
        query = f"""
            SELECT side OR CAST(extension AS TEXT) IN {_DESCRIBING} AND EXISTS (
                SELECT 1 FROM m o WHERE o.stem = m.stem
                AND CAST(o.extension AS TEXT) NOT IN {_DESCRIBING}
            ) FROM m ORDER BY n
        """
        return (bool(flag) for (flag,) in self._db.execute(query))

    def name_of(self, index: int) -> str:
        names = self.of_records([index])
        return names[max(names, key=self._member_sizes.__getitem__)]

    def record_named(self, text: str, folder: str) -> int | None:
        """The record that a value in a table in `folder` names, by a path or a bare stem."""
        path = posixpath.normpath(text.replace("\\", "/"))
        parent, base = map(_stored, posixpath.split(path))
        query = "SELECT record, folder FROM m JOIN owners USING (n) WHERE stem = ?"
        beside = _stored(posixpath.dirname(posixpath.normpath(posixpath.join(folder, path))))
        for stem in dict.fromkeys((base.rpartition(b".")[0] or base, base)):
            found = self._db.execute(f"{query} AND folder = ?", (stem, beside)).fetchone()
            if not found and (rows := self._db.execute(query, (stem,)).fetchall()):
                found = max(rows, key=lambda row: _shared_ending(row[1], parent))
            if found:
                return int(found[0])
        return None

    def record_numbered(self, number: int) -> int | None:
        """The one record whose stem holds this as its last number, as `img_0017` holds 17."""
        self._db.execute(
            "CREATE TABLE IF NOT EXISTS numbered AS SELECT DISTINCT last_number(stem) AS id, record"
            " FROM m JOIN owners USING (n)"
        )
        self._db.execute("CREATE INDEX IF NOT EXISTS by_id ON numbered (id)")
        query = "SELECT record FROM numbered WHERE id = ? LIMIT 2"
        rows = self._db.execute(query, (str(number),)).fetchall()
        return int(rows[0][0]) if len(rows) == 1 else None

    def _mark_aux_files(self) -> None:
        """Mark files of a rare metadata type, unless they share another file's stem."""
        query = (
            "SELECT extension, count(*) FROM m WHERE NOT side GROUP BY extension ORDER BY 2 DESC"
        )
        counts = {
            os.fsdecode(extension): count
            for extension, count in self._db.execute(f"{query} LIMIT 100")
        }
        most = max(counts.values(), default=0)
        for extension in _DESCRIBING:
            if 0 < counts.get(extension, 0) <= max(most // 10, min(3, most - 1)):
                self._db.execute(
                    "UPDATE m SET side = 1 WHERE extension = ?1 AND NOT EXISTS ("
                    "SELECT 1 FROM m o WHERE o.stem = m.stem AND o.extension != ?1 AND NOT o.side"
                    f" AND CAST(o.extension AS TEXT) NOT IN {_DESCRIBING})",
                    (extension.encode(),),
                )

    def _key(self) -> str:
        """SQL for what the members of one record have in common."""
        stems = "SELECT count(DISTINCT stem) FROM m WHERE NOT side"
        if (
            self._value("SELECT count(DISTINCT folder) FROM m") >= _MIN_FOLDERS
            and self._value(stems) <= _MAX_PARTS
            and self._value(f"{stems} AND CAST(stem AS TEXT) GLOB '*[0-9]'") <= 2  # not numbered
        ):
            return "folder"
        is_shared = f"folders <= {_MAX_COMPANION_FOLDERS}"
        return f"CASE WHEN {is_shared} THEN stem ELSE folder || '/' || stem END"

    def _value(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0])


def _row(numbered: tuple[int, str]) -> tuple[object, ...]:
    number, name = numbered
    folder, _, base = name.removeprefix("./").rpartition("/")
    texts = map(_stored, (name, folder, *stem_and_extension(base)))
    return number, *texts, bool(is_aux_name(base))


def _last_number(stem: bytes) -> str | None:
    numbers = re.findall(rb"\d+", stem)
    return str(int(numbers[-1])) if numbers else None


def _shared_ending(one: bytes, other: bytes) -> int:
    """How many path components match, counting from the end."""
    pairs = zip(one.split(b"/")[::-1], other.split(b"/")[::-1], strict=False)
    return sum(a == b for a, b in pairs)


def _stored(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # a value in a table may be any text
        return text.encode(errors="replace")
