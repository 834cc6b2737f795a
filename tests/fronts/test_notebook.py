"""Real kernels: the newest IPython and ipykernel, and the versions that Colab pins."""

import os
import re
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata

import psutil
import pytest
from jupyter_client.manager import start_new_kernel
from support import MIB, SAFETY_LIMIT_BYTES


@dataclass
class Outputs:
    text: str = ""
    value: str | None = None
    error: str | None = None
    traceback: str = ""
    html: list = field(default_factory=list)


class Kernel:
    def __init__(self, env, folder):
        self.manager, self.client = start_new_kernel(env={**os.environ, **env}, cwd=str(folder))
        self.process = psutil.Process(int(self.run("import os, time; os.getpid()").value))
        threading.Thread(target=self._kill_if_it_runs_away, daemon=True).start()

    def _kill_if_it_runs_away(self):
        with suppress(psutil.Error):
            while self.used_bytes() < SAFETY_LIMIT_BYTES:
                time.sleep(0.05)
            self.process.kill()

    def run(self, code, on_text=None):
        found = Outputs()

        def collect(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                found.text += content["text"]
                if on_text:
                    on_text()
            elif kind == "error":
                found.error = content["ename"]
                found.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            elif kind in ("execute_result", "display_data", "update_display_data"):
                found.html += filter(None, [content["data"].get("text/html")])
                if kind == "execute_result":
                    found.value = content["data"]["text/plain"]

        reply = self.client.execute_interactive(
            code, output_hook=collect, timeout=120, stop_on_error=False
        )
        found.text += "".join(p["data"]["text/plain"] for p in reply["content"].get("payload", []))
        return found

    def used_bytes(self):
        info = self.process.memory_info()
        return info.rss - info.shared

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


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
    *meters, last = kernel.run("%%memguard\ntime.sleep(3)").html
    assert meters
    assert "peak" in last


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


def test_isolate_keeps_only_what_is_named(kernel):
    kernel.run("base = 20")
    found = kernel.run(
        "%%memguard --isolate --keep ds\nds = base + 1\nlost = 2\nprint('hi')\nds * 2"
    )
    assert (found.value, found.text) == ("42", "hi\n")
    assert kernel.run("ds, 'lost' in globals()").value == "(21, False)"
    found = kernel.run("%%memguard 100MB --isolate\nlist(range(10**7))")
    assert "line 2: list(range" in found.traceback


def test_downsize_lowers_the_variable(kernel):
    cell = "%%memguard --downsize size +100MB\nsize = 200\nlen([b'x' * 2**20 for _ in range(size)])"
    found = kernel.run(cell)
    assert found.value == kernel.run("size").value == "67"
    assert "Trying size=67" in found.text


def test_estimate_draws_a_forecast(kernel):
    kernel.run("path = '<b>.txt'; open(path, 'w').write('some words\\n' * 10**6); seen = None")
    found = kernel.run("%%memguard --estimate path\nseen = open(path).read().split()")
    assert (found.value[:4], found.text) == ("fits", "")
    assert "<svg" in found.html[-1]
    assert "&lt;b&gt;.txt" in found.html[-1]
    assert "<script" not in found.html[-1]
    assert kernel.run("seen is None").value == "True"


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
def test_freed_memory_adds_no_room_to_a_budget(cells, fresh_kernel):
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
        "%%memguard --isolate --keep row\nrows = [1]\nprint('ran')",
    ],
)
def test_misuse_is_one_line(kernel, cell):
    found = kernel.run(cell)
    assert found.text.startswith("UsageError")
    assert (found.text.count("\n"), found.traceback, found.value) == (1, "", None)


def test_a_variable_that_the_cell_sets_without_naming_it_can_be_kept(kernel):
    kernel.run("%%memguard --isolate --keep tau\nfrom math import *")
    assert kernel.run("int(tau)").value == "6"


def test_help(kernel):
    assert "--downsize" in kernel.run("%%memguard?").text


def test_the_next_kernel_tells_of_a_death_once(kernel_env, tmp_path):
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
