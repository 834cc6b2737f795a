"""Jobs that do not fit, each with the remedy that the table gives for it applied.

Run as a script, it prints for each what its stop advised, and what the mended job came to. The
libraries are imported once, and each run is a fork, so that none finds memory that another kept.
"""

import gc
import json
import os
import sys
import textwrap
import traceback
from pathlib import Path
from typing import NamedTuple

import memguard

IMPORTS = """\
import functools, hashlib, io, sqlite3, xml.etree.ElementTree as ET
import datasets, duckdb, numpy as np, pandas as pd, polars as pl, scipy.sparse
from sklearn.preprocessing import OneHotEncoder
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
"""


class Job(NamedTuple):
    setup: str
    failing: str
    mended: str  # it sets `result`
    result: object
    budget: str = "+60MB"
    gate: bool = True


JOBS = {
    "chunksize": Job(
        "open('in.csv', 'wb').write(b'a,b,c,d\\n' + b'1,2,3,4\\n' * 3_000_000)",
        "result = pd.read_csv('in.csv')['b'].sum()",
        "result = sum(part['b'].sum() for part in pd.read_csv('in.csv', chunksize=100_000))",
        6_000_000,
    ),
    "observed": Job(
        "table = pd.DataFrame({key: np.arange(400) for key in 'abc'}).astype('category')",
        "result = table.groupby(['a', 'b', 'c'], observed=False).size().sum()",
        "result = table.groupby(['a', 'b', 'c'], observed=True).size().sum()",
        400,
    ),
    "group_in_pieces": Job(
        "table = pd.DataFrame({key: np.arange(5_000_000, dtype='i4') % 7 for key in 'abc'})",
        "result = table.groupby(['a', 'b'])['c'].sum().sum()",
        """
        starts = range(0, len(table), 200_000)
        sums = [table[at : at + 200_000].groupby(['a', 'b'])['c'].sum() for at in starts]
        result = pd.concat(sums).groupby(level=[0, 1]).sum().sum()
        """,
        14_999_995,
    ),
    "sparse": Job(
        "labels = pd.Series(np.arange(200_000) % 1000)",
        "result = pd.get_dummies(labels).shape",
        "result = pd.get_dummies(labels, sparse=True).shape",
        [200_000, 1000],
    ),
    "stay_sparse": Job(
        "matrix = scipy.sparse.eye(6000, format='csr')",
        "result = matrix.toarray().sum()",
        "result = sum(matrix[at : at + 100].toarray().sum() for at in range(0, 6000, 100))",
        6000,
    ),
    "sparse_output": Job(
        "ids = (np.arange(10_000) % 2000).reshape(-1, 1)",
        "result = OneHotEncoder(sparse_output=False).fit_transform(ids).sum()",
        "result = OneHotEncoder(sparse_output=True).fit_transform(ids).sum()",
        10_000,
    ),
    "join_keys": Job(
        """
        left = pd.DataFrame({'key': [None] * 5000 + [1.0, 2.0]})
        right = pd.DataFrame({'key': [None] * 5000 + [1.0, 1.0]})
        """,
        "result = len(left.merge(right, on='key'))",
        "result = len(left.dropna().merge(right.dropna().drop_duplicates('key'), on='key'))",
        1,
    ),
    "sort_on_disk": Job(
        "table = pd.DataFrame(np.arange(12_000_000)[::-1].reshape(-1, 24).copy())",
        "result = len(table.sort_values(0))",
        """
        order = table[0].to_numpy().argsort()
        with open('sorted.bin', 'wb') as out:
            for at in range(0, len(order), 20_000):
                out.write(table.take(order[at : at + 20_000]).to_numpy().tobytes())
        result = np.fromfile('sorted.bin', int, 25)[::24].tolist()
        """,
        [23, 47],
    ),
    "cache_file": Job(
        """
        rows = datasets.Dataset.from_dict({'n': range(12_000)})
        def widen(row): return {'text': 'x' * 10_000}
        """,
        "result = len(rows.map(widen))",
        "result = len(rows.map(widen, cache_file_name='./mapped.arrow'))",
        12_000,
        "+90MB",
    ),
    "writer_batch_size": Job(
        """
        open('rows.txt', 'w').write('row\\n' * 300)
        rows = datasets.Dataset.from_text('rows.txt', cache_dir='cache')
        def widen(row): return {'text': 'x' * 300_000}
        """,
        "result = len(rows.map(widen))",
        "result = len(rows.map(widen, writer_batch_size=16))",
        300,
    ),
    "shuffle_buffer": Job(
        """
        def make():
            for n in range(10_000): yield {'text': str(n % 10) * 10_000}
        rows, result = datasets.IterableDataset.from_generator(make), 0
        """,
        "for row in rows.shuffle(buffer_size=100_000):\n    result += 1",
        "for row in rows.shuffle(buffer_size=1000):\n    result += 1",
        10_000,
        "+80MB",
    ),
    "sink_parquet": Job(
        """
        pl.select(n=pl.int_range(12_000_000, dtype=pl.Int32)).write_parquet('in.parquet')
        columns = [(pl.col('n') / k).alias(str(k)) for k in range(1, 4)]
        query = pl.scan_parquet('in.parquet').select(columns)
        """,
        "result = len(query.collect())",
        """
        query.sink_parquet('out.parquet')
        result = pl.scan_parquet('out.parquet').select(pl.len()).collect().item()
        """,
        12_000_000,
        "+200MB",
    ),
    "memory_limit": Job(
        """
        db = duckdb.connect(config={'threads': 1})
        sort = "COPY (SELECT repeat('x', 200) || range FROM range(1000000) ORDER BY hash(range))"
        """,
        """result = db.execute(sort + " TO 'out.csv'").fetchone()""",
        """
        db.execute("SET memory_limit='75MB'")
        result = db.execute(sort + " TO 'out.csv'").fetchone()
        """,
        [1_000_000],
        "+150MB",
        gate=False,  # the adapter has advice of its own
    ),
    "max_length": Job(
        """
        words = Tokenizer(models.WordLevel({'w': 0, 'pad': 1}, unk_token='w'))
        words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token='pad')
        lines = ['w'] * 199 + ['w ' * 20_000]
        """,
        "result = len(tokenizer(lines, padding=True)['input_ids'])",
        "result = len(tokenizer(lines, padding=True, truncation=True, max_length=512).input_ids)",
        200,
    ),
    "fetch_rows": Job(
        """
        numbers = 'WITH n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n LIMIT 9000)'
        cursor = sqlite3.connect(':memory:').execute(f'{numbers} SELECT zeroblob(10000) FROM n')
        """,
        "result = len(cursor.fetchall())",
        "result = sum(1 for row in cursor)",
        9000,
    ),
    "iterparse": Job(
        "open('in.xml', 'w').writelines(['<r>', *['<t>' + 'x' * 9000 + '</t>'] * 10_000, '</r>'])",
        "result = len(ET.parse('in.xml').getroot())",
        "result = sum(each.clear() or each.tag == 't' for _, each in ET.iterparse('in.xml'))",
        10_000,
    ),
    "read_blocks": Job(
        "open('in.bin', 'wb').truncate(100 << 20)",
        "with open('in.bin', 'rb') as file:\n    result = len(file.read())",
        """
        with open('in.bin', 'rb') as file:
            result = sum(map(len, iter(lambda: file.read(1 << 20), b'')))
        """,
        100 << 20,
    ),
    "read_lines": Job(
        "open('in.txt', 'w').writelines(['word ' * 200 + '\\n'] * 70_000)",
        "result = len(open('in.txt').read().splitlines())",
        "result = sum(1 for line in open('in.txt'))",
        70_000,
    ),
    "fill_in_place": Job(
        "def part(n): return np.full(500_000, n)",
        "parts = list(map(part, range(10)))\nresult = np.concatenate(parts).sum()",
        """
        whole = np.lib.format.open_memmap('out.npy', 'w+', int, (10, 500_000))
        for n in range(10): whole[n] = part(n)
        result = whole.sum()
        """,
        22_500_000,
    ),
    "set": Job(
        "seen, texts = set(), (str(n % 9000) + 'x' * 10_000 for n in range(10_000))",
        "for text in texts:\n    seen.add(text)",
        "result = len({hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts})",
        9000,
    ),
    "_lru_cache_wrapper": Job(
        "def embed(n): return b'x' * 10_000 + bytes(n % 2)",
        "cached = functools.cache(embed)\nresult = sum(map(len, map(cached, range(10_000))))",
        "result = sum(map(len, map(functools.lru_cache(maxsize=32)(embed), range(10_000))))",
        100_005_000,
    ),
    "BytesIO": Job(
        "chunk, buffer = b'x' * 1_000_000, io.BytesIO()",
        "for _ in range(100):\n    buffer.write(chunk)",
        "with open('out.bin', 'wb') as out:\n    result = sum(map(out.write, [chunk] * 100))",
        100_000_000,
    ),
    "list": Job(
        "def encode(numbers): return [{'text': str(n % 10) * 10_000} for n in numbers]",
        """
        rows = []
        for at in range(0, 15_000, 100):
            rows.extend(encode(range(at, at + 100)))
        """,
        "result = len(memguard.map_to_disk(encode, range(15_000), out='out'))",
        15_000,
        "+120MB",
    ),
}


def run(name, job, block):
    body = textwrap.indent(textwrap.dedent(block).strip(), "    ")
    setup = textwrap.dedent(job.setup)
    script = Path(f"{name}.py").resolve()
    script.write_text(
        f"{IMPORTS}{setup}\nwith memguard.guard({job.budget!r}, gate={job.gate}):\n{body}\n"
    )
    variables = {"memguard": memguard}
    try:
        exec(compile(script.read_text(), str(script), "exec"), variables)
    except memguard.BudgetExceeded as error:
        return str(error)
    return variables["result"]


def in_a_fork(name, job, block):
    if not os.fork():
        try:
            os.mkdir(name)
            os.chdir(name)
            print("REPORT", json.dumps({name: run(name, job, block)}, default=int), flush=True)
        except BaseException:
            print("REPORT", json.dumps({name: traceback.format_exc()}), flush=True)
        os._exit(0)
    os.wait()


if __name__ == "__main__":
    exec(IMPORTS)
    gc.freeze()  # or each stop would walk all that was imported
    for name in sys.argv[1:] or JOBS:
        in_a_fork(f"failing_{name}", JOBS[name], JOBS[name].failing)
        in_a_fork(f"mended_{name}", JOBS[name], JOBS[name].mended)
