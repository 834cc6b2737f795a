"""The child's side of a cell under `--isolate` or `--estimate`. `job.py` is the kernel's."""

from __future__ import annotations

import builtins
import importlib
import linecache
import math
import os
import sys
import types
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from memguard._notebook import edits, outputs, variables
from memguard._notebook.cell_code import CellCode, Overrides
from memguard._notebook.figures import Figures
from memguard._process import settings, transfer
from memguard._resize import databases
from memguard._resize.fingerprint import SCALARS, class_attributes
from memguard._resize.names import codes_in
from memguard._resize.retry import is_retryable
from memguard._sizes import MIB

INPUTS_FILE, OUTPUTS_FILE, OUTCOME_FILE = "inputs", "outputs", "outcome"
MAX_AUTO_RETURN_BYTES = 16 * MIB
DEFAULT_DUCKDB = "DuckDB's default connection"
OWN_DUCKDB = "use `duckdb.connect(path)` in the cell, or run the cell in the kernel"


class Header(NamedTuple):
    """What comes before the variables in the inputs' file."""

    code: CellCode
    settings: settings.Settings
    shell_config: dict[str, Any]
    is_trial: bool  # then nothing is shown, and nothing goes back


class Trailer(NamedTuple):
    objects: list[object]  # see `edits`
    classes: dict[int, type]
    notebook_names: set[str]
    submodules: list[str]
    sources: dict[str, Any]  # linecache's entries
    cell_numbers: dict[str, int]
    code_digests: dict[str, int]  # by the name of each module of the user's


class Outcome(NamedTuple):
    """What follows the variables in the outcome's file."""

    edits: list[edits.Edit]
    unset_names: list[str]
    too_large_names: list[str]  # among those
    last_values: list[object]  # one, or none
    settings: settings.Settings
    process: tuple[Any, Any]  # its environment and so on, before and after
    has_used_duckdb: bool  # its default connection


class Refusal(Exception):
    """The cell would behave differently in the child than in the kernel."""


class Cell:
    """Pickles as the name of its folder, and loads its inputs when it is unpickled.

    So a child has loaded them before its starting memory usage is measured.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (self._folder,)

    def _load(self) -> None:
        namespace = transfer.main_globals
        with open(os.path.join(self._folder, INPUTS_FILE), "rb") as file:
            unpickler = variables.Unpickler(file, namespace, module_variable)
            header: Header = unpickler.load()
            path = None if header.is_trial else os.path.join(self._folder, OUTPUTS_FILE)
            self._sender = outputs.Sender(path)
            self._shell = self._sender.start_shell(header.shell_config)
            settings.apply(header.settings)
            self._given = unpickler.load_variables()
            trailer: Trailer = unpickler.load()
        del unpickler
        transfer.register_received_classes(trailer.classes)
        linecache.cache.update(trailer.sources)
        vars(self._shell.compile)["_filename_map"] = trailer.cell_numbers
        for name in trailer.submodules:
            with suppress(ImportError):
                importlib.import_module(name)
        namespace.update(self._given, __builtins__=builtins)
        sys.displayhook = self._show
        self._header, self._trailer, self._last_values = header, trailer, []  # type: ignore[var-annotated]
        self._check_modules()
        if header.is_trial:
            self._given.clear()  # or `del` would free nothing
        else:
            self._snapshot, self._settings = edits.Snapshot(trailer.objects), settings.current()
            self._process = settings.of_process()

    def run(self, overrides: Overrides) -> None:
        with Figures(self._shell):
            self._header.code.run(transfer.main_globals, overrides)
        self._check_modules()

    def save_value(self, name: str, statement_count: int, path: str) -> None:
        """Saves the value that the cell's first statements give to a variable."""
        namespace = transfer.main_globals
        self._header.code.run(namespace, {}, stop=statement_count)
        with open(path, "wb") as file:
            variables.Pickler(file, namespace, {}).dump(namespace[name])

    def run_and_reply(self, overrides: Overrides, keep: Sequence[str]) -> None:
        """What a cell has done before an error stays done, as in the kernel."""
        try:
            self.run(overrides)
        except BaseException as error:
            if not isinstance(error, (Refusal, KeyboardInterrupt)) and not is_retryable(error):
                self._reply(keep)
            raise
        self._reply(keep)

    def _show(self, value: object) -> None:
        if value is not None:
            self._last_values = [value]
            self._sender.send("result", *self._shell.display_formatter.format(value))

    def _check_modules(self) -> None:
        for name, digest in self._trailer.code_digests.items():
            if name in sys.modules and code_digest(sys.modules[name]) != digest:
                raise Refusal(
                    f"module `{name}` in the notebook differs from its file, which the child "
                    "imports: reload it with importlib.reload, or restart the kernel"
                )

    def _reply(self, keep: Sequence[str]) -> None:
        duckdb = databases.default_duckdb()
        has_used_duckdb = bool(duckdb) and databases.has_run_a_query(duckdb)
        if has_used_duckdb and databases.is_set_up(duckdb):
            raise Refusal(f"what the cell has put in {DEFAULT_DUCKDB} would be lost: {OWN_DUCKDB}")
        namespace, given = transfer.main_globals, self._given
        references = {**self._snapshot.indexes, **module_references(self._header.settings)}

        def is_new(name: str) -> bool:
            return name not in given or given[name] is not namespace[name]

        def can_copy(value: object, most_bytes: float = MAX_AUTO_RETURN_BYTES) -> bool:
            return variables.can_copy(value, namespace, references, most_bytes)

        # A notebook's variable that the cell has set must not keep its old value.
        names = self._trailer.notebook_names - set(keep)
        rebound = [name for name in namespace if name in names and is_new(name)]
        left = [n for n in rebound if not can_copy(namespace[n], *[math.inf] * (n in given))]
        wanted = [name for name in (*keep, *rebound) if name in namespace and name not in left]
        changes = settings.changes(self._settings, settings.current())
        with open(partial := os.path.join(self._folder, "partial"), "wb") as file:
            pickler = variables.Pickler(file, namespace, references)
            sent = list(pickler.dump_variables(dict.fromkeys(wanted, frozenset()), is_new))
            pickler.dump(None)
            values = [namespace[name] for name in sent if name in namespace]
            outcome = Outcome(
                list(self._snapshot.edits()),
                [name for name in (*left, *given.keys() - namespace.keys()) if name not in sent],
                [name for name in left if name not in sent and not _is_file(namespace[name])],
                [v for v in self._last_values if any(v is each for each in values) or can_copy(v)],
                changes,
                (self._process, settings.of_process()),
                has_used_duckdb,
            )
            try:
                pickler.dump(outcome)
            except (MemoryError, OSError):
                raise
            except Exception as error:
                indexes = (at for at, _, new in outcome.edits if not can_copy(new, math.inf))
                why = f"to something that cannot be pickled ({error})"
                raise edits.CannotRepeat(next(indexes), why) from None
        os.replace(partial, os.path.join(self._folder, OUTCOME_FILE))


def _is_file(value: object) -> bool:
    return getattr(value, "closed", False) is True


def _loaded(folder: str) -> Cell:
    cell = Cell(folder)
    cell._load()
    return cell


def trial_of(cell: Cell, name: str, statement_count: int) -> Callable[[object], None]:
    def run(sample: object) -> None:
        cell.run({name: (statement_count, lambda _: sample)})

    run.__name__ = "this cell"
    return run


def attempt_of(
    cell: Cell, overrides: Callable[[dict[str, int]], Overrides], keep: Sequence[str]
) -> Callable[..., None]:
    def run(**sizes: int) -> None:
        cell.run_and_reply(overrides(sizes), keep)

    run.__name__ = "cell"
    return run


def module_references(copied: settings.Settings) -> dict[int, object]:
    """After `from config import OPTIONS`, the notebook and that module must have one object."""
    return {
        id(value): (module_name, name)
        for module_name, module in settings.users_modules().items()
        for name, value in settings.variables_of(module)
        if copied.get(module_name, {}).get(name) and not _is_constant(value)
    }


def _is_constant(value: object) -> bool:
    return type(value) in (*SCALARS, tuple, frozenset)


def module_variable(reference: tuple[str, str]) -> object:
    return getattr(importlib.import_module(reference[0]), reference[1])


def code_digest(module: types.ModuleType) -> int:
    """A checksum of a module's functions and methods, ignoring line numbers and comments."""
    own = [each for each in vars(module).values() if isinstance(each, type)]
    spaces = [vars(module), *(class_attributes(c) for c in own if c.__module__ == module.__name__)]
    functions = [f for space in spaces for f in space.values() if type(f) is types.FunctionType]
    module_names, digest = (module.__name__, "__main__"), 0
    for function in (each for each in functions if each.__globals__["__name__"] in module_names):
        for code in codes_in(function.__code__):
            signature = (
                code.co_name,
                code.co_names,
                [c for c in code.co_consts if type(c) in SCALARS],
            )
            digest ^= zlib.crc32(code.co_code + ascii(signature).encode())
    return digest
