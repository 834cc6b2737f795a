"""Hashes library objects that pickling would copy whole, or that change as they are used."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from memguard._sizes import MIB

if TYPE_CHECKING:
    from memguard._store.identity.digest import _Digest as _Sink

_SLAB_BYTES = 4 * MIB
# Attributes that a transformers tokenizer sets at each call, or uses as caches.
_TOKENIZER_SCRATCH = {"_tokenizer", "cache", "deprecation_warnings", "_in_target_context_manager"}
_COPIES_OF_BACKEND = {"_vocab", "_merges"}  # what transformers 5 made the Rust tokenizer from
_PYDANTIC_MADE = re.compile(
    r"__pydantic_(core_schema|validator|serializer|parent_namespace|setattr_handlers|complete)__"
    r"|__pydantic_decorators__|__signature__"
)


def add_known(value: Any, sink: _Sink) -> bool:
    """Hash an object of a known library. Returns False for any other object."""
    for module, name, add in _KNOWN:
        kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if isinstance(kind, type) and isinstance(value, kind):
            sink.add(name)
            add(value, sink)
            return True
    return False


def without_compiled(kind: type, members: dict[str, Any]) -> dict[str, Any]:
    """A class's members, without those that a library generated and that hold addresses."""
    if "class_type" in members and type(kind).__module__.startswith("numba."):
        return {
            "methods": members["class_type"].methods,
            "fields": str(members["class_type"].struct),
        }
    if "__pydantic_core_schema__" in members:
        kept = {name: each for name, each in members.items() if not _PYDANTIC_MADE.fullmatch(name)}
        made = members.get("__pydantic_decorators__")
        groups = (getattr(made, each.name) for each in dataclasses.fields(made)) if made else ()
        return kept | {"validators": [(n, each.info) for g in groups for n, each in g.items()]}
    return members


def without_addresses(state: Any) -> Any:
    if type(state) is dict and "_stop_words_id" in state:  # scikit-learn's vectorizers
        return {name: each for name, each in state.items() if name != "_stop_words_id"}
    return state


def is_running_pool(value: object) -> bool:
    is_pool = type(value).__module__.startswith(("concurrent.futures.", "multiprocessing.pool"))
    return is_pool and any(getattr(value, n, None) for n in ("_threads", "_processes", "_pool"))


def _add_array(array: Any, sink: _Sink) -> None:
    sink.add((str(array.dtype), array.shape, getattr(array, "mask", None)))
    array = sys.modules["numpy"].asarray(array)
    step = max(_SLAB_BYTES // max(array.itemsize, 1), 1)
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, step):
        slab = flat[start : start + step]
        if array.dtype.hasobject:
            sink.add_all(slab.tolist())
        elif array.itemsize:
            sink.add_bytes(slab.view("uint8"))


def _add_tensor(tensor: Any, sink: _Sink) -> None:
    torch = sys.modules["torch"]
    sink.add((str(tensor.dtype), tuple(tensor.shape)))
    if tensor.is_meta:
        return
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse().coalesce()
        return sink.add((sparse.indices(), sparse.values()))
    flat = (tensor.dequantize() if tensor.is_quantized else tensor).reshape(-1)
    for slab in flat.split(_SLAB_BYTES // 8):
        if slab.numel():
            sink.add_bytes(slab.cpu().clone().view(torch.uint8).numpy())


def _add_table(table: Any, sink: _Sink) -> None:
    sink.add(table.schema.to_string(show_schema_metadata=False))
    arrow = sys.modules["pyarrow"]
    for batch in table.to_batches():
        step = max(_SLAB_BYTES * batch.num_rows // max(batch.nbytes, 1), 1)
        for start in range(0, batch.num_rows, step):
            stream = arrow.BufferOutputStream()  # a batch alone would lack its dictionaries
            with arrow.ipc.new_stream(stream, batch.schema.remove_metadata()) as writer:
                writer.write_batch(batch.slice(start, step).replace_schema_metadata())
            sink.add_bytes(stream.getvalue())


def _add_dataset(dataset: Any, sink: _Sink) -> None:
    """Hash the content, since its fingerprint changes with a new download but not with an edit."""
    sink.add((repr(dataset.features), dataset.format))
    for table in (dataset.data, dataset._indices):
        sink.add(table.table if table is not None else None)
    for column in dataset.data.columns:
        for path in itertools.chain.from_iterable(map(_media_paths, column.chunks)):
            with suppress(OSError), open(path, "rb") as file:  # the function will report the error
                for data in iter(functools.partial(file.read, _SLAB_BYTES), b""):
                    sink.add_bytes(data)


def _media_paths(values: Any) -> Iterator[str]:
    """`datasets` holds an image or a sound as its bytes, or else only as the path of its file."""
    values = getattr(values, "storage", values)
    if hasattr(values.type, "value_field"):  # a list of any layout
        yield from _media_paths(values.flatten())
    elif sys.modules["pyarrow"].types.is_struct(values.type):
        fields = dict(zip((each.name for each in values.type), values.flatten(), strict=True))
        if fields.keys() == {"bytes", "path"}:
            paths = fields["path"].filter(fields["bytes"].is_null()).to_pylist()
            yield from (path for path in paths if isinstance(path, str) and os.path.isfile(path))
        else:
            yield from itertools.chain.from_iterable(map(_media_paths, fields.values()))


def _add_tokenizer(tokenizer: Any, sink: _Sink) -> None:
    left_out, backend = _TOKENIZER_SCRATCH, vars(tokenizer).get("_tokenizer")
    if backend is not None and hasattr(backend, "to_str"):
        left_out = left_out | _COPIES_OF_BACKEND
        sink.add(_without_call_options(backend.to_str()))
    sink.add({k: v for k, v in vars(tokenizer).items() if k not in left_out})
    sink.add(type(tokenizer))


def _without_call_options(text: str) -> str:
    """Truncation and padding come before the vocabulary, which is too large to parse for this."""
    head, found, rest = text.partition(',"added_tokens":')
    if not found:
        return text
    fields = json.loads(head + "}")
    return json.dumps({**fields, "truncation": None, "padding": None}) + rest


_KNOWN: list[tuple[str, str, Any]] = [
    ("numpy", "ndarray", _add_array),
    ("torch", "Tensor", _add_tensor),
    ("pyarrow", "Table", _add_table),
    ("pyarrow", "Buffer", lambda buffer, sink: sink.add_bytes(buffer)),
    ("builtins", "bytearray", lambda data, sink: sink.add_bytes(data)),
    ("types", "MappingProxyType", lambda mapping, sink: sink.add(dict(mapping))),
    ("datasets", "Dataset", _add_dataset),
    ("pandas", "DataFrame", lambda frame, sink: sink.add([*frame.items()])),
    ("pandas", "Series", lambda series, sink: sink.add((series.index, series.array))),
    ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase", _add_tokenizer),
    ("numba.core.dispatcher", "Dispatcher", lambda f, sink: sink.add((f.py_func, f.targetoptions))),
    (
        "pydantic.type_adapter",
        "TypeAdapter",
        lambda adapter, sink: sink.add((adapter._type, adapter._config)),
    ),
    (
        "pydantic._internal._validate_call",
        "ValidateCallWrapper",
        lambda wrapper, sink: sink.add(wrapper.function),
    ),
    ("os", "_Environ", lambda environment, sink: None),
]
