"""Work that runs away and work that fits, for the tests and the benchmarks.

Each `setup` runs before the guard, and each `work` in a function inside it. `CORPUS` is a path.
"""

import textwrap
from typing import NamedTuple

from support import TOKENIZER


class Work(NamedTuple):
    setup: str
    work: str
    budget_mib: int = 200  # above the usage after `setup`
    quick_mib: int = 64  # a runaway's budget in the tests, where filling it is most of the time

    def script(self, block):
        """A program that defines `work()` and BUDGET_MIB, then runs `block`."""
        work = textwrap.indent(textwrap.dedent(self.work), "    ")
        head = f"import sys\nCORPUS, BUDGET_MIB = sys.argv[1], {self.budget_mib}\n"
        return f"{head}{textwrap.dedent(self.setup)}\ndef work():\n{work}\n{textwrap.dedent(block)}"


# The start of a script that tests where and how a trip arrives.
GROW = """
import asyncio, contextlib, signal, threading, time
from memguard import BudgetExceeded, guard
def grow(count=600):
    rows = []
    for _ in range(count):
        rows.append(b"x" * MIB)
    return rows
def overflow(size_mib):  # only an interrupt ends this, however late the poller comes
    rows = grow(size_mib)
    while True: len(rows)
def kernels_bytes(name):
    return 1024 * int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
@contextlib.contextmanager
def rises_less_than(size_mib):
    with open("/proc/self/clear_refs", "w") as file: file.write("5")  # resets VmHWM
    before = kernels_bytes("VmRSS")
    yield
    assert (rise_mib := (kernels_bytes("VmHWM") - before) / MIB) < size_mib, rise_mib
@contextlib.contextmanager
def stops():
    try:
        yield
    except BudgetExceeded:
        report(stopped=True)
    else:
        raise AssertionError("not stopped")
"""

NUMPY = "import numpy as np"
PANDAS = "import numpy as np, pandas as pd"
ARROW = "import numpy as np, pyarrow as pa, pyarrow.csv"
ARROW_TABLE = """
import numpy as np, pandas, pyarrow as pa, pyarrow.acero
f = lambda n, name: pa.table({"key": np.arange(n) % 10, name: np.arange(n)})
"""
POLARS = """
import polars as pl
f = lambda n: pl.DataFrame({'row': range(n)}).with_columns(key=pl.col('row') % 10)
"""
LINES = "lines = open(CORPUS, encoding='utf-8').read().splitlines()\n"
FAST = f"import tokenizers; tok = tokenizers.Tokenizer.from_pretrained({TOKENIZER!r})\n" + LINES
AUTO = f"""
import sys; sys.modules["torch"] = None  # which tokenizing does not need, and is slow to load
import transformers as t; tok = t.AutoTokenizer.from_pretrained({TOKENIZER!r})
{LINES}"""
BPE = """
from tokenizers import Tokenizer, models, trainers
tok, trainer = Tokenizer(models.BPE()), trainers.BpeTrainer(show_progress=False)
"""
CSV = """
import io
text = b"1,2.5,3,4\\n" * 15_000_000
"""
# The peak lasts a millisecond, and reading it from outside takes tens. So the workers are frozen
# for a moment before the guard kills them.
HOLD_THE_PEAK = """
import os, signal, time
from memguard._guard.children import ending
def freeze_and_end(processes, end=ending.end_processes):
    for each in processes: os.kill(each.pid, signal.SIGSTOP)
    time.sleep(0.3 * bool(processes))
    end(processes)
ending.end_processes = freeze_and_end
"""
EAT = (
    HOLD_THE_PEAK
    + """
def eat(item):
    import time
    held = [b"x" * 2**20 for _ in range(150)]
    time.sleep(3)
    return item
"""
)

RUNAWAYS = {
    "append_loop": Work("", "rows = []\nfor n in range(10**7): rows.append(str(n))"),
    "multiply_list": Work("", "[0] * 10**8"),
    "list_of_range": Work("", "list(range(2 * 10**7))"),
    "set": Work("", "set(range(10**7))"),
    "json_loads": Work("import json; text = '[' + '[1.5],' * 8_000_000 + '0]'", "json.loads(text)"),
    "split": Work("text = 'word ' * 15_000_000", "text.split()"),
    "read": Work("", "open('/dev/zero', 'rb').read(800 * 2**20)"),
    "swallowing_loop": Work(
        "",
        """
        rows = []
        for n in range(700):
            try: rows.append(b"x" * 2**20)
            except Exception: pass
        """,
    ),
    "slow_loop": Work(
        "import time",
        """
        rows = []
        for _ in range(600):
            rows.append([str(n) for n in range(15_000)])
            time.sleep(0.01)
        """,
    ),
    "bare_except_loop": Work(
        "",
        """
        rows = []
        for n in range(8 * 10**6):
            try: rows.append((n, str(n)))
            except BaseException: pass
        """,
    ),
    "numpy_ones": Work(NUMPY, "np.ones(10**8)"),
    "numpy_filled_later": Work(
        NUMPY,
        "blocks = [np.empty(15 * 10**6) for _ in range(6)]\nfor b in blocks: b.fill(1)",
        quick_mib=200,
    ),
    "numpy_zeros": Work(NUMPY, "np.zeros(10**8)[:] = 1"),
    "numpy_imported_inside": Work("", "import numpy as np; np.ones(10**8)", quick_mib=200),
    "scipy": Work(
        NUMPY + "; from scipy.spatial.distance import pdist", "pdist(np.ones((14_000, 2)))"
    ),
    "scikit_learn": Work(
        NUMPY + "; from sklearn.metrics import pairwise_distances",
        "pairwise_distances(np.ones((10_000, 2)))",
    ),
    "pandas_merge": Work(
        PANDAS + "; f = lambda n: pd.DataFrame({'key': np.arange(n) % 10, 'row': np.arange(n)})",
        "f(5_000).merge(f(40_000), on='key')",
    ),
    "pandas_read_csv": Work(PANDAS + CSV, "pd.read_csv(io.BytesIO(text))"),
    "pandas_read_csv_at_once": Work(
        PANDAS + CSV, "pd.read_csv(io.BytesIO(text), low_memory=False)"
    ),
    "torch_ones": Work("import torch", "torch.ones(2 * 10**8)"),
    "torch_imported_inside": Work("", "import torch; torch.ones(25 * 10**7)", 500, 500),
    "arrow_concat": Work(ARROW + "; a = pa.array(np.arange(10**7))", "pa.concat_arrays([a] * 10)"),
    "arrow_imported_inside": Work("", "import pyarrow as pa; pa.repeat(1, 10**8)", quick_mib=200),
    "arrow_read_csv": Work(ARROW + CSV, "pa.csv.read_csv(io.BytesIO(text))"),
    "arrow_join": Work(ARROW_TABLE, "f(5_000, 'a').join(f(50_000, 'b'), 'key')"),
    "polars_join": Work(POLARS, "f(5_000).join(f(50_000), on='key')"),
    "tokenizer_batch": Work(FAST, "tok.encode_batch(lines * 2)"),
    "tokenizer_one_text": Work(FAST, "tok.encode(' '.join(lines)[:5_000_000])"),
    "transformers_batch": Work(AUTO, "tok(lines * 2, truncation=True, max_length=128)"),
    "pad_to_huge_length": Work(AUTO, "tok('hello', padding='max_length', max_length=10**7)"),
    "pad_to_outlier": Work(AUTO, "tok(['a b'] * 500 + ['word ' * 20_000], padding='longest')"),
    "bpe_train": Work(BPE, "tok.train([CORPUS], trainer)"),
    "bpe_train_from_iterator": Work(BPE + LINES, "tok.train_from_iterator(iter(lines), trainer)"),
    "train_new_from_iterator": Work(
        AUTO
        + "words = lambda: (f'a{n * 7919 % 10**7:x}z'.translate(LETTERS) for n in range(10**6))"
        "\nLETTERS = str.maketrans('0123456789', 'ghijklmnop')",
        "tok.train_new_from_iterator(words(), 5000, show_progress=False)",
    ),
    "sentencepiece_train": Work(
        "import io, sentencepiece as sp\n" + LINES,
        "sp.SentencePieceTrainer.train(sentence_iterator=iter(lines * 2), "
        "model_writer=io.BytesIO(), vocab_size=2000, minloglevel=2)",
        120,
    ),
    "tf_data_shuffle": Work(
        "import tensorflow as tf; next(iter(tf.data.Dataset.range(9).shuffle(9)))",
        "next(iter(tf.data.Dataset.range(4 * 10**6).shuffle(4 * 10**6)))",
        quick_mib=120,  # its empty buffer alone takes 92
    ),
}

WORKERS = {
    "multiprocessing_pool": Work(
        "import multiprocessing as mp" + EAT,
        "with mp.get_context('fork').Pool(4) as pool: pool.map(eat, range(4))",
    ),
    "pool_never_closed": Work(
        "import multiprocessing as mp" + EAT, "mp.get_context('fork').Pool(4).map(eat, range(3))"
    ),
    "process_pool_executor": Work(
        "import multiprocessing as mp; from concurrent.futures import ProcessPoolExecutor" + EAT,
        "with ProcessPoolExecutor(4, mp.get_context('fork')) as p: list(p.map(eat, range(4)))",
    ),
    "datasets_map": Work(
        "import datasets; rows = datasets.Dataset.from_dict({'a': range(4)})" + EAT,
        "rows.map(eat, num_proc=4)",
    ),
    "data_loader": Work(
        "from torch.utils.data import DataLoader" + EAT,
        "list(DataLoader(range(8), num_workers=4, collate_fn=eat))",
    ),
    "shared_buffers": Work(
        HOLD_THE_PEAK
        + """
import mmap, multiprocessing as mp, time
def fill(item):
    shared = mmap.mmap(-1, 150 * 2**20)
    for _ in range(150): shared.write(b"x" * 2**20)
    time.sleep(3)
""",
        "with mp.get_context('fork').Pool(4) as pool: pool.map(fill, range(4))",
    ),
    "subprocess": Work(
        "import subprocess",
        "subprocess.run([sys.executable, '-c', 'x = [str(n) for n in range(10**7)]'])",
    ),
}

LAZY_JOIN = "f(5_000).lazy().join(f(50_000).lazy(), on='key')"
# Engines that are cancelled, or counted first. Their threads run on for a moment.
ENGINES = {
    "polars_lazy_join": Work(POLARS, LAZY_JOIN + ".collect(engine='streaming')"),
    "polars_in_memory_join": Work(POLARS, LAZY_JOIN + ".collect(engine='in-memory')"),
    "polars_lazy_group_by": Work(
        "import polars as pl; f = pl.select(key=pl.int_range(15 * 10**6))",
        "f.lazy().group_by('key').len().collect(engine='streaming')",
        100,
    ),
    "pandas_read_csv_on_threads": Work(
        PANDAS
        + """, tempfile
file = tempfile.NamedTemporaryFile(dir="/var/tmp", suffix=".csv")
for _ in range(15): file.write(b"1,2.5,3,4\\n" * 10**6)
file.flush()
""",
        "pd.read_csv(file.name)",
        quick_mib=150,
    ),
    "duckdb_sort_json_into_parquet": Work(
        """
import duckdb, tempfile
folder = tempfile.TemporaryDirectory(dir="/var/tmp")
rows = "select range a, repeat(md5(range::text), 30) b from range(250000)"
with duckdb.connect() as db: db.execute(f"copy ({rows}) to '{folder.name}/in.jsonl'")
db = duckdb.connect()
""",
        "db.sql(f\"from '{folder.name}/in.jsonl' order by b\").write_parquet(folder.name + '/out')",
        150,
        150,
    ),
    "duckdb_group_by": Work(
        "import duckdb",
        "counts = 'select count(*) n from range(20000000) group by range'\n"
        "duckdb.execute(f'select max(n) from ({counts})').fetchall()",
    ),
}

# One long native call that a plain guard ends only when it returns.
NEED_ISOLATION = {
    "polars_in_memory_group_by": Work(
        "import polars as pl; f = pl.select(key=pl.int_range(15 * 10**6).hash())",
        "f.lazy().group_by('key').len().collect(engine='in-memory')",
    ),
    "arrow_group_by": Work(
        ARROW + "; table = pa.table({'key': np.arange(15 * 10**6)})",
        "table.group_by('key').aggregate([('key', 'count')])",
    ),
    "faiss_add_in_a_loop": Work(
        NUMPY + "; import faiss; vectors = np.ones((10_000, 384), 'f4')",
        "index = faiss.IndexFlatIP(384)\nfor _ in range(50): index.add(vectors)",
    ),
    "pandas_hash_table": Work(PANDAS + "; keys = np.arange(2 * 10**7)", "pd.unique(keys)"),
}

FITTING = {
    "memory_map": Work(
        "import mmap, tempfile; file = tempfile.TemporaryFile(dir='/var/tmp')\n"
        "file.truncate(600 * 2**20)",
        "view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ); sum(view[::4096])",
        300,
    ),
    "forked_sleepers": Work(
        "import multiprocessing as mp, time",
        """
        held = b"x" * (200 * 2**20)
        fork = mp.get_context("fork")
        sleepers = [fork.Process(target=time.sleep, args=(0.7,)) for _ in range(5)]
        for each in sleepers: each.start()
        for each in sleepers: each.join()
        assert not any(each.exitcode for each in sleepers)
        """,
        500,
    ),
    "shared_buffer": Work(
        "import mmap, multiprocessing as mp, time",
        """
        shared, fork = mmap.mmap(-1, 200 * 2**20), mp.get_context("fork")
        def touch():
            for at in range(0, len(shared), mmap.PAGESIZE): shared[at] = 1
            time.sleep(0.3)
        workers = [fork.Process(target=touch) for _ in range(4)]
        for each in workers: each.start()
        for each in workers: each.join()
        assert not any(each.exitcode for each in workers)
        """,
        300,
    ),
    "build_and_drop": Work(
        "",
        "for n in (1000, 50_000, 300 * 2**20): [b'x' * n for _ in range(300 * 2**20 // n)]",
        400,
    ),
    "many_threads": Work(
        "import threading, time",
        """
        threads = [threading.Thread(target=time.sleep, args=(0.3,)) for _ in range(64)]
        for each in threads: each.start()
        for each in threads: each.join()
        """,
        60,
    ),
    "imports": Work("", "import numpy, pandas, pyarrow, scipy.linalg", 250),
    "subprocesses": Work(
        "import subprocess; held = b'x' * (300 * 2**20)",
        "for _ in range(200): subprocess.run(['true'], check=True)",
        100,
    ),
    "growing_buffer": Work(
        "", "buffer = bytearray()\nfor _ in range(300): buffer += b'x' * 2**20", 400
    ),
    "parent_follows_child": Work(
        "import subprocess",
        """
        for _ in range(3):
            subprocess.run([sys.executable, "-c", "b'x' * (200 * 2**20)"], check=True)
            b"x" * (200 * 2**20)
        """,
        260,
    ),
    "polars_join": Work(POLARS, "assert len(f(2_000).join(f(15_000), on='key')) == 3 * 10**6"),
    "numpy_temporaries": Work(NUMPY, "for _ in range(20): (np.ones(10**7) * 2).sum()", 200),
    "streamed_tokenizing": Work(
        FAST, "for at in range(0, 10_000, 500): tok.encode_batch(lines[at : at + 500])", 150
    ),
}
