"""Tokenizing a text file into a dataset on disk."""
