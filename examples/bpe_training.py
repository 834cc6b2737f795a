"""Training a BPE tokenizer runs out of memory, inside one call into Rust.

spilled/bpe_training.py finishes it with no edit. This script adds a pre-tokenizer instead.
"""

from pathlib import Path

from sample_text import example_inputs
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import memguard


def train(path: Path, splits_words: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    if splits_words:
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train([str(path)], trainers.BpeTrainer(vocab_size=8000, show_progress=False))
    return tokenizer


with example_inputs(__doc__, "+150MB") as (path, budget, _):
    print(memguard.estimate(train, path, budget=budget))
    try:
        with memguard.guard(budget):
            train(path)
    except memguard.BudgetExceeded as error:
        print(f"\nStopped: {error}")
    with memguard.guard(budget):
        tokenizer = train(path, splits_words=True)
    print(f"\nFinished: {tokenizer.get_vocab_size():,} tokens, with a pre-tokenizer.")
    print("That is another vocabulary: no token now spans two words.")
