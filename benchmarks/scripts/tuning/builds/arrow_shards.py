"""Reads shards, adds a column and sorts.

Inputs: review_shards
"""

from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

table = pq.read_table("review_shards")
table = table.append_column("words", pc.utf8_split_whitespace(table["text"]))
table = table.sort_by("product")
Path("out").mkdir(exist_ok=True)
pq.write_table(table, "out/sorted.parquet")
