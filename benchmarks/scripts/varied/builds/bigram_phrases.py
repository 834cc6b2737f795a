"""A vocabulary and a list of phrases, from counts of words and of neighbouring pairs.

Inputs: corpus.txt
Involves: distinct
"""

import json
import os
from collections import Counter
from itertools import pairwise


class Phrases:
    def __init__(self, min_count=5):
        self.min_count = min_count
        self.words = Counter()
        self.pairs = Counter()

    def add(self, tokens):
        self.words.update(tokens)
        self.pairs.update(pairwise(tokens))

    def scored(self):
        total = self.words.total()
        for (a, b), count in self.pairs.items():
            if count >= self.min_count:
                yield count * total / (self.words[a] * self.words[b]), f"{a}_{b}"


os.makedirs("out", exist_ok=True)
phrases = Phrases()
with open("corpus.txt", encoding="utf-8") as file:
    for line in file:
        phrases.add(line.lower().split())
vocab = {word: i for i, (word, _) in enumerate(phrases.words.most_common(50_000))}
best = sorted(phrases.scored(), reverse=True)[:10_000]
with open("out/vocab.json", "w") as file:
    json.dump({"vocab": vocab, "phrases": [phrase for _, phrase in best]}, file)
