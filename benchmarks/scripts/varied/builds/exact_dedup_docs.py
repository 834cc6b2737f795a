"""Web documents without exact duplicates, shuffled and split into a file for each language.

Inputs: docs.jsonl.gz
Involves: distinct
"""

import gzip
import json
import os
import random
import unicodedata
from collections import defaultdict


def read(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        yield from map(json.loads, file)


def normalize(text):
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def unique(docs):
    first = {}
    for doc in docs:
        first.setdefault(normalize(doc["text"]), doc)
    return list(first.values())


def main():
    os.makedirs("out", exist_ok=True)
    docs = unique(read("docs.jsonl.gz"))
    random.Random(0).shuffle(docs)
    by_lang = defaultdict(list)
    for doc in docs:
        by_lang[doc["lang"]].append(json.dumps(doc, ensure_ascii=False))
    for lang, lines in by_lang.items():
        with open(f"out/{lang}.jsonl", "w", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
