from collections import Counter

counts = Counter()
for _ in range(4):
    with open("reviews.txt") as file:
        for line in file:
            counts.update(line.split())
