"""Padded token ids and loss masks for the opening exchange of each chat.

Inputs: chats.json
"""

import json
import os

import numpy as np
from tokenizers import Tokenizer

MAX_LENGTH = 512


class Collator:
    def __init__(self, name):
        self.tokenizer = Tokenizer.from_pretrained(name)
        self.tokenizer.enable_truncation(MAX_LENGTH)
        self.tokenizer.enable_padding(pad_id=1, pad_token="<pad>")

    def __call__(self, pairs):
        encodings = self.tokenizer.encode_batch(pairs)
        ids = np.array([each.ids for each in encodings], dtype=np.int32)
        answer = np.array([[part == 1 for part in each.sequence_ids] for each in encodings])
        return ids, np.where(answer, ids, -100)


def main():
    os.makedirs("out", exist_ok=True)
    with open("chats.json", encoding="utf-8") as file:
        chats = json.load(file)
    single = [chat["messages"] for chat in chats if len(chat["messages"]) == 2]
    pairs = [(question["content"], answer["content"]) for question, answer in single]
    ids, labels = Collator("FacebookAI/roberta-base")(pairs)
    np.savez("out/sft.npz", input_ids=ids, labels=labels)


if __name__ == "__main__":
    main()
