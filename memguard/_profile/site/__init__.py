"""Goes first on a followed command's $PYTHONPATH, so it holds nothing but sitecustomize."""
