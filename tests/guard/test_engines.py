"""What a cancelled query leaves behind. test_runaways.py has the overshoot."""

import re

import pytest
from support import run_python
from versions import skip_unless_cancelled
from workloads import ENGINES, GROW

import memguard

pytestmark = pytest.mark.native

# Each engine defines `small()`, which must go on working, and `large()`, which must be stopped.
SURROUNDINGS = """
expected, results, is_done = small(), [], threading.Event()
def on_a_thread(work):
    thread = threading.Thread(target=work); thread.start(); thread.join()
def stopped_with_its_clean_up_whole():
    with rises_less_than(160), stops(), guard("+60MB"):
        try: large()
        finally: results.append(small())
    assert results.pop() == expected
    report(turns=next(turns))
def bystander():
    try:
        while not is_done.wait(0.003): results.append(small(own=True))
    except BaseException as error:
        results.append(repr(error))
def holds_the_guard():
    with guard("+60MB"): yield

turns = iter(range(1, 99))
signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does before each cell
stopped_with_its_clean_up_whole()
on_a_thread(stopped_with_its_clean_up_whole)

skipped = 0
with stops(), guard("+60MB"):
    for _ in range(9):
        try: large()
        except Exception: skipped += 1
assert skipped <= 1

next(holder := holds_the_guard())
with stops():  # and not by KeyboardInterrupt, which would end a run of pytest
    try: large()
    except BudgetExceeded: raise
    except Exception: pass  # the engine's own error, which the trip follows
    time.sleep(999)
with contextlib.suppress(BudgetExceeded): holder.close()

(other := threading.Thread(target=bystander, daemon=True)).start()
for _ in range(4):
    with rises_less_than(160), stops(), guard("+60MB"): large()
is_done.set(); other.join()
assert results and all(each == expected for each in results), results[-1]

with guard("+900MB"):
    threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    try:
        while True: small()
    except (KeyboardInterrupt, RuntimeError) as error:  # DuckDB has its own error for Ctrl-C
        report(ctrl_c=not isinstance(error, BudgetExceeded))
"""

DEFINITIONS = {
    "duckdb": """
import duckdb
db = duckdb.connect()
mine = db.cursor()
def small(own=False):
    return (mine if own else db).sql("from range(99999) select sum(range)").fetchall()
relation = db.sql("select count(*) from (select range, count(*) from range(20000000) group by 1)")
def large(): relation.fetchall()
""",
    "polars": ENGINES["polars_lazy_join"].setup
    + """
def small(own=False):  # a bystander's query would wait its turn behind the block's
    return pl.Series(range(999)).sum() if own else f(999).lazy().sum().collect()["row"][0]
def large(): f(5_000).lazy().join(f(50_000).lazy(), on="key").collect(engine="streaming")
""",
}


@pytest.mark.parametrize("engine", DEFINITIONS)
def test_only_the_blocks_own_query_is_cancelled(engine):
    skip_unless_cancelled(engine)
    outcome = run_python(GROW + DEFINITIONS[engine] + SURROUNDINGS, timeout_s=120)
    assert outcome.facts == {"stopped": True, "turns": 2, "ctrl_c": True}


def test_duckdb_spills_and_fits_when_asked(tmp_path):
    skip_unless_cancelled("duckdb")
    script = """
        import duckdb
        db = duckdb.connect(config={"threads": 2})
        db.execute("set memory_limit = '3GB'")
        limit = lambda: db.cursor().sql("select current_setting('memory_limit')").fetchall()
        sort = "select range, repeat(range::text, 60) s from range(900000) order by hash(range)"
        count = f"select count(*), count(s) from (select * from ({sort}) offset 1)"
        before = limit()
        try:
            with memguard.guard("+200MB"): db.execute(count).fetchall()
        except memguard.BudgetExceeded as error:
            report(text=str(error))
        db.execute("from range(9)")
        with memguard.guard("+200MB"), memguard.spill(db):
            assert db.fetchone() == (0,), "an open result was lost"
            report(rows=db.execute(count).fetchall())
        assert limit() == before
        db.execute("set memory_limit = '64MiB'")
        with memguard.spill(db): assert limit() == [("64.0 MiB",)], "a lower limit was raised"
        with memguard.guard("+60MB"), memguard.spill(closed := duckdb.connect()): closed.close()

        duckdb.__version__ = "9.9.0"
        try:
            with memguard.guard("+20MB"): db.execute(count).fetchall()
        except memguard.BudgetExceeded as error:
            report(untested_cause=type(error.__cause__).__name__)
    """
    facts = run_python(script, cwd=tmp_path).facts
    assert "memguard.spill(" in facts["text"]
    assert facts["rows"] == [[899_999, 899_999]]
    assert facts["untested_cause"] != "InterruptException"


def test_spill_refuses_what_is_no_connection():
    with pytest.raises(TypeError, match="DuckDB connection, not str"), memguard.spill("my.db"):
        pass


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_a_hook_into_a_private_layout_is_disabled_above_its_tested_versions(library):
    script = f"""
        import warnings, {library}
        {library}.__version__ = "99.0.0"
        with warnings.catch_warnings(record=True) as caught, memguard.guard("+50MB"): pass
        report(said=[str(each.message) for each in caught])
    """
    (said,) = run_python(script).facts["said"]
    assert library in said and "99.0.0 is not tested" in said


def test_a_stop_that_came_late_names_the_untested_version():
    script = """
        import numpy as np, pandas as pd
        pd.__version__, keys = "9.9.0", pd.DataFrame({"key": np.zeros(2500, int)})
        try:
            with memguard.guard("+30MB"): keys.merge(keys, on="key")
        except memguard.BudgetExceeded as error:
            report(text=str(error))
    """
    assert re.search("not tested with .*pandas 9.9", run_python(script).facts["text"])


@pytest.mark.parametrize("library", ["pyarrow", "polars", "duckdb"])
def test_an_engine_that_is_imported_inside_the_block_is_adapted(library):
    skip_unless_cancelled(library)
    run_python(f"with memguard.guard(): import {library}", flags=["-Werror::UserWarning"])
