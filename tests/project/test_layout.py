import ast
import re
from importlib.util import resolve_name

import pytest
from support import ROOT, run_python

# A part imports only those before it.
LAYERS = """
_sizes _locations _errors _core _host _spill _display _corpus _profile _process _guard _isolate
_resize _store _forecast _cli _notebook _pytest_plugin dask __main__ __init__
"""
ORDER = LAYERS.split()


def imported_names(source, package):
    """Each dotted name that any import statement in the source reaches."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def part_of(name):
    """The package's public names, and the package itself, are those of `__init__`."""
    part = [*name.split("."), ""][1]
    return part if part in ORDER else "__init__"


def upward_imports(source, path):
    own = ORDER.index(path.split("/")[1].removesuffix(".py"))
    names = imported_names(source, package=".".join(path.split("/")[:-1]))
    ours = [name for name in names if name.split(".")[0] == "memguard"]
    return [n for n in ours if n != "memguard.__version__" and ORDER.index(part_of(n)) > own]


def test_no_import_runs_upward():
    sources = {
        path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
        for path in (ROOT / "memguard").rglob("*.py")
    }
    assert "memguard/_guard/guard.py" in sources
    found = {path: upward_imports(source, path) for path, source in sources.items()}
    assert {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from memguard._guard.guard import Guard",
        "import os, memguard._guard.guard",
        "import memguard",
        "from memguard import _sizes, _guard",
        "from memguard import guard",
        "from .._guard import guard",
        "from .. import _guard",
        "def draw():\n    from memguard._guard import guard",
        "if TYPE_CHECKING:\n    from memguard._guard.guard import Guard",
    ],
)
def test_the_check_sees_each_way_to_import(source):
    assert len(upward_imports(source, "memguard/_display/html.py")) == 1
    allowed = "from . import chart\nfrom .. import _host\nfrom memguard._sizes import MIB"
    assert upward_imports(allowed, "memguard/_display/html.py") == []


def test_importing_and_guarding_load_no_heavy_library():
    code = "import sys\nwith memguard.guard(): report(names=list(sys.modules))"
    heavy = {"rich", "click", "memray", "numpy", "tokenizers", "datasets", "IPython", "dask"}
    assert heavy.isdisjoint(run_python(code).facts["names"])


def test_the_slices_name_tests_that_exist():
    listed = (ROOT / "tests" / "environments" / "slice_tests.txt").read_text()
    for path, name in re.findall(r"(tests/\S+\.py)(?:::(\w+))?", listed):
        source = (ROOT / path).read_text("utf-8")
        assert not name or f"def {name}(" in source, name
