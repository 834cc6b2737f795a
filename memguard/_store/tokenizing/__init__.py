"""Tokenizing, as one use of a build on disk."""
