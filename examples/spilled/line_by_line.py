"""What transformers' LineByLineTextDataset does: one tokenizer call on every line of a file.

memguard run --spill -- python line_by_line.py news.txt FacebookAI/roberta-base
"""

import sys

import numpy as np
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
with open(sys.argv[1], encoding="utf-8") as file:
    lines = [line for line in file.read().splitlines() if line.strip()]
encoded = tokenizer(lines, truncation=True, max_length=128)
examples = [{"input_ids": np.array(ids)} for ids in encoded["input_ids"]]
checksum = sum(int(each["input_ids"].sum()) for each in examples)
print(f"{len(examples):,} examples, whose ids add up to {checksum:,}")
