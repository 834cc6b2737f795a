"""What counts as the state of a value that retried code uses.

Memory may be short, so this copies nothing and runs no library's pickling code. A library's object
is compared by all of its attributes, unless `_STATES` says which of them matter.
"""

from __future__ import annotations

import functools
import gc
import itertools
import sys
import types
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from memguard._process import randomness, settings
from memguard._profile.origins import is_users
from memguard._resize import databases, fingerprint, names
from memguard._resize.fingerprint import Parts, attributes

# A new number each time, for a state that cannot be read and so must count as changed.
unknown = itertools.count().__next__


def _nothing(_value: object) -> Iterable[object]:
    return ()


def _file_parts(file: Any) -> Iterable[object]:
    with suppress(OSError, ValueError, AttributeError):
        if file in (sys.stdout, sys.stderr) or file.closed or file.isatty():
            return ()
    try:
        return [file.tell()]
    except (OSError, ValueError):  # a pipe, or a text file in the middle of a `for`
        return [unknown()]


def _hdf5_parts(item: Any) -> Iterable[object]:
    """Its file may not show yet what was written."""
    if not item or item.file.mode == "r":
        return ()
    shapes: list[object] = [getattr(item, "shape", None)]
    if hasattr(item, "visititems"):
        item.visititems(lambda name, each: shapes.append((name, getattr(each, "shape", None))))
    return shapes


# What counts as the state of these, whose other attributes are caches, modes and statistics.
_STATES: dict[str, Parts] = {
    **fingerprint.BULK_DATA,
    "_io._IOBase": _file_parts,
    "pyarrow.NativeFile": _file_parts,
    "sqlite3.Connection": lambda connection: [connection.total_changes],
    "sqlite3.Cursor": lambda cursor: [cursor.connection, cursor.description and unknown()],
    "h5py.HLObject": _hdf5_parts,
    **dict.fromkeys(
        ["duckdb.DuckDBPyConnection", "_duckdb.DuckDBPyConnection"], databases.rows_in_memory
    ),
    "_hashlib.HASH": lambda hasher: [hasher.digest()],
    "pathlib.PurePath": lambda path: [str(path)],
    "numpy.Generator": lambda generator: [generator.bit_generator],
    "torch.Module": lambda module: [*module.parameters(), *module.buffers()],
    "torch.DataLoader": lambda loader: [loader.dataset, loader.generator],
    "keras.Layer": lambda layer: (weight.numpy() for weight in layer.weights),
    "scipy._spbase": lambda matrix: [matrix.shape, getattr(matrix, "data", None)],
    "polars.DataFrame": lambda frame: [frame.shape, frame.columns],
    "faiss.Index": lambda index: [index.ntotal],
    "transformers.PreTrainedTokenizerBase": lambda tokenizer: [len(tokenizer)],
    "tqdm.tqdm": lambda bar: [getattr(bar, "iterable", None)],
    **dict.fromkeys(["logging.Logger", "logging.Handler", "requests.Session"], _nothing),
    **dict.fromkeys(["concurrent.Executor", "multiprocessing.Pool", "threading.Thread"], _nothing),
    **dict.fromkeys(
        ["httpx.BaseClient", "distributed.Client", "IPython.InteractiveShell"], _nothing
    ),
    **dict.fromkeys(["memguard.Guard", "memguard.Attempt", "builtins.frame"], _nothing),
}


def state_fingerprint(value: object, parts_of: Parts | None = None) -> int:
    try:
        return fingerprint.fingerprint(value, parts_of or state_of)
    except Exception:  # another thread is changing it, or it is closed or half made
        return unknown()


def state_of(value: Any, set_anew: Collection[str] = ()) -> Iterable[object]:
    """The parts of a value, without the variables that each attempt sets before it uses that."""
    kind = type(value)
    if kind in fingerprint.CONTAINERS:
        return fingerprint.members(value)
    if rule := fingerprint.rule_for(value, _STATES):
        return rule(value)
    if randomness.is_generator(value):
        return [randomness.state_of(value)]
    if kind is types.FunctionType:
        found = variables_of(value)
        return [id(value.__code__), *(found[name] for name in found if name not in set_anew)]
    if issubclass(kind, type):
        is_own = fingerprint.is_users_class(value)
        return [*fingerprint.class_attributes(value).values(), *value.__bases__] if is_own else ()
    if issubclass(kind, types.ModuleType):
        is_own = (file := vars(value).get("__file__")) and is_users(file)
        return dict(settings.variables_of(value)).values() if is_own else ()
    if kind is functools._lru_cache_wrapper:
        return [value.__wrapped__]
    if kind in (types.MethodType, types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if issubclass(kind, fingerprint.CONTAINERS):
        return itertools.chain([attributes(value)], fingerprint.members(value))
    own = attributes(value)
    if hasattr(kind, "__next__") and not isinstance(kind.__next__, types.FunctionType):
        return fingerprint.reduced(value)[1:3] if _shows_position(value) else [unknown()]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if own or fingerprint.is_users_class(kind):
        return [kind, own]
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    return (is_standard and fingerprint.reduced(value)[1:3]) or gc.get_referents(value)


def has_own_rule(value: object) -> bool:
    """False for an object whose state is only its attributes."""
    return bool(fingerprint.rule_for(value, _STATES)) or isinstance(value, fingerprint.CONTAINERS)


def _shows_position(iterator: object) -> bool:
    """False for a dict's or set's iterator, which pickle copies, and for those of itertools, for
    which pickle warns from Python 3.12."""
    kind = type(iterator)
    is_plain = kind.__module__ == "builtins" and not kind.__name__.startswith(("dict", "set"))
    return is_plain and bool(fingerprint.reduced(iterator))


def variables_of(function: types.FunctionType, *, is_build: bool = False) -> dict[str, object]:
    """The outside variables that a user's function reads. For a library's, only what it wraps."""
    code, found = function.__code__, {}
    if is_own := is_build or is_users(code.co_filename):
        found = picked(function.__globals__, names.globals_read(code))
        last_first = code.co_varnames[: code.co_argcount][::-1]
        found.update(zip(last_first, (function.__defaults__ or ())[::-1], strict=False))
        found.update(function.__kwdefaults__ or {})
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not bound
            if is_own or isinstance(cell.cell_contents, types.FunctionType):
                found[name] = cell.cell_contents
    return found


def picked(namespace: Mapping[str, object], wanted: Collection[str]) -> dict[str, object]:
    if names.EVERY_NAME in wanted:
        others = namespace.keys() - {"In", "Out", "exit", "quit", "get_ipython"}
        wanted = [*wanted, *(name for name in others if not name.startswith("_"))]
    return {name: namespace[name] for name in sorted(wanted) if name in namespace}
