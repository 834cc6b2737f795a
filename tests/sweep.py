"""The crash sweep: refuses one operation at many budgets, and checks it after each.

`python sweep.py NAME COUNT SEED` prints how many runs were stopped and how many finished.
"""

import hashlib
import random
import sys

import memguard
from memguard._host.release import release_memory

NUMPY = "import numpy as np; a = np.random.default_rng(0).integers(0, 10**6, 3 * 10**6)\n"
PANDAS = NUMPY + "import io, pandas as pd; f = pd.DataFrame({'k': a % 50_000, 'v': a})\n"
ARROW = NUMPY + (
    "import io, pyarrow as pa, pyarrow.compute as pc, pyarrow.csv, pyarrow.parquet as pq\n"
    "t = pa.table({'k': a % 500_000, 'v': a})\n"
)
TORCH = "import torch; torch.manual_seed(0); x = torch.rand(2000, 2000)\n"
TEXT = "text = ' '.join(str(n * 7919 % 100_003) for n in range(600_000))\n"
LINES = "lines = [' '.join(f'w{n * k % 9973}' for k in range(30)) for n in range(4000)]\n"
FAST = (
    LINES + "import tokenizers as tk; tok = tk.Tokenizer.from_pretrained('FacebookAI/roberta-base')"
)
CSV = "csv = b'a,b,c\\n' + b''.join(b'%d,w%d,1.5\\n' % (n, n % 999) for n in range(1_500_000))\n"

# The set-up, and an expression whose repr stands for the result.
OPERATIONS = {
    "str_split": (TEXT, "len(set(text.split()))"),
    "json": (TEXT + "import json", "len(json.loads(json.dumps([[w] for w in text.split()])))"),
    "regex": (TEXT + "import re", "re.findall(r'(\\d)(\\d+)', text)[-9:]"),
    "sorted": (TEXT, "sorted(text.split(), key=int)[::9999]"),
    "pickle": (TEXT + "import pickle", "len(pickle.loads(pickle.dumps(text.split())))"),
    "dict": ("", "sum({n: str(n) for n in range(600_000)})"),
    "zlib": ("import zlib; z = zlib.compress(b'ab' * 2 * 10**7)", "len(zlib.decompress(z))"),
    "csv": ("import csv; rows = ['a,bb,ccc'] * 300_000", "len(list(csv.reader(rows)))"),
    "numpy_sort": (NUMPY, "np.argsort(a, kind='stable')[::99_999].tolist()"),
    "numpy_unique": (NUMPY, "[int(p.sum()) for p in np.unique(a, return_inverse=True)]"),
    "numpy_matmul": (NUMPY + "m = a[:2_250_000].reshape(1500, -1) % 9", "(m * 1.0 @ m.T).sum()"),
    "numpy_tolist": (NUMPY, "sum(np.concatenate([a, a])[::4].tolist())"),
    "scipy_sparse": (
        NUMPY + "import scipy.sparse as sp",
        "sp.coo_matrix((a, (a % 999, a // 999))).tocsr().T.tocsr().sum()",
    ),
    "sklearn_counts": (
        LINES + "from sklearn.feature_extraction.text import CountVectorizer",
        "CountVectorizer(ngram_range=(1, 3)).fit_transform(lines).sum()",
    ),
    "pandas_merge": (PANDAS, "f.merge(f[:30_000], on='k').v_y.sum()"),
    "pandas_groupby": (PANDAS, "f.groupby('v').k.sum().sum()"),
    "pandas_factorize": (PANDAS, "pd.factorize(a)[0].sum(), f.drop_duplicates().shape"),
    "pandas_strings": (PANDAS, "f.v[:600_000].astype(str).str.zfill(30).str.len().sum()"),
    "pandas_read_csv": (PANDAS + CSV, "pd.read_csv(io.BytesIO(csv), low_memory=False).a.sum()"),
    "arrow_take": (ARROW, "pc.sum(t.sort_by('v').take(a)['k'])"),
    "arrow_cast": (ARROW, "pc.sum(pc.utf8_length(t['v'].cast('string').cast('large_string')))"),
    "arrow_join": (ARROW, "pc.sum(t.join(t.slice(0, 400_000), 'k', right_suffix='r')['vr'])"),
    "arrow_group_by": (ARROW, "pc.sum(t.group_by('v').aggregate([('k', 'sum')])['k_sum'])"),
    "arrow_read_csv": (ARROW + CSV, "pc.sum(pa.csv.read_csv(io.BytesIO(csv))['a'])"),
    "arrow_parquet": (
        ARROW + "file = io.BytesIO(); pq.write_table(t, file, row_group_size=10**7)",
        "pc.sum(pq.read_table(pa.BufferReader(file.getvalue()))['v'])",
    ),
    "polars_join": (
        "import polars as pl; f = pl.DataFrame({'k': [*range(10)] * 500, 'v': range(5000)})",
        "f.join(f, on='k')['v_right'].sum()",
    ),
    "torch_sort": (TORCH, "torch.cat([x, x]).sort().indices.sum()"),
    "torch_backward": (
        TORCH + "w = torch.ones(2000, 2000, requires_grad=True)",
        "torch.autograd.grad(((x * w).relu() * x).sum(), w)[0][5, :5]",
    ),
    "tokenizers_encode": (FAST, "sum(sum(e.ids) for e in tok.encode_batch(lines))"),
    "tokenizers_train": (
        FAST,
        "(new := tk.Tokenizer(tk.models.BPE())).train_from_iterator("
        "lines, tk.trainers.BpeTrainer(vocab_size=99, show_progress=False)) or new.to_str()",
    ),
    "tf_shuffle": (
        "import tensorflow as tf",
        "int(next(iter(tf.data.Dataset.range(200_000).shuffle(200_000, 1, False))))",
    ),
}


def sweep(name, count, seed):
    setup, expression = OPERATIONS[name]
    names = {}
    exec(setup, names)
    operation = eval(f"lambda: ({expression})", names)

    def result():
        return hashlib.md5(repr(operation()).encode()).hexdigest()

    expected = result()
    release_memory()
    with memguard.guard() as free:
        assert result() == expected
    need_kib = max((free.peak - free.baseline) // 1024, 16_000)
    randomly, stop_count = random.Random(seed), 0
    for step in range(count):
        release_memory()
        budget_kib = 500 + int(need_kib * 1.3 * (step + randomly.random()) / count)
        try:
            with memguard.guard(f"+{budget_kib}KB"):
                outcome = result()
            assert outcome == expected, f"wrong result at +{budget_kib}KB"
        except memguard.BudgetExceeded:
            stop_count += 1
            assert result() == expected, f"broken after a stop at +{budget_kib}KB"
    return stop_count, count - stop_count


if __name__ == "__main__":
    print(*sweep(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
