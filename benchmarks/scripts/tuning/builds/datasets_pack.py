"""Maps shards in two processes, and packs the result into lists.

Inputs: review_shards
"""

from datasets import load_dataset


def encode(batch):
    return {"ids": [[len(word) * 300 for word in text.split()] for text in batch["text"]]}


if __name__ == "__main__":
    rows = load_dataset("parquet", data_files="review_shards/*.parquet", split="train")
    encoded = rows.map(encode, batched=True, num_proc=2, remove_columns=rows.column_names)
    tokens = [token for batch in encoded.iter(1000) for ids in batch["ids"] for token in ids]
    blocks = [tokens[start : start + 1024] for start in range(0, len(tokens), 1024)]
