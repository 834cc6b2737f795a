import json

import pytest
from click.testing import CliRunner
from support import run_cli

import memguard
from memguard._cli.main import _memguard

COMMANDS = ["estimate", "run", "profile", "map", "tokenize", "scan", "limits", "last"]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_has_an_example_and_fits_80_columns(command):
    text = CliRunner().invoke(_memguard, [*command, "--help"], prog_name="memguard").output
    assert f"  memguard {' '.join(command)}" in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


def test_version():
    assert run_cli("--version").stdout == f"memguard {memguard.__version__}\n"


def test_limits_shows_the_source_and_the_protections():
    env = {"SLURM_MEM_PER_NODE": "700", "MEMGUARD_NO_CORE": "1"}
    found = json.loads(run_cli("limits", "--json", env=env).stdout)
    assert (found["schema"], found["limit"]) == (1, 700 << 20)
    assert "Slurm" in found["source"]
    active = {each["name"]: each["active"] for each in found["protections"]}
    assert (active["gate"], active["tokenizers"]) == (False, True)


def test_a_forecast_has_colour_and_clean_lines(tmp_path):
    (tmp_path / "a.txt").write_text("word\n" * 9999)
    env = {"TERM": "xterm", "FORCE_COLOR": "1"}
    text = run_cli("estimate", "a.txt", cwd=tmp_path, env=env).stdout
    assert text.startswith("\x1b[1;32mfits") and text.endswith("\n")
    assert " \n" not in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("estimate", "files, or --size"),
        ("estimate a.txt --budget 12", "12GB"),
        ("estimate a.txt --max-sample lots", "'4%'"),
        ("estimate a.txt --recipe tokenize", "--tokenizer"),
        ("estimate a.txt --build gone.py:build", "gone.py"),
        ("estimate a.txt --flame-graph a.txt", "exists"),
        ("estimate --size 9 -- python prep.py", "put {}"),
        ("estimate a.txt -- no-such-program {}", "$PATH"),
        ("run --downsize n=4 -- true", "put {n}"),
        ("run --grace 5s -- true", "not a number of seconds"),
        ("scan a.txt --encoding klingon", "klingon"),
        ("tokenize gone.txt --tokenizer x --block-size 9 --out o", "no such file"),
    ],
)
def test_misuse_names_the_fix(tmp_path, arguments, words):
    (tmp_path / "a.txt").write_text("word\n" * 9999)
    outcome = run_cli(*arguments.split(), cwd=tmp_path)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert words in outcome.stderr
    assert "Traceback" not in outcome.stderr
