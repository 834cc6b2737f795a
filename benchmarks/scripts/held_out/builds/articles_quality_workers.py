"""Score each Parquet shard's articles in a pool of workers and write those that pass.

Inputs: articles
"""

import glob
import os
from multiprocessing import Pool

import pyarrow as pa
import pyarrow.parquet as pq


def is_good(text):
    words = text.split()
    if not 50 <= len(words) <= 20_000:
        return False
    return len(set(words)) / len(words) > 0.4 and text.count("\n") / len(words) < 0.03


def filter_shard(path):
    table = pq.read_table(path)
    mask = pa.array([is_good(text) for text in table["text"].to_pylist()], pa.bool_())
    kept = table.filter(mask)
    pq.write_table(kept, os.path.join("out", os.path.basename(path)))
    return kept.num_rows


if __name__ == "__main__":
    os.makedirs("out", exist_ok=True)
    with Pool(3) as pool:
        print(sum(pool.map(filter_shard, sorted(glob.glob("articles/*.parquet")))), "kept")
