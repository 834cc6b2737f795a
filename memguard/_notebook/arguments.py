"""The arguments of `%%memguard`. A mistake is IPython's one-line UsageError."""

from __future__ import annotations

import argparse
import re
import shlex
from typing import Any, NoReturn

from IPython.core.error import UsageError

from memguard._sizes import parse_budget

# Each flag, with the keyword of `guard` or `estimate` that it sets, and how.
_GUARD_FLAGS: dict[str, dict[str, Any]] = {
    "--trace": {"dest": "trace", "action": "store_true"},
    "--warn": {"dest": "action", "action": "store_const", "const": "warn"},
    "--no-gate": {"dest": "gate", "action": "store_false"},
    "--keep-frames": {"dest": "keep_frames", "action": "store_true"},
}
_ESTIMATE_FLAGS: dict[str, dict[str, Any]] = {
    "--time-limit": {"dest": "time_limit", "type": float},
    "--max-sample": {"dest": "max_sample"},
    "--allow-writes": {"dest": "allow_writes", "action": "store_true"},
    "--allow-network": {"dest": "allow_network", "action": "store_true"},
    "--no-scan": {"dest": "scan", "action": "store_false"},
    "--seed": {"dest": "seed", "type": int},
    "--flame-graph": {"dest": "flame_graph"},
    "--encoding": {"dest": "encoding"},
    "--sep": {"dest": "sep"},
    "--skip-rows": {"dest": "skip_rows", "type": int},
    "--header": {
        "dest": "header",
        "type": lambda text: {"true": True, "false": False}.get(text.lower(), text.split(",")),
    },
    "--no-header": {"dest": "header", "action": "store_false"},
    "--records": {"dest": "records"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See %memguard?")


def _names(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    if not all(name.isidentifier() for name in names):
        raise UsageError(f"{text!r} is not a variable name. If it is a budget, put it first")
    return names


def parse(line: str) -> argparse.Namespace:
    """Its `for_guard` and `for_estimate` are the keywords that were given for those."""
    parser = _Parser(prog="%%memguard", add_help=False, allow_abbrev=False)
    parser.add_argument("size", nargs="*")
    parser.add_argument("--budget")
    parser.add_argument("--estimate")
    parser.add_argument("--isolate", action="store_true")
    parser.add_argument("--spill", action="store_true")
    parser.add_argument("--spill-dir")
    parser.add_argument("--no-check", dest="check", action="store_false")
    for flag in ("--keep", "--downsize"):
        parser.add_argument(flag, nargs="+", action="extend", default=[])
    for flag, how in {**_GUARD_FLAGS, **_ESTIMATE_FLAGS}.items():
        parser.add_argument(flag, default=argparse.SUPPRESS, **how)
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
    options.budget = _checked_budget(options.budget or " ".join(options.size))
    options.spill = options.spill_dir or options.spill
    options.for_guard = _keywords(options, _GUARD_FLAGS)
    options.for_estimate = _keywords(options, _ESTIMATE_FLAGS)
    if options.keep and not options.isolate:
        parser.error("--keep needs --isolate. Without that, a cell keeps all its variables")
    if not options.check and not options.downsize:
        parser.error("--no-check needs --downsize")
    if options.estimate and (options.isolate or options.downsize):
        parser.error("--estimate cannot be combined with --isolate or --downsize")
    if options.spill and (options.estimate or options.downsize):
        parser.error("--spill cannot be combined with --estimate or --downsize")
    if options.for_estimate and not options.estimate:
        parser.error(f"{next(f for f in _ESTIMATE_FLAGS if f in line)} needs --estimate")
    if options.for_guard and (options.estimate or options.isolate or options.downsize):
        flag = next(f for f in _GUARD_FLAGS if f in line)
        parser.error(f"{flag} cannot be combined with --isolate, --downsize or --estimate")
    return options


def _keywords(options: argparse.Namespace, flags: dict[str, dict[str, Any]]) -> dict[str, Any]:
    wanted = [how["dest"] for how in flags.values()]
    return {keyword: value for keyword, value in vars(options).items() if keyword in wanted}


def parse_on(line: str) -> argparse.Namespace:
    """What follows `%memguard on`."""
    options = parse(line)
    if options.for_guard or options.isolate or options.downsize or options.estimate:
        raise UsageError("%memguard on takes only a budget, --spill and --spill-dir")
    return options


def _checked_budget(text: str) -> str | None:
    try:
        return parse_budget(text).text if text else None
    except ValueError as error:
        raise UsageError(str(error)) from None
