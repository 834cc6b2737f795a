"""Finishing work that does not fit, at a smaller size."""
