"""The types of a dataset's columns, which widen as later rows reveal more.

Rows travel as one Arrow struct array, so a row is handled like any dict inside it.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from memguard._errors import InputError

_EXACT_IN_FLOAT = 1 << 53


class TypeConflict(InputError):
    """No column can hold both these values and the earlier ones."""


@dataclass(frozen=True)
class Shape:
    row_type: Any = field(default_factory=lambda: pa.struct([]))
    # The least and greatest integer, by column. They decide what such a column can become.
    extremes: dict[str, tuple[int, int]] = field(default_factory=dict)
    image_columns: frozenset[str] = frozenset()

    @classmethod
    def of(cls, rows: Any, image_columns: frozenset[str] = frozenset()) -> Shape:
        return cls(rows.type, dict(_extremes(rows, "")), image_columns)

    def joined(self, later: Shape) -> Shape:
        """The shape that holds the rows of both, with no value changed."""
        extremes = dict(self.extremes)
        for path, (least, most) in later.extremes.items():
            before = extremes.get(path, (least, most))
            extremes[path] = min(least, before[0]), max(most, before[1])
        row_type = _joined(self.row_type, later.row_type, "", extremes)
        return Shape(row_type, extremes, self.image_columns | later.image_columns)

    @property
    def schema(self) -> Any:
        """`datasets` works out the features of all but images by itself."""
        features = {name: {"_type": "Image"} for name in sorted(self.image_columns)}
        notes = {"huggingface": json.dumps({"info": {"features": features}})}
        return pa.schema(list(self.row_type), notes if features else None)

    def to_json(self) -> dict[str, Any]:
        schema = base64.b64encode(pa.schema(list(self.row_type)).serialize()).decode()
        return {"schema": schema, "extremes": self.extremes, "images": sorted(self.image_columns)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Shape:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(fields["schema"])))
        extremes = {path: (least, most) for path, (least, most) in fields["extremes"].items()}
        return cls(pa.struct(list(schema)), extremes, frozenset(fields["images"]))


def cast(values: Any, kind: Any) -> Any:
    """Unlike Arrow's own in all but its latest versions, it fills a missing field with nulls."""
    if isinstance(values.type, pa.BaseExtensionType):
        values = values.storage
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.type == kind:
        return values
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), kind)
    mask = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind):
        given = dict(zip((each.name for each in values.type), values.flatten(), strict=True))
        columns = [cast(given.get(each.name, pa.nulls(len(values))), each.type) for each in kind]
        return pa.StructArray.from_arrays(columns, fields=list(kind), mask=mask)
    if pa.types.is_list(kind):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        return lists_of(cast(values.flatten(), kind.value_type), lengths, mask)
    if pa.types.is_float16(values.type):  # old versions of Arrow have no cast from it
        values = pa.array(values.to_numpy(zero_copy_only=False).astype("float32"), mask=mask)
    return values.cast(kind)


def lists_of(values: Any, lengths: Any, mask: Any = None) -> Any:
    if len(values) >= 1 << 31:
        raise pa.ArrowCapacityError("a batch of lists cannot hold 2**31 values")
    offsets = np.zeros(len(lengths) + 1, "int32")
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(pa.array(offsets), values, mask=mask)


def plain_type(kind: Any, path: str = "") -> Any:
    """The type, among those that every version of `datasets` opens, for the same values."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, path)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type, path)
    if types.is_struct(kind):
        return pa.struct([(f.name, plain_type(f.type, _inside(path, f.name))) for f in kind])
    if hasattr(kind, "value_field"):  # a list of any layout
        return pa.list_(plain_type(kind.value_type, path))
    if str(kind) in ("large_string", "string_view"):
        return pa.string()
    if str(kind) in ("large_binary", "binary_view") or types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_nested(kind) or types.is_interval(kind):
        raise TypeConflict(f"{path!r} has the type {kind}, which a dataset cannot hold")
    return kind


def _joined(earlier: Any, later: Any, path: str, extremes: dict[str, tuple[int, int]]) -> Any:
    types = pa.types
    if types.is_struct(earlier) and types.is_struct(later):
        fields = {each.name: each.type for each in earlier}
        for each in later:
            before = fields.get(each.name, pa.null())
            fields[each.name] = _joined(before, each.type, _inside(path, each.name), extremes)
        return pa.struct(list(fields.items()))
    if types.is_list(earlier) and types.is_list(later):
        return pa.list_(_joined(earlier.value_type, later.value_type, path, extremes))
    if earlier == later or types.is_null(later):
        return earlier
    if types.is_null(earlier):
        return later
    both = (earlier, later)
    if all(types.is_integer(each) or types.is_floating(each) for each in both):
        return _joined_numbers(earlier, later, path, *extremes.get(path, (0, 0)))
    if all(map(types.is_decimal128, both)):
        scale = max(each.scale for each in both)
        if (precision := scale + max(each.precision - each.scale for each in both)) <= 38:
            return pa.decimal128(precision, scale)
    if all(map(types.is_duration, both)):
        return pa.duration(_finer_unit(earlier, later))
    if all(map(types.is_timestamp, both)) and (earlier.tz is None) == (later.tz is None):
        zone = earlier.tz if earlier.tz == later.tz else "UTC"
        return pa.timestamp(_finer_unit(earlier, later), zone)
    raise TypeConflict(
        f"{path!r} is {later} here, and {earlier} in other rows. Return one kind of value there"
    )


def _joined_numbers(earlier: Any, later: Any, path: str, least: int, most: int) -> Any:
    """`least` and `most` are of the column's integers."""
    widest = np.promote_types(earlier.to_pandas_dtype(), later.to_pandas_dtype())
    are_floats = [*map(pa.types.is_floating, (earlier, later))]
    if widest.kind != "f" or all(are_floats):
        return pa.from_numpy_dtype(widest)
    if any(are_floats):
        if max(-least, most) <= _EXACT_IN_FLOAT:
            return pa.float64()
    elif most < 1 << 63:  # uint64 beside a signed type, for which NumPy offers only floats
        return pa.int64()
    elif least >= 0:
        return pa.uint64()
    raise TypeConflict(
        f"{path!r} holds integers from {least} to {most}, and no type holds those exactly "
        f"beside both {earlier} and {later}. Return them as text"
    )


def _finer_unit(earlier: Any, later: Any) -> str:
    return str(max(earlier.unit, later.unit, key=("s", "ms", "us", "ns").index))


def _extremes(values: Any, path: str) -> Iterator[tuple[str, tuple[int, int]]]:
    kind = values.type
    if pa.types.is_struct(kind):
        for each, column in zip(kind, values.flatten(), strict=True):
            yield from _extremes(column, _inside(path, each.name))
    elif pa.types.is_list(kind):
        yield from _extremes(values.flatten(), path)
    elif pa.types.is_integer(kind) and values.null_count < len(values):
        found = pc.min_max(values).as_py()
        yield path, (found["min"], found["max"])


def _inside(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
