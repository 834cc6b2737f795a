import runpy
import sys
from pathlib import Path

import pytest
from support import run_command

from memguard._profile.remedies import PILE_REMEDIES, REMEDIES

pytestmark = pytest.mark.native

SCRIPT = Path(__file__).with_name("jobs.py")
JOBS = runpy.run_path(str(SCRIPT))["JOBS"]
ADVICE = {**{key: remedy.advice for key, remedy in REMEDIES.items()}, **PILE_REMEDIES}


def test_every_remedy_has_a_job():
    assert {ADVICE[name] for name in JOBS} == {*ADVICE.values()}


def test_each_stop_names_its_remedy_and_that_finishes_the_job(tmp_path):
    """One test, so that the libraries are imported once: import datasets, transformers."""
    env = {"POLARS_MAX_THREADS": "2", "RAYON_NUM_THREADS": "2", "HF_HUB_OFFLINE": "1"}
    facts = run_command([sys.executable, SCRIPT], cwd=tmp_path, env=env, timeout_s=280).facts
    wrong = {}
    for name, job in JOBS.items():
        stop, result = str(facts.get(f"failing_{name}")), facts.get(f"mended_{name}")
        first_for_a_call = [key for key in REMEDIES if ADVICE[key] in stop][:1]
        if ADVICE[name] not in stop or first_for_a_call != [name] * (name in REMEDIES):
            wrong[f"failing_{name}"] = stop
        if result != job.result:
            wrong[f"mended_{name}"] = result
    assert wrong == {}
