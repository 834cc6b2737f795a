"""Padding to a tokenizer's "no limit" overflows, or takes gigabytes for one short line."""

from typing import Any

from sample_text import example_inputs
from transformers import AutoTokenizer

import memguard

tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
tokenizer.model_max_length = int(1e30)  # what a tokenizer has when nobody set it


def encode(lines: list[str], max_length: int) -> Any:
    return tokenizer(lines, padding="max_length", truncation=True, max_length=max_length)


with example_inputs(__doc__, "+200MB") as (path, budget, _), path.open(encoding="utf-8") as lines:
    try:
        with memguard.guard(budget):
            encode(["one short line"], tokenizer.model_max_length)
    except OverflowError as error:
        print(f"Finding: {error}")
    try:
        with memguard.guard(budget):
            encode(["one short line"], 10**9)
    except memguard.BudgetExceeded as error:
        print(f"\nStopped: {error}")
    counts = memguard.map_batches(
        lambda batch: len(encode(batch, 128)["input_ids"]), lines, budget=budget
    )
    print(f"\nFinished: {sum(counts):,} rows, padded to a real length.")
