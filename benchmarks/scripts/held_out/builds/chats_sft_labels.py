"""Tokenize conversations for fine-tuning, with the loss on the assistant's turns only.

Inputs: chats.jsonl
"""

import json
import os

from datasets import Dataset
from tokenizers import Tokenizer

os.makedirs("out", exist_ok=True)
tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
examples = []
with open("chats.jsonl", encoding="utf-8") as f:
    for line in f:
        messages = json.loads(line)["messages"]
        turns = [f"{m['role']}: {m['content']}<|endoftext|>" for m in messages]
        input_ids, labels = [], []
        for message, turn in zip(messages, tokenizer.encode_batch_fast(turns), strict=True):
            input_ids += turn.ids
            labels += turn.ids if message["role"] == "assistant" else [-100] * len(turn)
        examples.append({"input_ids": input_ids[:1024], "labels": labels[:1024]})

Dataset.from_list(examples).save_to_disk("out/sft")
