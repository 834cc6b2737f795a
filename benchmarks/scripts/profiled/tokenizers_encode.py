from tokenizers import Tokenizer, models, pre_tokenizers

vocabulary = {f"w{n}": n for n in range(1000)}
tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="w0"))
tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
lines = [" ".join(list(vocabulary)[n % 900 :][:60]) for n in range(30_000)]
encodings = tokenizer.encode_batch(lines)  # TOP
lengths = [len(encoding) for encoding in encodings]
