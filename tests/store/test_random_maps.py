import os
import random
import sys

import pytest
from support import ROOT, run_command


@pytest.mark.native
@pytest.mark.timeout(0)
@pytest.mark.parametrize("seeds", [(0, 4), pytest.param((4, 9), marks=pytest.mark.slow)])
def test_random_tables_give_plain_pythons_rows(tmp_path, seeds):
    """The first 13 seeds cover each format and each container, and any 91 each pair of them."""
    count = int(os.environ.get("FUZZ_EXAMPLES", 0))
    seeds = (random.randrange(10**9), count) if count else seeds
    command = [sys.executable, ROOT / "tests" / "store" / "random_maps.py", *seeds]
    outcome = run_command(command, cwd=tmp_path, timeout_s=200 + 20 * count)
    assert outcome.status == 0, outcome.stdout[-300:] + outcome.stderr[-4000:]
