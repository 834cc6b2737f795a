from sklearn.feature_extraction.text import TfidfVectorizer

with open("reviews.txt") as file:
    TfidfVectorizer().fit_transform(file)
