"""Draws records from a described input, and writes samples of them in its own form."""
