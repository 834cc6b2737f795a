import tempfile

import datasets

with tempfile.TemporaryDirectory() as cache:
    rows = datasets.Dataset.from_text("reviews.txt", cache_dir=cache)
    rows.map(lambda batch: {"words": [text.split() for text in batch["text"]]}, batched=True)
