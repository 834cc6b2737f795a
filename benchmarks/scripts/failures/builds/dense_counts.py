"""A bag of words is made dense for a model that needs it."""

from sklearn.feature_extraction.text import CountVectorizer

with open("reviews.txt") as file:
    texts = [next(file) for _ in range(15_000)]
counts = CountVectorizer(max_features=5000).fit_transform(texts).toarray()
print(counts.shape, counts.max(axis=1).sum())
