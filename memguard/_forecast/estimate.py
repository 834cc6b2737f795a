"""`memguard.estimate`, and what the command line shares with it."""

from __future__ import annotations

import dataclasses
import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from memguard._corpus.options import Header, InputOptions, RecordKind
from memguard._display.progress import progress as shown_progress
from memguard._errors import InputError
from memguard._forecast.builds import Build, FunctionBuild, check_keywords
from memguard._forecast.containment import why_not_here
from memguard._forecast.forecaster import Forecaster, no_forecast
from memguard._forecast.inputs import Data
from memguard._forecast.next_step import next_step, tokenize_command
from memguard._forecast.result import Forecast
from memguard._forecast.series import Clock
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.runner import Runner
from memguard._host.budget import Budget, resolve_budget
from memguard._host.limits import detect_limit
from memguard._host.release import release_memory
from memguard._host.scratch import scratch_folder
from memguard._host.tree import tree_usage_bytes
from memguard._sizes import GIB

_SPARE_SHARE = 0.75  # of what is free; the rest is for the caller and the machine
_MAX_TRIAL_BYTES = 8 * GIB
_MAX_TIME_LIMIT_S = 10**6  # stands in for infinity, from which no sample size can be computed


@dataclass(frozen=True)
class Options:
    budget: int | str | None = None
    max_sample: int | str | None = None
    settings: Mapping[str, int] = dataclasses.field(default_factory=dict)
    time_limit: float = 60
    scan: bool = True
    seed: int = 0
    allow_writes: bool = False
    allow_network: bool = False
    flame_graph: str | None = None
    input: InputOptions = dataclasses.field(default_factory=InputOptions)
    progress: bool = True


def estimate(
    build: Callable[..., object],
    data: Any,
    *,
    budget: int | str | None = None,
    max_sample: int | str | None = None,
    settings: Mapping[str, int] | None = None,
    time_limit: float = 60,
    scan: bool = True,
    seed: int = 0,
    allow_writes: bool = False,
    allow_network: bool = False,
    flame_graph: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    skip_rows: int | None = None,
    header: Header = None,
    records: RecordKind | None = None,
    progress: bool = True,
) -> Forecast:
    """Forecast the peak memory of `build(data)`, by running it in child processes.

    It is run on the whole of `data` if that fits `time_limit` and the free memory, or on samples.

    `data` is a file, a folder or a list of files, and `build` gets a sample in the same form; or
    an int, and it gets smaller ones; or a sequence, and it gets some of the items. A build that
    opens the files by their own paths finds the sample there, and need not take an argument.

    budget: what the verdict is judged against. It may be more than this machine has.
    max_sample: no trial gets more than this share ("4%"), size or number of items, and the whole
        is not run. By default samples grow for as long as that pays, up to a quarter of the input.
    settings: sizes passed to `build` as keywords. If it does not fit, lower values are tried.
    time_limit: the seconds for a whole run, and for the trials, apart from their start-ups.
    scan: False skips reading whole files, at the price of a wider range.
    allow_writes: let trials change real files. By default their writes go to scratch.
    allow_network: let trials reach servers and processes that they did not start. By default they
        can only read from the Hugging Face Hub, and a build that tries more gets no forecast.
    flame_graph: a new HTML file, for memray's flame graph of a trial.
    encoding, sep, skip_rows, header, records: how files are cut into records, as in `map_to_disk`.

    Raises the build's own error if it fails on the whole input or before it reads its sample, and
    `InputError` for an input that cannot be read.
    """
    if not callable(build):
        raise TypeError(f"estimate takes the build function first, not {type(build).__name__}")
    options = Options(
        *(budget, max_sample, settings or {}, time_limit, scan, seed, allow_writes, allow_network),
        flame_graph=None if flame_graph is None else os.fspath(flame_graph),
        input=InputOptions(
            encoding=encoding, sep=sep, skip_rows=skip_rows, header=header, records=records
        ),
        progress=progress,
    )
    name = getattr(build, "__name__", "the build")
    check_keywords(build, name, options.settings)
    function = FunctionBuild(build, name)
    function.preload = [each for each in function.own_imports() if each in sys.modules]
    result = forecast(lambda _: function, data, options, is_in_caller=True)
    step = next_step(result, build, data, options.settings, budget, sys._getframe(1))
    return dataclasses.replace(result, next_command=step)


def forecast(
    make_build: Callable[[Data], Build], data: Any, options: Options, *, is_in_caller: bool
) -> Forecast:
    caller_bytes = tree_usage_bytes()
    budget = resolve_budget(options.budget, used_bytes=caller_bytes, capped=False)
    _check(options)
    limit_s = min(options.time_limit, _MAX_TIME_LIMIT_S)
    try:
        with scratch_folder() as scratch, ExitStack() as stack:
            given = Data(
                *(data, scratch, options.max_sample, options.scan),
                *(options.seed, options.input, options.progress),
            )
            build, started_at = make_build(given), time.monotonic()
            allowed = Permissions(options.allow_writes, options.allow_network)
            if reason := why_not_here(build, allowed):
                return no_forecast(build.label, given.whole, budget, reason)
            spare_bytes = min(int(detect_limit().headroom_bytes * _SPARE_SHARE), _MAX_TRIAL_BYTES)
            cap = Budget(spare_bytes, "what this machine can spare")
            runner = stack.enter_context(Runner(build, given.whole, scratch, cap, allowed))
            on_trial = _show_progress(stack, runner, limit_s) if options.progress else len
            forecaster = Forecaster(
                *(runner, given, budget, options.settings, Clock(limit_s), on_trial),
                *(caller_bytes if is_in_caller else None, options.flame_graph),
            )
            result = forecaster.forecast()
            if result.verdict in ("tight", "exceeds"):
                command = tokenize_command(forecaster.runs, given, options.budget)
                result = dataclasses.replace(result, tokenize_command=command)
            return dataclasses.replace(result, seconds=time.monotonic() - started_at)
    finally:
        release_memory(collect=False)


def _check(options: Options) -> None:
    if options.flame_graph and os.path.lexists(options.flame_graph):
        raise InputError(f"{options.flame_graph} exists: give the flame graph a new name")
    if not options.time_limit > 0:
        raise InputError(f"time_limit is a number of seconds above 0, not {options.time_limit!r}")
    for name, value in options.settings.items():
        if not isinstance(value, int) or value < 1:
            raise InputError(f"the setting {name}={value!r} is not a size: give a positive int")


def _show_progress(stack: ExitStack, runner: Runner, limit_s: float) -> Callable[[str], object]:
    report = stack.enter_context(shown_progress("Trials", unit="seconds"))
    started_at = time.monotonic()

    def show(label: str | None = None) -> None:
        report(time.monotonic() - started_at, limit_s, label)

    runner.on_reading = show
    return show
