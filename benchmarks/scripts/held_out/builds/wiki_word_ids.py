"""Count a dump's words, then encode it with the vocabulary for word2vec.

Inputs: wiki.txt
Involves: distinct
"""

import json
import os
from collections import Counter

import numpy as np

os.makedirs("out", exist_ok=True)
counts = Counter()
with open("wiki.txt", encoding="utf-8") as f:
    for line in f:
        counts.update(line.lower().split())
vocab = {word: i for i, (word, n) in enumerate(counts.most_common(), start=1) if n >= 5}

encoded = []
with open("wiki.txt", encoding="utf-8") as f:
    for line in f:
        encoded.append(np.array([vocab.get(w, 0) for w in line.lower().split()], dtype=np.int32))

np.savez("out/corpus.npz", ids=np.concatenate(encoded), lengths=[len(e) for e in encoded])
with open("out/vocab.json", "w") as f:
    json.dump(vocab, f)
