"""Embeds each line of a corpus."""

from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
sentences = Path("data/corpus.txt").read_text(encoding="utf-8").splitlines()
embeddings = model.encode(sentences, batch_size=64, normalize_embeddings=True)

Path("out").mkdir(exist_ok=True)
np.save("out/embeddings.npy", embeddings)
