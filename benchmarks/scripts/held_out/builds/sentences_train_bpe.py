"""Train a byte-level BPE tokenizer on a text file.

Inputs: sentences.txt
Involves: distinct
"""

import os

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

os.makedirs("out", exist_ok=True)
tokenizer = Tokenizer(models.BPE())
tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
tokenizer.decoder = decoders.ByteLevel()
trainer = trainers.BpeTrainer(
    vocab_size=16_000, min_frequency=2, special_tokens=["<pad>", "<eos>"], show_progress=False
)
tokenizer.train(["sentences.txt"], trainer)
tokenizer.save("out/tokenizer.json")
