"""The Python that a forecast offers as the next step. It can be pasted as it is."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import FrameType
from typing import Any

from memguard._forecast.builds import takes_an_argument
from memguard._forecast.result import Forecast
from memguard._profile.frames import is_ours
from memguard._sizes import MIB

_STORE_BYTES = 120 * MIB  # `datasets` and its imports take 80 to 100, and a batch needs the rest


def next_step(
    result: Forecast,
    build: object,
    data: Any,
    settings: Mapping[str, int],
    budget: object,
    caller: FrameType,
) -> str | None:
    """The build and the data are called what they are called in `caller`."""
    if result.verdict == "unknown":
        return None
    is_magic = is_ours(caller.f_code.co_filename)
    names = {} if is_magic else caller.f_globals  # a look at its locals would keep them alive
    given, limit = _spelled(data, names), [f"budget={budget!r}"] * (budget is not None)
    values = {**settings, **{s.name: s.largest_fitting or s.value for s in result.settings}}
    if result.verdict == "exceeds" and not any(each.helps for each in result.settings):
        if not given or isinstance(data, int) or not suits_map_to_disk(result):
            return None
        rows = "lambda batch: [{'record': str(each)} for each in batch]"
        arguments = ", ".join([rows, given, f"out={unused_name('built')!r}", *limit])
        return f"memguard.map_to_disk({arguments})  # put your build's rows in the lambda"
    if is_magic:
        return f"%memguard on {budget or ''}".strip()
    if not (name := _name_of(build, names)) or not given:
        return None
    words = [given] * takes_an_argument(build, values) + [f"{k}={v}" for k, v in values.items()]
    return f"with memguard.guard({''.join(limit)}): result = {name}({', '.join(words)})"


def suits_map_to_disk(result: Forecast) -> bool:
    """Whether the build grows with its records, and the budget has room for Arrow beside it."""
    return result.growth == "linear" and result.budget > (result.baseline or 0) + _STORE_BYTES


def unused_name(stem: str) -> str:
    names = (stem + (f"-{number}" if number > 1 else "") for number in range(1, 10**6))
    return next(name for name in names if not os.path.lexists(name))


def _spelled(data: Any, names: Mapping[str, object]) -> str | None:
    if isinstance(data, (str, int)):
        return repr(data)
    path = repr(os.fspath(data)) if isinstance(data, os.PathLike) else None
    return _name_of(data, names) or path


def _name_of(value: object, names: Mapping[str, object]) -> str | None:
    return next((k for k, v in list(names.items()) if v is value and not k.startswith("_")), None)
