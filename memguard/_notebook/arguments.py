"""The arguments of `%%memguard`. A mistake is IPython's one-line UsageError."""

from __future__ import annotations

import argparse
import re
import shlex
from typing import NoReturn

from IPython.core.error import UsageError

from memguard._sizes import parse_budget


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See %memguard?")


def _names(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    if not all(name.isidentifier() for name in names):
        raise UsageError(f"{text!r} is not a variable's name. Put a budget before the options")
    return names


def parse(line: str) -> argparse.Namespace:
    parser = _Parser(prog="%%memguard", add_help=False, allow_abbrev=False)
    parser.add_argument("size", nargs="*")
    parser.add_argument("--budget")
    parser.add_argument("--estimate")
    for flag in ("--isolate", "--trace", "--warn", "--no-gate", "--keep-frames"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--keep", "--downsize"):
        parser.add_argument(flag, nargs="+", action="extend", default=[])
    try:
        options = parser.parse_intermixed_args(shlex.split(line, comments=True))
    except ValueError as error:
        parser.error(str(error))
    for flag in ("keep", "downsize"):  # a budget may follow the names
        words = getattr(options, flag)
        options.size += [word for word in words if re.match(r"[+.\d]|(colab|kaggle)$", word)]
        setattr(
            options, flag, [n for word in words if word not in options.size for n in _names(word)]
        )
    options.budget = checked_budget(options.budget or " ".join(options.size))
    if options.keep and not options.isolate:
        parser.error("--keep goes with --isolate; other cells keep all their variables")
    if options.estimate and (options.isolate or options.downsize):
        parser.error("--estimate runs the cell on samples only, so it goes alone")
    is_tuned = options.trace or options.warn or options.no_gate or options.keep_frames
    if is_tuned and (options.estimate or options.isolate or options.downsize):
        parser.error("--trace, --warn, --no-gate and --keep-frames are for a plain guarded cell")
    return options


def checked_budget(text: str) -> str | None:
    try:
        return parse_budget(text).text if text else None
    except ValueError as error:
        raise UsageError(str(error)) from None
