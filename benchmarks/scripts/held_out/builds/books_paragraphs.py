"""Read books from a zip and make a dataset of paragraphs with the one that follows.

Inputs: books.zip
"""

import os
import zipfile
from itertools import pairwise

from datasets import Dataset

os.makedirs("out", exist_ok=True)
columns = {"book": [], "context": [], "continuation": []}
with zipfile.ZipFile("books.zip") as archive:
    for name in archive.namelist():
        if not name.endswith(".txt"):
            continue
        lines = archive.read(name).decode("utf-8").splitlines()
        paragraphs = [" ".join(line.split()) for line in lines if len(line) > 80]
        for context, continuation in pairwise(paragraphs):
            columns["book"].append(name)
            columns["context"].append(context)
            columns["continuation"].append(continuation)

Dataset.from_dict(columns).train_test_split(test_size=0.05, seed=0).save_to_disk("out/books")
