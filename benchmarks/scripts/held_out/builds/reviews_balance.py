"""Load reviews with datasets, clean them in two processes and balance the classes.

Inputs: reviews.csv
"""

import os

from datasets import concatenate_datasets, load_dataset


def clean(batch):
    pairs = zip(batch["summary"], batch["text"], strict=True)
    return {
        "text": [" ".join(f"{summary}. {text}".lower().split()) for summary, text in pairs],
        "label": [int(stars >= 4) for stars in batch["stars"]],
    }


if __name__ == "__main__":
    os.makedirs("out", exist_ok=True)
    ds = load_dataset("csv", data_files="reviews.csv", split="train", cache_dir="out/cache")
    ds = ds.map(clean, batched=True, num_proc=2, remove_columns=ds.column_names)
    negative = ds.filter(lambda label: label == 0, input_columns="label")
    positive = ds.filter(lambda label: label == 1, input_columns="label").shuffle(seed=0)
    positive = positive.select(range(min(len(positive), len(negative))))
    concatenate_datasets([negative, positive]).save_to_disk("out/balanced")
