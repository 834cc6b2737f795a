"""Parquet files, by rows."""

from __future__ import annotations

import bisect
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus.readers.arrow_rows import SLICE_ROWS, ArrowRows
from memguard._corpus.readers.base import SLAB_BYTES, SamplePath
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra
from memguard._host.scratch import scratch_folder
from memguard._sizes import KIB, MIB

_COLUMN_BYTES = 3 * MIB  # per column in pyarrow: a page, compressed and not, and a dictionary
_COLUMN_SET_BYTES = 64 * MIB
_KEPT_DICTIONARY_BYTES = 256 * KIB
_FIRST_ROWS = 16
_UNEVEN_ROWS = 256  # in a large group, where long rows may follow short ones at any point
_WRITTEN_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}


class ParquetReader(ArrowRows):
    format, title = "parquet", "Parquet file"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._parquet = import_extra("pyarrow.parquet", f"a {self.title}")
        with self.reading(), self._opened() as file:
            self.set_schema(file.schema_arrow)
            self._options = _writing_options(file)
        codecs = set(self._options["compression"].values()) - {"NONE"}
        self.compression = ", ".join(sorted(codecs)).lower() or None

    def count_records(self) -> int:
        with self._opened() as file:
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            self._starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
        return self._starts[-1]

    def start_for(self, index: int) -> int:
        return self._starts[bisect.bisect(self._starts, index) - 1]

    def batches(self, on_progress: OnProgress, start: int = 0) -> Iterator[tuple[int, Any]]:
        with self._opened() as file:
            metadata, done_count = file.metadata, start
            for number in range(start and self._starts.index(start), metadata.num_row_groups):
                column_sets, start_count = _column_sets(file, number), done_count
                is_wide = len(column_sets) > 1
                for batch in (
                    self._joined(file, number, column_sets)
                    if is_wide
                    else self._read(file, number, column_sets[0])
                ):
                    yield number, batch
                    done_count += batch.num_rows
                    on_progress(done_count, max(metadata.num_rows, done_count, 1))
                stated_count = metadata.row_group(number).num_rows
                if (read_count := done_count - start_count) != stated_count:
                    raise ValueError(f"a group of {stated_count:,} rows gave {read_count:,}")

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        options = dict(self._options)
        key_values = options.pop("notes")
        with self._parquet.ParquetWriter(
            sample_path(self.path), self.arrow_schema, **options
        ) as writer:
            for table in self.sample_groups(indexes):
                writer.write_table(self.restored(table), row_group_size=table.num_rows)
            if key_values and hasattr(writer, "add_key_value_metadata"):
                writer.add_key_value_metadata(key_values)

    def _read(self, file: Any, number: int, columns: list[int]) -> Iterator[Any]:
        """Some columns of a row group, in batches that grow for as long as they stay small."""
        group, leaves = file.metadata.row_group(number), map(file.schema.column, columns)
        is_even = not any(
            each.physical_type == "BYTE_ARRAY" or each.max_repetition_level for each in leaves
        )
        stated_bytes = max(sum(group.column(n).total_uncompressed_size for n in columns), 1)
        max_rows = SLICE_ROWS if is_even or stated_bytes < 8 * SLAB_BYTES else _UNEVEN_ROWS
        rows = max(
            min(max_rows if is_even else _FIRST_ROWS, SLAB_BYTES * group.num_rows // stated_bytes),
            1,
        )
        for batch in file.reader.iter_batches(rows, [number], columns, use_threads=False):
            yield batch
            # The stated size is of encoded rows, which may stand for far more.
            buffered_bytes = sum(
                getattr(each, "indices", each).get_total_buffer_size() for each in batch.columns
            )
            rows = max(
                min(4 * rows, max_rows, SLAB_BYTES * batch.num_rows // max(buffered_bytes, 1)), 1
            )
            file.reader.set_batch_size(rows)

    def _joined(self, file: Any, number: int, column_sets: list[list[int]]) -> Iterator[Any]:
        """Read a wide row group: write each set of columns to disk, then map them side by side."""
        arrow, columns = self.arrow, []
        with scratch_folder() as folder:
            for column_set in column_sets:
                batches, path = (
                    self._read(file, number, column_set),
                    os.path.join(folder, str(column_set[0])),
                )
                if (first := next(batches, None)) is None:
                    return
                with arrow.ipc.new_stream(path, first.schema) as writer:
                    for batch in itertools.chain([first], batches):
                        writer.write(self.compacted(batch))
                columns += arrow.ipc.open_stream(arrow.memory_map(path)).read_all().columns
            yield from arrow.table(columns, schema=self.arrow_schema).to_batches()

    def compacted(self, batch: Any) -> Any:
        """Each batch comes with a new copy of its group's dictionary, which may be long."""
        columns = batch.columns
        for index, column in enumerate(columns):
            if hasattr(column, "dictionary") and column.dictionary.nbytes > _KEPT_DICTIONARY_BYTES:
                columns[index] = column.dictionary_decode().dictionary_encode().cast(column.type)
        return self.arrow.record_batch(columns, schema=batch.schema)

    def _opened(self) -> Any:
        """With a buffer, pyarrow holds one page of each column instead of a row group."""
        return self._parquet.ParquetFile(
            self.arrow.OSFile(self.path),
            buffer_size=64 * KIB,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _column_sets(file: Any, number: int) -> list[list[int]]:
    """The columns of a row group, in sets whose pages fit in memory together."""
    group, paths = file.metadata.row_group(number), file.reader.column_paths
    column_sets: list[list[int]] = [[]]
    set_bytes = 0
    for _, field in itertools.groupby(range(len(paths)), lambda index: paths[index][0]):
        leaves = list(field)
        sizes = (group.column(index).total_uncompressed_size for index in leaves)
        field_bytes = sum(min(2 * each, _COLUMN_BYTES) for each in sizes)
        if column_sets[-1] and set_bytes + field_bytes > _COLUMN_SET_BYTES:
            column_sets.append([])
            set_bytes = 0
        column_sets[-1] += leaves
        set_bytes += field_bytes
    return column_sets


def _writing_options(file: Any) -> dict[str, Any]:
    metadata = file.metadata
    has_rows = metadata.num_row_groups > 0
    chunks = [metadata.row_group(0).column(n) for n in range(metadata.num_columns * has_rows)]
    names = {
        spelling: chunk
        for chunk in chunks
        for spelling in (chunk.path_in_schema, _standard_path(chunk.path_in_schema))
    }
    key_values = dict(metadata.metadata or {})
    return {
        "compression": {
            name: _WRITTEN_CODECS.get(chunk.compression, chunk.compression)
            for name, chunk in names.items()
        },
        "use_dictionary": [
            name for name, chunk in names.items() if any("DICT" in e for e in chunk.encodings)
        ],
        "use_deprecated_int96_timestamps": any(each.physical_type == "INT96" for each in chunks),
        "use_compliant_nested_type": not any(".list.item" in c.path_in_schema for c in chunks),
        "notes": {key: value for key, value in key_values.items() if key != b"ARROW:schema"},
    }


def _standard_path(path: str) -> str:
    """Older writers name the levels of a list in other ways than pyarrow will."""
    return path.replace(".bag.array", ".list.element").replace(".array", ".list.element")
