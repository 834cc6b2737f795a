with open("reviews.txt") as file:
    sentences = [line.split()[:28] for line in file]
print(len({word for sentence in sentences for word in sentence}))
