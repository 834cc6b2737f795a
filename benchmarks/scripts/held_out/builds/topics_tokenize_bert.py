"""Tokenize a saved dataset for BERT, padded to a fixed length, and split it.

Inputs: topics
Involves: unfilled
"""

import os

from datasets import load_from_disk
from transformers import AutoTokenizer

os.makedirs("out", exist_ok=True)
tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")


def tokenize(batch):
    return tokenizer(batch["text"], padding="max_length", truncation=True, max_length=128)


ds = load_from_disk("topics")
ds = ds.map(tokenize, batched=True, remove_columns=["text"], cache_file_name="out/tokens.arrow")
ds.train_test_split(test_size=0.1, seed=0).save_to_disk("out/tokenized")
