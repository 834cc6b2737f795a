import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import MIB, PRELUDE, run_python
from workloads import NEED_ISOLATION

import memguard


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_arguments_results_and_output_come_through(capsys):
    def work(first, *, second):
        print("out 😀")
        print("err", file=sys.stderr)
        return first + second, os.getpid()

    total, pid = memguard.isolated(work, (1,), {"second": 2})
    assert (total, pid != os.getpid()) == (3, True)
    assert tuple(capsys.readouterr()) == ("out 😀\n", "err\n")


def test_a_descriptor_that_an_argument_names_is_open():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w") as pipe:
        print("hi", file=pipe, flush=True)
        pipe.close()
        assert memguard.isolated(Path.read_text, [Path(f"/dev/fd/{reading}")]) == "hi\n"


def test_an_error_comes_back_with_its_traceback():
    with pytest.raises(KeyError, match="mine") as caught:
        memguard.isolated(lambda: {}["mine"])
    assert '{}["mine"]' in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "crash", "SIGSEGV"),
        ("import signal; signal.raise_signal(signal.SIGBUS)", "crash", "/dev/shm"),
        ("import signal; signal.raise_signal(signal.SIGTERM)", "signal", "SIGTERM"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "signal", "SIGKILL"),
        ("import os; os._exit(7)", "exit", "status 7"),
    ],
)
def test_other_endings_are_not_taken_for_memory(code, kind, words):
    with pytest.raises(memguard.ChildFailed, match=words) as caught:
        memguard.isolated(exec, (code,))
    assert caught.value.kind == kind


def test_a_kill_that_the_kernel_counted_is_a_system_stop(monkeypatch):
    monkeypatch.setattr("memguard._process.supervise.oom_kill_count", iter([4, 5]).__next__)
    with pytest.raises(memguard.BudgetExceeded, match="killed by the system") as caught:
        memguard.isolated(exec, ("import signal; signal.raise_signal(9)",))
    assert caught.value.reason == "system"


@pytest.mark.parametrize(
    "name", ["polars_in_memory_group_by", pytest.param("pandas_hash_table", marks=pytest.mark.slow)]
)
def test_native_calls_are_stopped_and_the_line_is_named(name, stdlib_corpus):
    block = """
        import psutil
        try: memguard.isolated(work, budget=f"+{BUDGET_MIB}MB")
        except memguard.BudgetExceeded as error:
            info = psutil.Process().memory_info()
            report(allowed=error.budget + info.rss - info.shared, location=error.location)
    """
    outcome = run_python(NEED_ISOLATION[name].script(block), stdlib_corpus, measure=True)
    assert outcome.peak_bytes < outcome.facts["allowed"] + 100 * MIB  # 600 when not stopped
    assert "script.py" in outcome.facts["location"]


@pytest.mark.parametrize("value", ["b'x' * size", "'x' * size", "np.ones(size, 'u1')"])
def test_a_large_result_is_never_in_memory_twice(value):
    outcome = run_python(
        f"import numpy as np; size = 160 * MIB\n"
        f"report(size=len(memguard.isolated(lambda: {value})))",
        measure=True,
    )
    assert outcome.facts["size"] == 160 * MIB
    assert outcome.peak_bytes < 260 * MIB


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_no_orphan_outlives_the_caller(number, tmp_path):
    # The pipe ends once the orphan has its own session and its parent is gone.
    detach = "(setsid sh -c 'echo $$; exec sleep 99 >&-' &) | cat >orphan; touch ready"
    work = f"import os, time; os.system({detach!r}); time.sleep(99)"
    script = f"{PRELUDE}memguard.isolated(exec, [{work!r}])"
    caller = psutil.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE)
    wait_until((tmp_path / "ready").exists)
    family = caller.children(recursive=True)
    assert int((tmp_path / "orphan").read_text()) in [each.pid for each in family]
    caller.send_signal(number)
    errors = caller.communicate()[1]
    wait_until(lambda: all(not each.is_running() or each.status() == "zombie" for each in family))
    assert (b"KeyboardInterrupt" in errors) == (number == signal.SIGINT)


@pytest.mark.parametrize("args", ["news.txt", Path("news.txt"), 5, {"size": 5}])
def test_args_that_are_not_a_tuple_get_the_fix(args):
    with pytest.raises(TypeError, match=r"write args=\(.*,\)"):
        memguard.isolated(print, args)


def test_what_cannot_be_copied_is_explained():
    with pytest.raises(TypeError, match="inside the function"):
        memguard.isolated(list, [(n for n in range(3))])
    with pytest.raises(TypeError, match="connection"):  # its number would name another file there
        memguard.isolated(len, [multiprocessing.Pipe()])
