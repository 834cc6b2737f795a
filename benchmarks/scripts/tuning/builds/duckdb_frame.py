"""Fetches a filtered table as a frame.

Inputs: events.parquet
"""

import duckdb

frame = duckdb.sql("SELECT * FROM 'events.parquet' WHERE kind != 'cart'").df()
values = frame[["amount", "score"]].to_numpy() * 2
