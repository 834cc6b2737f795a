from itertools import islice

import tokenizers

tokenizer = tokenizers.Tokenizer.from_pretrained("FacebookAI/roberta-base")
with open("reviews.txt") as file:
    for _ in range(8):
        tokenizer.encode_batch(list(islice(file, 5000)))
