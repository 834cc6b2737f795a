"""What the sweep is given, and what it finds."""

from dataclasses import dataclass, field

MODES = ("budgets", "nth", "interrupt", "spill", "plain")


@dataclass(frozen=True)
class Operation:
    """Source code, so that only the child which runs it imports its libraries.

    It should need 16-80 MiB and under 0.2 s, and give the same result each time.
    """

    libraries: str  # import names with spaces between, the main one first; "python" is CPython
    setup: str  # runs once, in an empty folder
    work: str  # the body of a function, whose last expression is the result
    earlier: str = ""  # data that a stop must leave whole; by default, the inputs that `work` names
    least: dict[str, tuple[int, int]] = field(default_factory=dict)  # versions, by library
    env: dict[str, str] = field(default_factory=dict)  # set before its libraries are imported

    def uses(self, libraries):
        return not set(libraries).isdisjoint(self.libraries.split())


@dataclass(frozen=True)
class Settings:
    seed: int = 1
    budget_count: int = 20
    first_count: int = 8  # each of this many first allocations is refused in turn
    spread_count: int = 8  # and this many of the later ones
    interrupt_count: int = 10
    hang_s: float = 120


@dataclass
class Result:
    """How one operation fared in one mode."""

    name: str
    mode: str
    stop_count: int = 0
    finish_count: int = 0
    step: str = ""  # the last one that was begun
    note: str = ""
    fault: str = ""  # death, hang, wrong result, damaged input, exception or lost trip
    detail: str = ""

    @property
    def is_failure(self):
        """What a library does on a plain Ctrl-C is no fault of the guard."""
        return bool(self.fault) and (self.mode != "interrupt" or self.step == "setup")
