"""Stream a crawl, drop poor pages and exact copies, and write an index of what is kept.

Inputs: crawl.jsonl
Involves: distinct
"""

import hashlib
import json
import os

import pandas as pd

os.makedirs("out", exist_ok=True)
seen = set()
kept = []
with open("crawl.jsonl", encoding="utf-8") as f:
    for number, line in enumerate(f):
        page = json.loads(line)
        if page["score"] < 0.3 or len(page["text"]) < 200:
            continue
        digest = hashlib.md5(page["text"].encode()).hexdigest()
        if digest in seen:
            continue
        seen.add(digest)
        kept.append(
            {"line": number, "url": page["url"], "lang": page["lang"], "chars": len(page["text"])}
        )

index = pd.DataFrame(kept)
index["domain"] = index["url"].str.split("/").str[2]
index = index.groupby("domain").head(1000)
index.to_parquet("out/index.parquet")
