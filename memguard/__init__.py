"""Forecast, guard and downsize dataset builds, so that they stop running out of RAM."""

from __future__ import annotations

__version__ = "0.2.0"

TYPE_CHECKING = False  # Importing typing for this would double the time of `import memguard`.
if TYPE_CHECKING:
    from memguard._corpus.findings import Finding as Finding
    from memguard._corpus.scan import Scan as Scan
    from memguard._corpus.scanning import scan as scan
    from memguard._errors import BudgetExceeded as BudgetExceeded
    from memguard._errors import ChildFailed as ChildFailed
    from memguard._errors import InputError as InputError
    from memguard._errors import MemguardWarning as MemguardWarning
    from memguard._errors import RecordFailed as RecordFailed
    from memguard._forecast.estimate import estimate as estimate
    from memguard._forecast.result import Forecast as Forecast
    from memguard._guard.adapters.duck_db_spill import spill as spill
    from memguard._guard.guard import Guard as Guard
    from memguard._guard.guard import guard as guard
    from memguard._isolate.function import isolated as isolated
    from memguard._notebook.extension import load_ipython_extension as load_ipython_extension
    from memguard._notebook.extension import unload_ipython_extension as unload_ipython_extension
    from memguard._profile.report import Report as Report
    from memguard._resize.attempts import Attempt as Attempt
    from memguard._resize.attempts import Downsized as Downsized
    from memguard._resize.attempts import attempts as attempts
    from memguard._resize.attempts import downsize as downsize
    from memguard._resize.batches import map_batches as map_batches
    from memguard._resize.plan import AttemptRecord as AttemptRecord
    from memguard._store.map import map_to_disk as map_to_disk
    from memguard._store.skipped import Skipped as Skipped
    from memguard._store.tokenizing.tokenize import tokenize_file as tokenize_file

# Each public name is loaded on first use, from the module given here.
_MODULES = {
    "BudgetExceeded": "_errors",
    "ChildFailed": "_errors",
    "InputError": "_errors",
    "MemguardWarning": "_errors",
    "Guard": "_guard.guard",
    "guard": "_guard.guard",
    "spill": "_guard.adapters.duck_db_spill",
    "Report": "_profile.report",
    "isolated": "_isolate.function",
    "Attempt": "_resize.attempts",
    "Downsized": "_resize.attempts",
    "attempts": "_resize.attempts",
    "downsize": "_resize.attempts",
    "AttemptRecord": "_resize.plan",
    "map_batches": "_resize.batches",
    "Finding": "_corpus.findings",
    "Scan": "_corpus.scan",
    "scan": "_corpus.scanning",
    "map_to_disk": "_store.map",
    "RecordFailed": "_errors",
    "Skipped": "_store.skipped",
    "tokenize_file": "_store.tokenizing.tokenize",
    "Forecast": "_forecast.result",
    "estimate": "_forecast.estimate",
    "load_ipython_extension": "_notebook.extension",
    "unload_ipython_extension": "_notebook.extension",
}

__all__ = sorted(name for name in _MODULES if "ipython" not in name)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "dask":
            return import_module("memguard.dask")
        if name not in _MODULES:
            raise AttributeError(f"module 'memguard' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"memguard.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
