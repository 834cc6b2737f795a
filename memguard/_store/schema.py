"""The types of a dataset's columns, which widen as later rows reveal more.

Rows are passed around as one Arrow struct array, so a row is handled like any nested dict.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from memguard._errors import InputError

_EXACT_IN_FLOAT = 1 << 53
MAX_LEVELS = 60  # Arrow's files allow 64, a few of which the row and a feature may take
PAIRS_HINT = (
    "Return a list of {'key': ..., 'value': ...} dicts, or JSON text. features= with such a list "
    "converts it for you"
)


class TypeConflict(InputError):
    """No column can hold both these values and the earlier ones."""


class Feature(NamedTuple):
    """How a column is stored, if its values alone do not determine that."""

    arrow_type: Any
    spec: str = ""  # the `datasets` feature as JSON, unless `arrow_type` implies it
    is_encoded: bool = False  # the stored values need the feature to be decoded


IMAGE = Feature(
    pa.struct([("bytes", pa.binary()), ("path", pa.string())]), '{"_type": "Image"}', True
)


@dataclass(frozen=True)
class RowSchema:
    row_type: Any = field(default_factory=lambda: pa.struct([]))
    # The minimum and maximum of each integer column, which limit the types that it can widen to.
    extremes: dict[str, tuple[int, int]] = field(default_factory=dict)
    # For columns whose values have all fitted a feature so far. Others are stored as in `row_type`.
    features: dict[str, Feature] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Any, features: Mapping[str, Feature]) -> RowSchema:
        return cls(rows.type, dict(_extremes(rows, "")), dict(features))

    def joined(self, later: RowSchema) -> RowSchema:
        """The schema that holds the rows of both without changing a value."""
        extremes = dict(self.extremes)
        for path, (least, most) in later.extremes.items():
            before = extremes.get(path, (least, most))
            extremes[path] = min(least, before[0]), max(most, before[1])
        if self.row_type == later.row_type and self.features == later.features:
            return RowSchema(self.row_type, extremes, self.features)
        row_type = _joined(self.row_type, later.row_type, "", extremes)
        features = {}
        for name in {**self.features, **later.features}:
            found = [each.features.get(name) for each in (self, later) if each._has_values(name)]
            found = found or [self.features.get(name) or later.features[name]]
            if found[0] == found[-1]:
                features[name] = found[0]
            elif any(each and each.is_encoded for each in found):
                raise TypeConflict(
                    f"{name!r} has another feature here than in other rows. Return one kind of "
                    "value there, or set features="
                )
        return RowSchema(
            row_type, extremes, {name: each for name, each in features.items() if each}
        )

    @property
    def stored_type(self) -> Any:
        types = {name: feature.arrow_type for name, feature in self.features.items()}
        return pa.struct([(f.name, types.get(f.name, f.type)) for f in self.row_type])

    @property
    def schema(self) -> Any:
        specs = {name: json.loads(f.spec) for name, f in sorted(self.features.items()) if f.spec}
        notes = {"huggingface": json.dumps({"info": {"features": specs}})}
        return pa.schema(list(self.stored_type), notes if specs else None)

    def is_stored_as(self, other: RowSchema) -> bool:
        return bool(self.schema.equals(other.schema, check_metadata=True))

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": _text_of(self.row_type),
            "extremes": self.extremes,
            "stored": _text_of(self.stored_type),
            "features": {name: feature[1:] for name, feature in self.features.items()},
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> RowSchema:
        extremes = {path: (least, most) for path, (least, most) in fields["extremes"].items()}
        features = dict.fromkeys(fields.get("images", ()), IMAGE)  # format 2 had no others
        stored = _type_in(fields.get("stored", fields["schema"]))
        for name, rest in fields.get("features", {}).items():
            features[name] = Feature(stored.field(name).type, *rest)
        return cls(_type_in(fields["schema"]), extremes, features)

    def _has_values(self, name: str) -> bool:
        at = self.row_type.get_field_index(name)
        return at >= 0 and not pa.types.is_null(self.row_type.field(at).type)


def _text_of(row_type: Any) -> str:
    return base64.b64encode(pa.schema(list(row_type)).serialize()).decode()


def _type_in(text: str) -> Any:
    return pa.struct(list(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))))


def is_list(kind: Any) -> bool:
    """Whether it is any of Arrow's list types."""
    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def members_of(structs: Any) -> dict[str, Any]:
    return dict(zip((each.name for each in structs.type), structs.flatten(), strict=True))


def cast(values: Any, kind: Any) -> Any:
    """Cast, filling missing struct fields with nulls, which only recent versions of Arrow do."""
    if values.type == kind:
        return values
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, cast(values, kind.storage_type))
    if isinstance(values.type, pa.BaseExtensionType):
        return cast(values.storage, kind)
    if pa.types.is_dictionary(values.type):
        return cast(values.dictionary_decode(), kind)
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    mask = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind) and pa.types.is_struct(values.type):
        given = members_of(values)
        columns = [cast(given.pop(each.name, pa.nulls(len(values))), each.type) for each in kind]
        if given:
            raise TypeError(f"its type has no field {next(iter(given))!r}")
        if not columns:
            return values
        return pa.StructArray.from_arrays(columns, fields=list(kind), mask=mask)
    if is_list(kind) and is_list(values.type):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        values = lists_of(cast(values.flatten(), kind.value_type), lengths, mask)
    elif pa.types.is_float16(values.type):  # old versions of Arrow have no cast from it
        floats = values.to_numpy(zero_copy_only=False).astype("float32")
        values = pa.array(floats, mask=values.is_null().to_numpy(zero_copy_only=False))
    return values.cast(kind)


def lists_of(values: Any, lengths: Any, mask: Any = None) -> Any:
    if len(values) >= 1 << 31:
        raise pa.ArrowCapacityError("a batch of lists cannot hold 2**31 values")
    offsets = np.zeros(len(lengths) + 1, "int32")
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(pa.array(offsets), values, mask=mask)


def plain_type(kind: Any, path: str = "", level: int = 0) -> Any:
    """The equivalent type that every version of `datasets` can open."""
    types = pa.types
    if level > MAX_LEVELS:
        name = path.partition(".")[0]
        raise TypeConflict(f"{name!r} nests over {MAX_LEVELS} deep. Return it as JSON text")
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, path, level)
    if types.is_dictionary(kind):
        return plain_type(kind.value_type, path, level)
    if types.is_struct(kind):
        return pa.struct(
            [(f.name, plain_type(f.type, _inside(path, f.name), level + 1)) for f in kind]
        )
    if types.is_map(kind):
        raise TypeConflict(f"{path!r} is a map, which `datasets` cannot open. {PAIRS_HINT}")
    if is_list(kind):
        return pa.list_(plain_type(kind.value_type, path, level + 1))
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
    if all(map(types.is_decimal, both)):
        scale = max(each.scale for each in both)
        if (precision := scale + max(each.precision - each.scale for each in both)) <= 76:
            return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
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
        for name, column in members_of(values).items():
            yield from _extremes(column, _inside(path, name))
    elif pa.types.is_list(kind):
        yield from _extremes(values.flatten(), path)
    elif pa.types.is_integer(kind) and values.null_count < len(values):
        found = pc.min_max(values).as_py()
        yield path, (found["min"], found["max"])


def _inside(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
