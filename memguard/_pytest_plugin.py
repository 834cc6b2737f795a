"""The pytest plugin. pytest loads it for every run, so it imports the guard only on use."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

_PEAKS = "memguard_peaks"  # set on an item, then on its report, which xdist sends to the controller


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("memguard")
    group.addoption(
        "--memguard",
        metavar="BUDGET",
        help="Fail each test that goes over this memory budget, such as +500MB or 4GB.",
    )
    group.addoption(
        "--memguard-peaks",
        metavar="N",
        type=int,
        help="Show the N tests that need the most memory (N=0 for all).",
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
    if (config.getoption("memguard_peaks") or 0) < 0:
        raise pytest.UsageError("--memguard-peaks takes a number of tests, or 0 for all")


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    is_for_all = any(config.getoption(name) is not None for name in ("memguard", "memguard_peaks"))
    if is_for_all or any(item.get_closest_marker("memguard") for item in session.items):
        config.pluginmanager.register(_Guards(config))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if (count := config.getoption("memguard_peaks")) is None:
        return
    from memguard._sizes import format_bytes

    reports = [r for each in terminalreporter.stats.values() for r in each if hasattr(r, _PEAKS)]
    reports.sort(key=lambda report: -getattr(report, _PEAKS)[0])
    terminalreporter.write_sep("=", f"highest {count} memory peaks" if count else "memory peaks")
    for report in reports[: count or None]:
        added_bytes, peak_bytes, is_stopped = getattr(report, _PEAKS)
        terminalreporter.write_line(
            f"{'+' + format_bytes(added_bytes):>10} to {format_bytes(peak_bytes):>8}  "
            f"{report.nodeid}{' (stopped)' * is_stopped}"
        )


class _Guards:
    """Runs each test's call in a guard, so that earlier tests do not affect its result."""

    def __init__(self, config: pytest.Config) -> None:
        self._default = config.getoption("memguard")
        self._lists_peaks = config.getoption("memguard_peaks") is not None
        self._collected_bytes = _trimmed_usage_bytes(collect=True)
        self._fixture_bytes: dict[str, int] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None]:
        before_bytes = _trimmed_usage_bytes(collect=False)
        yield
        added_bytes = _trimmed_usage_bytes(collect=False) - before_bytes
        self._fixture_bytes[fixturedef.argname] = max(added_bytes, 0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        marker = item.get_closest_marker("memguard")
        is_limited = marker is not None or self._default is not None
        if not is_limited and not self._lists_peaks:
            return
        from memguard._errors import BudgetExceeded
        from memguard._guard.guard import Guard, guard
        from memguard._host.ballast import fill_freed_memory

        arguments, options = (marker.args, dict(marker.kwargs)) if marker else ((), {})
        guard(*arguments, **options)  # only to validate the options
        budget = arguments[0] if arguments else options.pop("budget", self._default)

        def runtest() -> None:
            __tracebackhide__ = True
            del item.runtest
            _trimmed_usage_bytes(collect=True)
            ballast = fill_freed_memory()
            others_bytes = self._others_bytes(item)
            if is_limited:
                guarded = Guard(_adjusted_budget(budget, others_bytes), **options)
            else:
                guarded = Guard(action="warn", is_reported=False)
            try:
                with guarded:
                    item.runtest()
            except BudgetExceeded:
                # For a unittest.TestCase, pytest would show the MemoryError that unittest caught.
                vars(item).pop("_excinfo", None)
                raise
            finally:
                ballast.clear()
                added_bytes = guarded.peak - guarded.baseline
                setattr(item, _PEAKS, (added_bytes, guarded.peak - others_bytes, guarded.stopped))

        item.runtest = runtest

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any) -> Generator[None, Any]:
        report = (yield).get_result()
        if report.when == "call" and hasattr(item, _PEAKS):
            setattr(report, _PEAKS, vars(item).pop(_PEAKS))

    def _others_bytes(self, item: Any) -> int:
        """The memory that earlier tests and their fixtures have left in use."""
        from memguard._host.tree import tree_usage_bytes

        fixtures = (self._fixture_bytes.get(name, 0) for name in getattr(item, "fixturenames", ()))
        return max(tree_usage_bytes() - self._collected_bytes - sum(fixtures), 0)


def _trimmed_usage_bytes(*, collect: bool) -> int:
    from memguard._host.release import release_memory
    from memguard._host.tree import tree_usage_bytes

    release_memory(collect)
    return tree_usage_bytes()


def _adjusted_budget(budget: int | str | None, others_bytes: int) -> Any:
    """An absolute budget is for the test alone, so raise it by what earlier tests left."""
    from memguard._host.budget import resolve_budget
    from memguard._host.tree import tree_usage_bytes
    from memguard._sizes import format_bytes, parse_budget

    if budget is None or (spec := parse_budget(budget)).kind != "bytes":
        return budget
    raised = resolve_budget(int(spec.amount) + others_bytes, used_bytes=tree_usage_bytes())
    source = f"set as {spec.text}, plus {format_bytes(others_bytes)} left by earlier tests"
    return raised if raised.is_detected else raised._replace(source=source)
