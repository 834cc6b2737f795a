"""English web documents, filtered by quality and saved as splits, with two datasets workers.

Inputs: docs.jsonl.gz
Involves: batch
"""

import os

from datasets import load_dataset


def quality(batch):
    words = [text.split() for text in batch["text"]]
    return {
        "words": [len(each) for each in words],
        "variety": [len(set(each)) / len(each) for each in words],
    }


def main():
    os.makedirs("out", exist_ok=True)
    ds = load_dataset("json", data_files="docs.jsonl.gz", split="train")
    ds = ds.map(quality, batched=True, num_proc=2)
    ds = ds.filter(lambda row: row["lang"] == "en" and row["words"] > 30 and row["variety"] > 0.3)
    ds.train_test_split(test_size=0.02, seed=0).save_to_disk("out/clean")


if __name__ == "__main__":
    main()
