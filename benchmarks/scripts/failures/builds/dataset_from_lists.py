"""A Hugging Face dataset is made from lists in memory."""

import datasets

with open("reviews.txt") as file:
    ids = [[len(word) * 997 + ord(word[0]) for word in line.split()] for line in file]
dataset = datasets.Dataset.from_dict({"input_ids": ids})
print(len(dataset), sum(dataset[-1]["input_ids"]))
