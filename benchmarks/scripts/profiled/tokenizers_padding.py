from tokenizers import Tokenizer, models

tokenizer = Tokenizer(models.WordLevel({"word": 0}, unk_token="word"))
tokenizer.enable_padding(length=4096)
ballast = b"x" * 60_000_000
encodings = tokenizer.encode_batch(["word"] * 1000)  # TOP
ids = [encoding.ids for encoding in encodings]
