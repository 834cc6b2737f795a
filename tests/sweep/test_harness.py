"""The sweep must notice each kind of harm, or a clean sweep proves nothing."""

import json
import random
import sys
import textwrap

import pytest
from support import ROOT, run_command

from sweep.catalogue import LIBRARIES, OPERATIONS
from sweep.digest import digest
from sweep.modes import request_numbers
from sweep.operation import Operation, Result, Settings
from sweep.record import record
from sweep.runner import sweep

FEW = Settings(budget_count=4, interrupt_count=3, hang_s=60)
SOUND = Operation("python", "", "[str(n) for n in range(400_000)]")


def when_stopped(harm):
    """An operation that does this harm as it unwinds."""
    work = f"""
        try:
            rows = [str(n) for n in range(400_000)]
        except BaseException:
            {harm}
            raise
        len(rows) + len(earlier) + hidden.count
    """
    setup = "import os, types; earlier, hidden = [1], types.SimpleNamespace(count=0)"
    return Operation("python", setup, work)


def test_each_harm_is_pinned_to_its_operation_and_the_sweep_goes_on():
    operations = {
        "death": when_stopped("os.abort()"),
        "damaged input": when_stopped("earlier[0] = 2"),
        "wrong result": when_stopped("hidden.count = 1"),
        "exception": when_stopped("hidden.count = None"),
        "": SOUND,
    }
    results = sweep(operations, ["budgets", "interrupt"], FEW)
    assert [result.fault for result in results] == [*operations] * 2
    assert [result.is_failure for result in results] == [True] * 4 + [False] * 6
    assert all(result.stop_count for result in results if not result.fault)
    assert "Aborted" in results[0].detail


def test_a_hang_is_ended():
    operations = {"hangs": Operation("python", "import time", "time.sleep(999)")}
    (result,) = sweep(operations, ["plain"], Settings(hang_s=2))
    assert result.fault == "hang" and result.is_failure


def test_a_death_at_exit_counts():
    operation = Operation("python", "import atexit, os; atexit.register(os.abort)", "1")
    (result,) = sweep({"dies": operation}, ["plain"], FEW)
    assert (result.fault, result.step) == ("death", "exit")


def test_a_guard_that_stops_nothing_is_found_out():
    setup = """
        import contextlib, memguard, types
        blind = types.SimpleNamespace(peak=0, baseline=0, budget=50 * 2**20)
        memguard.guard = lambda budget: contextlib.nullcontext(blind)
    """
    (result,) = sweep({"big": Operation("python", setup, "len(b'x' * 10**8)")}, ["budgets"], FEW)
    assert result.fault == "lost trip"


@pytest.mark.parametrize("request_count", [0, 1, 24, 25, 10**6])
def test_the_first_and_last_allocations_are_refused(request_count):
    settings = Settings(first_count=12, spread_count=12)
    numbers = request_numbers(request_count, settings, random.Random(0))
    assert numbers[:12] == list(range(1, min(request_count, 12) + 1))
    assert max(numbers, default=0) == request_count and len(numbers) <= 25


def test_a_digest_sees_one_changed_cell_and_no_change_of_layout():
    import numpy as np
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    import scipy.sparse

    forms = [
        list,
        np.array,
        scipy.sparse.csr_matrix,
        lambda cells: pd.DataFrame({"n": cells, "s": "x"}),
        lambda cells: pd.Series(1, index=list(map(str, cells))),
        lambda cells: pl.DataFrame({"n": cells}),
        lambda cells: pa.table({"n": [[str(cell)] for cell in cells]}),
    ]
    cells = list(range(5000))
    changed = [*cells[:2500], 7, *cells[2501:]]
    for form in forms:
        assert digest(form(cells)) == digest(form(cells[:])) != digest(form(changed))
    assert digest(pa.chunked_array([[1], [2, 3]])) == digest(pa.chunked_array([[1, 2, 3]]))


def test_only_a_clean_sweep_that_stopped_something_is_recorded(tmp_path):
    path = tmp_path / "callers.json"
    path.write_text(json.dumps({"version": 1, "callers": {"numpy": {"x": 1, "tested": ["2.4"]}}}))
    clean = [Result("a", "budgets", stop_count=1), Result("a", "nth", stop_count=1)]
    for results in ([*clean, Result("b", "nth", fault="death")], [clean[0], Result("a", "nth")]):
        with pytest.raises(ValueError):
            record("numpy", (2, 5), results, path)
    for library in ("numpy", "numpy", "cv2"):
        record(library, (2, 10), clean, path)
    assert json.loads(path.read_text())["callers"] == {"numpy": {"x": 1, "tested": ["2.4", "2.10"]}}


def test_the_catalogue_is_broad_and_is_valid_python():
    assert len(OPERATIONS) >= 120 and len(LIBRARIES) >= 30
    for name, operation in OPERATIONS.items():
        for source in (operation.setup, operation.work, operation.earlier):
            compile(textwrap.dedent(source), name, "exec")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [("struct --mode=plain", 0), ("struct --hang-seconds=0", 1), ("--record=numpy --budgets=1", 2)],
)
def test_the_exit_status(arguments, status):
    outcome = run_command([sys.executable, "-m", "sweep", *arguments.split()], cwd=ROOT / "tests")
    assert outcome.status == status, outcome.stderr
