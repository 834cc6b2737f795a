"""`Guard.report` and `BudgetExceeded.report`, in real processes."""

import json
import pickle
import re
from textwrap import dedent

import pytest
from support import MIB, run_exactly, run_python

import memguard
from memguard._profile.events import Variable
from memguard._profile.report import Line, Reading

HELPERS = """
import time
def held(found): return {line.text: round(line.bytes / MIB) for line in found.lines}
def named(found): return {each.name: round(each.bytes / MIB) for each in found.variables}
def stop_of(work, budget="+60MB", **options):
    try:
        with memguard.guard(budget, **options): work()
    except memguard.BudgetExceeded as error:
        found = error.report
        file, number = found.location.rsplit(":", 1)
        at = open(file).read().splitlines()[int(number) - 1].strip()
        return dict(kind=found.kind, text=str(error), at=at, named=named(found), used=error.used)
"""


def facts_of(code, **options):
    return run_python(HELPERS + dedent(code), **options).facts


def near(mib):
    return pytest.approx(mib, rel=0.15)


@pytest.mark.native
def test_lines_and_variables_are_those_of_the_peak():
    code = """
        import numpy as np
        with memguard.guard() as g:
            dropped = b"x" * (70 * MIB)
            array = np.ones(50 * MIB, "u1")
            del dropped
            array = array + 1
            rows = [str(n) * 140 for n in range(10**6, 10**6 + 90_000)]
            view, alias = array[:10], rows
        found = g.report()
        report(held=held(found), named=named(found), unexplained=found.unexplained / MIB)
        report(peak=found.peak, at=found.location)
        report(labels=[reading.location for reading in found.timeline])
    """
    outcome = run_python(HELPERS + dedent(code), runner=run_exactly)
    facts = outcome.facts
    rows = "rows = [str(n) * 140 for n in range(10**6, 10**6 + 90_000)]"
    assert facts["held"] == {rows: near(90), "array = array + 1": near(50)}
    assert (facts["named"]["rows"], facts["named"]["array"]) == (near(90), near(50))
    assert not {"view", "alias", "dropped"} & facts["named"].keys()
    assert facts["peak"] == pytest.approx(outcome.peak_bytes, rel=0.1)
    assert facts["unexplained"] < 10
    assert facts["at"] in facts["labels"] and len(set(facts["labels"])) >= 5


def test_a_line_is_found_whatever_allocates_and_on_any_thread():
    facts = facts_of(
        """
        import ctypes, threading
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        def work():
            with memguard.guard(gate=False) as g:
                for _ in range(30):
                    ctypes.memset(libc.malloc(2 * MIB), 1, 2 * MIB); time.sleep(0.01)
            report(held=held(g.report()))
        thread = threading.Thread(target=work); thread.start(); thread.join()
        """
    )
    [(text, mib)] = facts["held"].items()
    assert "libc.malloc" in text and mib == near(60)


@pytest.mark.native
def test_a_guard_diagnoses_each_kind_of_failure():
    facts = facts_of(
        """
        import multiprocessing
        def piling():
            rows = []
            for batch in range(10**8):
                words = f"some words {batch} here".split()
                rows.append(words)
        def child(): kept = b"x" * (200 * MIB); time.sleep(60)
        def workers():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(child)
        def request(): rows = [0] * 10**9
        def plain(): return list(map(str, range(10**8)))
        for work in (piling, workers, request, plain):
            report(**{work.__name__: stop_of(work)})
        """
    )
    expected = {
        "piling": ("piling_up", "`rows` (list of "),
        "workers": ("workers", "Child processes took", "pool.apply(child)"),
        "request": ("large_request", "A single allocation of 7.45 GiB", "rows = [0] * 10**9"),
        "plain": ("piling_up", "still being built"),
    }
    for name, (kind, *parts) in expected.items():
        assert facts[name]["kind"] == kind, facts[name]["text"]
        assert all(part in facts[name]["text"] for part in parts), facts[name]["text"]
    assert facts["piling"]["named"]["rows"] == pytest.approx(54, rel=0.25)


@pytest.mark.native
def test_a_stop_has_the_line_that_grew_the_real_peak_and_the_variable(tmp_path):
    (tmp_path / "vendored").mkdir()
    (tmp_path / "vendored/__init__.py").write_text("def big(): return b'x' * 10**9\n")
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored/__init__.py,,\n")
    facts = facts_of(
        """
        import contextlib, ctypes, mmap, vendored
        def native():
            with contextlib.closing(mmap.mmap(-1, 200 * MIB, mmap.MAP_PRIVATE)) as pages:
                address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
                ctypes.PyDLL(None).memset(ctypes.c_void_p(address), 1, 200 * MIB)
        def collector():
            rows = []
            def add(): rows.append(b"x" * MIB)
            return add
        add = collector()
        def closure():
            while True: add()
        def target(): vendored.big()
        report(native=stop_of(native), target=stop_of(target), closure=stop_of(closure))
        del add
        try:
            with memguard.guard("+20MB", gate=False):
                last = b"x" * (100 * MIB)
        except memguard.BudgetExceeded as error: report(last=str(error))
        """,
        env={"PYTHONPATH": tmp_path},
    )
    assert facts["native"]["kind"] == "native_call" and "memset" in facts["native"]["at"]
    assert facts["native"]["used"] > 200 * MIB
    assert re.match(r"2\d\d MiB in use, over", facts["native"]["text"])
    assert facts["target"]["at"] == "def target(): vendored.big()"
    assert re.search(r"still held, by `rows` .*kept by add\(\)", facts["closure"]["text"])
    assert re.search(r'at .*line \d+: last = b"x"', facts["last"])


@pytest.mark.native
def test_snapshots_run_no_code_of_the_users_and_keep_nothing_alive():
    facts = facts_of(
        """
        import weakref
        calls = []
        class Lazy(list):
            def __getattribute__(self, name): calls.append(name)
            def __sizeof__(self): calls.append("size")
            def __iter__(self): calls.append("iter")
            def __len__(self): calls.append("len")
            def __getitem__(self, at): calls.append("item")
        class Marker: pass
        def numbers(): calls.append("next"); yield 1
        def work():
            marker, stream = Marker(), numbers()
            lazy = Lazy(b"x" * 20_000 + b"%d" % n for n in range(2000))
            cycle = [lazy]; cycle.append(cycle)
            ref = weakref.ref(marker)
            grown = [b"y" * MIB for _ in range(60)]
            del marker
            report(is_freed=ref() is None)
        with memguard.guard() as g: work()
        report(named=named(g.report()), calls=calls)
        """
    )
    assert (facts["is_freed"], facts["calls"]) == (True, [])
    assert facts["named"]["lazy"] == near(38)


@pytest.mark.native
def test_a_trace_has_the_lines_that_memray_cannot_see():
    facts = facts_of(
        """
        import pyarrow as pa, pyarrow.compute as pc
        texts = pa.array(["some words in a line"] * 100_000)
        pa.repeat(1, 10**6)
        with memguard.guard(trace=True) as g:
            small = b"x" * (20 * MIB)
            wide = pc.binary_repeat(texts, 50)
        report(top=[(line.text, line.bytes / MIB) for line in g.top_lines[:2]])
        """
    )
    assert facts["top"][0] == ["wide = pc.binary_repeat(texts, 50)", near(95)]
    assert facts["top"][1] == ['small = b"x" * (20 * MIB)', near(20)]


def test_a_loop_of_several_lines_at_another_time_than_the_peak_is_listed():
    rises = [Reading(n, (n + 1) * MIB, f"a.py:{1 + n % 2}") for n in range(80)]
    timeline = [*rises, Reading(80, MIB, None), Reading(81, 100 * MIB, "a.py:5")]
    report = memguard.Report(100 * MIB, lines=[Line("a.py", 5, "", 99 * MIB)], timeline=timeline)
    others = str(report).partition("Other lines")[2]
    assert re.findall(r"(\S+) MiB +\w +(a.py:\d)", others) == [
        ("40.0", "a.py:1"),
        ("40.0", "a.py:2"),
    ]


def test_every_form_keeps_the_users_text_as_text(tmp_path):
    text = "x = '<script>[bold]\x1b[31m$a$'"
    report = memguard.Report(
        peak=90 * MIB,
        location="<b>.py:3",
        lines=[Line("<b>.py", 3, text, 60 * MIB)],
        variables=[Variable("x", 60 * MIB, "<i>")],
        timeline=[Reading(0, 0, None), Reading(1, 90 * MIB, "<b>.py:3"), Reading(2, MIB, None)],
    )
    report.save(tmp_path / "r.html")
    report.save(tmp_path / "r.json")
    for page in ((tmp_path / "r.html").read_text("utf-8"), report._repr_html_()):
        assert "&lt;script&gt;" in page
        assert not re.search(r"<(script|b|i)>|https?:|src=|href=", page)
    assert "[bold]\\x1b[31m" in str(report) and "--mem=256M" in str(report)
    fields = json.loads((tmp_path / "r.json").read_text())
    assert fields == report.to_dict()
    assert (fields["schema"], fields["unexplained"], fields["lines"][0]["number"]) == (
        1,
        30 * MIB,
        3,
    )
    assert pickle.loads(pickle.dumps(memguard.BudgetExceeded(report=report))).report == report
    with pytest.raises(ValueError, match=r"\.html or \.json"):
        report.save(tmp_path / "r.txt")
    with pytest.raises(RuntimeError, match="not been entered"):
        memguard.guard().report()
