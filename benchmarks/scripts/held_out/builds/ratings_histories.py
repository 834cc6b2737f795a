"""Turn ratings into each user's recent history, with the last item held out.

Inputs: ratings.parquet
"""

import os

import polars as pl

os.makedirs("out", exist_ok=True)
ratings = pl.read_parquet("ratings.parquet").filter(pl.col("rating") >= 3)
ratings = ratings.sort("user_id", "time").unique(["user_id", "item_id"], maintain_order=True)
items = ratings.group_by("item_id").len().filter(pl.col("len") >= 2).with_row_index("item", 1)
histories = (
    ratings.join(items, on="item_id", maintain_order="left")
    .group_by("user_id")
    .agg(pl.col("item").tail(200), pl.col("time").tail(200))
    .filter(pl.col("item").list.len() >= 2)
    .with_columns(target=pl.col("item").list.last())
)
histories.write_parquet("out/histories.parquet")
items.write_parquet("out/items.parquet")
