"""Makes a sparse matrix of word weights.

Inputs: articles.txt
"""

from sklearn.feature_extraction.text import TfidfVectorizer

lines = open("articles.txt").read().splitlines()
matrix = TfidfVectorizer().fit_transform(lines)
print(matrix.shape)
