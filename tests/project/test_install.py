"""memguard as pip installs it: from a wheel, the sdist or a git URL, and into Colab's packages."""

import json
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
import tokenizers
from packaging.requirements import Requirement
from setuptools.config.pyprojecttoml import load_file
from support import ROOT, run_command

from memguard._cli.main import _memguard

ENVIRONMENTS = ROOT / "tests" / "environments"
BUILD = [sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check"]
NO_COMPILER = {"CC": "false"}
REQUIRE_CORE = {"MEMGUARD_REQUIRE_CORE": "1"}
NEED_THE_CORE = {"watchdog", "gate", "spilling"}
JOB = """
import sys
def lengths(lines):
    return [{"length": len(line)} for line in lines]
if __name__ == "__main__":
    kept = ["x" * n for n in range(int(sys.argv[1]))]
"""
DEATH = """
import os, time, memguard
with memguard.guard("1GB"):
    while not any(files for _, _, files in os.walk("state")):
        time.sleep(0.05)
    os.kill(os.getpid(), 9)
"""


def run(*command, status=0, **options):
    outcome = run_command(command, **options)
    assert outcome.status == status, f"{command}\n{outcome.stdout}\n{outcome.stderr}"
    return outcome


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    for name in ("PYTHONPATH", "MEMGUARD_NO_CORE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def project(tmp_path):
    """A git repository of the project, without anything that was built in the checkout."""
    copy, built = tmp_path / "project", shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "memguard", copy / "memguard", ignore=built)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    for words in ("init -q", "add .", "-c user.name=t -c user.email=t@t commit -qm t"):
        run("git", *words.split(), cwd=copy)
    return copy


def empty_venv(python, folder):
    """Returns its site-packages."""
    run(python, "-m", "venv", "--without-pip", folder)
    return next(folder.glob("lib/*/site-packages"))


def installed(target, venv, env=None):
    """Installs into a new venv that borrows the tests' libraries. Returns the package's files."""
    site = empty_venv(sys.executable, venv)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir", "--no-index"]
    run(
        venv / "bin/python", "-m", "pip", "install", "--ignore-installed", *options, target, env=env
    )
    files = (path for path in (site / "memguard").rglob("*") if path.is_file())
    return {str(path.relative_to(site)): path.read_bytes() for path in files}


def check_every_command(venv, folder):
    folder.mkdir()
    (folder / "job.py").write_text(JOB)
    (folder / "a.txt").write_text("".join(f"line {n} of text\n" for n in range(200)))
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "line": 1}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    python, unused = venv / "bin/python", set(_memguard.list_commands(None))
    env = {"XDG_STATE_HOME": str(folder / "state")}

    def memguard(words, status=0):
        unused.discard(words.split()[0])
        arguments = [python if word == "python" else word for word in words.split()]
        return run(venv / "bin/memguard", *arguments, status=status, cwd=folder, env=env)

    def answer(words):
        return json.loads(memguard(f"{words} --json").stdout)

    assert answer("scan a.txt")["lines"] == 200
    assert answer("estimate a.txt --budget 2GB")["verdict"] == "fits"
    assert "Default budget" in memguard("limits").stdout
    assert "Peak" in memguard("profile -- python job.py 10000").stderr
    memguard("run --budget 100MB -- python job.py 70000", status=125)
    run(python, "-c", DEATH, status=-9, cwd=folder, env=env)
    assert "No guarded process" not in memguard("last").stdout
    assert "200 rows" in memguard("map job.py:lengths a.txt --out mapped").stdout
    tokenize = "tokenize a.txt --tokenizer tokenizer.json --block-size 8 --out tokens"
    assert "200 rows" in memguard(tokenize).stdout
    assert not unused


def sources(project):
    """The files that every install must have."""
    names = run("git", "ls-files", "memguard", ":!memguard/_native", cwd=project).stdout.split()
    return {name: (project / name).read_bytes() for name in names}


def active_layers(venv):
    found = json.loads(run(venv / "bin/memguard", "limits", "--json").stdout)
    return {each["name"] for each in found["protections"] if each["active"]}


@pytest.mark.native
@pytest.mark.slow
def test_a_wheel_has_both_c_libraries_and_they_work(project, tmp_path):
    # The wheel is built from the sdist, so one compilation shows that both are complete.
    (compiler := tmp_path / "quick-cc").write_text('#!/bin/sh\nexec cc "$@" -O0 -g0\n')
    compiler.chmod(0o755)
    run(*BUILD, "--outdir", tmp_path, project, env={**REQUIRE_CORE, "CC": str(compiler)})
    (wheel,), venv = tmp_path.glob("*.whl"), tmp_path / "venv"
    files = installed(wheel, venv, NO_COMPILER)
    for compiled in ("_core", "_spill/libspill"):
        del files[f"memguard/{compiled}{sysconfig.get_config_var('EXT_SUFFIX')}"]
    assert files == sources(project)
    assert active_layers(venv) >= NEED_THE_CORE
    run(venv / "bin/python", Path(__file__).with_name("smoke.py"), cwd=tmp_path)


def test_a_wheel_for_others_is_not_built_without_the_core(project):
    outcome = run(*BUILD, "--wheel", project, status=1, env={**REQUIRE_CORE, **NO_COMPILER})
    assert "building 'memguard._core'" in outcome.stdout
    assert not list(project.glob("dist/*"))


@pytest.mark.slow
def test_the_sdist_and_a_git_url_give_every_command_without_a_compiler(project, tmp_path):
    run(*BUILD, "--sdist", "--outdir", tmp_path, project)
    (sdist,), venv = tmp_path.glob("*.tar.gz"), tmp_path / "git"
    assert installed(sdist, tmp_path / "sdist", NO_COMPILER) == sources(project)
    assert installed(f"git+{project.as_uri()}", venv, NO_COMPILER) == sources(project)
    assert active_layers(venv).isdisjoint(NEED_THE_CORE)
    check_every_command(venv, tmp_path / "jobs")


@pytest.mark.slow
def test_installing_into_colab_changes_none_of_its_packages(tmp_path):
    """pip plans the install. It knows a package by its metadata, so Colab's need no content."""
    python = run(ENVIRONMENTS / "find_python.sh", "3.13", Path(sys.prefix)).stdout.strip()
    site = empty_venv(python, tmp_path / "colab")
    pins = dict(re.findall(r"(?m)^(\w+)==([\d.]*\d)", (ENVIRONMENTS / "colab.txt").read_text()))
    assert pins["rich"] == "13.9.4"
    for name, version in pins.items():
        (folder := site / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "colab/bin/python", "--quiet"]
    project = load_file(ROOT / "pyproject.toml")["project"]
    plan = run(*pip, "install", "--dry-run", "--report", "-", *project["dependencies"]).stdout
    added = {each["metadata"]["name"].lower() for each in json.loads(plan)["install"]}
    assert "memray" in added
    assert added.isdisjoint(pins)
    for extra in project["optional-dependencies"].values():
        for needed in map(Requirement, extra):
            assert needed.name not in pins or pins[needed.name] in needed.specifier, needed
