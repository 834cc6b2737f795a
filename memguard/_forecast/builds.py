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
from memguard._host.usage import own_usage_bytes
from memguard._isolate.command import fill
from memguard._process import settings as module_settings
from memguard._process import transfer, worker
from memguard._process.call import send_call, worker_command


@dataclass
class FunctionBuild:
    """`function` may be text, "file.py:name" or "module:name", which only the child loads."""

    function: Callable[..., object] | str
    label: str
    keywords: Mapping[str, object] = field(default_factory=dict)
    preload: Sequence[str] = ()  # modules that the caller has already, so they are not counted
    is_recipe: bool = False  # recipes write nothing, so they need no tracer

    program = sys.executable

    def command_for(self, sample: object, settings: Mapping[str, int], folder: str) -> list[str]:
        call = (self.function, sample, {**self.keywords, **settings}, self.preload)
        send_call(_call_in_trial, call, {}, folder := os.path.join(folder, "call"))
        transfer.reply(module_settings.current(), os.path.join(folder, worker.SETTINGS_FILE))
        return worker_command(folder)

    def own_imports(self) -> list[str]:
        """The modules that the function's own import statements name."""
        steps = dis.get_instructions(self.function) if inspect.isfunction(self.function) else ()
        return [each.argval for each in steps if each.opname == "IMPORT_NAME"]

    def ignores_its_argument(self) -> bool:
        function = self.function
        if not inspect.isfunction(function) or not function.__code__.co_argcount:
            return not takes_an_argument(function, {})
        code, name = function.__code__, function.__code__.co_varnames[0]
        loads = [each.argval for each in dis.get_instructions(code) if "LOAD" in each.opname]
        is_loaded = any(name in each if isinstance(each, tuple) else name == each for each in loads)
        return not is_loaded and name not in code.co_cellvars and "locals" not in code.co_names


@dataclass
class CommandBuild:
    command: Sequence[str]

    is_recipe = False

    @property
    def label(self) -> str:
        return shlex.join(self.command)

    @property
    def program(self) -> str:
        return self.command[0]

    def ignores_its_argument(self) -> bool:
        return False

    @property
    def takes_sample(self) -> bool:
        return any("{}" in part for part in self.command)

    def command_for(self, sample: object, settings: Mapping[str, int], folder: str) -> list[str]:
        values = {"out": os.path.join(folder, "out"), **settings}
        parts: list[str] = []
        for part in self.command:
            samples = sample if isinstance(sample, list) and "{}" in part else [sample]
            parts += [fill([part], {**values, "": each})[0] for each in samples]
        return parts


Build = FunctionBuild | CommandBuild


def _call_in_trial(
    function: Any, sample: object, keywords: dict[str, Any], preload: Sequence[str]
) -> None:
    events: Any = sys.modules["_memguard_events"]
    events.log("loaded", used=own_usage_bytes())
    for name in preload:
        with suppress(Exception):
            importlib.import_module(name)
    if isinstance(function, str):
        function, label = _load(function), function
        check_keywords(function, label, keywords)
    importlib.import_module("_memguard_steps").before_call(function)
    arguments = (sample,) if takes_an_argument(function, keywords) else ()
    events.mark("start")
    events.log("baseline", used=own_usage_bytes())
    result = function(*arguments, **keywords)
    if inspect.isgenerator(result) or inspect.iscoroutine(result):
        raise InputError("the build only returns a generator or a coroutine: give one that runs it")
    events.finish()


def takes_an_argument(function: Any, keywords: Mapping[str, object]) -> bool:
    """A function that takes no argument opens the input by its own path."""
    if not inspect.isfunction(function):
        return True
    try:
        inspect.signature(function, follow_wrapped=False).bind_partial(None, **keywords)
    except TypeError:
        return False
    return True


def check_keywords(function: Any, label: str, settings: Mapping[str, object]) -> None:
    if not inspect.isfunction(function):
        return
    signature = inspect.signature(function, follow_wrapped=False)
    for name in settings:
        try:
            signature.bind_partial(**{name: 1})
        except TypeError:
            raise InputError(
                f"settings are passed as keywords, and {label}{signature} takes no {name!r}: "
                "check the name"
            ) from None


def _load(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(source)))
        spec = importlib.util.spec_from_file_location(os.path.basename(source)[:-3], source)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        sys.path.insert(0, os.getcwd())
        module = importlib.import_module(source)
    if not callable(getattr(module, name, None)):
        raise InputError(f"{source} has no function named {name!r}: check the name after the colon")
    return getattr(module, name)
