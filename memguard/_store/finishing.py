"""Makes the files of a dataset from its parts: with one schema, and packed if that was asked."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from memguard._corpus.source import OnProgress
from memguard._errors import InputError
from memguard._store.folder import Folder
from memguard._store.part import Part, PartWriter, read_rows
from memguard._store.schema import RowSchema, cast, is_list, lists_of, plain_type


def final_parts(
    folder: Folder, parts: Sequence[Part], pack: int | None, on_progress: OnProgress
) -> list[Part]:
    """`parts` must be in order. At least one of the returned parts has a file."""
    row_schema = functools.reduce(
        RowSchema.joined, (part.row_schema for part in parts), RowSchema()
    )
    if not any(part.row_count for part in parts):
        with PartWriter(folder.path, row_schema) as writer:
            return [*parts, folder.commit(writer.finish(0, 0, is_empty_kept=True), "empty")]
    if not row_schema.row_type.num_fields:
        raise InputError("the function returned only empty dicts, so there would be no column")

    def reported() -> Iterator[Part]:
        for number, part in enumerate(parts):
            on_progress(number, len(parts))
            yield part

    if pack:
        return [_packed(folder, reported(), row_schema, pack)]
    return [_widened(folder, part, row_schema) for part in reported()]


def check_packable(row_schema: RowSchema) -> None:
    for column in row_schema.row_type:
        if not pa.types.is_list(column.type) and not pa.types.is_null(column.type):
            raise InputError(
                f"pack joins lists, and {column.name!r} is {column.type}: leave that column out"
            )


def _widened(folder: Folder, part: Part, row_schema: RowSchema) -> Part:
    if not part.row_count or part.row_schema.is_stored_as(row_schema):
        return part
    with PartWriter(folder.path, row_schema) as writer:
        for values in read_rows(folder.path / part.file_name):
            writer.add_stored(values)
        again = writer.finish(part.start, part.stop)
    again = folder.commit(
        replace(
            part,
            name=again.name,
            size_bytes=again.size_bytes,
            row_schema=row_schema,
            opened=folder.opened_by(part),
        )
    )
    folder.remove_part(part)
    return again


def _packed(folder: Folder, parts: Iterator[Part], row_schema: RowSchema, block_size: int) -> Part:
    """Joins each column's lists, and cuts them into full blocks. The remainder is dropped."""
    lists = (
        f.type if is_list(f.type) else pa.list_(f.type) for f in plain_type(row_schema.stored_type)
    )
    kind = pa.struct(list(zip((f.name for f in row_schema.row_type), lists, strict=True)))
    features = {n: f for n, f in row_schema.features.items() if f.arrow_type == kind.field(n).type}
    pending: list[Any] = [pa.array([], column.type.value_type) for column in kind]
    with PartWriter(folder.path, RowSchema(kind, {}, features)) as writer:
        for part in parts:
            for values in read_rows(folder.path / part.file_name) if part.row_count else ():
                columns = zip(pending, cast(values, kind).flatten(), strict=True)
                pending = [pa.concat_arrays([rest, more.flatten()]) for rest, more in columns]
                if len(set(map(len, pending))) > 1:
                    raise InputError("pack needs the lists in a row to be of one length")
                lengths = np.full(len(pending[0]) // block_size, block_size)
                end = len(lengths) * block_size
                blocks = [lists_of(each[:end], lengths) for each in pending]
                writer.add_stored(pa.StructArray.from_arrays(blocks, fields=list(kind)))
                pending = [each[end:] for each in pending]
        packed = writer.finish(0, 0, is_empty_kept=True)
    return folder.commit(replace(packed, dropped_count=len(pending[0])), "packed")
