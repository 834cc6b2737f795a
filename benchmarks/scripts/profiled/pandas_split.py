import pandas as pd

table = pd.DataFrame({"text": ["some words that make up one short line of text"] * 400_000})
words = [text.split() for text in table["text"]]  # TOP
print(len(words))
