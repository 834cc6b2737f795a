"""Copies module-level settings, such as a random seed, to a child and back.

A child imports each module afresh. Without this it would silently use the defaults.
"""

from __future__ import annotations

import importlib.util
import io
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from memguard._process.randomness import set_state, state_of
from memguard._profile.origins import is_standard, is_users
from memguard._sizes import MIB

Settings = dict[str, dict[str, bytes | None]]  # by module and name; None if it cannot be copied
_Accessors = dict[str, tuple[Callable[[], Any], Callable[[Any], object]]]

RANDOM_STATE = "random state"
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_LARGEST_VALUE_BYTES = 4 * MIB  # a larger global is data, which the import loads again


def _logging(logging: Any) -> _Accessors:
    def format_on_screen() -> str | None:
        shown = (each for each in logging.root.handlers if type(each) is logging.StreamHandler)
        return next((each.formatter and each.formatter._fmt for each in shown), None)

    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "format": (format_on_screen, lambda text: text and logging.basicConfig(format=text)),
        "disabled": (lambda: logging.root.manager.disable, logging.disable),
        "levels": (
            lambda: {each.name: each.level for each in loggers if getattr(each, "level", 0)},
            lambda levels: [logging.getLogger(name).setLevel(n) for name, n in levels.items()],
        ),
    }


def _warnings(module: Any) -> _Accessors:
    """Only filters of built-in categories, since any other would import its library."""

    def own() -> list[Any]:
        return [each for each in module.filters if each[2].__module__ == "builtins"]

    def put_first(filters: list[Any]) -> None:
        module.filters[:] = dict.fromkeys([*filters, *module.filters])
        module._filters_mutated()

    return {"filters": (own, put_first)}


def _options(names: Any, get: Callable[[str], Any], put: Callable[[str, Any], Any]) -> _Accessors:
    def of(name: str) -> Any:
        return lambda: get(name), lambda value: put(name, value)

    return {name: of(name) for name in names}


def _random(generator: Any) -> _Accessors:
    return {RANDOM_STATE: (lambda: state_of(generator), lambda new: set_state(generator, new))}


def _pandas(pandas: Any) -> _Accessors:
    config = pandas._config.config
    names = config._registered_options.keys() - config._deprecated_options.keys()
    return _options(names, pandas.get_option, pandas.set_option)


def _matplotlib(module: Any) -> _Accessors:
    names = set(module.rcParams) - {"backend", "backend_fallback", "interactive"}
    return _options(names, module.rcParams.__getitem__, module.rcParams.__setitem__)


_LIBRARIES: dict[str, Callable[[Any], _Accessors]] = {
    "random": lambda random: _random(random._inst),
    "numpy.random": lambda random: _random(random.mtrand._rand),
    "numpy": lambda np: {
        "printing": (np.get_printoptions, lambda options: np.set_printoptions(**options)),
        "errors": (np.geterr, lambda options: np.seterr(**options)),
    },
    "torch": lambda torch: {
        **_random(torch.default_generator),
        "dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "gradients": (torch.is_grad_enabled, torch.set_grad_enabled),
    },
    "sklearn": lambda sk: {"config": (sk.get_config, lambda options: sk.set_config(**options))},
    "decimal": lambda decimal: {"context": (decimal.getcontext, decimal.setcontext)},
    "csv": lambda csv: {"field size": (csv.field_size_limit, csv.field_size_limit)},
    "sys": lambda sys: {"recursion": (sys.getrecursionlimit, sys.setrecursionlimit)},
    "PIL.Image": lambda image: _options(
        ["MAX_IMAGE_PIXELS"], vars(image).get, vars(image).__setitem__
    ),
    "logging": _logging,
    "warnings": _warnings,
    "pandas": _pandas,
    "matplotlib": _matplotlib,
}


def current() -> Settings:
    """The settings of the libraries above, and the variables of the user's own modules."""
    found = dict(_on_import.waiting)
    for name in [*_LIBRARIES, *users_modules()]:
        if module := sys.modules.get(name):
            found[name] = _read(name, module)
    if threading.current_thread() is not threading.main_thread():
        for values in found.values():  # or children that run side by side get the same numbers
            values.pop(RANDOM_STATE, None)
    return found


def of_process() -> dict[tuple[str, str], Any]:
    """The environment, working folder and `sys.path`. A child inherits these, so they only need to
    be sent back."""
    found: dict[tuple[str, str], Any] = {("variable", k): v for k, v in os.environ.items()}
    with suppress(OSError):
        found["folder", ""] = os.getcwd()
    return found | {("path", each): at for at, each in enumerate(sys.path)}


def repeat_in_process(before: Mapping[Any, Any], after: Mapping[Any, Any]) -> None:
    for kind, name in before.keys() - after.keys():
        if kind == "variable":
            os.environ.pop(name, None)
    for (kind, name), value in (each for each in after.items() if each not in before.items()):
        if kind == "variable":
            os.environ[name] = value
        elif kind == "folder":
            os.chdir(value)
        elif (kind, name) not in before:
            sys.path.insert(value, name)


def random_states() -> Settings:
    names = [name for name in ("random", "numpy.random", "torch") if sys.modules.get(name)]
    return {name: _read(name, sys.modules[name], only=RANDOM_STATE) for name in names}


def resume_random(states: Settings) -> None:
    """Continue from a child's final random state, or the next child would repeat its numbers."""
    if threading.current_thread() is threading.main_thread():
        apply({name: values for name, values in states.items() if name in sys.modules})


def changes(before: Settings, after: Settings) -> Settings:
    """A module of the user's that was not there before is left out: its import will run again."""
    return {
        name: {key: value for key, value in values.items() if value != old.get(key)}
        for name, values in after.items()
        if (old := before.get(name, {})) != values and (name in before or name in _LIBRARIES)
    }


def apply(settings: Settings) -> None:
    """Applies them to each module now, or else when it is imported."""
    for name, values in settings.items():
        if module := sys.modules.get(name):
            _write(name, module, values)
        else:
            _on_import.waiting[name] = {**_on_import.waiting.get(name, {}), **values}
    if _on_import.waiting and _on_import not in sys.meta_path:
        sys.meta_path.insert(0, _on_import)


def users_modules() -> dict[str, types.ModuleType]:
    found = {}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if isinstance(file, str) and is_users(file) and not name.endswith("main__"):
            found[name] = module
    return found


def variables_of(module: types.ModuleType) -> Iterator[tuple[str, object]]:
    for name, value in list(vars(module).items()):
        is_definition = isinstance(value, _DEFINITIONS)
        if not is_definition and not name.startswith("__") and value is not os.environ:
            yield name, value


def _accessors(name: str, module: Any) -> _Accessors:
    if name not in _LIBRARIES:
        names = [each for each, _ in variables_of(module)]
        return _options(names, vars(module).get, lambda key, new: _assign(module, key, new))
    try:
        return _LIBRARIES[name](module)
    except AttributeError:  # another thread is importing it, or it is another module of that name
        return {}


def _read(name: str, module: Any, only: str | None = None) -> dict[str, bytes | None]:
    values: dict[str, bytes | None] = {} if name in _LIBRARIES else dict.fromkeys(vars(module))
    for key, (get, _) in _accessors(name, module).items():
        if only in (None, key):
            values[key], file = None, _SmallFile()
            with suppress(Exception):
                (pickle.Pickler if name in _LIBRARIES else _PlainPickler)(file).dump(get())
                values[key] = file.getvalue()
    return values


def _write(name: str, module: Any, values: Mapping[str, bytes | None]) -> None:
    accessors, present = _accessors(name, module), _read(name, module)
    # The sender built a value lazily that could not be copied, so skip any private "ready" flag.
    is_half_built = any(value is None and present.get(key) for key, value in values.items())
    for key, value in values.items():
        if value is None or value == present.get(key) or (is_half_built and key.startswith("_")):
            continue
        with suppress(pickle.UnpicklingError, ImportError, AttributeError):  # a class is not here
            if key in accessors:
                accessors[key][1](pickle.loads(value))
            elif name not in _LIBRARIES:
                setattr(module, key, pickle.loads(value))


def _assign(module: types.ModuleType, name: str, new: Any) -> None:
    """Updates the old value in place if possible, since other modules may have imported it."""
    old = vars(module)[name]
    if type(old) is type(new) and isinstance(old, list):
        old[:] = new
    elif type(old) is type(new) and isinstance(old, (dict, set)):
        old.clear()
        old.update(new)
    elif type(old) is type(new) and _is_plain_instance(old):
        vars(old).clear()
        vars(old).update(vars(new))
    else:
        setattr(module, name, new)


def _is_plain_instance(value: object) -> bool:
    """False for an enum member, a logger or any other object with its own pickling."""
    kind: Any = type(value)
    is_usual = kind.__reduce_ex__ is object.__reduce_ex__ and kind.__reduce__ is object.__reduce__
    return (is_usual and hasattr(value, "__dict__")) or kind is types.SimpleNamespace


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST_VALUE_BYTES:
            raise OverflowError
        return super().write(data)


class _PlainPickler(pickle.Pickler):
    """Rejects objects from libraries, since pickling one may copy all of its data."""

    def reducer_override(self, value: object) -> Any:
        file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
        if file and not is_users(file) and not is_standard(file):
            raise TypeError
        return NotImplemented


class _OnImport:
    """An import hook, so that no child has to import torch only to seed it."""

    def __init__(self) -> None:
        self.waiting: Settings = {}
        self._being_found: set[str] = set()

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> Any:
        if name not in self.waiting or name in self._being_found:
            return None
        self._being_found.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._being_found.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _write(name, module, _on_import.waiting.pop(name, {}))


_on_import = _OnImport()
