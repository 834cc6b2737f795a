import os
import signal
import sys
from pathlib import Path

import pytest
from sample_text import write_text


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep the tests' records and budgets apart from the developer's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        # A background job ignores SIGINT, and its children would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        patch.delenv("MEMGUARD_BUDGET", raising=False)
        yield


@pytest.fixture(scope="session")
def stdlib_corpus(tmp_path_factory):
    """About 8 MB of real text, one paragraph a line, from the standard library's source."""
    return write_text(tmp_path_factory.mktemp("corpus") / "stdlib.txt")


@pytest.fixture(scope="session")
def legacy_env():
    """The environment in which a child sees the versions in legacy-requirements.txt."""
    folder = Path(sys.prefix, "legacy")
    assert folder.is_dir(), f"{folder} is missing: `make test` installs it"
    return {"PYTHONPATH": str(folder)}


def pytest_collection_modifyitems(config, items):
    """With $MEMGUARD_NO_CORE, the suite checks all that should work without the C core."""
    if os.environ.get("MEMGUARD_NO_CORE"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("native")])
        items[:] = [item for item in items if not item.get_closest_marker("native")]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip there means that something is missing."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
