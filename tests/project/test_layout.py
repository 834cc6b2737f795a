import ast
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run_command, run_python

# A part imports only those before it. Results draw themselves, through imports made on use.
LAYERS = """
_sizes _errors _core _host _corpus _profile _process _guard _isolate _resize _display _store
_forecast _cli _notebook _pytest_plugin dask __main__ __init__
"""
ORDER = LAYERS.split()


def test_imports_run_one_way():
    for path in (ROOT / "memguard").rglob("*.py"):
        part = path.relative_to(ROOT / "memguard").parts[0].removesuffix(".py")
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("memguard."):
                assert ORDER.index(node.module.split(".")[1]) <= ORDER.index(part), path


def test_importing_and_guarding_load_no_heavy_library():
    code = "import sys\nwith memguard.guard(): report(names=list(sys.modules))"
    heavy = {"rich", "click", "memray", "numpy", "tokenizers", "datasets", "IPython", "dask"}
    assert heavy.isdisjoint(run_python(code).facts["names"])


USE = """
import memguard
from memguard._guard.core import WHY_NO_CORE
assert "site" in memguard.__file__
forecast = memguard.estimate(lambda n: b"x" * n, 10**9, budget="100MB")
assert forecast.verdict == "exceeds"
grow = lambda n: [str(each) for each in range(n)]
assert memguard.downsize(grow, {"n": 2 * 10**6}, budget="+60MB").sizes["n"] < 2 * 10**6
print("polling" if WHY_NO_CORE else "core")
"""


@pytest.mark.native
@pytest.mark.parametrize("source", ["wheel", "sdist", "git", "no_compiler"])
def test_an_installed_copy_works_outside_the_checkout(source, tmp_path):
    def run(*command, **env):
        outcome = run_command(command, cwd=tmp_path, env=env)
        assert outcome.status == 0, outcome.stderr
        return outcome.stdout

    copy, built = tmp_path / "copy", shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "memguard", copy / "memguard", ignore=built)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    target = copy
    if source in ("wheel", "sdist"):
        run(sys.executable, "-m", "build", "--no-isolation", f"--{source}", copy)
        target = next((copy / "dist").iterdir())
    elif source == "git":
        for words in ("init -q", "add .", "-c user.name=t -c user.email=t@t commit -qm t"):
            subprocess.run(["git", *words.split()], cwd=copy, check=True)
        target = f"git+{copy.as_uri()}"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    run(*pip, "--target", "site", target, **({"CC": "false"} if source == "no_compiler" else {}))
    # Without -S, the checkout's own C core would be found through its editable install.
    path = ":".join([str(tmp_path / "site"), *(p for p in sys.path if p.endswith("site-packages"))])
    shown = run(sys.executable, "-S", "-c", USE, PYTHONPATH=path)
    assert shown == ("polling\n" if source == "no_compiler" else "core\n")
