"""Product titles tokenized in batches and packed into blocks of 256 tokens.

Inputs: items.csv
Involves: batch
"""

import csv
import itertools
import os

import numpy as np
from tokenizers import Tokenizer

BLOCK = 256


def titles(path):
    with open(path, newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            yield row["title"]


def batched(iterable, size):
    iterator = iter(iterable)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


os.makedirs("out", exist_ok=True)
tokenizer = Tokenizer.from_pretrained("FacebookAI/roberta-base")
stream = []
for batch in batched(titles("items.csv"), 5000):
    for encoding in tokenizer.encode_batch(batch):
        stream.extend(encoding.ids)
blocks = [stream[i : i + BLOCK] for i in range(0, len(stream) - BLOCK + 1, BLOCK)]
np.save("out/blocks.npy", np.array(blocks).astype(np.uint16))
