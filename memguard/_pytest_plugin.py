"""The pytest plugin. pytest loads it for every run, so it imports the guard only on use."""

from __future__ import annotations

from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("memguard").addoption(
        "--memguard",
        metavar="BUDGET",
        help="Fail each test that goes over this memory budget, such as +500MB or 4GB.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "memguard(budget, **options): stop and fail this test at a memory budget, such as '+500MB'",
    )
    if (budget := config.getoption("memguard")) is not None:
        from memguard._sizes import parse_budget

        try:
            parse_budget(budget)
        except ValueError as error:
            raise pytest.UsageError(f"--memguard: {error}") from None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: Any) -> None:
    marker, default = item.get_closest_marker("memguard"), item.config.getoption("memguard")
    if marker is None and default is None:
        return
    from memguard._errors import BudgetExceeded
    from memguard._guard.guard import guard

    arguments, options = (marker.args, dict(marker.kwargs)) if marker else ((), {})
    if not arguments:
        options.setdefault("budget", default)
    guarded = guard(*arguments, **options)

    def runtest() -> None:
        __tracebackhide__ = True
        del item.runtest
        try:
            with guarded:
                item.runtest()
        except BudgetExceeded:
            # For a unittest.TestCase, pytest would show the refusal that unittest has caught.
            vars(item).pop("_excinfo", None)
            raise

    item.runtest = runtest
