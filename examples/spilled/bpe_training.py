"""Trains a BPE tokenizer with no pre-tokenizer, in one call into Rust.

memguard run --spill -- python bpe_training.py news.txt
"""

import sys
import zlib

from tokenizers import Tokenizer, models, trainers

tokenizer = Tokenizer(models.BPE())
tokenizer.train([sys.argv[1]], trainers.BpeTrainer(vocab_size=10_000, show_progress=False))
checksum = zlib.crc32("\n".join(sorted(tokenizer.get_vocab())).encode())
print(f"{tokenizer.get_vocab_size():,} tokens, with checksum {checksum}")
