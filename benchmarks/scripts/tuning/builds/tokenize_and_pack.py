"""Tokenizes in batches, and packs the ids into blocks.

Inputs: sorted_pages.txt
Involves: unfilled
"""

import numpy as np
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
pages = open("sorted_pages.txt").read().splitlines()[::3]
ids = []
for start in range(0, len(pages), 500):
    for encoding in tokenizer.encode_batch(pages[start : start + 500]):
        ids.extend(encoding.ids)
blocks = np.array(ids[: len(ids) // 512 * 512]).reshape(-1, 512)
labels = blocks.copy()
