"""`memguard.isolated`."""

from __future__ import annotations

import functools
import os
import pickle
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from memguard._guard.headroom import require
from memguard._host.budget import Budget
from memguard._host.scratch import scratch_folder
from memguard._locations import ipython_shell
from memguard._process import settings, transfer, worker
from memguard._process.call import own_sinks, send_call, start_worker
from memguard._process.child import Sink
from memguard._process.grace import DEFAULT_S, Grace, checked_seconds
from memguard._process.inheritance import descriptors_named_in
from memguard._process.supervise import child_budget, supervise
from memguard._profile import frames
from memguard._profile.collector import Collector
from memguard._profile.spilling import with_spill_step, with_spilling
from memguard._spill.children import spilling_children
from memguard._spill.folder import Spill

Sinks = tuple[Sink | None, Sink | None]  # for stdout and stderr

_Result = TypeVar("_Result")
_Parameters = ParamSpec("_Parameters")
_STACK_LINE = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)


def users_traceback(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """For a public function that runs the user's code. Its errors show none of our frames."""

    @functools.wraps(function)
    def call(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            here = error.__traceback__
            transfer.hide_our_frames(error, inlines_child=bool(ipython_shell()))
            if here and sys.version_info < (3, 11):  # `raise` then goes on from the old traceback
                here.tb_next = error.__traceback__
            raise  # unlike `raise error`, this does not add this frame again

    return call


@users_traceback
def isolated(
    function: Callable[..., _Result],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    budget: int | str | None = None,
    spill: Spill = False,
    grace: float = DEFAULT_S,
) -> _Result:
    """Call `function(*args, **kwargs)` in a fresh process, and return its result.

    This can stop anything, native code included. `budget` covers the child and its descendants.
    "+500MB" counts from the child's usage once it has loaded the call. The call and its result are
    copied with cloudpickle, so the function must return what it changes. Random seeds and common
    library settings apply in the child. `spill` is as for `guard`. When it is stopped, the child
    has `grace` seconds for its `finally` and `atexit`, unless it keeps growing.

    Raises the function's own error, `BudgetExceeded` if it was stopped or killed for lack of
    memory, or `ChildFailed` if it crashed or was killed from outside.
    """
    if not callable(function):
        raise TypeError(f"isolated takes a function to call, not {type(function).__name__}")
    if isinstance(args, Mapping):
        raise TypeError("args is a tuple: write args=(the_dict,), or kwargs=the_dict for keywords")
    if isinstance(args, (str, bytes)) or not isinstance(args, Iterable):
        raise TypeError(f"args is a tuple of arguments: write args=({reprlib.repr(args)},)")
    name = getattr(function, "__name__", "the call")
    call = (function, tuple(args), dict(kwargs or {}), budget, name)
    grace_s, how = checked_seconds(grace), "spill=True to isolated()"
    return call_in_child(*call, spill=spill, spill_option=how, grace_s=grace_s)[0]


def call_in_child(
    function: Callable[..., _Result],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    budget: int | str | None,
    name: str,
    sinks: Sinks | None = None,
    spill: Spill = False,
    spill_option: str = "",
    grace_s: float = DEFAULT_S,
) -> tuple[_Result, int]:
    """The result, and the child's peak in bytes. `spill_option` is how to ask for spilling."""
    with scratch_folder() as folder, closing(Collector()) as collector, ExitStack() as stack:
        stop_budget, error_path = _DeferredBudget(budget, folder), os.path.join(folder, "error")
        spilling = stack.enter_context(spilling_children(spill, stop_budget.first))
        env = {**os.environ, **(spilling.variables(os.environ) if spilling else {})}
        send_call(function, args, kwargs, folder)
        transfer.reply(settings.current(), os.path.join(folder, worker.SETTINGS_FILE))
        descriptors = descriptors_named_in([*sys.argv, *args, *kwargs.values()])
        if collector.pipe.open():
            os.symlink(collector.pipe.path, os.path.join(folder, worker.EVENTS_LINK))

        def on_reading(used_bytes: int) -> Budget | None:
            collector.on_reading(spilling.needed_bytes if spilling else used_bytes, child.latest)
            return stop_budget(used_bytes)

        try:
            child = start_worker(
                folder, env=env, descriptors=descriptors, sinks=sinks or own_sinks()
            )
            ending = supervise(
                child,
                stop_budget.first,
                on_reading=on_reading,
                stack_dump_signal=worker.STACK_DUMP_SIGNAL,
                spilling=spilling,
                grace=Grace(grace_s, collector),
            )
        except KeyboardInterrupt as interrupt:
            if type(interrupt) is KeyboardInterrupt and os.path.exists(error_path):
                interrupt.__cause__ = transfer.receive_error(error_path).__cause__  # to show where
            raise
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):  # it was killed
            settings.resume_random(transfer.receive(os.path.join(folder, worker.RANDOM_FILE)))
        if os.path.exists(os.path.join(folder, "result")):
            return transfer.receive(os.path.join(folder, "result")), ending.peak_bytes
        require(0)  # a guard around this call may have ended the child
        if ending.kind in ("exit", "signal") and os.path.exists(error_path):
            raise transfer.receive_error(error_path)
        location = _last_location(folder)
    report = collector.report(
        ending.budget.bytes, is_stopped=ending.is_out_of_memory, last_location=location
    )
    if spilling:
        report = with_spilling(
            report, spilling.spilled, ending.peak_bytes, collector.interrupted_at
        )
    elif spill_option:
        report = with_spill_step(report, spill_option)
    raise ending._replace(report=report).error(f"{name} (isolated)")


class _DeferredBudget:
    """Resolves a budget such as "+500MB" once the child has reported its starting usage."""

    def __init__(self, value: int | str | None, folder: str) -> None:
        text = os.environ.get("MEMGUARD_BUDGET") if value is None else value
        self._value, self._path = value, Path(folder, "baseline")
        self._is_pending = isinstance(text, str) and text.strip().startswith("+")
        self.first = child_budget("100%" if self._is_pending else value)

    def __call__(self, _used_bytes: int) -> Budget | None:
        with suppress(FileNotFoundError):
            if self._is_pending and (text := self._path.read_text()).endswith("\n"):
                self._is_pending = False
                return child_budget(self._value, int(text))
        return None


def _last_location(folder: str) -> frames.Location | None:
    with suppress(OSError):
        lines = _STACK_LINE.findall(Path(folder, "stack").read_text(errors="replace"))
        return frames.users_location([frames.Location(file, int(number)) for file, number in lines])
    return None
