"""Remedies for well-known calls and collections. Each has a test in which it finishes the job."""

from __future__ import annotations

import re
import sys
from typing import NamedTuple

from memguard._places import is_cell
from memguard._profile.report import Line
from memguard._profile.statement import Statement


class Remedy(NamedTuple):
    """It applies to a line that holds much of the growth, or that was stopped.

    The patterns are searched for in the line's statement, and `in_source` in its file or cell.
    """

    libraries: str  # one of these must be what the line has called; "" for Python itself
    pattern: str
    advice: str
    unless: str = "$^"
    in_source: str = ""


_IN_MEMORY = r"from_(dict|list|pandas|polars)\(|keep_in_memory=True"
_OPENS_TEXT = r"\bopen\((?![^\n]*[\"'][rwax]\+?b\+?[\"'])|\bread_text\("
_ONLY_BINARY = rf"(?s)\A(?!.*({_OPENS_TEXT})).*\b(open|read_bytes)\("

REMEDIES = {
    "chunksize": Remedy(
        "pandas",
        r"\bread_(csv|table|fwf|sql\w*)\(|\bread_json\(.*lines=True",
        "pandas reads the whole input at once. Pass chunksize=100_000 and work on each piece.",
        unless="chunksize=",
    ),
    "observed": Remedy(
        "pandas",
        r"\b(groupby|pivot_table)\(",
        "With categorical keys, pandas can make a row for every combination of categories, seen or "
        "not. Pass observed=True.",
        unless="observed=True",
        in_source=r"observed=False|[\"']category[\"']|Categorical",
    ),
    "group_in_pieces": Remedy(
        "pandas",
        r"\bgroupby\(",
        "A group-by needs several times the size of its keys. Group slices of the rows, and then "
        "group the joined results once more.",
        unless="observed=False",
    ),
    "sparse": Remedy(
        "pandas",
        r"(?<!\.str)\.get_dummies\(|(?<!\.)\bget_dummies\(",
        "One-hot columns take rows x labels, nearly all zeros. Pass sparse=True.",
        unless="sparse=True",
    ),
    "stay_sparse": Remedy(
        "scipy sklearn",
        r"\.(toarray|todense)\(",
        "A dense copy takes rows x columns. Keep the matrix sparse, and make a slice of rows dense "
        "at a time.",
    ),
    "sparse_output": Remedy(
        "sklearn",
        r"\b(fit_)?transform\(",
        "One-hot columns take rows x labels, nearly all zeros. Leave sparse_output=True.",
        in_source=r"OneHotEncoder\(.*sparse_output=False",
    ),
    "join_keys": Remedy(
        "pandas polars pyarrow",
        r"\b(merge|join|join_where)\(",
        "A key that is repeated on both sides of a join multiplies rows, and in pandas so do "
        "missing keys. Drop those, and the duplicate keys of one side, before the join.",
        unless=r"['\"]\.join\(|path\.join\(|^(?!.*(merge\(|\.join\(.*[,=]))",
    ),
    "sort_on_disk": Remedy(
        "pandas pyarrow",
        r"\.(sort_values|sort_by)\(",
        "Sorting makes a second copy of the table. Sort only the key column, with argsort, and "
        "take and write the rows a slice at a time.",
    ),
    "cache_file": Remedy(
        "datasets",
        r"\.map\(",
        "map keeps its results in memory when the dataset is in memory. Pass "
        'cache_file_name="./mapped.arrow", without keep_in_memory, and they go to disk.',
        unless="cache_file_name=",
        in_source=_IN_MEMORY,
    ),
    "writer_batch_size": Remedy(
        "datasets",
        r"\.map\(",
        "map holds 1,000 rows at a time. If rows are large, pass writer_batch_size=16, and "
        "batch_size=16 with batched=True.",
        unless="writer_batch_size=",
    ),
    "shuffle_buffer": Remedy(
        "tensorflow datasets",
        r"\bshuffle\(|\b(next|iter|take|as_numpy_iterator)\(|^\S+ \S+$",  # or the head of a `for`
        "A shuffle buffer holds that many whole rows. Use a smaller one, such as 1,000, and "
        "shuffle the files or the indexes too.",
        in_source=r"\.shuffle\((.*buffer_size|[^)=]+[,)])",
    ),
    "sink_parquet": Remedy(
        "polars",
        r"\.collect\(",
        'collect() holds the whole result. End the query with sink_parquet("out.parquet"), which '
        "writes it as it is made.",
    ),
    "memory_limit": Remedy(
        "duckdb",
        r"\.(execute|sql|query|write_parquet|to_parquet|write_csv)\(",
        "DuckDB sizes itself by the machine, not by the budget. Run \"SET memory_limit='...'\" "
        "with about half of the room first, and it spills to disk.",
        unless=r"\.(fetchall|fetchdf|df|pl)\(",
    ),
    "max_length": Remedy(
        "transformers tokenizers",
        r"\bpadding=(?!False)|\.pad\(",
        "Every row is padded to the longest, or to max_length, and model_max_length may be a "
        "placeholder. Pass truncation=True and a real max_length, such as 512. That cuts rows.",
        unless=r"truncation=True.*max_length=\d{1,4}\b|max_length=\d{1,4}\b.*truncation=True",
    ),
    "fetch_rows": Remedy(
        "",
        r"\.fetchall\(",
        "fetchall() holds every row. Loop over the cursor, which reads one at a time.",
        in_source=r"\bsqlite3\b",
    ),
    "iterparse": Remedy(
        "",
        r"\b(etree|ET|ElementTree)\.(parse|fromstring)\(",
        "The whole XML tree is built at once. Use iterparse, and clear() each finished record.",
    ),
    "read_blocks": Remedy(
        "",
        r"\.read(_bytes)?\(\)",
        "The whole file is read at once. Read it in blocks, with read(1 << 20), or use mmap.",
        in_source=_ONLY_BINARY,
    ),
    "read_lines": Remedy(
        "",
        r"\.(read|readlines|read_text)\(\)",
        "The whole file is read at once. Go through it with `for line in file`.",
        unless=r"\[.* for ",
        in_source=_OPENS_TEXT,
    ),
    "fill_in_place": Remedy(
        "",
        r"\b(np|numpy)\.(concatenate|stack|vstack)\(",
        "Joining arrays holds the parts and the whole together. Make the whole first, with "
        "np.lib.format.open_memmap or np.empty, and write each part into it.",
    ),
}

_TO_A_FILE = "Write to a file instead of a buffer in memory."
# For results that pile up, by the type of what they pile up in. That of a list serves for others.
PILE_REMEDIES = {
    "list": "Write them to disk as they are made, as memguard.map_to_disk does.",
    "set": "If it is to find duplicates, keep a short hash of each item instead of the item.",
    "_lru_cache_wrapper": "Bound that cache, as with functools.lru_cache(maxsize=32).",
    "BytesIO": _TO_A_FILE,
    "StringIO": _TO_A_FILE,
    "bytearray": _TO_A_FILE,
}


def remedies_for(line: Line, statement: Statement) -> list[str]:
    """The keys of those that apply, to the line itself or to the `map` that runs it."""
    keys = _matching(line, statement)
    if statement.mapped_by:
        call = statement._replace(text=statement.mapped_by)
        keys += _matching(line._replace(library="datasets"), call)
    return keys


def _matching(line: Line, statement: Statement) -> list[str]:
    return [
        key
        for key, remedy in REMEDIES.items()
        if re.search(remedy.pattern, statement.text)
        and not re.search(remedy.unless, statement.text)
        and re.search(remedy.in_source, statement.source)
        and _has_called(line, statement, remedy.libraries.split())
    ]


def _has_called(line: Line, statement: Statement, libraries: list[str]) -> bool:
    """A call straight into native code leaves no frame to tell by. Then an import must do."""
    if line.library or not libraries:
        return line.library in libraries or not libraries
    pattern = rf"\b(import|from) (.*, )?({'|'.join(libraries)})\b"
    is_loaded = is_cell(line.file) and any(name in sys.modules for name in libraries)
    return is_loaded or bool(re.search(pattern, statement.source))
