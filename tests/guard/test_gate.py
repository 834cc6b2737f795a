"""Whom the gate refuses, and what is left of a program's data afterwards."""

import json
import mmap
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import MIB, run_cli, run_python
from workloads import GROW

pytestmark = pytest.mark.native


@pytest.fixture(scope="module")
def careless(tmp_path_factory):
    """The environment in which a script can import careless.c."""
    folder = tmp_path_factory.mktemp("careless")
    source, headers = Path(__file__).with_name("careless.c"), sysconfig.get_path("include")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", headers, source, "-o", folder / "careless.so"], check=True
    )
    return {"PYTHONPATH": str(folder)}


def stopped(script, **options):
    outcome = run_python(f"{GROW}\nif True:{script}", timeout_s=100, **options)
    assert outcome.facts["stopped"]
    return outcome


@pytest.mark.parametrize(
    "call",
    [
        "careless.fill(60 * MIB)",
        "careless.describe(str, 1_500_000)",
        "careless.describe(functools.partial(json.dumps, [1.5] * 50), 150_000)",
    ],
    ids=["unchecked_allocation", "unchecked_signal", "unchecked_callback"],
)
@pytest.mark.parametrize("gate", [True, False])
def test_an_unknown_library_finishes_its_call_and_is_then_stopped(call, gate, careless):
    outcome = stopped(
        f"""
        import careless, functools, json
        with stops(), guard("+20MB", gate={gate}):
            {call}
            time.sleep(999)
        """,
        env=careless,
    )
    assert "Exception ignored" not in outcome.stderr


def test_an_unknown_librarys_untouched_request_stops_nothing(careless):
    run_python(
        "import careless\nwith memguard.guard('+20MB'): careless.reserve(2**30)", env=careless
    )


def test_the_users_callback_is_stopped_under_an_unknown_library(careless):
    stopped(
        """
        import careless
        with rises_less_than(50 + 16), stops(), guard("+50MB"): careless.call(grow)
        """,
        env=careless,
    )


EITHER_THREAD = pytest.mark.parametrize(
    "running",
    ["work()", "ThreadPoolExecutor().submit(work).result()"],
    ids=["main", "other"],
)


@EITHER_THREAD
def test_the_users_file_is_not_failed_under_an_unknown_library(running, careless):
    stopped(
        f"""
        import careless
        from concurrent.futures import ThreadPoolExecutor
        class Archive(list):
            def write(self, data): self.keep(data)
            def keep(self, data): self.append(data * 200)
        def work():
            archives = []
            with rises_less_than(20 + 16), stops(), guard("+20MB"):
                for _ in range(200):
                    archives.append(Archive())
                    careless.save(archives[-1], 1000)
        {running}
        """,
        env=careless,
    )


def test_a_functions_name_decides_nothing(careless):
    stopped(
        """
        import careless, functools
        class Archive:
            def write(self, *_): grow()
        calls = [Archive().write, lambda: functools.reduce(Archive().write, [0, 0])]
        for name in ("release", "acquire", "write", "close", "__exit__", "start"):
            exec(f"def {name}(): acquired = grow(); released = acquired")
            calls += [globals()[name], functools.partial(careless.call, globals()[name])]
        for call in calls:
            with rises_less_than(30), stops(), guard("+30MB"): call()
        """,
        env=careless,
    )


@EITHER_THREAD
def test_pandas_is_stopped_between_two_calls_of_an_unknown_library(running, careless):
    stopped(
        f"""
        import careless, pandas as pd
        from concurrent.futures import ThreadPoolExecutor
        sizes = pd.Series([100_000] * 4000)
        def work():
            for call in (sizes.apply, sizes.map, sizes.to_frame().apply(abs)[0].astype(object).map):
                with rises_less_than(30 + 16), stops(), guard("+30MB"): call(careless.fill)
        {running}
        assert list(sizes[:2].map(careless.fill)) == [b"\\1" * 100_000] * 2
        """,
        env={**careless, "MEMGUARD_SWEEPING": "pandas"},
    )


def test_a_wrapped_calls_warning_names_the_line_that_it_would_without_a_guard(tmp_path):
    script = """
        import os, pandas as pd, sys, threading, types, warnings
        from memguard._guard.adapters import Adapter
        def deprecated(level): warnings.warn("old", stacklevel=level)
        library = types.SimpleNamespace(native=warnings.warn, python=deprecated)
        with open("mixed.csv", "w") as file:
            file.write("a,b\\n" + "1,2\\n" * 600_000 + "x,2\\n" * 9)
        def work():
            library.native("old")
            library.python(2)
            library.python(3)
            pd.read_csv("mixed.csv")
            pd.Series(["old"]).apply(warnings.warn)
            os.waitpid(os.fork() or os._exit(0), 0)  # which warns of threads, from Python 3.12
        def places():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                work()
            return [(each.category.__name__, each.filename, each.lineno) for each in caught]
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        plain = places()
        for name in ("native", "python"):
            Adapter().wrap(library, name, lambda original, *arguments: original(*arguments))
        with memguard.guard("+2GB"): report(plain=plain, guarded=places())
    """
    facts = run_python(script, cwd=tmp_path).facts
    assert facts["guarded"] == facts["plain"]
    assert "DtypeWarning" in [name for name, *_ in facts["plain"]]


FOREIGN_CALLS = {
    "ctypes": """
        import ctypes
        add_up = ctypes.CDLL(careless.__file__).add_up
        as_callback = ctypes.CFUNCTYPE(ctypes.c_long)
    """,
    "cffi": """
        import cffi
        ffi = cffi.FFI()
        ffi.cdef("long add_up(long (*)(void), long);")
        add_up = (library := ffi.dlopen(careless.__file__)).add_up
        as_callback = ffi.callback("long(void)")
    """,
}


@EITHER_THREAD
@pytest.mark.parametrize("step", ["keep()", "careless.call(keep)"])
@pytest.mark.parametrize("name", FOREIGN_CALLS)
def test_a_callback_that_cannot_fail_gives_its_true_answer(name, step, running, careless):
    outcome = stopped(
        f"""
        import careless
        from concurrent.futures import ThreadPoolExecutor
        {FOREIGN_CALLS[name]}
        rows, sums = [], []
        def keep(): rows.append(b"x" * (1000 + len(sums)))
        @as_callback
        def one():
            {step}
            return 1
        def work():
            with rises_less_than(20 + 16), stops(), guard("+20MB"):
                for _ in range(200): sums.append(add_up(one, 1000))
        {running}
        assert set(sums) == {{1000}}
        """,
        env=careless,
    )
    assert "Exception ignored" not in outcome.stderr


def test_a_guard_inside_a_callback_that_cannot_fail_still_stops_its_block(careless):
    stopped(
        f"""
        import careless
        {FOREIGN_CALLS["ctypes"]}
        def one():
            with rises_less_than(50 + 16), stops(), guard("+50MB"): grow()
            with stops(), guard("+50MB", gate=False): overflow(60)
            return 1
        assert add_up(as_callback(one), 1) == 1
        """,
        env=careless,
    )


def test_a_guard_inside_an_unknown_library_still_refuses(careless):
    outcome = stopped(
        """
        import careless
        def work():
            with stops(), guard("+50MB"): [0] * 10**8
        careless.call(work)
        """,
        env=careless,
        measure=True,
    )
    assert outcome.peak_bytes < 100 * MIB


def test_an_unknown_library_is_refused_what_the_kernel_would_kill_for(careless):
    stopped(
        """
        import ctypes
        allocate = ctypes.pythonapi.PyMem_RawMalloc
        allocate.restype, allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
        try:
            with guard("+50MB"): allocate(2**50)
        except BudgetExceeded as error:
            report(stopped=error.requested == 2**50)
        """
    )


@pytest.mark.parametrize("is_on_thread", [False, True])
def test_to_json_is_left_to_finish_even_in_the_users_own_handler(is_on_thread):
    stopped(
        f"""
        import pandas as pd
        frame = pd.DataFrame({{"a": [object()] * 150_000}})
        def run():
            with stops(), guard("+5MB"): frame.to_json(default_handler=lambda _: "x" * 99)
        thread = threading.Thread(target=run)
        (thread.start(), thread.join()) if {is_on_thread} else run()
        """
    )


def test_temporaries_near_the_budget_keep_their_pages():
    """Each would seem too large, and trimming malloc for it would have its pages fault in anew."""
    script = """
        import resource
        def turn(): return len(b"x" * (6 * MIB))
        def fault_count(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        with memguard.guard(): turn(), turn()  # from now on malloc keeps such a block
        with memguard.guard("+4MB"):
            before = fault_count()
            for _ in range(50): turn()
            report(faults=fault_count() - before)
    """
    assert run_python(script).facts["faults"] < 6 * MIB // mmap.PAGESIZE


PRETEND = (
    "import numpy as np, pandas as pd; "
    "np.__version__, pd.__version__ = np.__version__[0] + '.99.0', '9.9.0'"
)


@pytest.mark.parametrize(
    ("imports", "expected"),
    [(PRETEND, [True, False, False]), ("import numpy as np, pandas as pd", [True] * 3)],
    ids=["untested", "tested"],
)
def test_an_untested_version_keeps_only_what_it_promises(imports, expected):
    script = f"""
        {imports}
        keys, untouched, refused = np.zeros(2500, np.intp), np.zeros(10**7), []
        join = lambda: pd._libs.join.inner_join(keys, keys, 1)
        for work in (lambda: np.ones(4 * 10**7), untouched.tobytes, join):
            try:
                with guard("+30MB"): work()
            except BudgetExceeded as error:
                refused.append(error.requested > 0)
        report(stopped=True, refused=refused)
    """
    # The newest release may not have been tested yet.
    env = {} if imports == PRETEND else {"MEMGUARD_SWEEPING": "numpy,pandas"}
    assert stopped(script, env=env).facts["refused"] == expected


def test_a_stop_says_when_unfilled_arrays_are_why_an_allocation_does_not_fit():
    script = """
        import numpy as np
        try:
            with guard("+100MB"):
                first, second = np.empty(60 * MIB, "u1"), np.ones(60 * MIB, "u1")
                first[:] = 1
        except BudgetExceeded as error:
            report(stopped=True, text=str(error))
    """
    no_disk = {"MEMGUARD_SPILL_DIR": "/dev/shm"}  # with one, both would be granted
    assert "more allocated but not yet filled" in stopped(script, env=no_disk).facts["text"]


def test_limits_tells_tested_versions_from_others(tmp_path):
    for name in ("pandas", "numpy"):
        (tmp_path / f"{name}-9.9.0.dist-info").mkdir()
        (tmp_path / f"{name}-9.9.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 9.9.0")
    found = json.loads(run_cli("limits", "--json", env={"PYTHONPATH": tmp_path}).stdout)
    rows = {each["name"]: (each["active"], each["detail"]) for each in found["protections"]}
    assert rows["pandas"] == (False, "9.9 is not tested, so its own calls are only polled")
    assert rows["numpy"][0] and "9.9 is not tested, so other calls" in rows["numpy"][1]
    assert rows["gate"] == (
        True,
        "Python's own objects ({}.{} is tested)".format(*sys.version_info),
    )


EARLIER_DATA = {
    "bytes_io": ("data = io.BytesIO(b'mine')", "data.seek(0, 2); data.write(part.encode())"),
    "bytes_io_lines": ("data = io.BytesIO(b'mine')", "data.seek(0, 2); data.writelines([blob])"),
    "string_io": ("data = io.StringIO(); data.write('mine')", "data.write(part); data.getvalue()"),
    "string_io_read": (
        "data = io.StringIO(); data.writelines(['mine', part, part])",
        "data.seek(1); data.read(1)",
    ),
    "text": ("data = 'mine'", "data += part"),
    "list": ("data = ['mine']", "data += part"),
    "bytearray": ("data = bytearray(b'mine')", "data += blob"),
}


@pytest.mark.parametrize("name", EARLIER_DATA)
def test_earlier_data_is_whole_after_a_stop(name):
    setup, step = EARLIER_DATA[name]
    outcome = stopped(
        f"""
        import io
        def run(part, blob):
            {setup}
            with stops(), guard("+30MB"):
                for _ in range(400):
                    {step}
            value = data.getvalue() if hasattr(data, "getvalue") else data
            report(start=str(value[:4]))
        for size in [1] * 30:
            with contextlib.suppress(AssertionError): run("x" * size, b"x" * size)  # to specialize
        run("x" * (12 * MIB), b"x" * (12 * MIB))
        """
    )
    assert "mine" in outcome.facts["start"]


@pytest.mark.parametrize("size", [300_000, 30 * MIB])
@pytest.mark.parametrize("handler", ["skipped += 1", "skipped += 1; logging.exception('no')"])
def test_a_loop_that_swallows_errors_skips_at_most_one_row(size, handler):
    outcome = stopped(
        f"""
        import logging
        rows, skipped = [], 0
        with stops(), guard("+50MB"):
            for _ in range(2000):
                try: rows.append(b"x" * {size})
                except Exception: {handler}
        report(skipped=skipped)
        """
    )
    assert outcome.facts["skipped"] <= 1


def test_datasets_map_leaves_no_temporary_file(tmp_path):
    stopped(
        """
        import datasets, numpy, os
        datasets.Dataset.from_dict({"a": range(3000)}).save_to_disk("saved")
        rows, kept = datasets.load_from_disk("saved"), []
        rows.select(range(2)).map(lambda row: {"b": numpy.ones(1)})  # for its imports
        before = set(os.listdir("saved"))
        for name, function in {
            "results pile up": lambda row: kept.append(b"x" * 300_000),
            "one request": lambda row: {"b": [0] * 10**9 if row["a"] == 5 else []},
            "rows in the writer": lambda row: {"b": numpy.ones(50_000)},
            "the write itself": lambda row: {"b": numpy.ones(5_000)},
        }.items():
            with stops(), guard("+60MB"): rows.map(lambda row: function(row) or {"b": 0})
            assert set(os.listdir("saved")) == before, (name, os.listdir("saved"))
            kept.clear()
            memguard._host.release.release_memory()
        """,
        cwd=tmp_path,
    )


@pytest.mark.parametrize(
    ("flags", "env", "first_line"),
    [
        (["-X", "dev"], {}, ""),
        ([], {}, "import os; os.environ['PYTHONMALLOC'] = 'debug'"),
        ([], {"PYTHONMALLOC": "debug"}, "import os; del os.environ['PYTHONMALLOC']"),
        (["-X", "tracemalloc"], {"PYTHONMALLOC": "debug"}, ""),
    ],
)
def test_the_runtime_is_asked_for_its_allocator(flags, env, first_line):
    script = f"""
        {first_line}
        with stops(), guard("+30MB"):
            rows = []
            while True: rows += [0] * 1000
    """
    stopped(script, flags=flags, env=env)


@pytest.mark.parametrize("name", ["malloc", *["mimalloc"] * (sys.version_info >= (3, 13))])
def test_an_allocator_that_bypasses_the_gate_is_owned_up_to(name):
    env = {"PYTHONMALLOC": name}
    outcome = stopped('\n        with stops(), guard("+30MB"): [0] * 10**7', env=env)
    assert "cannot refuse Python's own allocations" in outcome.stderr
    rows = json.loads(run_cli("limits", "--json", env=env).stdout)["protections"]
    assert [row["active"] for row in rows if row["name"] == "gate"] == [False]


def test_a_profiler_that_chains_to_our_hook_makes_no_loop(careless):
    stopped(
        """
        import careless, ctypes, io, pandas as pd, subprocess
        maps = [line.split() for line in open("/proc/self/maps") if "/pandas/_libs/" in line]
        name = "/pandas_parser." if any("/pandas_parser." in m[-1] for m in maps) else "/parsers."
        start, *_, path = next(each for each in maps if name in each[-1])
        lines = subprocess.getoutput(f"readelf -rW {path}").splitlines()
        offset = next(int(line.split()[0], 16) for line in lines if " realloc@" in line)
        text = b"a,b\\n" + b"1,2\\n" * 9_000_000
        with guard():
            careless.profile(int(start.partition("-")[0], 16) + offset)
            time.sleep(0.2)  # hooks are renewed meanwhile
            assert len(pd.read_csv(io.BytesIO(text[:400_004]))) == 100_000
        with stops(), guard("+30MB"): pd.read_csv(io.BytesIO(text), low_memory=False)
        assert len(pd.read_csv(io.BytesIO(text[:400_004]))) == 100_000
        """,
        env=careless,
    )


def test_a_small_request_is_not_refused_for_growth_that_the_block_did_not_ask_for():
    """It is all one native call, so the thread cannot answer its alert. No hook sees `mmap`."""
    script = """
        import mmap, operator
        from functools import partial
        fill = partial(mmap.mmap, -1, 30 * MIB, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
        steps, done = [fill, partial(time.sleep, 0.1), partial(bytes, 200_000)] * 3, []
        def work():
            with stops(), guard("+20MB"): done.extend(map(operator.methodcaller("__call__"), steps))
        (thread := threading.Thread(target=work)).start()
        thread.join()
        assert len(done) == len(steps), len(done)
    """
    stopped(script)


@pytest.mark.native
def test_an_append_that_fails_keeps_its_items_references():
    """Python 3.15.1 releases the item twice, once it has specialized the call."""
    script = """
        import sys
        from memguard._core import refuse_nth
        box, rows = [object()] * 9, []
        def fill():
            for _ in range(500_000): rows.append(box[0])
        before = sys.getrefcount(box[0])
        try:
            with memguard.guard("+200MB"):
                refuse_nth(3)
                fill()
        except MemoryError:
            pass
        refuse_nth(0)
        report(lost=before + len(rows) - sys.getrefcount(box[0]))
    """
    assert run_python(script).facts["lost"] == 0
