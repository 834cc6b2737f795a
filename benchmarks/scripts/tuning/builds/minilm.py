"""Embeds sentences with a small model.

Inputs: sentences.txt
Involves: unfilled
"""

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)
sentences = open("sentences.txt").read().splitlines()[::2]
states = []
with torch.no_grad():
    for start in range(0, len(sentences), 16):
        batch = tokenizer(
            sentences[start : start + 16],
            padding="max_length",
            max_length=48,
            truncation=True,
            return_tensors="pt",
        )
        states.append(model(**batch).last_hidden_state)
everything = torch.cat(states)
