"""`tokenize_file`, which is a build on disk with a tokenizer as its function."""
