"""Ranks events within each user, lazily.

Inputs: events.parquet
"""

import polars as pl

ranked = (
    pl.scan_parquet("events.parquet")
    .with_columns(rank=pl.col("score").rank().over("user"))
    .sort("user")
    .collect()
)
print(ranked.height)
