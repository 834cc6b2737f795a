"""The `datasets` features that a build's columns get: the input's, or those of `features=`.

A column inherits the feature of the input column with the same name if every value fits it exactly.
A column declared in `features=` is converted, and a value that cannot be converted is an error.

`datasets` is imported only to create these objects, so a worker that applies them starts faster.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from memguard._corpus.readers.base import RecordSource
from memguard._errors import InputError, import_extra
from memguard._store.schema import Feature, cast, is_list, members_of, plain_type
from memguard._store.values import ARROW_ERRORS, encoded_image, is_image

_FAMILIES = ("integer", "floating", "decimal", "timestamp", "date", "time", "duration")
# The packages whose objects `datasets` decodes sound, video and documents to.
_DECODERS = ("datasets", "torchcodec", "torchvision", "decord", "pdfplumber", "nibabel", "trimesh")
_Path = tuple[str, ...]  # of fields, through any lists


class _NotDecoded(Exception):
    """The value is not of the type that the input's feature decodes to."""


@dataclass(frozen=True)
class Column:
    feature: Feature
    is_declared: bool
    class_counts: Mapping[_Path, int]
    encoder: Any  # the `datasets` feature, if Python's values must be converted for it

    def fits(self, values: Any) -> bool:
        try:
            return self._fits(values, self.feature.arrow_type, ())
        except ARROW_ERRORS:
            return False

    def forced(self, values: Any) -> Any:
        """Convert the values to the feature's type. Only a declared feature may round them."""
        kind = self.feature.arrow_type
        values = cast(values, plain_type(kind if self.is_declared else values.type))
        if not self.fits(values):
            feature = (self.feature.spec or str(kind))[:200]
            raise TypeError(f"a value does not fit its feature, {feature}. See features=")
        return values

    def encoded(self, values: Any) -> list[Any] | None:
        """Encode the values for the feature. Returns None if they must be stored unencoded."""
        values = values.to_pylist() if isinstance(values, pa.Array) else values
        try:
            return [self._encoded(each, self.encoder) for each in values]
        except _NotDecoded:
            return None

    def _fits(self, values: Any, kind: Any, path: _Path) -> bool:
        if values.null_count == len(values):
            return True
        if isinstance(kind, pa.BaseExtensionType):
            inner = values
            for length in getattr(kind, "shape", ()):  # of Array2D to Array5D
                if not is_list(inner.type) or not _have_length(inner, length):
                    return False
                inner = inner.flatten()
            kind = kind.storage_type
        if pa.types.is_struct(kind) and pa.types.is_struct(values.type):
            members = members_of(values)
            return members.keys() == {each.name for each in kind} and all(
                self._fits(members[each.name], each.type, (*path, each.name)) for each in kind
            )
        if is_list(kind) and is_list(values.type):
            is_as_long = _have_length(values, getattr(kind, "list_size", None))
            return is_as_long and self._fits(values.flatten(), kind.value_type, path)
        if not _is_exact(values, kind):
            return False
        if (count := self.class_counts.get(path)) is None:
            return True
        found = pc.min_max(values).as_py()
        return bool(found["min"] >= -1 and found["max"] < count)  # -1 is "no label"

    def _encoded(self, value: Any, feature: Any) -> Any:
        if value is None:
            return None
        if isinstance(feature, dict):
            if type(value) is tuple and len(value) == 2 and feature.keys() == {"key", "value"}:
                value = dict(zip(("key", "value"), value, strict=True))
            if isinstance(value, Mapping) and (self.is_declared or value.keys() == feature.keys()):
                return {key: self._encoded(each, feature.get(key)) for key, each in value.items()}
        elif (inner := _item_feature(feature)) is not None:
            if isinstance(value, Mapping) and _is_pair(inner):
                value = list(value.items())
            if isinstance(value, (list, tuple, np.ndarray)):
                return [self._encoded(each, inner) for each in value]
        elif not _needs_encoding(feature, self.is_declared):
            return value
        else:
            return self._encoded_leaf(value, feature)
        if self.is_declared:
            return value
        raise _NotDecoded

    def _encoded_leaf(self, value: Any, feature: Any) -> Any:
        """`datasets` would compress an image or a sound again, and round JSON's floats."""
        name = type(feature).__name__
        if name == "Image" and is_image(value):
            if self.is_declared or getattr(feature, "mode", None) in (None, value.mode):
                return encoded_image(value)
        elif name == "Audio" and isinstance(value, Mapping) and "array" in value:
            if self.is_declared or feature.sampling_rate in (None, value.get("sampling_rate")):
                return _encoded_sound(value)
        elif name == "Json" and not (self.is_declared and isinstance(value, str)):
            with suppress(TypeError, ValueError):
                text = json.dumps(value, allow_nan=False)
                if self.is_declared or json.loads(text) == value:
                    return text
            if self.is_declared:
                raise TypeError(f"JSON cannot hold this {type(value).__name__}")
        elif isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
            return value
        elif self.is_declared or type(value).__module__.partition(".")[0] in _DECODERS:
            return feature.encode_example(value)
        raise _NotDecoded


@dataclass(frozen=True)
class Columns:
    by_name: Mapping[str, Column] = field(default_factory=dict)
    are_declared: bool = False

    def digest(self) -> str:
        """A hash that is the same in all versions of `datasets`, whatever they call lists."""
        described = [(name, *map(str, each.feature[:2])) for name, each in self.by_name.items()]
        text = repr(described).replace('"Sequence"', '"List"')
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def with_those_of(self, schema: Any) -> Columns:
        """Add the features in the metadata of an Arrow table that came from a dataset."""
        if self.are_declared or b"huggingface" not in (schema.metadata or {}):
            return self
        return Columns({**self.by_name, **dict(_in_schema(schema, is_decoded=False))})


def declared_columns(features: Any) -> Columns:
    datasets = import_extra("datasets", "features=")
    try:
        features = datasets.Features(features)
        columns = {name: _column(name, features, is_declared=True) for name in features}
        for each in columns.values():
            plain_type(each.feature.arrow_type)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"features must be a datasets.Features ({error})") from None
    return Columns(columns, are_declared=True)


def input_columns(sources: Sequence[RecordSource]) -> Columns:
    """The features on which all of the input's files agree."""
    found: dict[str, Column | None] = {}
    last = None
    for source in sources:
        schema = _schema_of(source)
        if schema is None or (last is not None and schema.equals(last, check_metadata=True)):
            continue
        last = schema
        for name, column in _in_schema(schema, is_decoded=hasattr(source.user_object, "features")):
            found[name] = column if found.get(name, column) == column else None
    return Columns({name: column for name, column in found.items() if column})


def _schema_of(source: RecordSource) -> Any:
    user_object = source.user_object
    if hasattr(user_object, "features"):
        return user_object.features.arrow_schema
    if isinstance(user_object, (pa.Table, pa.RecordBatch)):
        return user_object.schema
    with suppress(*ARROW_ERRORS, ValueError):
        if hasattr(user_object, "iloc") and hasattr(user_object, "columns"):  # pandas
            return pa.schema(plain_type(pa.struct(pa.Schema.from_pandas(user_object.iloc[:0]))))
        if hasattr(user_object, "get_columns"):  # polars
            return pa.schema(plain_type(pa.struct(user_object.head(0).to_arrow().schema)))
    return getattr(source, "arrow_schema", None)


def _in_schema(schema: Any, *, is_decoded: bool) -> Iterator[tuple[str, Column]]:
    datasets = import_extra("datasets", "a table's features")
    try:
        groups = [datasets.Features.from_arrow_schema(schema)]
    except (*ARROW_ERRORS, ValueError, LookupError):  # `datasets` lacks a type, such as a map
        groups = []
        for each in schema:
            with suppress(*ARROW_ERRORS, ValueError):
                groups.append(datasets.Features.from_arrow_schema(pa.schema([each])))
    for features in groups:
        for name in features:
            yield name, _column(name, features, is_declared=False, is_decoded=is_decoded)


def _column(name: str, features: Any, *, is_declared: bool, is_decoded: bool = False) -> Column:
    feature = features[name]
    alone = type(features)({name: feature})
    schema = alone.arrow_schema.remove_metadata()
    is_implied = type(features).from_arrow_schema(schema) == alone
    spec = "" if is_implied else json.dumps(alone.to_dict()[name])
    parts = list(_parts(feature, ()))
    counts = {path: each.num_classes for path, each in parts if hasattr(each, "num_classes")}
    has_encoder = (is_declared or is_decoded) and any(
        _needs_encoding(each, is_declared) or (is_declared and _is_pair(each)) for _, each in parts
    )
    stored = Feature(schema.field(name).type, spec, is_encoded=has_encoder)
    return Column(stored, is_declared, counts, feature if has_encoder else None)


def _parts(feature: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    yield path, feature
    if isinstance(feature, dict):
        for name, each in feature.items():
            yield from _parts(each, (*path, name))
    elif (inner := _item_feature(feature)) is not None:
        yield from _parts(inner, path)


def _item_feature(feature: Any) -> Any:
    return feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)


def _is_pair(feature: Any) -> bool:
    return isinstance(feature, dict) and feature.keys() == {"key", "value"}


def _needs_encoding(feature: Any, is_declared: bool) -> bool:
    if not is_declared:
        return bool(getattr(feature, "decode", False))
    is_coercion = type(feature).__name__.startswith(("Value", "Array"))  # as `int(0.5)` is
    return hasattr(feature, "encode_example") and not is_coercion


def _have_length(lists: Any, length: int | None) -> bool:
    return (
        length is None or pc.all(pc.equal(pc.list_value_length(lists), length)).as_py() is not False
    )


def _is_exact(values: Any, kind: Any) -> bool:
    """Whether the cast is lossless. Numbers that the function narrowed are not widened again."""
    if values.type == plain_type(kind):
        return True
    tests = (getattr(pa.types, f"is_{name}") for name in _FAMILIES)
    if not any(test(values.type) and test(kind) for test in tests):
        return False
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    is_narrower = is_number and values.type.bit_width < kind.bit_width
    if is_narrower or getattr(values.type, "tz", None) != getattr(kind, "tz", None):
        return False
    back = cast(cast(values, kind), values.type)  # Arrow refuses any loss but a float's
    if not pa.types.is_floating(kind):
        return bool(back.equals(values))
    one, other = (each.to_numpy(zero_copy_only=False) for each in (back, values))
    return bool(np.array_equal(one, other, equal_nan=True))


def _encoded_sound(sound: Mapping[str, Any]) -> dict[str, Any]:
    samples, file = np.asarray(sound["array"]), io.BytesIO()
    subtype = "FLOAT" if np.array_equal(samples, samples.astype("float32")) else "DOUBLE"
    write = import_extra("soundfile", "storing sound").write
    write(file, samples.T, sound["sampling_rate"], subtype, format="WAV")  # channels come first
    return {"bytes": file.getvalue(), "path": None}
