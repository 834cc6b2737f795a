"""Cut the articles of a multilingual dump into overlapping passages for retrieval.

Inputs: wiki.txt
"""

import json
import os
import unicodedata

os.makedirs("out", exist_ok=True)
with open("wiki.txt", encoding="utf-8") as f:
    articles = f.read().split("\n\n")

passages = []
for doc_id, article in enumerate(articles):
    words = unicodedata.normalize("NFKC", article).split()
    for start in range(0, len(words), 100):
        window = words[start : start + 128]
        if len(window) >= 20:
            passages.append({"doc_id": doc_id, "start": start, "text": " ".join(window)})

with open("out/passages.jsonl", "w", encoding="utf-8") as f:
    for passage in passages:
        f.write(json.dumps(passage, ensure_ascii=False) + "\n")
