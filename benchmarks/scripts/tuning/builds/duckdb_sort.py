"""Sorts JSON lines into Parquet.

Inputs: reviews.jsonl
Involves: unfilled
"""

from pathlib import Path

import duckdb

Path("out").mkdir(exist_ok=True)
duckdb.sql("COPY (SELECT * FROM 'reviews.jsonl' ORDER BY product) TO 'out/sorted.parquet'")
