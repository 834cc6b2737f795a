"""LineByLineTextDataset kills the kernel, and a smaller block_size does not help.

spilled/line_by_line.py finishes it with no edit. This script builds the dataset on disk instead.
"""

from pathlib import Path
from typing import Any

import torch
import transformers
from sample_text import example_inputs

import memguard

tokenizer = transformers.AutoTokenizer.from_pretrained("FacebookAI/roberta-base")


def original(path: Path, block_size: int = 128) -> Any:
    if hasattr(transformers, "LineByLineTextDataset"):  # transformers 4
        return transformers.LineByLineTextDataset(tokenizer, str(path), block_size)
    lines = [line for line in path.read_text("utf-8").splitlines() if line.strip()]
    return tokenizer(lines, truncation=True, max_length=block_size)


def train(dataset: Any) -> None:
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), intermediate_size=64, **sizes)
    model = transformers.RobertaForMaskedLM(config)
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    batches = torch.utils.data.DataLoader(dataset, batch_size=4, collate_fn=collator)
    for step, batch in zip(range(3), batches, strict=False):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"Step {step + 1}: loss {loss.item():.2f}")


with example_inputs(__doc__, "+200MB") as (path, budget, scratch):
    print(
        memguard.estimate(
            original, path, budget=budget, settings={"block_size": 128}, time_limit=120
        )
    )
    try:
        with memguard.guard(budget):
            original(path)
    except memguard.BudgetExceeded as error:
        print(f"\nStopped: {error}")
    dataset = memguard.tokenize_file(
        path, tokenizer, block_size=128, out=scratch / "tokens", budget=budget
    )
    print(f"\nFinished: {len(dataset):,} rows on disk.")
    train(dataset)
