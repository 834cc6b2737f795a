"""Memory, kills, workers and the command, in real processes."""

import os
import re
import signal
import threading
import types

import numpy as np
import pytest
from support import MIB, run_cli, run_python

import memguard
from memguard._store import worker
from memguard._store.worker import Forked

HEAVY = """
import datasets, numpy as np, psutil, os, sys, time
def used():
    info = psutil.Process().memory_info()
    return info.rss - info.shared
def costly(some):
    scratch = [np.ones(400 * MIB if n == 77 else MIB * (1 + 3 * (n > 85)), "uint8") for n in some]
    return {"n": some}
"""


@pytest.mark.native
def test_memory_follows_the_results_and_a_giant_record_is_named(tmp_path):
    code = """
memguard.map_to_disk(list, [{"a": 1}], out="warm")
report(imports=used())
wide = lambda some: [{"v": np.full((100, 1000), n, "float32")} for n in some]
widening = lambda some: [{"v": np.zeros(100_000, "uint8" if n < 120 else "float64")} for n in some]
assert len(memguard.map_to_disk(widening, 121, out="widening")) == 121
rows = memguard.map_to_disk(wide, 300, out="wide").with_format("numpy")
report(parts=[os.path.getsize(f["filename"]) for f in rows.cache_files])
report(last=int(rows[299]["v"][9, 9]))
def late(some):
    return {"v": [np.ones(250_000 if n >= 2950 else 1) for n in some]}
report(late=len(memguard.map_to_disk(late, 3000, out="late", budget="+70MB")))
try: memguard.map_to_disk(costly, 110, out="giant", budget="+70MB")
except memguard.BudgetExceeded as error: report(text=str(error), index=error.item_index)
rows = memguard.map_to_disk(costly, 110, out="giant", budget="+70MB", on_error="skip")
def forgiving(some):
    try: np.ones(400 * MIB if 150 in some and len(some) > 1 else 1, "uint8")
    except MemoryError: return {"n": [-1] * len(some)}
    return {"n": some}
forgiven = memguard.map_to_disk(forgiving, 200, out="forgiving", budget="+70MB", max_items=5)
assert forgiven[:]["n"] == [*range(200)]
report(kept=rows[:]["n"], skipped=rows.skipped)
"""
    outcome = run_python(HEAVY + code, cwd=tmp_path, measure=True)
    facts = outcome.facts
    assert outcome.peak_bytes - facts["imports"] < 100 * MIB
    assert (facts["last"], facts["late"], facts["index"]) == (299, 3000, 77)
    assert max(facts["parts"]) < 64 * MIB
    assert "item 77 (77) does not fit even alone" in facts["text"]
    assert facts["kept"] == [n for n in range(110) if n != 77]
    assert [each[0] for each in facts["skipped"]] == [77]


@pytest.mark.native
def test_workers_share_the_budget(tmp_path):
    code = """
def hungry(some):
    np.ones((130 if 16 in some else 60) * MIB, "uint8")
    return {"n": some, "pid": [os.getpid()] * len(some)}
report(imports=used())
for name, workers in (("many", 4), ("auto", "auto")):
    rows = memguard.map_to_disk(hungry, 24, out=name, budget="+200MB", workers=workers)
    assert rows[:]["n"] == [*range(24)] and os.getpid() not in rows[:]["pid"]
rows = memguard.map_to_disk(costly, 90, out="giant", budget="+200MB", workers=2, on_error="skip")
report(skipped=rows.skipped, count=len(rows), left=len(psutil.Process().children()))
"""
    outcome = run_python(HEAVY + code, cwd=tmp_path, measure=True)
    assert outcome.peak_bytes - outcome.facts["imports"] < 216 * MIB
    assert [each[0] for each in outcome.facts["skipped"]] == [77]
    assert (outcome.facts["count"], outcome.facts["left"]) == (89, 0)


def with_pid(some):
    return [{"n": n, "pid": os.getpid()} for n in some]


def test_workers_keep_the_order_and_name_what_fails_or_crashes(tmp_path):
    def fragile(some):
        if 40 in some:
            os.kill(os.getpid(), signal.SIGTERM)
        return {"n": [1000 // (n - 70) * 0 + n for n in some]}

    rows = memguard.map_to_disk(with_pid, 5000, out=tmp_path / "a", workers=2)
    assert rows[:]["n"] == [*range(5000)]
    assert len(set(rows[:]["pid"]) - {os.getpid()}) == 2
    with pytest.raises(memguard.RecordFailed, match=r"item 40 .*worker died"):
        memguard.map_to_disk(fragile, 60, out=tmp_path / "b", workers=2)
    with pytest.raises(memguard.RecordFailed, match=r"\(70\)") as caught:
        memguard.map_to_disk(fragile, range(50, 99), out=tmp_path / "c", workers=2)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "in fragile" in str(caught.value.__cause__.__cause__)
    rows = memguard.map_to_disk(fragile, 99, out=tmp_path / "d", workers=2, on_error="skip")
    assert [each.item_index for each in rows.skipped] == [40, 70]
    assert rows[:]["n"] == [n for n in range(99) if n not in (40, 70)]


def test_workers_share_neither_a_files_offset_nor_random_numbers(tmp_path):
    (tmp_path / "side").write_bytes(bytes(range(200)))
    generator = np.random.default_rng(0)

    def read_on(some):
        """Each worker reads on from where the caller stood."""
        return [{"pid": os.getpid(), "byte": side.read(1)[0]} for _ in some]

    def draw(some):
        return {"own": generator.random(len(some)), "global": np.random.rand(len(some))}

    with open(tmp_path / "side", "rb", buffering=0) as side:
        side.seek(7)
        rows = memguard.map_to_disk(read_on, 60, out=tmp_path / "a", workers=2, check=False)
        assert side.tell() == 7
    assert rows.to_pandas().groupby("pid")["byte"].min().tolist() == [7, 7]
    rows = memguard.map_to_disk(draw, 300, out=tmp_path / "b", workers=2).to_pandas()
    assert rows["own"].is_unique and rows["global"].is_unique


def test_spawned_processes_take_over_from_a_fork_that_hangs(tmp_path, monkeypatch):
    def needs_a_thread(some):
        import sys

        with getattr(sys, "held_by_a_thread", threading.Lock()):
            return {"n": some}

    monkeypatch.setattr("memguard._store.workers._HUNG_AFTER_S", 0.3)
    monkeypatch.setattr("sys.held_by_a_thread", lock := threading.Lock(), raising=False)
    with lock:
        rows = memguard.map_to_disk(needs_a_thread, 300, out=tmp_path, workers=1)
    assert rows[:]["n"] == [*range(300)]


def test_a_fork_that_gets_no_cpu_or_waited_for_its_task_is_not_hung(monkeypatch):
    def spin(connection):
        connection.send(None)
        while True:
            pass

    def block(connection):
        connection.send(None)
        threading.Event().wait()

    monkeypatch.setattr("psutil.Process.cpu_times", lambda _: (0, 0, 0, 0))
    starved, blocked = Forked(spin), Forked(block)
    try:
        assert starved.connection.recv() is blocked.connection.recv() is None
        assert not starved.is_hung(0)
        while not blocked.is_hung(0):  # until it has reached the lock
            pass
        monkeypatch.setattr(worker, "time", types.SimpleNamespace(monotonic=lambda: 1e12))
        blocked.assign(None)
        assert not blocked.is_hung(5)
    finally:
        starved.end(), blocked.end()


PREP = """
import os, signal, sys, time
def leave(lines): sys.exit()
def measure(lines):
    with open("calls.log", "a") as log:
        log.writelines(f"{line}\\n" for line in lines)
    if os.environ.get("DIE_AT") in lines:
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(100)
    return [{"n": int(line)} for line in lines]
"""


def test_the_command_resumes_after_a_kill_with_other_workers(tmp_path):
    import datasets

    (tmp_path / "prep.py").write_text(PREP)
    (tmp_path / "in.txt").write_text("".join(f"{n}\n" for n in range(3000)) + "[x]\n")
    words = ["map", "prep.py:measure", "in.txt", "--out", "out"]
    killed = run_cli(*words, "--workers", 1, cwd=tmp_path, env={"DIE_AT": "2000"})
    assert killed.status == -signal.SIGKILL
    (tmp_path / "calls.log").unlink()
    failed = run_cli(*words, cwd=tmp_path)
    assert (failed.status, "Traceback" in failed.stderr) == (1, False)
    assert "failed on line 3,001 of in.txt: ValueError" in failed.stderr
    assert "12" not in (tmp_path / "calls.log").read_text().split()
    done = run_cli(*words, "--on-error", "skip", cwd=tmp_path)
    assert "3,000 rows, 1 records skipped.\n  line 3,001 of in.txt" in done.stdout
    assert datasets.load_from_disk(str(tmp_path / "out"))[:]["n"] == [*range(3000)]
    left = run_cli("map", "prep.py:leave", "in.txt", "--out", "left", cwd=tmp_path)
    assert (left.status, "left is unfinished" in left.stderr) == (1, True)
    assert run_cli("map", "prep.py:absent", *words[2:], cwd=tmp_path).status == 2


def test_progress_has_the_rate_the_memory_and_the_time_left(tmp_path, monkeypatch, capsys):
    for name in ("_display.progress._LINE_AFTER_S", "_display.progress._LINE_EVERY_S"):
        monkeypatch.setattr(f"memguard.{name}", 0)
    monkeypatch.setattr("memguard._store.build._LABEL_EVERY_S", 0)
    memguard.map_to_disk(with_pid, 50, out=tmp_path)
    assert re.search(r"[\d.,]+/s, [\d.]+ [MG]iB: \d+ of 50 records, ETA", capsys.readouterr().err)


def test_dask_workers_read_their_own_records_or_are_sent_them(tmp_path, monkeypatch):
    import distributed

    def numbered(rows):
        return [{"n": row["n"] + 0, "pid": os.getpid()} for row in rows]

    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"n": {n}}}\n\n' for n in range(900)))
    items = [{"n": n if n != 50 else None} for n in range(900)]
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client:
        rows = memguard.map_to_disk(
            numbered, items, out=tmp_path / "a", client=client, on_error="skip"
        )
        assert rows[:]["n"] == [n for n in range(900) if n != 50]
        assert rows.skipped[0].place.startswith("item 50 ")
        with monkeypatch.context() as patch:
            patch.delattr("memguard._store.serialization.Sender.records_for")
            rows = memguard.map_to_disk(
                numbered, path, out=tmp_path / "b", client=client, check=False
            )
        assert rows[:]["n"] == [*range(900)]
        assert os.getpid() not in rows[:]["pid"]

        def hide_the_input():
            from memguard._corpus import records

            records._stamp = lambda source: 0 if source.user_object is None else None

        client.run(hide_the_input)
        rows = memguard.map_to_disk(numbered, path, out=tmp_path / "c", client=client)
        assert rows[:]["n"] == [*range(900)]
        seen = set()
        with pytest.raises(memguard.InputError, match="each worker would see only some"):
            memguard.map_to_disk(
                lambda some: [{"n": n} for n in some if n not in seen and not seen.add(n)],
                99,
                out=tmp_path / "d",
                client=client,
            )


@pytest.mark.slow
def test_a_dask_worker_maps_a_dataset_that_is_larger_than_its_limit(tmp_path):
    import datasets
    import distributed
    import pyarrow as pa

    def measure(rows):
        return {"n": [row["text"].count("x") for row in rows]}

    block = pa.record_batch({"text": ["x" * 100_000] * 100})
    with pa.ipc.new_stream(path := str(tmp_path / "large.arrow"), block.schema) as writer:
        for _ in range(70):
            writer.write(block)
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", memory_limit="600MB", **options) as client:
        data, before = datasets.Dataset.from_file(path), client.run(os.getpid)
        rows = memguard.map_to_disk(measure, data, out=tmp_path / "out", client=client)
        assert client.run(os.getpid) == before
    os.remove(path)
    assert rows[:]["n"] == [100_000] * 7000


def test_an_error_or_a_stop_in_a_cell_shows_only_the_users_frames(tmp_path):
    import nbclient
    import nbformat

    cells = [
        "import memguard, os, signal, time, pyarrow as pa\n"
        "def divide(some): return [{'n': 1 / (n - 30)} for n in some]\n"
        "def stop(some): os.kill(os.getpid(), signal.SIGINT), time.sleep(60)\n"
        "def grow(some): return {'n': pa.repeat(0, 10**8)}",
        "memguard.map_to_disk(divide, 99, out='a')",
        "memguard.map_to_disk(divide, 99, out='b', workers=1)",
        "memguard.map_to_disk(stop, 99, out='c')",
        "memguard.map_to_disk(grow, 99, out='d', budget='+50MB')",
        "memguard.map_to_disk(str, 99, out='e')",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.execute(notebook, cwd=tmp_path, allow_errors=True)
    errors = [each for cell in notebook.cells for each in cell.outputs if "ename" in each]
    names = ["RecordFailed", "RecordFailed", "KeyboardInterrupt", "BudgetExceeded", "InputError"]
    assert [each.ename for each in errors] == names
    texts = [re.sub(r"\x1b\[[\d;]*m", "", "\n".join(each.traceback)) for each in errors]
    assert [text for text in texts if re.search(r"memguard/_|malloc of size \d{15}", text)] == []
    assert "1 / (n - 30)" in texts[0] and "1 / (n - 30)" in texts[1] and "def stop" in texts[2]
