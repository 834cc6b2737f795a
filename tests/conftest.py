import os
import sys
from pathlib import Path

import pytest
from support import write_stdlib_text


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """Keep the tests' records and budgets apart from the developer's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("MEMGUARD_BUDGET", raising=False)
        yield


@pytest.fixture(scope="session")
def stdlib_corpus(tmp_path_factory):
    """About 8 MB of real text, one paragraph a line, from the standard library's source."""
    return write_stdlib_text(tmp_path_factory.mktemp("corpus") / "stdlib.txt")


@pytest.fixture(scope="session")
def legacy_env():
    """The environment in which a child sees the versions in legacy-requirements.txt."""
    folder = Path(sys.prefix, "legacy")
    assert folder.is_dir(), f"{folder} is missing: `make test` installs it"
    return {"PYTHONPATH": str(folder)}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip there means that something is missing."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
