"""Tokenizes short lines in one call, as the tokenize recipe does.

Inputs: news.txt
"""

from tokenizers import Tokenizer

tokenizer = Tokenizer.from_pretrained("FacebookAI/roberta-base")
tokenizer.enable_truncation(128)
lines = [line for line in open("news.txt", encoding="utf-8").read().splitlines() if line]
ids = [encoding.ids for encoding in tokenizer.encode_batch(lines)]
