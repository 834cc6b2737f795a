import sentence_transformers

model = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
with open("reviews.txt") as file:
    model.encode([next(file) for _ in range(200)])
