"""The next commands that a forecast offers. Each can be pasted, and gives the same result."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from memguard._forecast.builds import takes_an_argument
from memguard._forecast.inputs import Data
from memguard._forecast.result import Forecast
from memguard._forecast.trials.measure import Run
from memguard._locations import ipython_shell
from memguard._profile.origins import is_ours

_TOKENIZED_SHARE = 0.8  # of the text, in one call; the rest may be blank lines and line ends


def next_step(
    result: Forecast,
    build: object,
    data: Any,
    settings: Mapping[str, int],
    budget: int | str | None,
    caller: FrameType,
) -> str | None:
    """Code that runs the build under a guard, using the names that `caller` has for things."""
    if result.verdict == "unknown":
        return None
    spills = result.verdict != "fits"
    if is_ours(caller.f_code.co_filename):
        return _magic(spills, budget)
    names = caller.f_globals  # reading its locals would keep them alive
    name, given = _name_of(build, names), _as_source(data, names)
    options = [f"budget={budget!r}"] * (budget is not None) + ["spill=True"] * spills
    words = [given] * takes_an_argument(build, settings) + [f"{k}={v}" for k, v in settings.items()]
    if not name or None in words:
        return None
    module = _name_of(sys.modules["memguard"], names)
    call = f"result = {name}({', '.join(map(str, words))})"
    step = f"with {module or 'memguard'}.guard({', '.join(options)}): {call}"
    return step if module else f"import memguard\n{step}"


def tokenize_command(runs: Sequence[Run], data: Data, budget: int | str | None) -> str | None:
    """The equivalent command, if the build passes all its lines to a tokenizer in one call."""
    run = next((each for each in runs[::-1] if {"tokenize", "tokenizer"} <= {*each.events}), None)
    if not run or not data.described or not data.is_plain_text:
        return None
    call = run.events["tokenize"]
    if not call["is_plain"] or call["size"] < _TOKENIZED_SHARE * run.sample.size_bytes:
        return None
    scan = None if call["max_length"] else data.quick_scan()
    # Without truncation, allow one token for each byte, plus the special tokens.
    block_size = call["max_length"] or (scan and scan.longest_line_bytes + 8)
    if not block_size:
        return None
    encoding = ["--encoding", data.options.encoding] if data.options.encoding else []
    paths, name = data.described.listing.paths, run.events["tokenizer"]["name"]
    command = tokenize_words(paths, name, block_size, budget, encoding)
    if not ipython_shell():
        return command
    start = "!" if shutil.which("memguard") else f"!{shlex.quote(sys.executable)} -m "
    return start + command.replace("{", "{{").replace("}", "}}").replace("$", "$$")


def tokenize_words(
    paths: Sequence[str], name: str, block_size: int, budget: int | str | None, more: Sequence[str]
) -> str:
    out = unused_name(os.path.splitext(os.path.basename(os.path.abspath(paths[0])))[0] + ".tokens")
    options = ["--tokenizer", name, "--block-size", str(block_size), *more, "--out", out]
    return shlex.join(["memguard", "tokenize", *paths, *options, *budget_words(budget)])


def budget_words(budget: int | str | None) -> list[str]:
    return [] if budget is None else ["--budget", f"{budget}{'B' * isinstance(budget, int)}"]


def unused_name(stem: str) -> str:
    names = (stem + (f"-{number}" if number > 1 else "") for number in range(1, 10**6))
    return next(name for name in names if not os.path.lexists(name))


def _magic(spills: bool, budget: int | str | None) -> str:
    """The same cell under a guard or, if its text is unknown, the magic that guards every cell."""
    shell: Any = ipython_shell()
    cells = shell.history_manager.input_hist_raw if shell else []
    first, _, body = (cells[-1] if cells else "").strip().partition("\n")
    words = ["--spill"] * spills + [str(budget)] * (budget is not None)
    if first.startswith("%%memguard") and "--estimate" in first:
        return " ".join(["%%memguard", *words]) + f"\n{body}"
    return " ".join(["%memguard on", *words])


def _as_source(data: Any, names: Mapping[str, object]) -> str | None:
    if isinstance(data, (str, int)):
        return repr(data)
    if (name := _name_of(data, names)) or not isinstance(data, os.PathLike):
        return name
    return f"__import__('pathlib').Path({os.fspath(data)!r})"


def _name_of(value: object, names: Mapping[str, object]) -> str | None:
    return next((k for k, v in list(names.items()) if v is value and not k.startswith("_")), None)
