"""Tells whether a function and an input are those of an earlier build."""
