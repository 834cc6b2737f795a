"""Filters and maps a saved dataset on disk.

Inputs: saved_reviews
Involves: unfilled
"""

from pathlib import Path

from datasets import load_from_disk

Path("out").mkdir(exist_ok=True)
rows = load_from_disk("saved_reviews")
rows = rows.map(
    lambda batch: {"codes": [list(text.encode()) for text in batch["text"]]},
    batched=True,
    cache_file_name="out/codes.arrow",
)
rows.save_to_disk("out/coded")
