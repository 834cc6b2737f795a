import contextlib
import pickle

import pytest
from support import MIB, run_exactly, run_python

import memguard
from memguard._profile.timeline import Timeline


@pytest.mark.native
def test_the_error_tells_what_where_and_what_next():
    outcome = run_python(
        """
        import pickle
        try:
            with memguard.guard("+50MB"):
                rows = [0] * 10**9
        except MemoryError as caught:
            error = pickle.loads(pickle.dumps(caught))
            report(text=str(error), requested=error.requested)
        """,
        measure=True,
    )
    facts = outcome.facts
    assert facts["requested"] == 8 * 10**9
    assert outcome.peak_bytes < 50 * MIB
    for part in ("7.45 GiB", "+50MB", "rows = [0] * 10**9", "A single allocation", "spill=True"):
        assert part in facts["text"]


def test_budget_exceeded_pickles_whole():
    error = pickle.loads(pickle.dumps(memguard.BudgetExceeded("m", used=3, reason="system")))
    assert (str(error), error.used, error.reason) == ("m", 3, "system")


def test_the_guards_figures_agree_with_those_from_outside():
    outcome = run_python(
        """
        import os, time
        with memguard.guard("+500MB") as g:
            held = b"x" * (60 * MIB)
            if not os.fork():  # it shares those, and adds its own
                own = b"x" * (40 * MIB), time.sleep(0.5)
                os._exit(0)
            os.wait()
            del held
        report(peak=g.peak, baseline=g.baseline, used=g.used, budget=g.budget)
        """,
        runner=run_exactly,
    )
    facts = outcome.facts
    assert facts["peak"] == pytest.approx(outcome.peak_bytes, abs=8 * MIB)
    before_bytes = outcome.peak_bytes - 100 * MIB
    for size_bytes in (facts["baseline"], facts["used"], facts["budget"] - 500 * MIB):
        assert size_bytes == pytest.approx(before_bytes, abs=8 * MIB)


def test_a_decorated_method_is_told_that_its_object_still_holds_the_memory():
    script = """
        class Builder:
            def __init__(self): self.rows = []
            @memguard.guard("+60MB")
            def run(self):
                while True: self.rows.append(b"x" * 100_000)
        try: Builder().run()
        except memguard.BudgetExceeded as error: report(text=str(error))
    """
    assert "is still held, by `self`" in run_python(script).facts["text"]


@pytest.mark.native
def test_a_librarys_own_error_is_the_cause_and_its_frames_are_shown_once():
    script = "import numpy\nwith memguard.guard('+50MB'): numpy.ones(10**8)"
    shown = run_python(script, status=1).stderr
    assert "Unable to allocate" in shown
    assert shown.count(", in ones\n") == 1


def test_entering_loads_nothing_slow_and_the_poller_loads_nothing():
    script = """
        import sys, time
        before = set(sys.modules)
        with memguard.guard("+200MB"):
            at_entry = set(sys.modules)
            rows = [(b"x" * MIB, time.sleep(0.002)) for _ in range(100)]
            report(at_entry=list(at_entry - before), later=list(sys.modules.keys() - at_entry))
    """
    facts = run_python(script).facts
    assert not {"psutil", "logging", "subprocess", "inspect"} & {*facts["at_entry"]}
    assert facts["later"] == []


def test_warn_mode_warns_once_and_stops_nothing():
    outcome = run_python(
        """
        with memguard.guard("+30MB", action="warn") as g:
            rows = [b"x" * MIB for _ in range(100)]
        report(count=len(rows), over=g.peak - g.budget)
        """
    )
    assert outcome.facts["count"] == 100
    assert 60 * MIB < outcome.facts["over"] < 80 * MIB
    assert outcome.stderr.count("over the budget") == 1


def test_the_soft_callback_runs_once_and_only_past_its_threshold():
    facts = run_python(
        """
        import time
        calls = []
        with memguard.guard("+200MB", soft="+50MB", on_soft=lambda g: calls.append(g.peak)) as g:
            time.sleep(0.05)
            early = len(calls)
            rows = [b"x" * MIB for _ in range(100)]
        report(early=early, above=[peak - g.baseline for peak in calls])
        """
    ).facts
    assert facts["early"] == 0
    assert [above >= 50 * MIB for above in facts["above"]] == [True]


@pytest.mark.parametrize("keep", [True, False])
def test_frames_are_kept_only_on_request(keep):
    facts = run_python(
        f"""
        import traceback
        def build():
            rows = []
            while True: rows.append(b"x" * 1000)
        try:
            with memguard.guard("+50MB", keep_frames={keep}): build()
        except memguard.BudgetExceeded as error:
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            report(kept=any("rows" in frame.f_locals for frame in frames))
        """
    ).facts
    assert facts["kept"] == keep


def test_trace_names_the_line_that_holds_the_peak():
    facts = run_python(
        """
        with memguard.guard(trace=True) as g:
            small = b"x" * (5 * MIB)
            large = b"x" * (60 * MIB)
        report(text=g.top_lines[0].text, size=g.top_lines[0].bytes)
        """
    ).facts
    assert facts["text"].startswith("large =")
    assert facts["size"] == pytest.approx(60 * MIB, rel=0.05)


def test_the_timeline_is_bounded_and_keeps_the_peak():
    timeline = Timeline()
    for step in range(100_000):
        timeline.add(step / 100, 999 if step == 12_345 else step % 7)
    assert len(timeline.readings) <= 512
    assert max(timeline.readings, key=lambda reading: reading[1]) == (123.45, 999)


@pytest.mark.native
def test_a_stuck_call_is_reported_while_it_runs():
    outcome = run_python(
        """
        import ctypes, sys, time
        libc = ctypes.PyDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        try:
            with memguard.guard("+50MB"):
                libc.memset(ctypes.c_void_p(libc.malloc(600 * MIB)), 1, 600 * MIB)
        except memguard.BudgetExceeded:
            print("returned", file=sys.stderr)
        """
    )
    assert 0 <= outcome.stderr.index("memguard.isolated") < outcome.stderr.index("returned")


def test_the_machine_running_out_is_a_system_trip():
    facts = run_python(
        """
        import os, time
        try:
            with memguard.guard("+900MB"):
                os.environ["MEMGUARD_LIMIT"] = "100MB"
                rows = [b"x" * MIB for _ in range(200)]
                time.sleep(999)
        except memguard.BudgetExceeded as error:
            report(reason=error.reason, text=str(error))
        """
    ).facts
    assert facts["reason"] == "system"
    assert "under $MEMGUARD_LIMIT" in facts["text"]


def test_misuse_is_refused_at_once():
    def generator():
        yield

    async def coroutine():
        pass

    for function in (generator, coroutine):
        with pytest.raises(TypeError, match="inside it"):
            memguard.guard(function)
    with pytest.raises(ValueError, match="12GB"):
        memguard.guard(12)
    with pytest.raises(ValueError, match="'raise' or 'warn'"):
        memguard.guard(action="stop")
    with pytest.raises(TypeError, match="on_soft"):
        memguard.guard(soft="80%")


def test_the_decorator_keeps_the_kind_of_a_method_and_warns_of_a_context_manager():
    class Job:
        @memguard.guard
        @staticmethod
        def double(n):
            return 2 * n

    assert Job().double(2) == 4
    with pytest.warns(memguard.MemguardWarning, match="inside it"):
        memguard.guard(contextlib.contextmanager(lambda: iter([1])))


def test_nothing_is_left_behind():
    run_python(
        """
        import ctypes, importlib, os, signal, time, numpy, tokenizers
        def state():
            raw, arena = (ctypes.c_void_p * 5)(), (ctypes.c_void_p * 3)()
            ctypes.pythonapi.PyMem_GetAllocator(0, raw)
            ctypes.pythonapi.PyObject_GetArenaAllocator(arena)
            time.sleep(0.2)  # a thread that has ended is listed a moment longer
            return (
                [*raw, *arena], signal.getsignal(signal.SIGURG), dict(vars(tokenizers.Tokenizer)),
                importlib._bootstrap._find_and_load, os.listdir("/proc/self/task"),
                len(os.listdir("/proc/self/fd")),
            )
        before = state()
        try:
            with memguard.guard("+50MB"):
                assert state() != before
                numpy.ones(2 * 10**7).sum() + time.sleep(999)
        except memguard.BudgetExceeded:
            pass
        assert state() == before
        assert numpy.ones(2 * 10**7).sum() == 2 * 10**7
        """
    )


TRACKERS = {
    "tracemalloc": ("import tracemalloc as t", "t.start()", "t.stop()"),
    "memray": (
        "import memray; t = memray.Tracker('capture.bin', trace_python_allocators=True)",
        "t.__enter__()",
        "t.__exit__(None, None, None)",
    ),
    "coverage": ("import coverage; t = coverage.Coverage(data_file=None)", "t.start()", "t.stop()"),
}


@pytest.mark.native
@pytest.mark.parametrize("order", ["around", "inside", "starts_inside", "stops_inside"])
@pytest.mark.parametrize("tracker", TRACKERS)
def test_beside_other_trackers(tracker, order, tmp_path):
    setup, start, end = TRACKERS[tracker]
    before, first, last, after = {
        "around": (start, "pass", "pass", end),
        "inside": ("pass", start, end, "pass"),
        "starts_inside": ("pass", start, "pass", end),
        "stops_inside": (start, end, "pass", "pass"),
    }[order]
    outcome = run_python(
        f"""
        import psutil, time; {setup}
        {before}
        for turn in range(2):
            try:
                info = psutil.Process().memory_info()
                budget = info.rss - info.shared + 80 * MIB
                with memguard.guard(budget):
                    try:
                        if not turn: {first}
                        time.sleep(0.3)
                        [0] * 10**8
                    finally:
                        if not turn: {last}
            except memguard.BudgetExceeded:
                report(budget=budget, turn=turn)
            if not turn: {after}
        """,
        cwd=tmp_path,
        measure=True,
    )
    assert outcome.facts["turn"] == 1
    assert outcome.peak_bytes <= outcome.facts["budget"] + 16 * MIB


def test_a_file_that_gets_the_number_of_the_record_is_left_alone(tmp_path):
    script = """
        import os
        from memguard._guard.watch import watch
        with memguard.guard("+150MB"):
            watch().await_tick()
            os.closerange(3, 256)
            files = [open(f"{n}.txt", "w", buffering=1) for n in range(8)]
            held = b"x" * (80 * MIB)
            watch().await_tick()
        for file in files:
            print("mine", file=file)
    """
    run_python(script, cwd=tmp_path)
    assert {path.read_text() for path in tmp_path.glob("*.txt")} == {"mine\n"}
