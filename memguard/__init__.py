"""Forecast, guard and downsize dataset builds, so that they stop running out of RAM."""

from __future__ import annotations

__version__ = "0.1.0"

TYPE_CHECKING = False  # Importing typing for this would double the time of `import memguard`.
if TYPE_CHECKING:
    from memguard._errors import BudgetExceeded as BudgetExceeded
    from memguard._errors import InputError as InputError
    from memguard._errors import MemguardWarning as MemguardWarning
    from memguard._watch.guard import Guard as Guard
    from memguard._watch.guard import guard as guard

# Each public name is loaded on first use, from the module given here.
_HOMES = {
    "BudgetExceeded": "_errors",
    "InputError": "_errors",
    "MemguardWarning": "_errors",
    "Guard": "_watch.guard",
    "guard": "_watch.guard",
}

__all__ = sorted(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "dask":
            return import_module("memguard.dask")
        if name not in _HOMES:
            raise AttributeError(f"module 'memguard' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"memguard.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
