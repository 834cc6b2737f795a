import faiss
import numpy as np

index = faiss.IndexFlatL2(256)
for number in range(40):
    index.add(np.random.default_rng(number).random((10_000, 256), dtype="f4"))
index.search(np.ones((50, 256), "f4"), 5)
