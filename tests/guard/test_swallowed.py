"""After a trip none of the block's lines runs but its handlers, whoever swallows the error."""

import pytest
from marks import some_slow
from support import run_python
from workloads import GROW

LIBRARY = """
import asyncio
from memguard import guard
def grow():
    rows = []
    for _ in range(400): rows.append(b"x" * 2**20)
def refused(): [0] * 10**8
class Model:
    def __init__(self, work): self.work = work
    def fit(self):
        try: self.work()
        except (KeyboardInterrupt, MemoryError): pass
        return self
    fitted = property(fit)
    __neg__ = fit
    def fit_and_call(self, callback): callback(self.fit())
    def epochs(self): yield self.fit()
    def fit_and_keep_the_error(self):
        try: self.work()
        except BaseException as error: self.error = error
    async def fit_in_steps(self):
        try:
            self.fit()
            await asyncio.sleep(60)
        except asyncio.CancelledError: pass
def cached(function, store): store(function())
def job(model, save):
    with guard("+20MB"): step(model, save)
def step(model, save): save(model.fit())
@guard("+20MB")
def decorated(model, save): save(model.fit())
"""

# In each, anything that reaches `ran` is a line that ran after the trip.
CASES = {
    "next_line": "model.fit()\nran.append(1)",
    "same_line": "ran.append(model.fit())",
    "assignment": "ran[:] = [model.fit()]",
    "operator": "ran[:] = [-model]",
    "property": "ran[:] = [model.fitted]",
    "kept_error": "model.fit_and_keep_the_error(); ran.append(1)",
    "function": "def train(): model.fit(); ran.append(1)\ntrain()",
    "callback": "model.fit_and_call(lambda _: ran.append(1))",
    "result_of_a_callback": "library.cached(lambda: model.fit(), ran.append)",
    "generator": "for _ in model.epochs(): ran.append(1)",
    "own_generator": "def rows(): yield model.fit()\nran.extend(rows())",
    "own_handler": "try: model.work()\nexcept BaseException: pass\nran.append(1)",
    "own_loop": "while True:\n try: model.work()\n except BaseException: pass",
    "suppress": "with contextlib.suppress(BaseException): model.work()\nran.append(1)",
    "else": "try: model.fit()\nexcept OSError: pass\nelse: ran.append(1)",
    "older_handler": "try: open('missing')\nexcept OSError: ran.append(model.fit())",
    "commit": "with Transaction(): model.fit()",
    "commit_on_return": "def train():\n with Transaction(): return model.fit()\ntrain()",
    "entry": "class Trained(Transaction):\n def __enter__(self): ran.append(model.fit())\n"
    "with Trained(): pass",
    "handlers_do_run": "ran.append(0)\ntry: model.fit()\nfinally: time.sleep(0.02), ran.clear()",
}

SCRIPT = """
import functools, sys, textwrap
from concurrent.futures import ThreadPoolExecutor
sys.path.append("site-packages")
import library
class Transaction:
    def __enter__(self): pass
    def __exit__(self, kind, *_):
        if kind is None: ran.append("committed")
def define(case, prefix=""):
    source = f"{prefix}def defined(model):\\n with guard('+20MB'):\\n" + textwrap.indent(case, "  ")
    exec(compile(source, __file__, "exec"), globals())
    return defined
def in_a_task(case): return lambda model: asyncio.run(define(case, "async ")(model))
def on_a_thread(block):
    def run(model):
        with ThreadPoolExecutor(1) as pool: pool.submit(block, model).result()
    return run
def blocks():
    for name, case in CASES.items(): yield name, define(case)
    for name in ("same_line", "function"): yield f"{name} in a task", in_a_task(CASES[name])
    yield "awaited", in_a_task("ran.append(await model.fit_in_steps())")
    yield "installed block", lambda model: library.job(model, ran.append)
    yield "installed function", lambda model: library.decorated(model, ran.append)
    def rows():
        with guard("+20MB"): yield
    def consumer(model):
        for _ in rows(): ran.append(model.fit())
    yield "consumer", consumer
failed, count = [], 0
for name, block in blocks():
    for place, run in [("main", block), ("thread", on_a_thread(block))]:
        for work in WORKS:
            ran, count = [], count + 1
            try: run(library.Model(getattr(library, work)))
            except BudgetExceeded: pass
            else: ran.append("not stopped")
            if ran: failed.append((name, place, work))
async def cancelled():
    held = []
    with guard("+20MB", gate=False):
        asyncio.get_running_loop().call_soon(lambda: held.append(b"x" * (40 * MIB)))
        ran.append(await library.Model(int).fit_in_steps())
memguard._host.release.release_memory()  # or what was freed above would be headroom
with stops(): asyncio.run(cancelled())
report(failed=failed + ["cancelled"] * len(ran), count=count)
"""

TRACERS = {
    "none": ("", ""),
    "coverage": (
        """
import coverage; (measure := coverage.Coverage(data_file=None)).start()
# The first trip may come late: see limits.md.
with stops(), guard("+20MB"): held = grow(30); time.sleep(60)
held = None
""",
        """
def covered():
    with stops(), guard("+20MB"): library.Model(library.grow).fit()
    return sys._getframe().f_lineno
line = covered()
measure.stop()
assert line in measure.get_data().lines(__file__)
""",
    ),
    "debugger": (
        """
import bdb, sys
class Debugger(bdb.Bdb):
    stops = []
    def user_line(self, frame): self.stops.append(frame.f_code.co_name), self.set_continue()
def in_a_handler():
    return 0
(debugger := Debugger()).set_break(__file__, in_a_handler.__code__.co_firstlineno + 1)
debugger.set_trace()
threading.settrace(lambda *_: None)
""",
        """
with stops(), guard("+20MB"):
    try: library.grow()
    finally: in_a_handler()
in_a_handler()
assert debugger.stops.count("in_a_handler") == 2, debugger.stops
""",
    ),
}


@pytest.mark.parametrize("tracer", some_slow(TRACERS, "coverage"))
@pytest.mark.parametrize("has_core", [pytest.param(True, marks=pytest.mark.native), False])
def test_no_line_runs_after_a_swallowed_error(has_core, tracer, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(LIBRARY)
    works = ["grow", "refused"] if has_core else ["grow"]
    names = CASES if tracer == "none" else ["same_line", "function", "own_loop", "callback"]
    cases = {name: CASES[name] for name in names}
    start, end = TRACERS[tracer]
    script = f"{GROW}{start}\nCASES, WORKS = {cases!r}, {works!r}{SCRIPT}{end}"
    env = {} if has_core else {"MEMGUARD_NO_CORE": "1"}
    outcome = run_python(script, cwd=tmp_path, env=env)
    assert outcome.facts["failed"] == [] and outcome.facts["count"] > len(cases)
    assert "Exception ignored" not in outcome.stderr and "Unknown" not in outcome.stdout


def test_an_untrained_model_is_not_saved_over_a_good_one(tmp_path):
    (tmp_path / "model.pickle").write_text("good")
    script = """
import numpy as np, pickle, warnings
from sklearn.neural_network import MLPClassifier
class Leaking(MLPClassifier):
    def _backprop(self, *arguments):
        held.append(b"x" * MIB)
        return super()._backprop(*arguments)
x, held = np.random.default_rng(0).random((2000, 20)), []
with warnings.catch_warnings(record=True) as caught, stops(), guard("+50MB"):
    model = Leaking(max_iter=30).fit(x, x[:, 0] > 0.5)
    with open("model.pickle", "wb") as file: pickle.dump(model, file)
assert "interrupted" in str(caught[-1].message)
"""
    run_python(GROW + script, cwd=tmp_path)
    assert (tmp_path / "model.pickle").read_text() == "good"
