import gc
import inspect
import os
import re
import signal
import sys
from pathlib import Path
from unittest import mock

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


@pytest.fixture(autouse=True)
def restored_environment():
    """Dask sets malloc's variables in this process, and later tests' children would get them."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="module", autouse=True)
def frozen_imports(request):
    """Each retry in this process collects garbage, and would read every library's objects."""
    if request.path.parent.name in ("resize", "store"):
        gc.collect()
        gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def stdlib_corpus(tmp_path_factory):
    """About 8 MB of real text, one paragraph a line, from the standard library's source."""
    return write_text(tmp_path_factory.mktemp("corpus") / "stdlib.txt")


@pytest.fixture(scope="session")
def legacy_env():
    """The environment in which a child sees the versions in legacy-requirements.txt."""
    folder = Path(sys.prefix, "legacy")
    assert folder.is_dir(), f"{folder} is missing: `make test` installs it"
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path(__file__).parent.parent)])}


@pytest.fixture(params=["libtcmalloc_minimal.so.4", "libjemalloc.so.2"])
def allocator(request):
    """The path of each other malloc in turn, for LD_PRELOAD."""
    path = Path(sys.prefix, "allocators", request.param)
    if not path.exists():
        pytest.skip(f"{path} is missing: `make test` fetches it, or says why it cannot")
    return str(path)


def pytest_addoption(parser):
    parser.addoption(
        "--without",
        action="append",
        default=[],
        metavar="LIBRARY",
        help="deselect the tests whose code imports this library",
    )


def pytest_collection_modifyitems(config, items):
    """With $MEMGUARD_NO_CORE, the suite checks all that should work without the C core."""

    def is_left_out(item):
        if os.environ.get("MEMGUARD_NO_CORE") and item.get_closest_marker("native"):
            return True
        return any(_imports(item, library) for library in config.getoption("without"))

    left_out = [item for item in items if is_left_out(item)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def _imports(item, library):
    """Looks in the test, its parameters, and what those name among its module's constants."""
    if library == "transformers" and "legacy_env" in item.fixturenames:
        return True
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    tables = [v for name, v in vars(item.module).items() if name.isupper() and isinstance(v, dict)]
    cases = [table.get(key) for table in tables for key in parameters if isinstance(key, str)]
    source = inspect.getsource(item.function)
    named = [vars(item.module).get(name) for name in re.findall(r"\b[A-Z_]+\b", source)]
    code = f"{source} {[*parameters, *cases, *(each for each in named if isinstance(each, str))]}"
    return bool(re.search(rf"(from |import ([\w. ]+, )*){re.escape(library)}\b", code))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip there means that something is missing."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
