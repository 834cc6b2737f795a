"""What travels between a caller and its worker: definitions to pools, and errors back."""

import errno
import json
import subprocess
import threading
import urllib.error

import pytest
from support import run_python

import memguard
from memguard._process import transfer

POOLS = """
import dataclasses, functools, multiprocessing
from concurrent.futures import ProcessPoolExecutor

factor = None
def prepare(value):
    global factor
    factor = value

@dataclasses.dataclass
class Row:
    value: int

@functools.lru_cache
def triangle(n): return n and n + triangle(n - 1)

def logged(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))

@logged
def scale(n): return Row(factor * triangle(n))

def build(method):
    context = multiprocessing.get_context(method)
    with context.Pool(1, prepare, [10]) as pool:
        rows = pool.map(scale, [1, 2])
    with ProcessPoolExecutor(1, context, prepare, [100]) as pool:
        return rows + list(pool.map(scale, [3]))

def check(rows): report(same=rows == [Row(10), Row(30), Row(600)])
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_scripts_functions_go_to_any_pool(method):
    outcome = run_python(f"{POOLS}\nprint('ran')\ncheck(memguard.isolated(build, [{method!r}]))")
    assert outcome.facts == {"same": True}
    assert (outcome.stdout.count("ran"), outcome.stderr) == (1, "")


def test_a_new_pool_sees_the_current_globals():
    script = """
        import multiprocessing
        def scale(n): return n * factor
        def build():
            global factor
            for factor in (2, 3):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    yield pool.map(scale, [1])
        report(values=memguard.isolated(lambda: list(build())))
    """
    assert run_python(script).facts["values"] == [[2], [3]]


@pytest.mark.slow
def test_seeds_and_settings_hold_in_the_child(tmp_path):
    (tmp_path / "config.py").write_text(
        "SIZE, _ready, _model = 1, False, None\n"
        "def model():\n    global _ready, _model\n"
        "    if not _ready: _ready, _model = True, lambda: 'loaded'\n    return _model()"
    )
    script = f"""
        import sys; sys.path.append({str(tmp_path)!r})
        import config, random, numpy as np, sklearn, torch
        from concurrent.futures import ThreadPoolExecutor
        def draw():
            import torch
            numbers = random.random(), np.random.rand(), torch.rand(1).item()
            return *numbers, config.SIZE, config.model(), sklearn.get_config()["working_memory"]
        def draws(call):
            random.seed(0); np.random.seed(0); torch.manual_seed(0)
            return [call(draw), draw()]
        config.SIZE = 5
        sklearn.set_config(working_memory=7)
        with ThreadPoolExecutor(2) as pool:
            side_by_side = set(pool.map(memguard.isolated, [lambda: random.random()] * 2))
        report(plain=draws(lambda f: f()), child=draws(memguard.isolated), count=len(side_by_side))
    """
    facts = run_python(script).facts
    assert (facts["child"], facts["count"]) == (facts["plain"], 2)


def test_a_cells_functions_go_to_a_pool():
    cell = f"{POOLS}\nprint(build('spawn'))"
    outcome = run_python(f"memguard.isolated(exec, [{cell!r}, {{'__name__': '__main__'}}])")
    assert outcome.stdout == "[Row(value=10), Row(value=30), Row(value=600)]\n"


def test_a_modules_functions_go_to_a_pool(tmp_path):
    (tmp_path / "steps.py").write_text(POOLS)
    script = f"""
        import sys; sys.path.append({str(tmp_path)!r})
        import steps
        report(values=[row.value for row in memguard.isolated(steps.build, ["forkserver"])])
    """
    assert run_python(script).facts["values"] == [10, 30, 600]


def test_the_start_method_that_the_script_chose_holds():
    script = """
        import multiprocessing
        multiprocessing.set_start_method("spawn")
        report(method=memguard.isolated(lambda: multiprocessing.get_start_method()))
    """
    assert run_python(script).facts["method"] == "spawn"


def test_a_scripts_class_comes_back_as_itself_and_unchanged():
    script = """
        limit = 1
        class Refused(Exception):
            def __init__(self, row, why):
                super().__init__(f"row {row}: {why}")
            def limit(self): return limit
        def work(): raise Refused(3, "empty")
        try: memguard.isolated(work)
        except Refused as error:
            limit = 2
            report(text=str(error), limit=error.limit())
    """
    assert run_python(script).facts == {"text": "row 3: empty", "limit": 2}


class TwoArguments(Exception):
    def __init__(self, row, why):
        super().__init__(f"row {row}: {why}")
        self.row = row


class Rewording(KeyError):
    def __init__(self, row):
        super().__init__(f"row {row}")
        self.row = row


class KeywordsAndSlots(ValueError):
    __slots__ = ("row",)

    def __init__(self, *, row):
        super().__init__("bad")
        self.row = row


class OfTheSystem(OSError):
    def __init__(self, row):
        super().__init__(errno.ENOSPC, "full", "shard.bin")
        self.row = row


class HoldsALock(Exception):
    def __init__(self, row):
        super().__init__("locked")
        self.row, self.lock = row, threading.Lock()


class WrongReduce(TwoArguments):
    def __reduce__(self):
        return type(self), ()


@pytest.mark.parametrize(
    "error",
    [
        TwoArguments(3, "empty"),
        Rewording(3),
        KeywordsAndSlots(row=3),
        OfTheSystem(3),
        HoldsALock(3),
        WrongReduce(3, "empty"),
        json.JSONDecodeError("no", "{", 1),
        subprocess.CalledProcessError(2, ["ls"], output=b"x"),
        urllib.error.HTTPError("file:x", 404, "gone", {}, None),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        SystemExit(4),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_keeps_its_class_message_and_fields(error, tmp_path):
    transfer.send_error(error, tmp_path / "error")
    copy = transfer.receive_error(tmp_path / "error")
    assert (type(copy), str(copy), copy.args) == (type(error), str(error), error.args)
    for name in ("row", "errno", "filename", "returncode", "code", "pos"):
        assert getattr(copy, name, None) == getattr(error, name, None)


def test_an_error_of_a_class_that_only_the_child_has_keeps_its_name_and_base(tmp_path):
    (tmp_path / "only_there.py").write_text("class Strange(KeyError): pass")
    code = (
        f"import sys; sys.path.append({str(tmp_path)!r}); import only_there as m; raise m.Strange"
    )
    with pytest.raises(KeyError) as caught:
        memguard.isolated(exec, [code])
    assert type(caught.value).__name__ == "Strange"
