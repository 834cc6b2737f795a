"""A hash of a value and of all that it can reach, which is the same in every process.

Hashing a pickle would not work: it contains file names and line numbers, follows the random order
of sets, refers to a module's function by name only, and fails on a lock.

Stored builds are found by this hash, so never change it, or any string that goes into it, for a
value that already hashes reproducibly. Anything new that should count goes into `extras`.
"""

from __future__ import annotations

import collections
import copyreg
import functools
import io
import itertools
import logging
import operator
import os
import re
import sys
import weakref
from array import array
from collections.abc import Collection, Iterable, MutableMapping
from contextlib import suppress
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import xxhash

from memguard._errors import InputError
from memguard._process.randomness import global_generators, is_generator
from memguard._profile.origins import is_users
from memguard._resize import databases
from memguard._resize.fingerprint import attributes
from memguard._store.identity import code, libraries
from memguard._store.identity.files import content_hash, path_of

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_RUN_ITEMS, _SHORT_CHARS = 256, 4096
_MAX_RUN_MEMBERS, _MAX_RUN_CHARS = 1 << 16, 1 << 20  # in values hashed as one string
_DEEPEST_CALLS = 5000  # a model's layers nest far beyond what Python's usual limit lets us follow
_MAX_ORDERED_ITEMS = 1000  # the order of a larger dict is hashed in `extras`
_NO_STATE = (io.IOBase, logging.Logger, weakref.ref, weakref.WeakKeyDictionary, weakref.WeakSet)
_NO_STATE_MODULES = ("_thread", "threading", "_abc", "_contextvars", "multiprocessing", "tqdm")
_IGNORED_CLASS_MEMBERS = re.compile(
    r"__(module|doc|dict|weakref|slotnames|firstlineno|annotat\w*)__"
)
ENVIRONMENT = "$"  # prefix of an environment variable's key in `extras`


class Identity(NamedTuple):
    digest: str
    variables: dict[str, str]  # those that the user's functions read, each with its own hash
    extras: dict[str, str]  # hashes of open files, modules, environment variables and orders
    opaque: set[str]  # types whose content could not be seen
    generators: list[Any]  # random number generators
    has_pool: bool  # a running thread or process pool, which a fork would lack
    size_bytes: int  # of its arrays and long texts
    named_files: list[str]  # paths in its code, which native code may open
    has_hidden_state: bool  # in an open file, or in a module that it imports when called
    texts: frozenset[str]  # the short strings in its code and variables


def identity_of(value: Any) -> Identity:
    digest, usual_limit = _Digest(), sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual_limit, _DEEPEST_CALLS))
    try:
        digest.add(value)
    except RecursionError:
        raise InputError(
            "the function or the input holds objects that nest too deeply to be compared between "
            "runs. For a function, pass fingerprint='some name' to stand for it"
        ) from None
    finally:
        sys.setrecursionlimit(usual_limit)
    return digest.identity()


def new_hash() -> Any:
    """Not cryptographic: it only detects accidental changes, and SHA-256 takes seconds per GB."""
    return xxhash.xxh3_128()


def _is_shuffled(ids: Collection[int]) -> bool:
    return 0.4 < sum(a < b for a, b in itertools.pairwise(ids)) / len(ids) < 0.6


class _Digest:
    def __init__(self) -> None:
        self._hash = new_hash()
        # Each object's sequence number, by id. The object is kept alive so that its id is not
        # reused.
        self._seen: MutableMapping[int, tuple[int, object]] = {}
        self._open: list[int] = []  # the containers being read, which may hold themselves
        self._library_depth = 0  # inside a library's object, the order of a dict does not count
        self._variable = "a value"  # the one being read
        self._variables: dict[str, str] = {}
        self._extras: dict[str, Any] = collections.defaultdict(new_hash)
        self._modules: dict[str, tuple[bytes, code.References]] = {}  # imported inside functions
        self._environment: set[str] = set()
        self._named: list[object] = []  # the texts and variables in the user's functions
        self._attributes: set[str] = set()  # that those read
        self._size_bytes, self._has_streams = 0, False
        self.opaque: set[str] = set()

    def hex(self) -> str:
        return str(self._hash.hexdigest())

    def identity(self) -> Identity:
        for name, (source, names) in self._modules.items():
            self._extras[f"the module {name}"].update(source)
            self._environment.update(names.environment(()))
        for name in self._environment:
            self._extras[ENVIRONMENT + name].update(os.fsencode(os.environ[name]))
        return Identity(
            self.hex(),
            self._variables,
            {name: each.hexdigest()[:16] for name, each in sorted(self._extras.items())},
            self.opaque,
            [value for _, value in self._seen.values() if is_generator(value)],
            any(libraries.is_running_pool(value) for _, value in self._seen.values()),
            self._size_bytes,
            self._named_files(),
            self._has_streams or bool(self._modules),
            frozenset(t for t in self._named if type(t) is str and len(t) < _SHORT_CHARS),
        )

    def _named_files(self) -> list[str]:
        named = list(self._named)
        for _, value in self._seen.values() if self._attributes else ():
            named += [each for name, each in attributes(value).items() if name in self._attributes]
            named += databases.files_of(value)
        paths = {os.fspath(each) for each in named if type(each) is str or isinstance(each, Path)}
        paths = {path for path in paths if len(path) < _SHORT_CHARS}
        return sorted(filter(os.path.isfile, paths))

    def add_bytes(self, data: Any) -> None:
        self._size_bytes += (size_bytes := memoryview(data).nbytes)
        self._hash.update(b"%d:" % size_bytes)
        self._hash.update(data)

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind in (str, bytes) and len(value) > _SHORT_CHARS:
            self._add_repr((kind.__name__, len(value)))
            for start in range(0, len(value), _MAX_RUN_CHARS):
                piece = value[start : start + _MAX_RUN_CHARS]
                self.add_bytes(piece.encode(errors="surrogatepass") if kind is str else piece)
        elif kind in _PLAIN:
            self._add_repr(hex(value) if kind is int and value.bit_length() > 4000 else value)
        elif kind in (list, tuple, dict, set, frozenset):
            self._add_container(value)
        elif id(value) in self._seen:
            self._add_repr(("again", self._seen[id(value)][0]))
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def add_all(self, values: Iterable[Any]) -> None:
        remaining = iter(values)
        while run := list(itertools.islice(remaining, _RUN_ITEMS)):
            if self._is_hashable_by_repr(run):
                with suppress(ValueError):  # an int of too many digits
                    self._add_repr(run)
                    continue
            for value in run:
                self.add(value)
        self._add_repr("end")

    def _is_hashable_by_repr(self, run: list[Any]) -> bool:
        """True of small plain values and flat containers of them, such as a table's rows."""
        kinds = set(map(type, run))
        if kinds <= {list, tuple} or (kinds == {dict} and not self._library_depth):
            if sum(map(len, run)) > _MAX_RUN_MEMBERS or max(map(len, run)) > _MAX_ORDERED_ITEMS:
                return False
            values = map(dict.values, run) if dict in kinds else ()
            run = [*itertools.chain(*run, *values)]
            kinds = set(map(type, run))
        return kinds <= _PLAIN and sum(map(operator.length_hint, run)) < _MAX_RUN_CHARS

    def _add_repr(self, value: object) -> None:
        self._hash.update(f"{value!r};".encode())

    def _add_container(self, value: Any) -> None:
        if id(value) in self._open:
            return self._add_repr(("inside", self._open.index(id(value))))
        self._open.append(id(value))
        self._add_repr(type(value).__name__)
        if isinstance(value, dict):
            is_ordered = len(value) <= _MAX_ORDERED_ITEMS and not self._library_depth
            keys = list(value) if is_ordered else self._sorted(value)
            self.add_all(keys)
            self.add_all(map(value.__getitem__, keys))
            if not is_ordered and not self._library_depth:
                self._add_order(value, keys)
        else:
            self.add_all(value if isinstance(value, (list, tuple)) else self._sorted(value))
        self._open.pop()
        return None

    def _add_order(self, large: dict[Any, Any], sorted_keys: list[Any]) -> Any:
        """Tokenizers return their vocabulary in random order, so all shuffled ids hash the same."""
        extra = self._extras[f"the order of {self._variable}"]
        for ids in (large, large.values()):
            is_vocabulary = set(map(type, ids)) == {int} and len(set(ids)) == len(large)
            if is_vocabulary and _is_shuffled(ids):
                return extra.update(b"shuffled")
        ranks = map(dict(zip(large, itertools.count())).__getitem__, sorted_keys)
        return extra.update(array("q", ranks))

    def _add_stream(self, stream: Any) -> None:
        """Hash an open file by its content, unless it is writable."""
        self._has_streams, content = True, None
        with suppress(OSError, ValueError):  # it is closed, or no file
            if isinstance(stream, (io.StringIO, io.BytesIO)):
                content = identity_of(stream.getvalue()).digest
            elif not stream.writable() and (path := path_of(stream)):
                content = content_hash(path)
        if content:
            self._extras[f"the file in {self._variable}"].update(content.encode())

    def _sorted(self, members: Any) -> list[Any]:
        kinds = set(map(type, members))
        if kinds in ({str}, {int}, {bytes}):
            return sorted(members)
        return sorted(members, key=self._sort_key)

    def _sort_key(self, member: object) -> str:
        """Objects may have no order of their own, so their content decides."""
        if type(member) in _PLAIN or (type(member) is tuple and set(map(type, member)) <= _PLAIN):
            return repr(member)
        alone = _Digest()
        alone._seen, alone._open = collections.ChainMap({}, self._seen), list(self._open)
        alone.add(member)
        return alone.hex()

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, CodeType):
            self.add(code.hashed_fields(value))
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, (MethodType, BuiltinFunctionType)):
            # `random.shuffle` is a method of one, which starts from a new seed in each process.
            is_global = any(value.__self__ is each for each in global_generators())
            owner = None if is_global else value.__self__
            self.add((value.__name__, getattr(value, "__func__", None), owner))
        elif isinstance(value, ModuleType):
            members = {} if code.is_library_module(value) else vars(value)
            self.add((value.__name__, {k: v for k, v in members.items() if k[:2] != "__"}))
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, (staticmethod, classmethod, functools._lru_cache_wrapper)):
            self.add(value.__wrapped__)
        elif isinstance(value, (property, functools.cached_property)):
            self.add(getattr(value, "fget", None) or getattr(value, "func", None))
        elif isinstance(value, _NO_STATE) or kind.__module__.partition(".")[0] in _NO_STATE_MODULES:
            self._add_repr(kind.__name__)
            if isinstance(value, io.IOBase):
                self._add_stream(value)
        elif not libraries.add_known(value, self):
            self._add_database(value)
            self._add_instance(value)

    def _add_database(self, connection: Any) -> None:
        for rows in databases.rows_in_memory(connection):
            self._extras[f"the database in {self._variable}"].update(repr(rows).encode())

    def _add_function(self, function: FunctionType) -> None:
        self.add((function.__code__, function.__defaults__, function.__kwdefaults__))
        is_library = not is_users(function.__code__.co_filename)
        variables = {}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not yet set
                variables[name] = cell.cell_contents
        if is_library:
            return self.add(variables)
        names, space = code.References(function.__code__), function.__globals__
        variables = {**{name: space[name] for name in names.globals if name in space}, **variables}
        words = names.looked_up(variables.values())
        variables = {**{word: space[word] for word in words if word in space}, **variables}
        for name in (*names.imported(space.get("__package__")), *words):
            self.add([Path(path).read_bytes() for path in code.users_files(name)])
            code.users_imports(name, self._modules)
        self._environment.update(names.environment(variables.values()))
        self._named += (*names.texts, *variables.values(), *(function.__defaults__ or ()))
        self._attributes.update(names.attributes)
        for name, value in variables.items():
            self._add_variable(name, value, names)
        return self.add({k: v for k, v in vars(function).items() if not k.startswith("__")})

    def _add_variable(self, name: str, value: Any, names: code.References) -> None:
        outer, self._hash = (self._hash, self._variable), new_hash()
        self._variable = name
        try:
            if isinstance(value, ModuleType):
                self._add_members(name, value, names, set())
            else:
                self.add(value)
        finally:
            own, (self._hash, self._variable) = self.hex(), outer
        self._variables.setdefault(name, own[:16])
        self._add_repr((name, own))

    def _add_members(
        self, name: str, module: ModuleType, names: code.References, visited: set[ModuleType]
    ) -> None:
        """Hash the members of a user's module that the code names, or all if it passes it on."""
        self._add_repr(module.__name__)
        if module is sys and "argv" in names.attributes:
            self.add(sys.argv)
        if module.__name__ == "duckdb":
            self._add_database(databases.default_duckdb())
        if module in visited or code.is_library_module(module):
            return
        visited.add(module)
        members = vars(module)
        if names.is_used_whole(name):
            self.add(module)
        for key in (each for each in names.attributes if each in members):
            if isinstance(members[key], ModuleType):
                self._add_members(key, members[key], names, visited)
            else:
                self.add(members[key])

    def _add_class(self, kind: type) -> None:
        self._add_repr(kind.__name__)
        if not code.is_library_module(str(kind.__module__)):
            members = {
                k: v for k, v in vars(kind).items() if not _IGNORED_CLASS_MEMBERS.fullmatch(k)
            }
            members = libraries.without_compiled(kind, members)
            opaque = set(self.opaque)  # descriptors of slots and fields hold no state of their own
            self.add((kind.__bases__, members))
            self.opaque = opaque

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        self.add(kind)
        try:
            reducer: Any = copyreg.dispatch_table.get(kind)
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except MemoryError:
            raise
        except Exception:
            self.opaque.add(f"{kind.__module__}.{kind.__qualname__}")
            reduced = (None, (), getattr(value, "__dict__", None))
        if isinstance(reduced, str):
            return self.add((reduced, getattr(value, "__wrapped__", None)))
        is_library = code.is_library_module(str(kind.__module__))
        self._library_depth += is_library
        try:
            self.add((reduced[1], *map(libraries.without_addresses, reduced[2:3])))
        finally:
            self._library_depth -= is_library
        for items in reduced[3:5]:
            self.add_all(items or ())
        return None
