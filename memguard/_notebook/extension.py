"""`%load_ext memguard`: the magics, and their arguments."""

from __future__ import annotations

import argparse
import re
import shlex
import sys
import threading
from collections import deque
from typing import Any, NoReturn

from IPython.core.error import UsageError

from memguard._display import guard_words
from memguard._display.terminal import plain_text, printable, rows
from memguard._guard.guard import Guard
from memguard._host.budget import Budget
from memguard._host.limits import detect_limit
from memguard._host.tree import tree_use_bytes
from memguard._notebook import holdings, modes
from memguard._notebook.meter import Meter
from memguard._notebook.rewriting import CellWrapper, mark_cell
from memguard._profile import record
from memguard._profile.death import last_report
from memguard._resize.attempts import fixed_budget
from memguard._sizes import MIB, format_bytes, parse_budget

_ROOM_TO_CLEAN_UP_BYTES = 16 * MIB
_LISTED_VARIABLES, _LISTED_CELLS = 8, 15
_HELP = "See %memguard?"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. {_HELP}")


def _names(text: str) -> list[str]:
    names = [name for name in text.split(",") if name]
    if not all(name.isidentifier() for name in names):
        raise UsageError(f"{text!r} is not a variable's name. Put a budget before the options")
    return names


def _parse(line: str) -> argparse.Namespace:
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
    options.budget = _checked_budget(options.budget or " ".join(options.size))
    if options.keep and not options.isolate:
        parser.error("--keep goes with --isolate; other cells keep all their variables")
    if options.estimate and (options.isolate or options.downsize):
        parser.error("--estimate runs the cell on samples only, so it goes alone")
    is_tuned = options.trace or options.warn or options.no_gate or options.keep_frames
    if is_tuned and (options.estimate or options.isolate or options.downsize):
        parser.error("--trace, --warn, --no-gate and --keep-frames are for a plain guarded cell")
    return options


def _checked_budget(text: str) -> str | None:
    try:
        return parse_budget(text).text if text else None
    except ValueError as error:
        raise UsageError(str(error)) from None


class Session:
    """One shell's state. Rewritten cells reach it as `get_ipython()._memguard`."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.results: list[object] = []
        self.wrapper = CellWrapper()
        self._source = ""  # of the cell that is running
        self._cells: deque[tuple[int, str, Guard, int]] = deque(maxlen=_LISTED_CELLS)
        self._is_on = False
        self._budget: Budget | None = None
        self._next = threading.local()  # subshells run cells on other threads

    def magic(self, line: str, cell: str | None = None) -> Any:
        """Guard, isolate, downsize or forecast a cell, so that it cannot take the kernel down.

        %%memguard 12GB                   guard this cell; by default at the notebook's budget
        %%memguard --isolate --keep ds    run it in a child and bring the named variables back
        %%memguard --downsize batch_size  rerun it with that variable smaller until it fits
        %%memguard --estimate path        run it on samples, with that variable naming each
        %memguard on 12GB                 guard every cell, until `%memguard off`
        %memguard                         show the use, the largest variables and each cell's peak
        %memguard release                 forget shown results (Out) and old tracebacks

        A budget is such as 12GB, 80%, +500MB or colab. A plain guarded cell also takes --trace
        (show the report, with memray too), --warn (do not stop), --no-gate (refuse no request)
        and --keep-frames (for %debug).
        """
        if cell is None:
            return self._line_magic(line)
        options, shell = _parse(line), self._shell
        code = modes.cell_code(shell, cell, leaves_kernel=bool(options.isolate or options.estimate))
        if options.estimate:
            budget = options.budget or self._notebooks_budget_text()
            return modes.run_estimate(shell, code, options.estimate, budget)
        if options.isolate:
            budget = options.budget or self._notebooks_budget_text(is_for_child=True)
            return modes.run_isolated(shell, code, options.keep, options.downsize, budget)
        if options.downsize:
            budget = options.budget or self._notebooks_budget_text()
            return modes.run_downsized(shell, code, options.downsize, budget)
        with self.cell(line), self.guard():
            return code.run(shell.user_ns)

    def cell(self, line: str) -> Meter:
        options = _parse(self._shell.var_expand(line))
        guard = Guard(
            options.budget or self._notebooks_budget(),
            action="warn" if options.warn else "raise",
            gate=not options.no_gate,
            trace=options.trace,
            keep_frames=options.keep_frames,
        )
        return self._metered(guard, reports_quick_cells=True)

    def every_cell(self) -> Meter:
        return self._metered(Guard(self._notebooks_budget()), reports_quick_cells=False)

    def guard(self) -> Guard:
        """The guard of the meter that was just made."""
        guard: Guard = vars(self._next).pop("guard")
        return guard

    def _notebooks_budget(self) -> Budget | None:
        """A kernel that is over its budget must still run the cell that frees memory."""
        budget = self._budget if self._is_on else None
        if budget and (least_bytes := tree_use_bytes() + _ROOM_TO_CLEAN_UP_BYTES) > budget.bytes:
            print(
                f"memguard: at the budget of {format_bytes(budget.bytes)}. See %memguard",
                file=sys.stderr,
            )
            return Budget(least_bytes, "a little above the use, to clean up in")
        return budget

    def _notebooks_budget_text(self, *, is_for_child: bool = False) -> str | None:
        """A child gets what the kernel leaves of it."""
        if not (budget := self._notebooks_budget()):
            return None
        return f"{max(1, (budget.bytes - is_for_child * tree_use_bytes()) // MIB)}MiB"

    def before_cell(self, info: object = None) -> None:
        self._source = str(getattr(info, "raw_cell", ""))
        self.results.clear()
        self.wrapper.wraps_next_cell = self._is_on

    def mark(self, lines: list[str]) -> list[str]:
        return mark_cell(lines, self._shell.transform_cell)

    def _metered(self, guard: Guard, *, reports_quick_cells: bool) -> Meter:
        self._next.guard = guard
        is_live = hasattr(self._shell, "kernel")  # a terminal cannot redraw an output
        number, source = len(self._shell.history_manager.input_hist_raw) - 1, self._source

        def on_end() -> None:
            kept_bytes = (tree_use_bytes() if guard.stopped else guard.used) - guard.baseline
            code = (line for line in source.splitlines() if line.strip()[:1] not in ("", "#", "%"))
            self._cells.append((number, next(code, "")[:40], guard, kept_bytes))

        return Meter(guard, on_end, is_live=is_live, reports_quick_cells=reports_quick_cells)

    def _line_magic(self, line: str) -> None:
        word, _, rest = line.partition("#")[0].strip().partition(" ")
        if word == "on":
            self._budget, self._is_on = fixed_budget(_checked_budget(rest.strip())), True
            budget = format_bytes(self._budget.bytes) if self._budget else "what is free"
            print(f"memguard: every cell is now guarded, at {budget}.")
        elif word == "off" and not rest:
            self._is_on = False
        elif word in ("release", "--release") and not rest:
            before_bytes = tree_use_bytes()
            holdings.release(self._shell)
            print(f"memguard: released {format_bytes(max(0, before_bytes - tree_use_bytes()))}.")
        elif not word:
            print(self._status())
        else:
            raise UsageError(
                f"%memguard takes on, off or release, not {line!r}. For a cell: %%memguard"
            )

    def _status(self) -> str:
        used_bytes, limit = tree_use_bytes(), detect_limit()
        variables, shown_bytes, traceback_bytes = holdings.survey(self._shell)
        listed = variables[:_LISTED_VARIABLES]
        table = rows(
            *((f"{format_bytes(each.bytes):>9}", each.name, each.kind) for each in listed),
            (f"{format_bytes(shown_bytes):>9}", "Out", "results that were shown"),
            (f"{format_bytes(traceback_bytes):>9}", "tracebacks", "variables of failed code"),
        )
        return (
            f"{format_bytes(used_bytes)} in use, {format_bytes(limit.headroom_bytes)} free, limit "
            f"{format_bytes(limit.limit_bytes)} ({limit.source})\n{plain_text(table)}\n"
            f"Sizes are estimates. `%memguard release` frees the last two.{self._cells_table()}"
        )

    def _cells_table(self) -> str:
        listed = [
            (
                f"In[{number}]",
                f"{format_bytes(guard.peak):>9}",
                f"{format_bytes(kept_bytes):>9}",
                "stopped" * guard.stopped,
                first_line,
            )
            for number, first_line, guard, kept_bytes in self._cells
        ]
        head = ("Cell", f"{'Peak':>9}", f"{'Kept':>9}", "", "")
        return f"\n\n{plain_text(rows(head, *listed))}" if listed else ""


def load_ipython_extension(shell: Any) -> None:
    unload_ipython_extension(shell)
    session = shell._memguard = Session(shell)
    shell.register_magic_function(session.magic, "line_cell", "memguard")
    shell.input_transformers_cleanup.append(session.mark)
    shell.ast_transformers.append(session.wrapper)
    shell.events.register("pre_run_cell", session.before_cell)
    if unseen := record.take_unseen():
        print(printable(f"memguard: {guard_words.death(unseen)}", keep_lines=True))
        if (report := last_report(unseen)) and report.lines:
            print(f"\n{report!r}")


def unload_ipython_extension(shell: Any) -> None:
    if session := vars(shell).get("_memguard"):  # it stays, for the cell that is running
        if session.wrapper in shell.ast_transformers:
            shell.input_transformers_cleanup.remove(session.mark)
            shell.ast_transformers.remove(session.wrapper)
            shell.events.unregister("pre_run_cell", session.before_cell)
        for kind in ("line", "cell"):
            shell.magics_manager.magics[kind].pop("memguard", None)
