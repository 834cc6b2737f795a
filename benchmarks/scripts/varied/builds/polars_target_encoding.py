"""Click-through features with target encoding of ads and users, as one lazy polars query.

Inputs: clicks
Involves: distinct
"""

import os

import polars as pl

os.makedirs("out", exist_ok=True)
clicks = pl.scan_parquet("clicks/*.parquet")


def encoding(key):
    smoothed = (pl.col("clicked").sum() + 0.8) / (pl.len() + 20)
    return clicks.group_by(key).agg(smoothed.alias(f"{key}_ctr"), pl.len().alias(f"{key}_count"))


train = (
    clicks.filter(pl.col("bid") > 0.1)
    .join(encoding("ad"), on="ad")
    .join(encoding("user"), on="user")
    .with_columns(hour=pl.col("ts") // 3600 % 24, log_bid=pl.col("bid").log1p())
    .collect()
)
train = train.to_dummies("device").sample(fraction=1.0, shuffle=True, seed=0)
train.write_parquet("out/train.parquet", compression="snappy")
