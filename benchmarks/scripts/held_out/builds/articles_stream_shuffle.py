"""Stream Parquet shards through a shuffle buffer into JSONL files of even size.

Inputs: articles
Involves: unfilled
"""

import json
import os

from datasets import load_dataset

os.makedirs("out", exist_ok=True)
ds = load_dataset(
    "parquet", data_files="articles/*.parquet", split="train", streaming=True, cache_dir="out/cache"
)
ds = ds.filter(lambda row: row["year"] >= 2017).shuffle(seed=0, buffer_size=10_000)
for number, batch in enumerate(ds.iter(batch_size=5000)):
    with open(f"out/part-{number:04}.jsonl", "w", encoding="utf-8") as f:
        for site, text in zip(batch["site"], batch["text"], strict=True):
            f.write(json.dumps({"text": text, "meta": {"site": site}}) + "\n")
