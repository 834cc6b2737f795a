"""Take the best English pages of a crawl with polars and save them shuffled.

Inputs: crawl.jsonl
"""

import os

import polars as pl

os.makedirs("out", exist_ok=True)
pages = (
    pl.scan_ndjson("crawl.jsonl")
    .filter((pl.col("lang") == "en") & (pl.col("score") > 0.65))
    .with_columns(chars=pl.col("text").str.len_chars())
    .filter(pl.col("chars").is_between(300, 100_000))
    .select("url", "text", "chars")
    .collect()
)
pages = pages.sample(fraction=1.0, shuffle=True, seed=0)
n_valid = len(pages) // 100
pages.head(n_valid).write_parquet("out/valid.parquet", compression="snappy")
pages.slice(n_valid).write_parquet("out/train.parquet", compression="snappy")
