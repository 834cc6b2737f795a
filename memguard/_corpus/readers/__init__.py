"""One reader for each format, behind the interfaces in `base`."""
