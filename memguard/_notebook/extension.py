"""`%load_ext memguard`: the magics, and the state that they keep in a shell."""

from __future__ import annotations

import sys
import threading
from collections import deque
from typing import Any

from IPython.core.error import UsageError

from memguard._display import guard_words
from memguard._display.terminal import printable
from memguard._errors import BudgetExceeded
from memguard._guard.guard import Guard, warn_on_stderr
from memguard._host.budget import Budget
from memguard._host.release import release_memory
from memguard._host.tree import tree_usage_bytes
from memguard._notebook import arguments, modes, retained, tracebacks
from memguard._notebook.figures import Figures
from memguard._notebook.meter import Meter
from memguard._notebook.rewriting import CellWrapper
from memguard._notebook.status import GuardedCell, status
from memguard._profile import record
from memguard._profile.postmortem import last_report
from memguard._resize.attempts import fixed_budget
from memguard._sizes import MIB, format_bytes
from memguard._spill.folder import Spill, choose_folder

_CLEAN_UP_HEADROOM_BYTES = 16 * MIB
_LISTED_CELLS = 15


class Session:
    """One shell's state. Rewritten cells reach it as `get_ipython()._memguard`."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.wrapper = CellWrapper(shell)
        self._source = ""  # of the cell that is running
        self._cells: deque[GuardedCell] = deque(maxlen=_LISTED_CELLS)
        self._is_on = False
        self._budget: Budget | None = None
        self._spill: Spill = False
        self._next = threading.local()  # subshells run cells on other threads

    def magic(self, line: str, cell: str | None = None) -> Any:
        """Guard, isolate, downsize or forecast a cell, so that it cannot crash the kernel.

        %%memguard 12GB                   stop this cell at a budget; by default the notebook's
        %%memguard --spill                finish it, by moving what does not fit to disk
        %%memguard --isolate --keep ds    run it in a child process, and bring `ds` back
        %%memguard --downsize batch_size  rerun it with that variable smaller until it fits
        %%memguard --estimate path        forecast its peak, with that variable or file as input
        %memguard on 12GB                 guard every cell, until `%memguard off`
        %memguard on --spill              the same, but spill instead of stopping
        %memguard                         show the memory usage, variables and each cell's peak
        %memguard release                 free old results (Out) and old tracebacks

        A budget looks like 12GB, 80%, +500MB or colab. Further options:

        --spill-dir FOLDER  where to spill
        --trace             show the report, with memray's lines too
        --warn              warn at the budget instead of stopping
        --no-gate           never fail an allocation; stop only after the memory is taken
        --keep-frames       keep the stopped code's variables, for %debug
        --no-check          with --downsize: retry even if the cell changed an earlier variable

        --estimate takes these options of `memguard estimate`: --time-limit, --max-sample,
        --allow-writes, --allow-network, --no-scan, --seed, --flame-graph, --encoding, --sep,
        --skip-rows, --header, --no-header and --records.
        """
        if cell is None:
            return self._line_magic(line)
        options, shell = arguments.parse(line), self._shell
        code, budget = modes.cell_code(shell, line, cell), options.budget
        if options.estimate:
            budget = budget or self._notebooks_budget_text()
            return modes.run_estimate(shell, code, options.estimate, budget, options.for_estimate)
        if options.isolate:
            budget = budget or self._notebooks_budget_text(is_for_child=True)
            modes.run_isolated(
                shell,
                code,
                options.keep,
                options.downsize,
                budget,
                check=options.check,
                spill=options.spill or self._spill,
            )
        elif options.downsize:
            budget = budget or self._notebooks_budget_text()
            modes.run_downsized(shell, code, options.downsize, budget, check=options.check)
        else:
            with self.cell(line), self.guard(), self.figures():
                code.run(shell.user_ns, {})
        return None

    def cell(self, line: str) -> Meter:
        options = arguments.parse(self._shell.var_expand(line))
        is_stopping = "action" not in options.for_guard
        spill = options.spill or (is_stopping and self._spill)
        budget = options.budget or self._notebooks_budget(spill)
        is_relative = str(options.budget).startswith("+")  # then freeing memory first gains nothing
        for_guard = {"spill": spill, "spill_option": "--spill to the %%memguard line"}
        return self._metered(
            budget,
            for_guard | options.for_guard,
            reports_quick_cells=True,
            mentions_old_results=not is_relative,
        )

    def every_cell(self) -> Meter:
        for_guard = {"spill": self._spill, "spill_option": "--spill to `%memguard on`"}
        return self._metered(
            self._notebooks_budget(self._spill), for_guard, reports_quick_cells=False
        )

    def guard(self) -> Guard:
        """The guard of the meter that was just made."""
        guard: Guard = vars(self._next).pop("guard")
        return guard

    def figures(self) -> Figures:
        return Figures(self._shell)

    def show(self, value: object) -> None:
        sys.displayhook(value)

    def _notebooks_budget(self, spill: Spill = False) -> Budget | None:
        """A kernel that is over its budget must still run the cell that frees memory."""
        budget = self._budget if self._is_on else None
        if (
            budget
            and not spill
            and (least_bytes := tree_usage_bytes() + _CLEAN_UP_HEADROOM_BYTES) > budget.bytes
        ):
            print(
                f"memguard: the notebook has reached its budget of {format_bytes(budget.bytes)}. "
                "Run %memguard to see what holds the memory.",
                file=sys.stderr,
            )
            return Budget(least_bytes, "just above the current usage, so that you can clean up")
        return budget

    def _notebooks_budget_text(self, *, is_for_child: bool = False) -> str | None:
        """A child gets what the kernel leaves of it."""
        if not (budget := self._notebooks_budget()):
            return None
        return f"{max(1, (budget.bytes - is_for_child * tree_usage_bytes()) // MIB)}MiB"

    def before_cell(self, info: object = None) -> None:
        self._source = str(getattr(info, "raw_cell", ""))
        self.wrapper.wraps_next_cell = self._is_on
        _bind_package(self._shell)  # again, after %reset

    def _metered(
        self,
        budget: Budget | str | None,
        for_guard: dict[str, Any],
        *,
        reports_quick_cells: bool,
        mentions_old_results: bool = True,
    ) -> Meter:
        warnings: list[str] = []  # a terminal has no live meter to show them
        on_rise = warnings.append if hasattr(self._shell, "kernel") else warn_on_stderr
        self._next.guard = guard = Guard(budget, **for_guard, on_rise=on_rise)
        number, source = len(self._shell.history_manager.input_hist_raw) - 1, self._source

        # Freed pages stay resident and are reused, which would blur "Kept" and widen "+500MB".
        release_memory(collect=False)

        def on_end(error: BaseException | None) -> None:
            release_memory(collect=False)
            kept_bytes = tree_usage_bytes() - guard.baseline
            self._cells.append(GuardedCell(number, source, guard.peak, kept_bytes, guard.stopped))
            if guard.stopped and mentions_old_results and isinstance(error, BudgetExceeded):
                error.args = ("\n".join([str(error), *retained.advice(self._shell, guard.budget)]),)

        return Meter(self._shell, guard, on_end, warnings, reports_quick_cells=reports_quick_cells)

    def _line_magic(self, line: str) -> None:
        word, _, rest = line.partition("#")[0].strip().partition(" ")
        if word == "on":
            options = arguments.parse_on(rest)
            self._spill = options.spill and choose_folder(options.spill)
            self._budget, self._is_on = fixed_budget(options.budget), True
            budget = format_bytes(self._budget.bytes) if self._budget else "the free memory"
            beyond = f" What does not fit goes to {self._spill}." * bool(self._spill)
            print(f"memguard: every cell is now guarded, with {budget} as its budget.{beyond}")
        elif word == "off" and not rest:
            self._is_on = self._spill = False
        elif word == "release" and not rest:
            before_bytes = tree_usage_bytes()
            retained.release(self._shell)
            print(f"memguard: released {format_bytes(max(0, before_bytes - tree_usage_bytes()))}.")
        elif not word:
            print(status(self._shell, self._cells))
        else:
            raise UsageError(
                f"%memguard takes on, off or release, not {line!r}. To guard one cell, start it "
                "with %%memguard"
            )


def _bind_package(shell: Any) -> None:
    """Advice such as `memguard.map_to_disk(...)` must run when it is pasted."""
    if "memguard" not in shell.user_ns:
        shell.push({"memguard": sys.modules["memguard"]}, interactive=False)


def load_ipython_extension(shell: Any) -> None:
    unload_ipython_extension(shell)
    session = shell._memguard = vars(shell).get("_memguard") or Session(shell)
    _bind_package(shell)
    tracebacks.install(shell)
    shell.register_magic_function(session.magic, "line_cell", "memguard")
    shell.input_transformers_cleanup.append(session.wrapper.mark)
    shell.ast_transformers.append(session.wrapper)
    shell.events.register("pre_run_cell", session.before_cell)
    if unseen := record.take_unseen():
        text = guard_words.death(unseen, "Earlier, another guarded process")
        print(printable(f"memguard: {text}", keep_lines=True))
        if (report := last_report(unseen)) and report.lines:
            print(f"\n{report!r}")


def unload_ipython_extension(shell: Any) -> None:
    if session := vars(shell).get("_memguard"):  # it stays, for this cell and %reload_ext
        if session.wrapper in shell.ast_transformers:
            shell.input_transformers_cleanup.remove(session.wrapper.mark)
            shell.ast_transformers.remove(session.wrapper)
            shell.events.unregister("pre_run_cell", session.before_cell)
            tracebacks.uninstall(shell)
        for kind in ("line", "cell"):
            shell.magics_manager.magics[kind].pop("memguard", None)
