text = "the quick brown foxes jumped over " * 900_000
words = text.split()  # TOP
count = len(set(words))
