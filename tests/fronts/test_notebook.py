"""Real kernels: the newest IPython and ipykernel, and the versions that Colab pins."""

import html
import re
import signal
import time
from importlib import metadata

import pytest
from real_kernel import Kernel
from support import MIB


@pytest.fixture(scope="module", params=["newest", "colab"])
def kernel_env(request):
    return request.getfixturevalue("legacy_env") if request.param == "colab" else {}


@pytest.fixture(scope="module")
def kernel(kernel_env, tmp_path_factory):
    kernel = Kernel(kernel_env, tmp_path_factory.mktemp("notebook"))
    version = kernel.run("%load_ext memguard\nimport IPython; IPython.__version__").value
    assert version == repr("7.34.0" if kernel_env else metadata.version("ipython"))
    yield kernel
    kernel.close()


# For costly tests of what does not depend on IPython's version.
in_the_newest = pytest.mark.parametrize("kernel_env", ["newest"], indirect=True)
slow_in_colab = pytest.mark.parametrize(
    "kernel_env", ["newest", pytest.param("colab", marks=pytest.mark.slow)], indirect=True
)


def test_a_stop_is_short_and_the_kernel_goes_on(kernel):
    kernel.run("kept = 41\ndef grow():\n    rows = []\n    while True: rows.append(b'x' * 999)")
    before_bytes = kernel.used_bytes()
    found = kernel.run("%%memguard +200MB\nkept += 1\ngrow()")
    assert found.error == "BudgetExceeded"
    assert "line 4: while True" in found.traceback
    assert ".py" not in found.traceback.replace("ipykernel_", "")
    assert "<svg" in found.html[-1]
    assert kernel.used_bytes() < before_bytes + 30 * MIB
    assert kernel.run("kept").value == "42"


def test_a_guarded_cell_behaves_as_usual(kernel):
    found = kernel.run("%%memguard\nimport asyncio\n%time a = 1\nawait asyncio.sleep(0)\na + 1")
    assert (found.value, found.error) == ("2", None)
    assert "Wall time" in found.text
    assert "peak" in found.html[-1]
    assert kernel.run("%%memguard\n3;").value is None
    assert kernel.run("%%memguard 80%\n%%time\n4").value == "4"
    assert kernel.run("get_ipython().run_cell_magic('memguard', '', '5')").value == "5"
    trace = kernel.run("%%memguard\n\n1 / 0").traceback
    assert re.search(r"-> 3 +1 ?/ ?0", trace)
    assert "memguard/" not in trace


@slow_in_colab
def test_the_notebooks_budget_holds_in_every_form_of_cell(kernel):
    budget_mib = kernel.used_bytes() // MIB + 100
    kernel.run(f"%memguard on {budget_mib}MB")
    try:
        grow = "len([b'x' * 2**20 for _ in range(count)])"
        for first in ("%%memguard", "%%memguard --trace", "%%memguard --isolate", "%memguard"):
            assert kernel.run(f"{first}\ncount = 200\n{grow}").error == "BudgetExceeded", first
        found = kernel.run(f"%%memguard --downsize count\ncount = 200\n{grow}")
        assert int(found.value) < 100
        found = kernel.run("%%memguard --estimate size\nsize = 10**8\nb'x' * size")
        assert f"{budget_mib} MiB" in found.value
        assert kernel.run(f"%%memguard +400MB\ncount = 200\n{grow}").value == "200"
    finally:
        kernel.run("%memguard off")
    assert kernel.run(f"%%memguard\n{grow}").value == "200"


@in_the_newest
def test_a_cells_functions_go_to_a_pool_that_spawns(kernel):
    kernel.run("import multiprocessing\ndef double(n): return 2 * n")
    cell = """%%memguard --isolate
def twice(n): return double(double(n))
with multiprocessing.get_context("spawn").Pool(1) as pool:
    values = pool.map(double, [1]) + pool.map(twice, [1])
values"""
    assert kernel.run(cell).value == "[2, 4]"


def test_a_stop_while_awaiting(kernel):
    cell = "%%memguard +50MB\nimport asyncio\nasync def f():\n  rows = []\n  while True:\n"
    cell += "    rows.append(b'x' * 10**6)\n    await asyncio.sleep(0)\nawait f()"
    assert kernel.run(cell).error == "BudgetExceeded"


def test_an_interrupt_stays_an_interrupt(kernel):
    cell = "%%memguard\nprint('ready', flush=True)\nfor _ in range(600): time.sleep(0.1)"
    assert kernel.run(cell, on_text=kernel.manager.interrupt_kernel).error == "KeyboardInterrupt"


def test_a_slow_cell_has_a_meter_and_then_one_line(kernel):
    cell = "%%memguard\nwhile not os.path.exists('seen'): time.sleep(0.02)"
    *meters, last = kernel.run(cell, on_update=(kernel.folder / "seen").touch).html
    assert meters
    assert "peak" in last


@pytest.mark.slow
@pytest.mark.native
@in_the_newest
def test_the_meter_warns_of_a_leak(kernel):
    leak = """
kept, started = [], time.monotonic()
while len(kept) < 110:
    if len(kept) < 10 * (time.monotonic() - started): kept.append(b"x" * 2**20)
    time.sleep(0.01)
del kept"""
    assert "at this rate the budget is reached" in "".join(
        kernel.run(f"%%memguard +220MB{leak}").html
    )


@pytest.mark.native
@in_the_newest
def test_a_stop_names_the_flag_that_finishes_the_cell(kernel):
    cell = " +60MB\nlen([bytes([n]) * 2**20 for n in range(200)])"
    kernel.run(f"%%memguard{cell}")
    assert (
        "add --spill to the %%memguard line"
        in kernel.run("str(__import__('sys').last_value)").value
    )
    assert kernel.run(f"%%memguard --spill{cell}").value == "200"


UNDISTURBED = {
    "a progress bar": "from tqdm import trange\n"
    "for _ in trange(15, bar_format='{n}', mininterval=0): time.sleep(0.1)",
    "a pending clear": "from IPython.display import clear_output\nprint('kept', flush=True)\n"
    "clear_output(wait=True)\ntime.sleep(1.3)",
    "a capture": "%%capture captured\nprint('a', end='')\ntime.sleep(1.3)\nprint('b')",
}


@pytest.mark.parametrize("name", UNDISTURBED)
def test_the_meter_does_not_disturb_a_cells_output(kernel, name):
    def outputs(first_line):
        cell = UNDISTURBED[name]  # it waits only for the meter
        shown = kernel.run(
            first_line + cell if first_line else re.sub(r"sleep\(.*\)", "sleep(0)", cell)
        ).users
        return shown, kernel.run("captured.stdout, captured.outputs").value

    assert outputs("%%memguard\n") == outputs("")


def test_a_widget_in_a_child_is_shown_as_text(kernel):
    cell = "%%memguard --isolate\nfrom tqdm.notebook import trange\nfor _ in trange(7): pass"
    messages = []
    kernel.client.execute_interactive(cell, output_hook=messages.append, timeout=120)
    shown = [each["content"]["data"] for each in messages if "transient" in each["content"]][-1]
    assert list(shown) == ["text/plain"] and "0/7" in shown["text/plain"]


def test_showing_a_value_or_a_figure_is_guarded(kernel):
    kernel.run(
        "import matplotlib.pyplot as plt, numpy as np\n"
        "big = np.ones((4000, 4000)); plt.imshow([[1]])\n"
        "class Long:\n    def __repr__(self): return str(len([b'x' * 2**20 for _ in range(300)]))"
    )
    for cell in ("plt.imshow(big);", "Long()"):
        found = kernel.run(f"%%memguard +200MB\n{cell}")
        assert [kind for kind, _ in found.users] == ["error"], found.users
        assert found.error == "BudgetExceeded"
    assert kernel.run("del big; plt.get_fignums()").users == [
        ("execute_result", {"text/plain": "[]"})
    ]


WAITS = "def wait(*_):\n    print('ready'); time.sleep(60)\ndef fail(*_): 1 / 0"


@pytest.mark.parametrize(
    "cell",
    [
        "%%memguard --isolate\n{}()",
        "memguard.isolated({})",
        "memguard.downsize(lambda n: {}(), dict(n=2), isolate=True)",
        "%%memguard --downsize size\n{}(size)",
    ],
)
def test_an_error_or_an_interrupt_shows_only_the_users_code(kernel, cell):
    kernel.run(f"size = 9\n{WAITS}")
    failed = kernel.run(cell.format("fail"))
    stopped = kernel.run(cell.format("wait"), on_text=kernel.interrupt_once())
    assert (failed.error, stopped.error) == ("ZeroDivisionError", "KeyboardInterrupt")
    assert re.search(r"-> 4 +def fail", failed.traceback), failed.traceback
    assert re.search(r"-> 3 +print", stopped.traceback), stopped.traceback
    for trace in (failed.traceback, stopped.traceback):
        assert not re.search(r"memguard/|get_ipython|ChildTraceback|lib/python", trace), trace


@in_the_newest
def test_a_forecast_is_drawn_and_its_advice_runs_with_only_the_extension_loaded(fresh_kernel):
    fresh_kernel.run("open('<b>.txt', 'w').write('some words\\n' * 10**5); rows = None")
    cell = "rows = [line * 100 for line in open('<b>.txt')]\nlen(rows)"
    options = (
        "+500MB --time-limit 50 --max-sample 5% --encoding ascii --allow-writes --allow-network"
    )
    forecast = fresh_kernel.run(f"%%memguard --estimate <b>.txt {options}\n{cell}")
    assert (forecast.value[:4], forecast.text) == ("fits", ""), forecast.value
    assert "<svg" in forecast.html[-1] and "&lt;b&gt;.txt" in forecast.html[-1]
    assert not re.search("<script|<b>", forecast.html[-1])
    assert fresh_kernel.run("rows is None").value == "True"
    step = re.search(r">Next<.*?<span[^>]*>([^<]*)", forecast.html[-1])[1]
    pasted = fresh_kernel.run(html.unescape(step))
    assert (pasted.error, "100000" in pasted.value) == (None, True), step


@slow_in_colab
def test_a_stopped_cell_gives_the_same_answer_when_it_is_run_again(fresh_kernel):
    run = fresh_kernel.run
    run("class Shown(bytes):\n    __repr__ = lambda self: 'shown'\n%memguard on +250MB")
    run("Shown(b'x' * (100 << 20))")
    for _ in range(2):
        found = run("pile, few = [], [1, 2, 3]\nwhile True: pile.append(b'x' * 2**20)")
        assert re.search(r"1[34]\d MiB from that line\n.*`pile`", found.traceback), found.traceback
        assert re.search(r"100 MiB in `Out`.*%memguard release", found.traceback)
    run("%reload_ext memguard")
    assert run("pile = []\nlen(b'x' * (200 << 20))").error == "BudgetExceeded"
    run("%memguard release")
    assert run("len(b'x' * (200 << 20))").value == str(200 << 20)


def test_every_cell_can_be_guarded(kernel):
    kernel.run("%memguard on +100MB")
    try:
        assert (
            kernel.run("rows = []\nwhile True: rows.append(b'x' * 999)").error == "BudgetExceeded"
        )
        assert kernel.run("del rows\n7").value == "7"
    finally:
        kernel.run("%memguard off")
    assert kernel.run("len(b'x' * 2**28)").value == str(2**28)


@in_the_newest
def test_isolate_keeps_only_what_is_named(kernel):
    kernel.run("base = 20")
    found = kernel.run(
        "%%memguard --isolate --keep ds\nds = base + 1\nlost = 2\nprint('hi')\nds * 2"
    )
    assert (found.value, found.text) == ("42", "hi\n")
    assert kernel.run("ds, 'lost' in globals()").value == "(21, False)"
    found = kernel.run("%%memguard 100MB --isolate\nlist(range(10**7))")
    assert "line 2: list(range" in found.traceback


@in_the_newest
def test_downsize_lowers_the_variable(kernel):
    cell = "%%memguard --downsize size +100MB\nsize = 200\nlen([b'x' * 2**20 for _ in range(size)])"
    found = kernel.run(cell)
    assert found.value == kernel.run("size").value == "67"
    assert "Trying size=67" in found.text


def test_status_lists_each_guarded_cells_peak_and_what_it_kept(kernel):
    kernel.run("%%memguard\nkept = b'x' * (40 << 20); len(b'y' * (80 << 20))")
    number = kernel.run("len(In) - 2").value
    row = kernel.run("%memguard").text.splitlines()[-1]
    kernel.run("del kept")
    found = re.fullmatch(rf"In\[{number}\] +([\d.]+) MiB +([\d.]+) MiB +kept = b'x'.*", row)
    assert found, row
    assert float(found[1]) > 120 and 35 < float(found[2]) < 50


# Small blocks come from malloc's heap, which cannot shrink past the one that stays.
FREE_200_MIB = "rows = [b'x' * 2**16 for _ in range(3200)]; last = max(rows, key=id); del rows"


@pytest.fixture
def fresh_kernel(kernel_env, tmp_path):
    kernel = Kernel(kernel_env, tmp_path)
    kernel.run("%load_ext memguard")
    yield kernel
    kernel.close()


@in_the_newest
def test_freed_memory_counts_for_no_cell(fresh_kernel):
    fresh_kernel.run(FREE_200_MIB)
    fresh_kernel.run("%%memguard\nkept = b'x' * (40 << 20)")
    fresh_kernel.run(f"%%memguard\n{FREE_200_MIB}")
    *_, reusing, freeing = fresh_kernel.run("%memguard").text.splitlines()
    assert re.search(r"MiB +(39|4\d)\.\d MiB +kept", reusing), reusing
    assert re.search(r"MiB +(0 B|-?\d\.\d+ MiB) +rows", freeing), freeing


@pytest.mark.parametrize(
    "cells",
    [["%%memguard +100MB"], ["%%memguard +100MB --downsize size"], ["%memguard on +100MB", ""]],
    ids=["guarded", "downsized", "every_cell"],
)
@in_the_newest
def test_freed_memory_adds_no_headroom_to_a_budget(cells, fresh_kernel):
    *earlier, first_line = cells
    for cell in (FREE_200_MIB, *earlier):
        fresh_kernel.run(cell)
    found = fresh_kernel.run(f"{first_line}\nsize = 200\nlen([b'x' * 2**20 for _ in range(size)])")
    assert found.error == "BudgetExceeded" or found.value == "67"


def test_status_lists_and_releases_what_is_held(kernel):
    kernel.run("large = b'x' * 2**26\ndef fail():\n    held = b'x' * (200 * 2**20)\n    1 / 0")
    kernel.run("class Shown(bytes):\n    __repr__ = lambda self: 'shown'\n[Shown(b'x' * 2**27)]")
    kernel.run("fail()")
    text = kernel.run("%memguard").text
    for row in (r"64.0 MiB +large", r"12\d MiB +Out", r"200 MiB +tracebacks"):
        assert re.search(row, text), text
    before_bytes = kernel.used_bytes()
    kernel.run("%memguard release")
    assert kernel.used_bytes() < before_bytes - 300 * MIB
    assert kernel.run("len(large)").value == str(2**26)


@pytest.mark.parametrize(
    "cell",
    [
        "%%memguard 12\n1",
        "%%memguard --keep a\n1",
        "%%memguard --downsize no\n1",
        "%memguard 12GB",
        "%%memguard --time-limit 5\n1",
        "%%memguard --isolate\nimport math\nprint(id is not math.nan)",
        "%%memguard --isolate --keep row\nrows = [1]\nprint('ran')",
    ],
)
def test_misuse_is_one_line(kernel, cell):
    found = kernel.run(cell)
    assert found.text.startswith("UsageError")
    assert (found.text.count("\n"), found.traceback, found.value) == (1, "", None)


@in_the_newest
def test_a_variable_that_the_cell_sets_without_naming_it_can_be_kept(kernel):
    kernel.run("%%memguard --isolate --keep tau\nfrom math import *")
    assert kernel.run("int(tau)").value == "6"


def test_help(kernel):
    assert "--downsize" in kernel.run("%%memguard?").text


@in_the_newest
def test_the_next_kernel_reports_a_crash_once(kernel_env, tmp_path):
    env = {**kernel_env, "XDG_STATE_HOME": str(tmp_path / "state")}
    dying = Kernel(env, tmp_path)
    dying.run("%load_ext memguard")
    dying.client.execute("%%memguard\nopen('ready', 'w')\ntime.sleep(60)")
    while not (tmp_path / "ready").exists():
        time.sleep(0.05)
    dying.process.send_signal(signal.SIGKILL)
    dying.close()
    fresh = Kernel(env, tmp_path)
    texts = [fresh.run(line).text for line in ("%load_ext memguard", "%reload_ext memguard")]
    fresh.close()
    assert [f"died (pid {dying.process.pid}" in text for text in texts] == [True, False]
