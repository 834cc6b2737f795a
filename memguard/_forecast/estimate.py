"""`memguard.estimate`, and what the command line shares with it."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from memguard._corpus.scan import Scan
from memguard._corpus.source import Format
from memguard._display.progress import progress as shown_progress
from memguard._errors import InputError
from memguard._forecast import confine
from memguard._forecast.builds import Build, CommandBuild, FunctionBuild
from memguard._forecast.forecaster import Forecaster
from memguard._forecast.inputs import samples_of
from memguard._forecast.result import Forecast
from memguard._forecast.samples import Samples
from memguard._forecast.series import Series
from memguard._forecast.trial import Runner
from memguard._host.budget import Budget, resolve_budget
from memguard._host.limits import detect_limit
from memguard._host.release import release_memory
from memguard._host.scratch import scratch_folder
from memguard._host.tree import tree_use_bytes
from memguard._sizes import GIB

_log = logging.getLogger("memguard")

_SPARE_SHARE = 0.75  # of what is free; the rest is for the caller and the machine
_MOST_TRIAL_BYTES = 8 * GIB


@dataclass(frozen=True)
class Options:
    budget: int | str | None = None
    max_sample: int | str | None = None
    settings: Mapping[str, int] = dataclasses.field(default_factory=dict)
    time_limit: float = 60
    scan: bool = True
    seed: int = 0
    allow_writes: bool = False
    flame_graph: str | None = None
    encoding: str | None = None
    progress: bool = True
    format: Format | None = None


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
    flame_graph: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    progress: bool = True,
) -> Forecast:
    """Forecast the peak memory of `build(data)`, by running it on samples in child processes.

    `data` is a file, a folder or a list of files, and `build` gets a sample in the same form; or
    an int, and it gets smaller ones; or a sequence, and it gets some of the items.

    budget: what the verdict is judged against. It may be more than this machine has.
    max_sample: no trial gets more than this share ("4%", the default), size or number of items.
    settings: sizes passed to `build` as keywords. If it does not fit, lower values are tried.
    time_limit: about how many seconds all the trials may take.
    scan: False skips reading whole files, at the price of a wider range.
    allow_writes: let trials change real files. By default their writes go to scratch or fail.
    flame_graph: a new HTML file, for memray's flame graph of a trial.

    Raises the build's own error if a trial fails, and `InputError` for a file that is not text.
    """
    if not callable(build):
        raise TypeError(f"estimate takes the build function first, not {type(build).__name__}")
    options = Options(
        *(budget, max_sample, settings or {}, time_limit, scan, seed, allow_writes),
        *(None if flame_graph is None else os.fspath(flame_graph), encoding, progress),
    )
    name = getattr(build, "__name__", "the build")
    result = forecast(lambda *_: FunctionBuild(build, name), data, options, is_in_caller=True)
    return dataclasses.replace(result, next_command=_next_step(result))


def forecast(
    make_build: Callable[[Samples, Scan | None], Build],
    data: Any,
    options: Options,
    *,
    is_in_caller: bool,
) -> Forecast:
    caller_bytes = tree_use_bytes()
    budget = resolve_budget(options.budget, used_bytes=caller_bytes, capped=False)
    _check(options)
    try:
        with scratch_folder() as scratch:
            samples = samples_of(
                data,
                scratch,
                max_sample=options.max_sample,
                scan=options.scan,
                seed=options.seed,
                encoding=options.encoding,
                format=options.format,
                progress=options.progress,
            )
            scan = samples.scan
            build = make_build(samples, scan)
            _warn_of_writes(build, options)
            spare_bytes = min(int(detect_limit().headroom_bytes * _SPARE_SHARE), _MOST_TRIAL_BYTES)
            cap = Budget(spare_bytes, "what this machine can spare")
            runner = Runner(build, samples, scratch, cap, options.allow_writes)
            with ExitStack() as stack:
                report = _reporter(stack, options, "Trials", unit="done")
                numbers = iter(range(1000))
                series = Series(
                    runner,
                    options.settings,
                    options.time_limit,
                    lambda label: report(next(numbers), None, label),
                )
                caller = caller_bytes if is_in_caller else None
                return Forecaster(series, budget, scan, caller, options.flame_graph).forecast()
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


def _reporter(
    stack: ExitStack, options: Options, label: str, unit: str = "bytes"
) -> Callable[..., object]:
    return (
        stack.enter_context(shown_progress(label, unit=unit))
        if options.progress
        else lambda *_: None
    )


def _warn_of_writes(build: Build, options: Options) -> None:
    if options.allow_writes or confine.can_confine() or getattr(build, "is_recipe", False):
        return
    what = "this command" if isinstance(build, CommandBuild) else "native code, such as torch.save"
    _log.warning(
        "memguard: trials really run the build. Writes from Python go to scratch, but on this "
        "system writes by %s cannot be stopped: point them at the temp folder or {out}.",
        what,
    )


def _next_step(result: Forecast) -> str | None:
    if result.verdict == "unknown":
        return None
    if result.verdict != "exceeds":
        return "with memguard.guard(): ...  # around the real build"
    if helpful := {each.name: each.largest_fitting for each in result.settings if each.helps}:
        return f"memguard.downsize(build, {helpful})"
    return "memguard.map_batches(step, items)  # and write each result to disk"
