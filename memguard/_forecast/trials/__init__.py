"""Runs a build on a sample as it would run on the whole input, and measures it."""
