"""Group compressed comments by thread and pair the best with the worst.

Inputs: forum.jsonl.gz
"""

import gzip
import json
import os
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq

os.makedirs("out", exist_ok=True)
threads = defaultdict(list)
with gzip.open("forum.jsonl.gz", "rt", encoding="utf-8") as f:
    for line in f:
        comment = json.loads(line)
        if len(comment["body"]) >= 30:
            threads[comment["thread"]].append(comment)

pairs = []
for first, *replies in threads.values():
    replies.sort(key=lambda c: c["votes"], reverse=True)
    for i in range(min(3, len(replies) // 2)):
        best, worst = replies[i], replies[-1 - i]
        if best["votes"] - worst["votes"] >= 2:
            pairs.append(
                {"prompt": first["body"], "chosen": best["body"], "rejected": worst["body"]}
            )
pq.write_table(pa.Table.from_pylist(pairs), "out/pairs.parquet")
