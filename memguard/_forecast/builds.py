"""What a trial runs: a function or a command. Also the child's side of a function's trial."""

from __future__ import annotations

import dis
import importlib
import importlib.util
import inspect
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from memguard._errors import InputError
from memguard._host.usage import own_use_bytes
from memguard._isolate.command import fill
from memguard._process.call import send_call, start_worker
from memguard._process.child import Child

Launch = Callable[..., Child]  # takes Child's options


@dataclass
class FunctionBuild:
    """`function` may be text, "file.py:name" or "module:name", which only the child loads."""

    function: Callable[..., object] | str
    label: str
    keywords: Mapping[str, object] = field(default_factory=dict)
    preload: Sequence[str] = ()  # imported before the start is measured, as the caller has them
    is_recipe: bool = False  # known to write nothing

    def prepare(self, sample: object, settings: Mapping[str, int], folder: str) -> Launch:
        call = (self.function, sample, {**self.keywords, **settings}, self.preload)
        send_call(_call_in_trial, call, {}, folder)
        return lambda **options: start_worker(folder, **options)

    def ignores_its_argument(self) -> bool:
        function = self.function
        if not inspect.isfunction(function) or not function.__code__.co_argcount:
            return False
        code, name = function.__code__, function.__code__.co_varnames[0]
        loads = [each.argval for each in dis.get_instructions(code) if "LOAD" in each.opname]
        is_loaded = any(name in each if isinstance(each, tuple) else name == each for each in loads)
        return not is_loaded and name not in code.co_cellvars and "locals" not in code.co_names


@dataclass
class CommandBuild:
    command: Sequence[str]

    @property
    def label(self) -> str:
        return shlex.join(self.command)

    def prepare(self, sample: object, settings: Mapping[str, int], folder: str) -> Launch:
        values = {"out": os.path.join(folder, "out"), **settings}
        parts: list[str] = []
        for part in self.command:
            samples = sample if isinstance(sample, list) and "{}" in part else [sample]
            parts += [fill([part], {**values, "": each})[0] for each in samples]

        def launch(**options: Any) -> Child:
            try:
                return Child(parts, **options)
            except (FileNotFoundError, PermissionError) as error:
                fix = "Check its name and $PATH"
                raise InputError(f"cannot run {parts[0]}: {error.strerror}. {fix}") from None

        return launch


Build = FunctionBuild | CommandBuild


def _call_in_trial(
    function: Any, sample: object, keywords: dict[str, Any], preload: Sequence[str]
) -> None:
    notes: Any = sys.modules["_memguard_notes"]
    notes.note("loaded", used=own_use_bytes())
    for name in preload:
        with suppress(Exception):
            importlib.import_module(name)
    function = _load(function) if isinstance(function, str) else function
    modules_before = set(sys.modules)
    notes.mark("start")
    notes.note("baseline", used=own_use_bytes())
    result = function(sample, **keywords)
    if inspect.isgenerator(result) or inspect.iscoroutine(result):
        raise InputError("the build only returns a generator or a coroutine: give one that runs it")
    notes.finish(os.getpid())
    notes.note("imports", names=[name for name in list(sys.modules) if name not in modules_before])


def _load(reference: str) -> Any:
    place, _, name = reference.rpartition(":")
    if place.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
        spec = importlib.util.spec_from_file_location(os.path.basename(place)[:-3], place)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        sys.path.insert(0, os.getcwd())
        module = importlib.import_module(place)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{place} has no function named {name!r}: check the name after the colon")
    return getattr(module, name)
