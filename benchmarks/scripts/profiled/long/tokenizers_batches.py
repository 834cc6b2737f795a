from tokenizers import Tokenizer, models, pre_tokenizers

words = [f"w{n}" for n in range(1000)]
tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, unk_token="w0"))
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
ids = []
for start in range(0, 200_000, 1000):
    lines = [" ".join(words[n % 900 : n % 900 + 60]) for n in range(start, start + 1000)]
    ids += [encoding.ids for encoding in tokenizer.encode_batch(lines)]
print(len(ids))
