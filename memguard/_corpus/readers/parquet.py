"""Parquet files, by rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus.readers.arrow_rows import SLICE_ROWS, ArrowRows
from memguard._corpus.readers.base import SLAB_BYTES, Place
from memguard._corpus.source import OnProgress
from memguard._errors import import_extra
from memguard._sizes import KIB

_FIRST_ROWS = 8
_WARY_ROWS = 256  # in a large group, where long rows may follow short ones at any point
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

    def batches(self, on_progress: OnProgress) -> Iterator[tuple[int, Any]]:
        with self._opened() as file:
            metadata, done_count, rows = file.metadata, 0, _FIRST_ROWS
            columns = [file.schema.column(index) for index in range(metadata.num_columns)]
            is_even = not any(
                each.physical_type == "BYTE_ARRAY" or each.max_repetition_level for each in columns
            )
            for number in range(metadata.num_row_groups):
                group, start_count = metadata.row_group(number), done_count
                is_small = group.total_byte_size < 8 * SLAB_BYTES
                most_rows = SLICE_ROWS if is_even or is_small else _WARY_ROWS
                stated_bytes = max(group.total_byte_size, 1)
                rows = max(1, min(rows, most_rows, SLAB_BYTES * group.num_rows // stated_bytes))
                for batch in file.iter_batches(rows, [number], use_threads=False):
                    yield number, batch
                    done_count += batch.num_rows
                    on_progress(done_count, max(metadata.num_rows, done_count, 1))
                    # The stated size is of encoded rows, which may stand for far more.
                    fitting = SLAB_BYTES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
                    rows = max(min(2 * rows, most_rows, max(fitting, _FIRST_ROWS)), 1)
                    file.reader.set_batch_size(rows)
                if (read_count := done_count - start_count) != group.num_rows:
                    raise ValueError(f"a group of {group.num_rows:,} rows gave {read_count:,}")

    def write(self, indexes: Sequence[int], place: Place) -> None:
        options = dict(self._options)
        notes = options.pop("notes")
        with self._parquet.ParquetWriter(place(self.path), self.arrow_schema, **options) as writer:
            for table in self.sample_groups(indexes):
                writer.write_table(self.restored(table), row_group_size=table.num_rows)
            if notes and hasattr(writer, "add_key_value_metadata"):
                writer.add_key_value_metadata(notes)

    def _opened(self) -> Any:
        """With a buffer, pyarrow holds one page of each column instead of a row group."""
        return self._parquet.ParquetFile(
            self.arrow.OSFile(self.path),
            buffer_size=64 * KIB,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _writing_options(file: Any) -> dict[str, Any]:
    metadata = file.metadata
    has_rows = metadata.num_row_groups > 0
    chunks = [metadata.row_group(0).column(n) for n in range(metadata.num_columns * has_rows)]
    names = {
        spelling: chunk
        for chunk in chunks
        for spelling in (chunk.path_in_schema, _standard_path(chunk.path_in_schema))
    }
    notes = dict(metadata.metadata or {})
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
        "notes": {key: value for key, value in notes.items() if key != b"ARROW:schema"},
    }


def _standard_path(path: str) -> str:
    """Older writers name the levels of a list in other ways than pyarrow will."""
    return path.replace(".bag.array", ".list.element").replace(".array", ".list.element")
