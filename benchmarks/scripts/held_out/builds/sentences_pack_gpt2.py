"""Tokenize lines in batches with GPT-2's tokenizer and pack them into blocks of 1,024.

Inputs: sentences.txt
"""

import os

import numpy as np
from tokenizers import Tokenizer

os.makedirs("out", exist_ok=True)
tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
eos = tokenizer.token_to_id("<|endoftext|>")
with open("sentences.txt", encoding="utf-8") as f:
    lines = [line.strip() for line in f if line.strip()]

ids = []
for start in range(0, len(lines), 1000):
    for encoding in tokenizer.encode_batch_fast(lines[start : start + 1000]):
        ids.extend(encoding.ids)
        ids.append(eos)

blocks = np.array(ids[: len(ids) // 1024 * 1024], dtype=np.uint16).reshape(-1, 1024)
np.random.default_rng(0).shuffle(blocks)
np.save("out/blocks.npy", blocks)
