"""Tokenizes long lines in one call.

Inputs: long_lines.txt
"""

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_pretrained("FacebookAI/roberta-base")
tokenizer.enable_truncation(128)
encodings = tokenizer.encode_batch(open("long_lines.txt", encoding="utf-8").read().splitlines())
