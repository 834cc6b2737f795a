import compileall
import os
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from sampling import open_samples
from support import MIB

from memguard._forecast import estimate, trials
from memguard._forecast.builds import CommandBuild
from memguard._forecast.trials.environment import Permissions
from memguard._forecast.trials.runner import Runner
from memguard._host.budget import Budget


@pytest.fixture(scope="session", autouse=True)
def compiled_hooks():
    """As pip leaves them. Only trials import these, and a trial cannot keep their bytecode."""
    compileall.compile_dir(Path(trials.__file__).with_name("site"), quiet=1)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working folder, with an input in it."""
    (tmp_path / "in.txt").write_text("".join(f"{n:>31}\n" for n in range(100_000)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def forecast_of():
    """What `memguard estimate --json` gives for a command, without the cost of starting that."""

    def run(command, data="in.txt", **options):
        build = CommandBuild([*map(str, command)])
        options = estimate.Options(**{"max_sample": "25%", "progress": False, **options})
        return estimate.forecast(lambda _: build, data, options, is_in_caller=False).to_dict()

    return run


@pytest.fixture
def trials_of(home):
    """Runs Python code in trials, and gives them back. An error in one fails the test."""
    (home / "few.txt").write_text("line\n" * 100)

    def run(code, count=1, **allowed):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "build.py").write_text(textwrap.dedent(code))
            build = CommandBuild([sys.executable, f"{scratch}/build.py"])
            samples = open_samples(scratch, os.path.abspath("few.txt"), "50%", is_scanned=False)
            cap = Budget(2000 * MIB, "")
            with Runner(build, samples, scratch, cap, Permissions(**allowed)) as runner:
                runs = [runner.run(10, {}, timeout_s=120) for _ in range(count)]
        for each in runs:
            assert each.has_finished, str(each.error)
        return runs

    return run


@pytest.fixture
def blocked_action_of(trials_of):
    """The action for which one trial of the code was ended, or None."""

    def run(code, **allowed):
        (trial,) = trials_of(code, **allowed)
        return trial.blocked and trial.blocked.action

    return run
