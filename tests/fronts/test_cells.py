"""Each cell is run plain and in each mode, and must leave the same variables and outputs.

The cases are dense, since each run in a child costs a second.
"""

import re
from textwrap import dedent
from typing import NamedTuple

import pytest
from real_kernel import Kernel


class Case(NamedTuple):
    before: str
    cell: str
    probe: str  # an expression, for a later cell
    keep: str = ""


CASES = {
    "functions see the cell's variables": Case(
        """
        import functools
        max_len, calls, handle = 100, 0, open(os.devnull)
        def clip(text): return text[:max_len]
        def count():
            global calls
            calls += 1
            return calls
        @functools.lru_cache
        def cached(text): return clip(text)
        class Clipper:
            def __call__(self, text): return text[:max_len] + suffix
        def read(): return handle.read()
        steps = {"clip": lambda text: text[:max_len], "part": functools.partial(clip)}
        clipper, bound = Clipper(), Clipper().__call__
        """,
        """
        import io
        max_len, suffix, handle = 3, "!", io.StringIO("new")
        found = [f("abcdefgh") for f in (clip, cached, clipper, bound, *steps.values())]
        found += [count(), count(), calls, read()]
        def later(text): return helper(text)
        def helper(text): return text[:max_len]
        """,
        "found, calls, max_len, clip('abcdef'), [later('abcdef') for globals()['max_len'] in [5]]",
        "found later",
    ),
    "names, scopes and strings": Case(
        """
        import pandas as pd, xml.etree.ElementTree
        df, limit, x, flag = pd.DataFrame({"a": [1, 2, 3]}), 1, [5, 6], False
        maybe, hidden, spelled, gone, total, same = "old", 7, 8, [1], 1, "same"
        """,
        """
        wider = df.assign(b=lambda df: df.a * 2).query("a > @limit")
        doubled = [x * 2 for x in x]
        if flag: maybe = "new"
        class Local:
            hidden = hidden + 1
        total += eval("spelled + 1")
        del gone
        for same in []: pass
        tag = xml.etree.ElementTree.XML("<a/>").tag
        found = wider.b.tolist(), doubled, maybe, Local.hidden, same, tag
        df = df[df.a > 2]
        """,
        "found, total, 'gone' in globals(), df.a.tolist(), x",
        "found",
    ),
    "sets whose order does not count, and a query that leaves nothing": Case(
        """
        import dataclasses, duckdb, pyarrow
        stop, arrow = {"a", "the"}, pyarrow.table({"a": [1]})
        @dataclasses.dataclass(frozen=True)
        class Key:
            text: str
        """,
        """
        words = set("a big old cat".split()) - stop
        found = sum(len(w) for w in words), sorted(w for w in stop), Key("a") in {Key("a")}
        words, found = sorted(words), (found, duckdb.sql('from arrow').fetchall())
        found += ([w for w in words if w not in stop],)
        """,
        "found",
        "found",
    ),
    "globals()": Case(
        "unnamed, handle = 3, open(os.devnull)",
        "found = globals().get('un' + 'named')\nglobals()['un' + 'named'] = 4",
        "found, unnamed",
        "found",
    ),
    "earlier objects change in place": Case(
        """
        import collections, dataclasses, enum, random, types, typing
        rows = [{"n": 1}, {"n": 2}]
        alias, first, nested, add = rows, rows[0], {"in": (rows,)}, rows.append
        counts, groups = collections.Counter("aab"), collections.defaultdict(list)
        order, seen, raw = collections.OrderedDict(a=1, b=2), {1}, bytearray(b"a")
        queue, options = collections.deque([1], 2), types.SimpleNamespace(a=1, b=2)
        @dataclasses.dataclass(slots=True)
        class Point:
            x: int
        class Pair(typing.NamedTuple):
            items: list
        class Kind(enum.Enum):
            A = 1
        pair = Pair([Kind.A])
        class Config:
            size = 1
        class Counted:
            count = 0
            def up(self): type(self).count += 1
        counted = Counted()
        def counter():
            n = 0
            def up():
                nonlocal n
                n += 1
            return up, lambda: n
        def remember(x, memory=[]): memory.append(x); return memory
        point, (up, read), items, rng = Point(1), counter(), iter([1, 2, 3]), random.Random(0)
        """,
        """
        add({"n": 3}); rows[0]["n"] += 10; rows.reverse()
        counts.update("bc"); groups["k"].append(rows[1]); order.move_to_end("a"); seen.add(2)
        raw += b"b"; queue.extend([2, 3]); del options.b; point.x += 1; Config.size = 2
        up(); up(); remember(1); counted.up(); pair.items.append(Kind(1))
        found = read(), next(items), rng.random(), Point(5)
        same = rows
        """,
        """(alias, first, nested, counts, groups, order, seen, raw, queue, options, point,
        Config.size, Counted.count, pair,
        read(), remember(2), list(items), rng.random(), found, same is alias,
        groups["k"][0] is rows[1], type(found[3]) is Point)""",
        "found same",
    ),
    "arrays and frames change in place": Case(
        """
        import numpy as np, pandas as pd
        table, rng = np.zeros((2, 3)), np.random.default_rng(0)
        left, right = table[:, 0], table[:, 1]
        df = pd.DataFrame({"a": [1, 2], "s": ["x", "y"], "l": [[1], [2]]})
        alias, earlier, column, untouched = df, df.copy(), df.a.copy(), df.copy()
        """,
        """
        left += 1; right[0] = 5
        df["b"] = df.a * 2; df.loc[0, "s"] = "z"; df.index = [7, 8]
        column[0] = 9; column.name = "c"
        found = rng.integers(100), len(untouched)
        """,
        "table, alias.to_dict(), earlier.to_dict(), column, found, rng.integers(100)",
        "found",
    ),
    "settings of modules": Case(
        """
        import random, decimal, numpy as np, pandas as pd, helpers, importlib
        importlib.reload(helpers)
        from helpers import OPTIONS, scaled
        random.seed(1); np.random.seed(2); decimal.getcontext().prec = 5
        pd.set_option("display.precision", 2); helpers.FACTOR = 3; os.environ.pop("SET_HERE", 0)
        """,
        """
        OPTIONS["offset"] = 100
        thirds = decimal.Decimal(1) / 3, repr(pd.Series([1 / 3]))
        found = random.random(), np.random.rand(), thirds, scaled(1)
        helpers.FACTOR = 4; os.environ["SET_HERE"] = "1"; pd.set_option("display.precision", 3)
        """,
        """found, random.random(), np.random.rand(), scaled(1), os.getenv("SET_HERE"),
        repr(pd.Series([1 / 3]))""",
        "found",
    ),
    "outputs": Case(
        """
        import sys, pandas as pd, matplotlib.pyplot as plt
        from IPython.display import HTML, clear_output
        plt.rcParams["figure.figsize"] = (1, 1)
        """,
        """
        print("cleared"); clear_output(wait=True)
        print("first\\ufdd0", flush=True)
        display(pd.DataFrame({"a": [1]}))
        print("\\r1", end="", file=sys.stderr); print("\\r2", file=sys.stderr, flush=True)
        display(HTML("old"), display_id="place").update(HTML("<b>new</b>"))
        plt.plot([1, 2]); plt.show()
        print("last")
        plt.plot([2, 1])
        pd.Series([1, 2]).to_frame()
        """,
        "_.shape, plt.get_fignums()",
    ),
    "every value is shown": Case(
        "get_ipython().ast_node_interactivity = 'all'",
        "1\nfor n in (2, 3): n\nNone\n4",
        "_, setattr(get_ipython(), 'ast_node_interactivity', 'last_expr')",
    ),
    "a semicolon": Case("", "found = 1\nfound + 1;  # quiet", "found", "found"),
    "an error": Case(
        """
        import json
        done, step = [], 0
        class Bad(Exception):
            def step(self): return step
        def parse(text, *more):
            try: return json.loads(text)
            except ValueError as error: raise Bad(text) from error
        """,
        """
        step = 1
        for text in ["1", "{"]:
            done.append(parse(text))
        """,
        "done, step, Bad().step()",
    ),
}
HELPERS = """
FACTOR, OPTIONS = 1, {"offset": 0}
def scaled(n): return n * FACTOR + OPTIONS["offset"]
"""


@pytest.fixture(scope="module", params=["newest", "colab"])
def kernel(request, tmp_path_factory):
    env = request.getfixturevalue("legacy_env") if request.param == "colab" else {}
    kernel = Kernel(env, tmp_path_factory.mktemp("cells"))
    (kernel.folder / "helpers.py").write_text(HELPERS)
    kernel.run("%load_ext memguard")
    yield kernel
    kernel.close()


# For what does not depend on IPython's version.
in_the_newest = pytest.mark.parametrize("kernel", ["newest"], indirect=True)


def start(kernel, before):
    # Frozen, or each reset and each retry would scan the objects of every imported library.
    reset = "%reset -f\n__import__('gc').freeze()"
    found = kernel.run(f"{reset}\nimport os, time\nunit = 40\n{dedent(before)}")
    assert not found.error, found.traceback


def outcome(kernel, case, first_line):
    start(kernel, case.before)
    found = kernel.run(f"{first_line}\n{dedent(case.cell).strip()}")
    probe = kernel.run(f"print(({case.probe}))")
    assert not probe.error, found.text + found.traceback + probe.traceback
    trace = re.sub(r"In ?\[\d+\]|\S*ipykernel_\S+|.*(%%memguard|# plain).*\n", "", found.traceback)
    trace = re.sub(r"<cell line: \d+>\(\)", "<module>", trace)
    # For the frame that caught the cause, IPython 9 marks the last line that ran, and not the call.
    trace = re.sub(r"(?s)(?<=JSONDecodeError ).*?json/", "", trace, count=1)
    return {"shown": found.users, "traceback": trace, "variables": probe.text}


IN_COLAB = [
    ("colab", "functions see the cell's variables"),
    ("colab", "an error"),
    *(
        pytest.param("colab", name, marks=pytest.mark.slow)
        for name in ("outputs", "every value is shown", "a semicolon")
    ),
]


@pytest.mark.parametrize(
    ("kernel", "name"),
    [*(("newest", name) for name in CASES), *IN_COLAB],
    indirect=["kernel"],
)
def test_a_cell_means_the_same_in_every_mode(kernel, name):
    case = CASES[name]
    plain = outcome(kernel, case, "# plain")
    assert bool(plain["traceback"]) == (name == "an error"), plain["traceback"]
    isolate = f"--isolate --keep {case.keep}" if case.keep else "--isolate"
    for mode in ("", "--downsize unit", isolate):
        assert outcome(kernel, case, f"%%memguard {mode}") == plain, mode


@in_the_newest
@pytest.mark.parametrize("name", ["functions see the cell's variables", "settings of modules"])
def test_a_trial_computes_what_the_cell_does_and_changes_nothing(kernel, name):
    before, cell, probe, _ = CASES[name]
    cell = f"{dedent(cell)}\nraise Exception(repr((unit > 0, {probe})))"
    start(kernel, before)
    expected = kernel.run(cell).traceback.rpartition("Exception: ")[2]
    start(kernel, before)
    found = kernel.run(f"%%memguard --estimate unit\n{cell}")
    assert found.traceback.rpartition("Exception: ")[2] == expected, found.text + found.traceback
    assert "memguard/" not in found.traceback
    assert kernel.run(cell).traceback.rpartition("Exception: ")[2] == expected


@pytest.mark.slow
@in_the_newest
def test_gradients_add_up_in_a_child(kernel):
    start(kernel, "import torch\nw = torch.nn.Parameter(torch.ones(1)); (2 * w).backward()")
    kernel.run("%%memguard --isolate\n(3 * w).backward()")
    assert kernel.run("w.grad.item()").value == "5.0"


FAILS_ABOVE_3 = "if size > 3: raise MemoryError"
# An earlier cell, and one that is first run at size 9. It must give what it does at size 3.
RETRIED = {
    "a function reads the size": (
        "size = 9\ndef batches(): return [size] * 2",
        f"found = batches()\n{FAILS_ABOVE_3}",
    ),
    "annotated": ("", f"size: int = 9\nfound = [size] * 2\n{FAILS_ABOVE_3}"),
    "computed": (
        "texts = 'a'",
        f"found = []\ntexts = 'a' * 9\nsize, step = 1000, 1\nsize = min(size, len(texts))\n"
        f"found += [size] * 2\n{FAILS_ABOVE_3}",
    ),
    "rebound and deleted": (
        "size, found, spare = 9, [], [1]",
        f"found = found + [size] * (1 + len(spare))\ndel spare\n{FAILS_ABOVE_3}",
    ),
    "a list that is made anew": (
        "size, found = 9, [0]\ndef add(): found.append(size)",
        f"found = []\nadd(); add()\n{FAILS_ABOVE_3}",
    ),
    "seeded": (
        "import random; size = 9; random.seed(0); first = random.random(); random.seed(0)",
        f"found = [size * (random.random() == first), size]\n{FAILS_ABOVE_3}",
    ),
}


@pytest.mark.parametrize(
    ("kernel", "mode"),
    [("newest", ""), ("newest", "--isolate --keep found"), ("colab", "")],
    indirect=["kernel"],
)
def test_a_retry_gives_what_the_cell_gives_at_that_size(kernel, mode):
    for name, (before, cell) in list(RETRIED.items())[:: 2 if mode else 1]:
        start(kernel, before)
        found = kernel.run(f"%%memguard --downsize size {mode}\n{cell}")
        assert "size=9 did not fit" in found.text, (name, found.text, found.traceback)
        assert kernel.run("size, found").value == "(3, [3, 3])", (name, found.text, found.traceback)


@in_the_newest
def test_a_cell_that_has_changed_an_earlier_list_is_not_run_again_here(kernel):
    cell = f"rows.append(size)\n{FAILS_ABOVE_3}"
    for mode, rows in (("", "[9]"), ("--no-check", "[9, 3]"), ("--isolate", "[3]")):
        start(kernel, "size, rows = 9, []")
        found = kernel.run(f"%%memguard --downsize size {mode}\n{cell}")
        assert ("has changed `rows`" in found.traceback) == (not mode)
        assert kernel.run("rows").value == rows


def test_a_stop_before_the_size_is_set_is_not_blamed_on_it(kernel):
    found = kernel.run(
        "%%memguard --downsize late +20MB\n[b'x' * 2**20 for _ in range(99)]\nlate = 9"
    )
    assert (found.error, "gave up" in found.traceback, found.text) == ("BudgetExceeded", False, "")


@in_the_newest
def test_a_forecast_is_of_the_file_and_settings_that_the_cell_has(kernel):
    for name, count in (("small", 100), ("full", 100_000)):
        (kernel.folder / name).mkdir(exist_ok=True)
        (kernel.folder / name / "a.txt").write_text("some words\n" * count)
    start(kernel, "DIR, width = 'small', 1\ndef pad(line): return line.ljust(width)")
    cell = """%%memguard --estimate path +300MB --max-sample 10%
open("made", "w").close()
DIR, width = "full", 10_000
path = f"{DIR}/a.txt"
rows = [pad(line) for line in open(path)]"""
    found = kernel.run(cell)
    assert found.value.startswith("exceeds") and "full/a.txt" in found.value, found.text
    assert not (kernel.folder / "made").exists()
    assert kernel.run("DIR, 'path' in globals()").value == "('small', False)"


REFUSED = [
    ("items = (n for n in [1])", "--isolate", "print(list(items))", "`items` cannot be copied"),
    ("file = open('helpers.py')", "--isolate", "print(file.read())", "`file` cannot be copied"),
    ("import numpy; m = numpy.memmap('m', 'u1', 'w+', shape=1)", "--isolate", "m[0] = 1", "memmap"),
    ("def look():\n    !ls", "--isolate", "print(look())", "magics and ! commands"),
    ("", "--isolate", "print(input())", "cannot ask for input"),
    ("", "--isolate", "print(hash('a'))", "`hash` differs in a child"),
    ("words = {'a', 'b'}", "--isolate", "print(list(words - {'c'}))", "in another order"),
    ("def ids(of): return dict(enumerate(of))", "--isolate", "ids(set('ab'))", "the set `of`"),
    (
        "class V:\n def all(self): return [*self.words]\nv = V(); v.words = {'a'}",
        "--isolate",
        "v.all()",
        "the set `self.words`",
    ),
    ("import duckdb", "--isolate", "duckdb.execute('create table t (a int)');", "would be lost"),
    (
        "import duckdb; duckdb.sql('create table t (a int)')",
        "--isolate",
        "duckdb.sql('from t')",
        "cannot see",
    ),
    (
        "import duckdb",
        "--isolate",
        "duckdb.connect(); rows += duckdb.sql('show tables').fetchall() or [0]",
        "a child process cannot see DuckDB's default",
    ),
    ("", "--downsize n", "for n in [9]: print(n)", "sets 'n' where it is already in use"),
    ("", "--downsize n", "n = 9\nprint(n)\nn = 8", "sets 'n' where it is already in use"),
    (
        "rows = [1]; it = iter(rows)",
        "--isolate",
        "rows.append(2); list(it)[9:] or None",
        "changed `it`",
    ),
    ("rows = [1]", "--isolate", "rows.append(n for n in [1])", "changed `rows`"),
    (
        "import numpy as np; rows = [1]; a = np.ones(4); b = a[1:]",
        "--isolate",
        "a += 1; rows.append(b.sum())",
        "another view",
    ),
    (
        "import helpers; helpers.scaled = lambda n: 0",
        "--isolate",
        "print(helpers.scaled(1))",
        "differs from its file",
    ),
]


@in_the_newest
def test_a_cell_that_would_behave_differently_is_refused_in_one_line(kernel):
    for before, mode, cell, words in REFUSED:
        start(kernel, f"rows = [1]\n{before}")
        found = kernel.run(f"%%memguard {mode}\n{cell}")
        assert re.fullmatch(f"UsageError: .*{words}.*\n", found.text), found.text + found.traceback
        assert kernel.run("rows").value == "[1]"
    kernel.run(
        "import importlib; importlib.reload(helpers); __import__('duckdb').sql('drop table t')"
    )


def test_a_large_value_needs_keep_and_is_never_left_stale(kernel):
    start(kernel, "large = small = 'old'\nwith open(os.devnull) as file: pass")
    cell = "large, small = b'x' * 2**25, 'new'\nwith open(os.devnull) as file: pass\nrange(9), file"
    found = kernel.run(f"%%memguard --isolate\n{cell}")
    assert re.findall(r"`(\w+)` is now unset", found.text) == ["large"]
    assert "range(0, 9)" in found.value
    assert kernel.run("small, {'large', 'file'} & set(globals())").value == "('new', set())"
