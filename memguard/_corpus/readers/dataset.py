"""A `datasets.Dataset` that the caller holds, by rows."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from memguard._corpus.readers.arrow_rows import ArrowRows
from memguard._corpus.readers.base import SLAB_BYTES, SamplePath, as_dicts
from memguard._corpus.source import OnProgress, ignore_progress

_MAX_ROWS = 1000  # as `datasets` writes them


class DatasetReader(ArrowRows):
    format, title = "arrow", "dataset"

    def __init__(self, dataset: Any, name: str) -> None:
        self.user_object = self._dataset = dataset
        super().__init__(name)
        self.set_schema(dataset.data.schema)

    def count_records(self) -> int:
        is_tabular = self._dataset.format["type"] in ("arrow", "pandas", "polars")
        self._formatted = self._dataset.with_format(None) if is_tabular else self._dataset
        require_decoding = sys.modules["datasets.features.features"].require_decoding
        is_decoded = any(map(require_decoding, self._dataset.features.values()))
        style = self._formatted.format
        is_whole = style["columns"] == self._dataset.column_names
        self._is_as_stored = style["type"] is None and is_whole and not is_decoded
        return len(self._dataset)

    def start_for(self, index: int) -> int:
        return index

    def load_rows(self, batch: Any, first: int, start: int, stop: int) -> list[Any]:
        """As the dataset itself gives them: decoded, formatted or transformed."""
        if self._is_as_stored:  # indexing a dataset takes longer than a cheap function does
            return super().load_rows(batch, first, start, stop)
        return as_dicts(self._formatted[first + start : first + stop])

    def location_of(self, index: int) -> str:
        return f"row {index} of {self.path}"

    def batches(self, on_progress: OnProgress, start: int = 0) -> Iterator[tuple[int, Any]]:
        dataset = self._dataset.with_format("arrow")
        fitting = SLAB_BYTES * dataset.data.num_rows // max(self.stored_bytes, 1)
        rows = max(min(_MAX_ROWS, fitting), 1)
        for at in range(start, len(dataset), rows):
            for batch in dataset[at : at + rows].combine_chunks().to_batches():
                yield at // _MAX_ROWS, batch
            on_progress(at, len(dataset))

    def write(self, indexes: Sequence[int], sample_path: SamplePath) -> None:
        with self.arrow.ipc.new_stream(sample_path(self.path), self.arrow_schema) as writer:
            self.write_batches(writer, indexes)

    def write_whole(self, path: str) -> None:
        with self.arrow.ipc.new_stream(path, self.arrow_schema) as writer:
            for _, batch in self.batches(ignore_progress):
                writer.write(batch)

    def load(self, path: str) -> Any:
        """Load what `write` wrote, with the original's features, format and memory mapping."""
        real = self._dataset
        info = copy.deepcopy(real.info)
        sample = sys.modules["datasets"].Dataset.from_file(
            path, info=info, split=real.split, in_memory=not real.cache_files
        )
        style = real.format
        is_narrowed = style["columns"] != real.column_names
        columns = style["columns"] if is_narrowed else None
        sample.set_format(
            style["type"], columns, style["output_all_columns"], **style["format_kwargs"]
        )
        return sample

    def _stored_bytes(self) -> int:
        return int(self._dataset.data.table.get_total_buffer_size())
