"""The bytes of each row of Arrow data, with images and sound at their decoded size."""

from __future__ import annotations

import io
import os
from typing import Any

from memguard._corpus.readers import media
from memguard._corpus.readers.base import Reader
from memguard._errors import import_extra

_OFFSET_BYTES = 4


def take(values: Any, indexes: Any) -> Any:
    """`indexes` are int64 in NumPy. To convert them itself, pyarrow would import pandas."""
    arrow = import_extra("pyarrow", "Arrow data")
    buffers = [None, arrow.py_buffer(indexes)]
    return values.take(arrow.Array.from_buffers(arrow.int64(), len(indexes), buffers))


class RowSizes:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._arrow = import_extra("pyarrow", f"a {reader.title}")
        self._compute = import_extra("pyarrow.compute", f"a {reader.title}")
        self._numpy = import_extra("numpy", f"a {reader.title}")

    def of(self, batch: Any) -> Any:
        sizes = self._numpy.zeros(batch.num_rows, "int64")
        for column in batch.columns:
            sizes += self._of_values(column)
        return self._numpy.maximum(sizes, 1)

    def _of_values(self, values: Any) -> Any:
        arrow, numpy, kind = self._arrow, self._numpy, values.type
        types = arrow.types
        if isinstance(kind, arrow.BaseExtensionType):
            return self._of_values(values.storage)
        if str(kind) in ("string_view", "binary_view"):
            return self._of_values(values.cast(arrow.large_binary()))
        if types.is_string(kind) or types.is_large_string(kind):
            return self._numbers(self._compute.binary_length(values)) + _OFFSET_BYTES
        if types.is_binary(kind) or types.is_large_binary(kind):
            return self._of_blobs(values)
        if types.is_dictionary(kind):
            return self._of_dictionary(values)
        if types.is_map(kind):
            pairs = arrow.struct([kind.key_field, kind.item_field])
            return self._of_values(values.cast(arrow.list_(pairs)))
        if types.is_struct(kind):
            sizes = sum(map(self._of_values, values.flatten()), numpy.zeros(len(values), "int64"))
            is_file = sorted(field.name for field in kind) == ["bytes", "path"]
            return sizes + self._of_named_files(values) if is_file else sizes
        if hasattr(kind, "value_field"):  # a list of any layout
            lengths = self._numbers(self._compute.list_value_length(values))
            if types.is_primitive(kind.value_type):
                return lengths * max(kind.value_type.bit_width // 8, 1) + _OFFSET_BYTES
            ends = numpy.concatenate([[0], self._of_values(values.flatten()).cumsum()])
            return numpy.diff(ends[lengths.cumsum()], prepend=0) + _OFFSET_BYTES
        try:
            width_bytes = max(kind.bit_width // 8, 1)
        except ValueError:  # nulls, unions and runs
            width_bytes = values.nbytes // max(len(values), 1)
        return numpy.full(len(values), width_bytes, "int64")

    def _numbers(self, values: Any) -> Any:
        """To NumPy, with 0 for a null. pyarrow's own conversion imports pandas, which is slow."""
        numpy, values = self._numpy, values.cast(self._arrow.int64())
        span = slice(values.offset, values.offset + len(values))
        validity, data = values.buffers()
        numbers = numpy.frombuffer(data or b"", "int64", span.stop)[span]
        if not values.null_count:
            return numbers
        is_valid = numpy.unpackbits(numpy.frombuffer(validity, "uint8"), bitorder="little")
        return numbers * is_valid[span]

    def _of_dictionary(self, values: Any) -> Any:
        """The sizes of the decoded values, since most code decodes them."""
        if values.null_count == len(values):
            return self._numpy.ones(len(values), "int64")
        used, which = self._numpy.unique(self._numbers(values.indices), return_inverse=True)
        return self._of_values(take(values.dictionary, used))[which]

    def _of_blobs(self, values: Any) -> Any:
        sizes = self._numbers(self._compute.binary_length(values)) + _OFFSET_BYTES
        heads = self._compute.binary_slice(values, 0, 16).to_pylist()
        for index, head in enumerate(heads):
            if kind := head and media.kind_by_content(head):
                file = io.BytesIO(values[index].as_py())
                sizes[index] += self._gain(kind, file, self._reader.path, int(sizes[index]))
        return sizes

    def _of_named_files(self, values: Any) -> Any:
        """`datasets` stores an image or a sound as its bytes, or else as a path."""
        sizes = self._numpy.zeros(len(values), "int64")
        for index in self._numbers(values.field("bytes").is_null()).nonzero()[0]:
            path = values.field("path")[index].as_py()
            kind = isinstance(path, str) and os.path.isfile(path) and media.kind_by_name(path)
            if kind:
                with open(path, "rb") as file:
                    sizes[index] = self._gain(kind, file, path, 0)
        return sizes

    def _gain(self, kind: str, file: Any, name: str, stored_bytes: int) -> int:
        decoded_bytes = media.decoded_bytes(kind, file, name, self._reader.findings)
        self._reader.decoded_bytes += (gain_bytes := max(decoded_bytes - stored_bytes, 0))
        return gain_bytes
