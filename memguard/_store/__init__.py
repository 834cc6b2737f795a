"""Builds a dataset on disk in parts, so that an interrupted build can resume."""
