import runpy
import sys
from pathlib import Path

import pytest
from support import run_command

from memguard._profile.remedies import REMEDIES

pytestmark = pytest.mark.native

SCRIPT = Path(__file__).with_name("jobs.py")
JOBS = runpy.run_path(str(SCRIPT))["JOBS"]


def test_every_remedy_has_a_job():
    assert REMEDIES.keys() <= JOBS.keys()


def test_each_stop_names_its_remedy_and_that_finishes_the_job(tmp_path):
    """One test, so that the libraries are imported once: import datasets, transformers."""
    env = {"POLARS_MAX_THREADS": "2", "RAYON_NUM_THREADS": "2", "HF_HUB_OFFLINE": "1"}
    facts = run_command([sys.executable, SCRIPT], cwd=tmp_path, env=env, timeout_s=280).facts
    wrong = {}
    for name, job in JOBS.items():
        stop, result = str(facts.get(f"failing_{name}")), facts.get(f"mended_{name}")
        advised = [key for key, remedy in REMEDIES.items() if remedy.advice in stop]
        if advised[:1] != [name][: name in REMEDIES] or ("map_to_disk" not in stop and not advised):
            wrong[f"failing_{name}"] = stop
        if result != job.result:
            wrong[f"mended_{name}"] = result
    assert wrong == {}
