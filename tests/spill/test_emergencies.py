"""What a guard that has not asked to spill does with spilling."""

import pytest
from marks import some_slow
from support import MIB, run_python

SLACK_BYTES = 16 * MIB

UNTOUCHED = {
    "a read": "open(__file__, 'rb').read(GIB)",
    "a read of text": "open(__file__).read(GIB)",
    "a raw read": "open(__file__, 'rb', buffering=0).read(GIB)",
    "os.read": "import os; os.read(os.open(__file__, 0), GIB)",
    "a file's buffer": "open(__file__, buffering=GIB).read()",
    "a buffer for writing": "open('/dev/null', 'w', buffering=GIB).write('x')",
    "a copy in chunks": "import io, shutil; shutil.copyfileobj(open(__file__), io.StringIO(), GIB)",
    "a socket": "import socket; a, b = socket.socketpair(); b.close(); a.recv(GIB)",
    "zlib's buffer": "import zlib; zlib.decompress(zlib.compress(b'x'), bufsize=GIB)",
    "at most so many items": "import numpy as np; np.fromfile(__file__, 'u1', count=GIB)",
    "zero bytes": "bytes(GIB)[GIB // 2]",
    "sparse zeros": "import numpy as np; a = np.zeros(GIB); a[:: GIB // 8] = 1",
    "an upper bound": "import numpy as np; a = np.empty((GIB, 2)); a[:1000] = 1; a[:1000].copy()",
    "many that each fit": (
        "import numpy as np; kept = [np.zeros(5 * MIB) for _ in range(50)]; np.ones(2 * MIB)"
    ),
    "like an array": "import numpy as np; np.empty_like(np.broadcast_to(1, GIB))[0] = 1",
    "other kinds of array": (
        "import numpy as np, numpy.ma, numpy.matlib; np.ma.empty(GIB); np.recarray(GIB, 'u1,u1'); "
        "np.matlib.empty((GIB, 1)); np.char.chararray(GIB)"
    ),
    "like a tensor": (
        "import torch; t = torch.empty(GIB); torch.empty_like(t); t.new_empty(GIB); t.new(GIB); "
        "torch.empty_like(t[0].expand(GIB)); t.new_empty_strided([GIB], [1]); "
        "torch.empty_like(t, memory_format=torch.contiguous_format); torch.empty(0).resize_(GIB)"
    ),
    "strings": "import numpy as np; np.empty(GIB // 8, 'U10')[0] = 'x'",
    "at most so many rows": "import numpy as np; np.loadtxt(['1 2'], max_rows=GIB // 4)",
    "Arrow's buffer": "import pyarrow as pa; pa.allocate_buffer(GIB)",
    "Arrow's resizable buffer": "import pyarrow as pa; pa.allocate_buffer(GIB, resizable=True)",
    "a tensor": (
        "import torch; torch.empty(GIB)[:1000] = 1; torch.Tensor(GIB); torch.IntTensor(GIB); "
        "torch.empty_strided([GIB], [1]); torch.empty_permuted([GIB], [0]); "
        "torch.UntypedStorage(GIB)"
    ),
}


@pytest.mark.parametrize("kind", UNTOUCHED)
def test_an_allocation_that_is_never_touched_is_not_stopped(spill_folder, kind):
    libraries = [part for part in UNTOUCHED[kind].split("; ") if part.startswith("import ")]
    code = f"""
        GIB = 1 << 30
        {"; ".join(libraries)}
        with memguard.guard("+150MB") as g:
            for _ in range(20):  # the interpreter specializes a call that it repeats
                {UNTOUCHED[kind]}
        report(spilled=g.spilled)
    """
    assert run_python(code).facts["spilled"] == 0


def test_many_small_ones_are_not_stopped_either(spill_folder):
    code = """
        import numpy as np
        with memguard.guard("+150MB") as g:
            kept = [np.zeros(MIB // 3) for _ in range(200)]
        report(spilled=g.spilled)
    """
    assert run_python(code).facts["spilled"] == 0


TOUCHED = {
    "by one native call": "import numpy as np; np.zeros(60 * MIB).fill(1)",
    "by a loop": "import numpy as np; a = np.empty((60, MIB)); [row.fill(1) for row in a]",
    "by the kernel": "open('/dev/urandom', 'rb').read(500 * MIB)",
}


@pytest.mark.parametrize("kind", TOUCHED)
def test_one_that_is_touched_after_all_is_stopped_within_the_budget(spill_folder, kind):
    code = f"""
        import numpy, os
        try:
            with memguard.guard("+100MB") as g:
                {TOUCHED[kind]}
        except memguard.BudgetExceeded as error:
            report(budget=g.budget, used=error.used, message=str(error))
        os._exit(0)
    """
    outcome = run_python(code, measure=True, spills_to=spill_folder)
    assert outcome.peak_bytes < outcome.facts["budget"] + SLACK_BYTES
    assert outcome.facts["used"] > outcome.facts["budget"] - SLACK_BYTES


@pytest.mark.parametrize(
    ("work", "folder"),
    [
        ("numpy.ones(2**28)", None),
        ("numpy.ma.ones(2**28)", None),
        ("torch.ones(1).new_ones(2**29)", None),
        ("numpy.zeros(2**28)", "/dev/shm"),
    ],
)
def test_any_other_is_refused_and_so_is_each_without_a_disk(spill_folder, work, folder):
    code = f"""
        import {work.partition(".")[0]}
        try:
            with memguard.guard("+100MB") as g:
                {work}
        except memguard.BudgetExceeded as error:
            report(requested=error.requested, spilled=g.spilled)
    """
    facts = run_python(code, env={"MEMGUARD_SPILL_DIR": folder or str(spill_folder)}).facts
    assert facts == {"requested": 2**31, "spilled": 0}


UNSTOPPABLE = {
    "with the GIL": (
        "import orjson; text = b'[' + b'[1.5],' * 4_000_000 + b'1]'",
        "orjson.loads(text)",
    ),
    "SQLite": (
        "import sqlite3; db = sqlite3.connect(':memory:')",
        "db.execute('create table t as with recursive n(i) as (select 1 union all select i + 1 "
        "from n where i < 6000) select randomblob(100000) from n')",
    ),
    "polars": ("import polars as pl", "pl.int_range(70_000_000, eager=True).sum()"),
    "Arrow": (
        "import pyarrow as pa, pyarrow.compute as pc; chunk = pa.array(['word'] * 1000)",
        "pc.binary_repeat(pa.chunked_array([chunk] * 140), 1000)",
    ),
}


@pytest.mark.parametrize("kind", some_slow(UNSTOPPABLE, "SQLite"))
def test_a_call_that_cannot_be_stopped_stays_within_the_limit_until_it_returns(spill_folder, kind):
    setup, work = UNSTOPPABLE[kind]
    code = f"""
        import os
        {setup}
        try:
            with memguard.guard() as g:
                {work}
                report(has_gone_on=True)
        except memguard.BudgetExceeded as error:
            report(message=str(error), spilled=g.spilled)
        os._exit(0)
    """
    options = {"env": {"MEMGUARD_LIMIT": "350MB"}, "measure": True, "spills_to": spill_folder}
    outcome = run_python(code, **options)
    assert outcome.peak_bytes < 350 * MIB and "has_gone_on" not in outcome.facts
    assert outcome.facts["spilled"] > 50 * MIB and "was spilled to disk" in outcome.facts["message"]


def test_an_allocation_past_the_real_limit_is_spilled_if_its_library_may_crash(spill_folder):
    code = """
        import cv2, numpy, os
        from memguard._guard import gauge
        detect = gauge.detect_limit
        def enforced(used_bytes):  # as if a cgroup had set the limit
            return detect(used_bytes=used_bytes)._replace(fatal_bytes=250 * MIB - used_bytes)
        gauge.detect_limit = enforced
        try:
            with memguard.guard() as g:
                cv2.resize(numpy.ones((9, 9, 3), "u1"), (11000, 11000), interpolation=0)
                report(has_gone_on=True)
        except memguard.BudgetExceeded:
            report(spilled=g.spilled)
        os._exit(0)
    """
    options = {"env": {"MEMGUARD_LIMIT": "250MB"}, "measure": True, "spills_to": spill_folder}
    outcome = run_python(code, **options)
    assert outcome.peak_bytes < 250 * MIB and "has_gone_on" not in outcome.facts
    assert outcome.facts["spilled"] > 50 * MIB


def test_a_reading_just_before_spilling_starts_does_not_count_the_process_twice(spill_folder):
    code = """
        import os, time
        from memguard._spill.budget import SharedBudget
        held = b"x" * (100 * MIB)
        budget = SharedBudget(None, is_own=True)
        budget.publish({os.getpid(): (110 * MIB, 0)}, 1000 * MIB, 1000 * MIB)
        budget.join()
        while (need_bytes := budget.take().peak_need_bytes) < 100 * MIB: time.sleep(0.001)
        report(need_bytes=need_bytes)
    """
    assert run_python(code).facts["need_bytes"] < 150 * MIB
