"""This folder goes first on a profiled command's $PYTHONPATH, so it holds only sitecustomize."""
