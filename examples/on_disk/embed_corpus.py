"""Embeds each line of a corpus."""

from sentence_transformers import SentenceTransformer

import memguard

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


def embed(sentences):
    return {"embedding": model.encode(sentences, batch_size=64, normalize_embeddings=True)}


memguard.map_to_disk(embed, "data/corpus.txt", out="out/embeddings")
